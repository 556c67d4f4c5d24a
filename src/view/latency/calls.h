/* Slow and stuck calls, as text and as JSON. */
#pragma once

#include <stdio.h>

#include "base/json.h"
#include "stats/call_report.h"

void print_call(FILE *out, const struct call_report *call);
void print_calls(FILE *out, const struct call_reports *calls);
json_t *call_object_new(const struct call_report *call);
void print_call_objects(FILE *out, const struct call_reports *calls);

/* How many frames from `at` on are shown as one line, being the runtime's or a library's; or 0. */
size_t frames_to_fold(const string_list *stack, size_t at);
