#include "engine/kernel/file_probes.h"

#include "engine/kernel/foreign_patches.h"

enum { SHORT_CALL_BYTES = 5, LONG_NOP_BYTES = 10, PAGE_BYTES = 4096 };

/* The kernel refuses a long no-op that does, and tells only its own log. */
static bool crosses_a_page(uint64_t file_offset, uint64_t size_bytes)
{
	return file_offset % PAGE_BYTES + size_bytes > PAGE_BYTES;
}

static bool has_usable_long_nop(const struct site *site)
{
	return site->has_long_nop && !crosses_a_page(site->file_offset + 1, LONG_NOP_BYTES);
}

const char *uprobe_obstacle(const struct site *site, enum nop_scheme scheme)
{
	if (scheme == NOPS_OF_5_CALL && site->nop_bytes == SHORT_CALL_BYTES)
		return "this kernel would turn its 5-byte no-op into a call, which overwrites the red zone; use another kernel, or probes with a 1-byte no-op";
	if (site->nop_bytes > LONG_NOP_BYTES ||
	    (site->nop_bytes == LONG_NOP_BYTES && scheme != NOPS_OF_10_CALL))
		return "this kernel refuses the prefix of its long no-op; launch the program, or use probes with a 1-byte no-op";
	if (scheme == NOPS_OF_10_CALL && site->nop_bytes == LONG_NOP_BYTES &&
	    crosses_a_page(site->file_offset, LONG_NOP_BYTES))
		return "the kernel refuses a 10-byte no-op that crosses a page; a new build will move it";
	return NULL;
}

/* Operands that are relative to the instruction must follow a probe that was moved by a byte. */
static void move_argument(struct arg_spec *arg)
{
	if (arg->kind == ARG_MEMORY && arg->base == X86_RIP)
		arg->offset--;
}

static void move_with_probe(struct site_spec *spec)
{
	move_argument(&spec->key);
	for (struct value_step *step = spec->values.steps;
	     step < spec->values.steps + spec->values.step_count; step++)
		step->number -= step->kind == STEP_REGISTER && step->detail == X86_RIP;
	for (int i = 0; i < MAX_ARGUMENTS; i++)
		move_argument(&spec->arguments[i]);
}

/* Only an argument that is kept, or a file that comes late, can have them. */
static void fail_steps_of_agent(struct site_values *values)
{
	for (struct value_step *step = values->steps; step < values->steps + values->step_count;
	     step++)
		if (step->kind == STEP_REGISTER && is_register_of_agent(step->detail))
			*step = (struct value_step){STEP_STOP, .detail = READ_FAILED};
}

static bool has_shadowed_semaphore(const struct binary *binary, const struct site *site)
{
	return site->semaphore_address &&
	       elf_page_is_in_relro(binary->file, site->semaphore_file_offset);
}

static const char *obstacle_of(const struct probe_planner *planner, struct planned_action planned)
{
	const struct site *site = action_site(planned.file, planned.action);
	struct site_spec spec = site ? action_spec(planned) : (struct site_spec){0};

	if (planned.file->groups.items[planned.action->group].is_unprobeable)
		return "the kernel cannot probe its first instruction, or one of its exits";
	/* A future's start and end then pair as a guard's. */
	if (site && !uprobe_obstacle(site, planner->nop_scheme) &&
	    !programs_have_futures(planner->programs) &&
	    (spec.sort == SORT_NAMED || spec.role == ROLE_POLL || spec.role == ROLE_POLLED))
		return "polls are counted only if a Rust file with probes is known at the start; name it with --lib";
	return site ? uprobe_obstacle(site, planner->nop_scheme) : NULL;
}

static int add_probe(struct file_probes *probes, const struct probe_planner *planner,
		     struct planned_action planned)
{
	const struct binary *binary = planned.file->binary;
	const struct site *site = action_site(planned.file, planned.action);
	struct site_spec spec = action_spec(planned);
	bool is_moved = site && planner->nop_scheme == NOPS_OF_10_CALL && has_usable_long_nop(site);

	if (site && has_shadowed_semaphore(binary, site))
		probes->shadowed = site;
	if (is_moved)
		move_with_probe(&spec);
	fail_steps_of_agent(&spec.values);

	int index = programs_add_site_spec(planner->programs, &spec);

	if (index >= 0)
		*VEC_ADD(probes->list) = (struct uprobe){
			uprobe_offset(planned.file, planned.action) + is_moved,
			site ? site->semaphore_file_offset : 0, (uint64_t)index, spec.span};
	return index;
}

/* The kernel runs the later of two uprobes first. An end that is no jump's comes before an entry.
 */
static uint64_t turn_in_span(const struct planned_action *planned)
{
	const struct hook_action *action = planned->action;

	if (is_inside_function(&planned->file->groups.items[action->group]) && !action->is_entry &&
	    action->edge == EDGE_BEFORE)
		return 2;
	return action_role(planned->file, action) != ROLE_END;
}

/* By span, and each span's ends before its starts. */
static int compare_turns(const void *left, const void *right)
{
	const struct planned_action *pair[] = {left, right};
	uint64_t turns[2];

	for (size_t i = 0; i < 2; i++)
		turns[i] = 3 * (uint64_t)(span_of_group(&pair[i]->file->groups
								 .items[pair[i]->action->group]) +
					  1) +
			   turn_in_span(pair[i]);
	return COMPARE(turns[0], turns[1]) ?: COMPARE(pair[0]->action, pair[1]->action);
}

int file_probes_update(struct file_probes *probes, const struct binary *binary,
		       const struct probe_planner *planner, struct error *err)
{
	const struct hooked_file *file = hook_table_find(&planner->spans->hooks, binary);
	size_t first = file ? TAKE_LEAVING(probes->groups_planned, file->groups.count) : 0;
	struct int_map taken CLEANUP_IN_PLACE(int_map_free) = {0};
	VEC(struct planned_action) wanted = {0};
	int result = 0;

	if (!file || first == file->groups.count)
		return 0;
	find_foreign_patches(planner->target, file, first, &taken);
	VEC_FOR (action, file->actions) {
		const struct hook_group *group = &file->groups.items[action->group];
		struct planned_action planned = {planner->spans, planner->query, file, action};

		if (action->group < first || !is_wanted(group) || !is_of_span(group->action))
			continue;

		const char *obstacle =
			int_map_get(&taken, action->group)
				? "another rust_perf has patched the same code; use --engine inproc, which also cleans up after one that was killed"
				: obstacle_of(planner, planned);
		const char *span =
			has_own_id(group) ? planner->spans->spans.items[group->id].id : NULL;

		if (!obstacle)
			*VEC_PUSH(wanted) = planned;
		else if (span)
			report_gap(planner->target->messages,
				   (struct gap_place){.path = binary->path, .span = span},
				   "a site of %s in %s is not timed: %s", span, binary->path,
				   obstacle);
	}
	VEC_SORT(wanted, compare_turns);
	VEC_FOR (planned, wanted)
		if (result == 0 && add_probe(probes, planner, *planned) < 0)
			result = fail_with(err, "ask for fewer spans",
					   "cannot attach to %s: more than %d kinds of probe site",
					   binary->path, MAX_SITE_SPECS);
	VEC_FREE(wanted);
	return result;
}

const char *probe_span(const struct uprobe *probe, const struct probe_planner *planner)
{
	return probe->span == NO_SPAN ? "the end of a tail call"
				      : planner->spans->spans.items[probe->span].id;
}
