/* What a hit reads and does at each action of the table, for a run's query. */
#pragma once

#include "plan/query.h"
#include "plan/span_set.h"

/* An action, with all that is needed to understand it. */
struct planned_action {
	const struct span_set *spans;
	const struct query *query;
	const struct hooked_file *file;
	const struct hook_action *action;
};

struct site_spec action_spec(struct planned_action planned);
/* False if that spec would hold nothing but the span and the step. */
bool action_reads_values(struct planned_action planned);
struct function_step action_step(const struct hooked_file *file, const struct hook_action *action);
/* NULL unless it is a probe's. */
const struct site *action_site(const struct hooked_file *file, const struct hook_action *action);
/* A function's entry is a start, and its exits are ends. */
enum site_role action_role(const struct hooked_file *file, const struct hook_action *action);
enum pairing action_pairing(struct planned_action planned);
