#include "plan/hook_specs.h"

#include <string.h>

#include "core/machine.h"
#include "plan/site_arguments.h"
#include "plan/span_code.h"

const struct site *action_site(const struct hooked_file *file, const struct hook_action *action)
{
	return file->groups.items[action->group].kind == GROUP_PROBES
		       ? &file->binary->list.sites.items[action->detail]
		       : NULL;
}

enum site_role action_role(const struct hooked_file *file, const struct hook_action *action)
{
	if (file->groups.items[action->group].action == ACTION_PROBE)
		return action->role;
	return action->is_entry ? ROLE_START : ROLE_END;
}

static bool is_role_of_poll(enum site_role role)
{
	return role == ROLE_POLL || role == ROLE_POLLED;
}

enum pairing action_pairing(struct planned_action planned)
{
	const struct hook_group *group = &planned.file->groups.items[planned.action->group];
	const struct site *site = action_site(planned.file, planned.action);
	enum site_role role = action_role(planned.file, planned.action);

	if (group->action != ACTION_PROBE)
		return PAIR_BY_STACK;
	if (role == ROLE_INSTANT)
		return PAIR_BY_THREAD;
	/* A guard's key is known only to that guard's own end. */
	if (is_role_of_poll(role) || (site && strchr(site->hidden, HIDDEN_KEY) &&
				      !planned.spans->spans.items[group->id].pairs_any_probes))
		return PAIR_BY_GUARD;
	return planned.query->keys->kind ? PAIR_BY_KEY : PAIR_BY_THREAD;
}

/* Gives the sort of a guard's site, and fills in what it has beside its key. */
static enum span_sort plan_detail(const struct site_arguments *arguments, struct arg_spec *detail)
{
	const char *hidden = arguments->site.hidden;

	if (!hidden_argument(arguments, HIDDEN_NAME_HASH, detail))
		hidden_argument(arguments, HIDDEN_IS_CANCELLED, detail);
	/* A report of the layer is a future's end, which closes nothing on its thread. */
	if (is_of_layer(&arguments->site))
		return text_after(arguments->site.name, LAYER_SPAN "__") ? SORT_NAMED : SORT_FUTURE;
	return strchr(hidden, HIDDEN_MARK_OF_FUTURE) || strchr(hidden, HIDDEN_IS_CANCELLED) ||
			       strchr(hidden, HIDDEN_POLLED_KEY)
		       ? SORT_FUTURE
		       : SORT_PLAIN;
}

static void plan_site(struct planned_action planned, struct site_spec *spec)
{
	const struct query *query = planned.query;
	const struct hook_group *group = &planned.file->groups.items[planned.action->group];
	const struct span *span =
		group->action == ACTION_PROBE ? &planned.spans->spans.items[group->id] : NULL;
	struct site_arguments arguments CLEANUP_IN_PLACE(site_arguments_free) =
		site_arguments_of(planned.file, planned.action, spec->role == ROLE_END);
	bool has_details = query->settings.tracks_calls & TRACKS_DETAILS;

	spec->awaits_label = is_of_layer(&arguments.site) && query_tests_label(query);
	spec->may_be_relabelled = is_of_layer(&arguments.site) && query->by.kind == SOURCE_LABEL;
	spec->keeps_registers = has_details && spec->role != ROLE_INSTANT;
	spec->is_scoped = span && spec->pairing == PAIR_BY_THREAD && span_is_scoped(span);
	if (spec->pairing == PAIR_BY_GUARD || group->kind == GROUP_SYSTEM_CALL)
		hidden_argument(&arguments,
				is_role_of_poll(spec->role) ? HIDDEN_POLLED_KEY : HIDDEN_KEY,
				&spec->key);
	if (span && spec->pairing == PAIR_BY_GUARD) {
		spec->sort = plan_detail(&arguments, &spec->detail);
		spec->is_held = span->is_held && !is_role_of_poll(spec->role);
	}
	for (size_t i = 0; has_details && (spec->role == ROLE_START || spec->role == ROLE_LABEL) &&
			   i < arguments.visible_count && i < MAX_ARGUMENTS;
	     i++) {
		spec->arguments[i] = site_argument(&arguments, i);
		if (spec->arguments[i].kind == ARG_UNREADABLE)
			spec->arguments[i].size_bytes = sizeof(uint64_t);
	}
}

struct function_step action_step(const struct hooked_file *file, const struct hook_action *action)
{
	const struct hook_group *group = &file->groups.items[action->group];
	struct function_step step = action->exit == EXIT_COMPUTED
					    ? file->jumps.items[action->detail]
					    : (struct function_step){0};
	const struct section *home = action->exit == EXIT_COMPUTED && file->is_all_timed
					     ? section_at(&file->map.sections, action->address)
					     : NULL;

	if (home) {
		step.hooked_distance = (int32_t)(home->start - action->address);
		step.hooked_bytes = (uint32_t)(home->end - home->start);
	}
	step.is_entry = action->is_entry;
	step.is_tail_callee = group->is_tail_callee;
	step.exit = action->exit;
	step.condition = action->condition;
	if (!is_inside_function(group))
		return step;
	step.is_inside = true;
	step.is_inlined = group->kind == GROUP_COPY;
	step.may_continue = action->may_continue;
	step.is_by_frame_pointer = action->is_by_frame_pointer;
	step.frame_bytes = action->exit <= EXIT_RETURN ? (int32_t)action->detail : 0;
	return step;
}

bool action_reads_values(struct planned_action planned)
{
	const struct query *query = planned.query;
	const struct hook_action *action = planned.action;
	const struct hook_group *group = &planned.file->groups.items[action->group];

	if (group->action == ACTION_TRACE)
		return action->values;
	if (group->action != ACTION_TIME)
		return group->action == ACTION_PROBE || group->action == ACTION_COUNT_ALLOCATION ||
		       group->action == ACTION_TIME_SYSTEM_CALL;
	/* The end of a tail call is read by the spec of its jump, from the registers of any exit.
	 */
	return action->values ||
	       (action->exit && (query_reads_at_end(query) || query->settings.records_values ||
				 (group->kind == GROUP_COPY && action->exit > EXIT_RETURN))) ||
	       (action->is_entry && (query->settings.condition_count ||
				     (query->settings.tracks_calls & TRACKS_DETAILS)));
}

struct site_spec action_spec(struct planned_action planned)
{
	const struct hooked_file *file = planned.file;
	const struct hook_action *action = planned.action;
	const struct hook_group *group = &file->groups.items[action->group];
	struct site_spec spec = {span_of_group(group), action_role(file, action),
				 .pairing = action_pairing(planned),
				 .step = action_step(file, action)};

	if (group->action == ACTION_COUNT_ALLOCATION)
		spec.allocator = file->allocators.items[action->detail].entry;
	else if (action_reads_values(planned))
		plan_site(planned, &spec);
	else
		spec.keeps_registers = group->action == ACTION_TIME &&
				       (planned.query->settings.tracks_calls & TRACKS_DETAILS);
	if (action->values)
		memcpy(&spec.values, file->values.items[action->values - 1],
		       site_values_bytes(file->values.items[action->values - 1]));
	return spec;
}
