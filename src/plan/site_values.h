/* Compiles a run's values for each action of the table, and tells where they are not to be had. */
#pragma once

#include "plan/hook_specs.h"

/* For the groups that are new. The file's debug information may be closed afterwards. */
void plan_values(struct span_set *spans, struct hooked_file *file, struct messages *messages);
/* Those of a system call's span. */
struct site_values plan_system_call_values(struct span_set *spans, uint32_t span,
					   enum system_call_way way, bool is_at_end);
/* Returns the number by which an action of the file has them, which is 0 if there are none. */
uint32_t add_site_values(struct hooked_file *file, const struct site_values *values);

/* Tells of the spans that lack a value, if others have it or the run is under way. */
void warn_of_missing_values(struct span_set *spans, bool is_running, struct messages *messages);
/* Fails if the query asks for a value that none of the hooks known so far has. */
int check_values(const struct span_set *spans, struct error *err);
/* NULL, or why only the in-process engine can read what the query asks for. */
const char *values_need_agent(const struct span_set *spans);
