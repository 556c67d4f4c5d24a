/* An event's values as the views of a trace print them. What a target wrote stays text. */
#pragma once

#include "base/printer.h"
#include "trace/call_values.h"

/* (size = 5, path = "/cart"), or (...) for NULL. */
void print_arguments(struct printer *printer, const struct call_values *values);
/* " = 5", or " = {arg0 = 1, arg1 = 2}" for the end of a probe. Nothing if it has none. */
void print_result(struct printer *printer, const struct call_values *values);
/*
 * The `args` of an event of a timeline, after a comma, unless they are empty. `ending` says why the
 * call did not return. Any of the three may be NULL.
 */
void print_timeline_args(struct printer *printer, const struct call_values *arguments,
			 const struct call_values *result, const char *ending);
