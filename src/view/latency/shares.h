/* Where slow calls spent their time, as text and as JSON. */
#pragma once

#include <stdio.h>

#include "base/json.h"
#include "stats/call_report.h"

/* The few that matter, without the runtime's frames. */
void print_where(FILE *out, const struct call_report *call);
/* The three largest differences of all. */
void print_contrasts(FILE *out, const struct call_reports *calls);

json_t *where_array_new(const stack_shares *shares);
json_t *contrast_object_new(const struct slow_contrast *contrast);
