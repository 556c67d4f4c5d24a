#include "engine/inproc/call_patches.h"

#include <string.h>

#include "code/exits.h"
#include "engine/inproc/hook_requests.h"

struct recorded_function {
	struct symbol *symbol;
	uint8_t marks;
};

/* What a hook needs of a `struct function_point`. A large program has a million. */
struct recorded_point {
	uint64_t callee;
	/* For a computed jump: one of `steps`. */
	uint32_t step;
	uint8_t exit;
};

struct patching {
	const struct call_plan *plan;
	/* By group, and so by address. */
	VEC(struct recorded_function) functions;
	/* By the number of their requests. */
	VEC(struct recorded_point) points;
	VEC(struct function_step) steps;
	tail_calls tail_calls;
};

static void patching_free(struct patching *patching)
{
	VEC_FREE(patching->functions);
	VEC_FREE(patching->points);
	VEC_FREE(patching->steps);
	VEC_FREE(patching->tail_calls);
}

static struct hook *add_hook(struct patch_builder *builder, const struct hook_request *request)
{
	struct patching *patching = builder->context;
	const struct recorded_function *function = &patching->functions.items[request->group];
	const struct recorded_point *point = &patching->points.items[request->number];
	struct hook hook = {
		.id = patching->plan->first_id +
		      (uint32_t)(function->symbol->start - patching->plan->code_start),
		.is_entry = request->place == PLACE_ENTRY,
		.exit = request->place == PLACE_EXIT ? point->exit : EXIT_NONE,
		.call_marks = function->marks,
	};

	hook.kind = hook.exit == EXIT_COMPUTED ? HOOK_CALL_WITH_SPEC : HOOK_CALL;
	note_tail_call(&patching->tail_calls, builder, &hook, request->number);

	struct patched_site *site = patch_builder_hook_room(builder, hook_bytes(&hook));

	if (hook_has_spec(&hook)) {
		const struct section *home = section_at(&builder->map->sections, request->address);

		site->address = request->address;
		site->recorded_start = home->start;
		site->recorded_end = home->end;
		site->spec.step = patching->steps.items[point->step];
	}
	return memcpy(site, &hook, sizeof(hook));
}

static void request_hooks(struct patch_builder *builder, struct patching *patching,
			  struct symbol *symbol, function_points *points)
{
	points->count = 0;
	*VEC_ADD(builder->obstacles) = find_function_points(builder->map, symbol->start, points);
	VEC_FOR (point, *points) {
		struct hook_request request = {.address = point->address,
					       .entry = VEC_LAST(*points)->address,
					       .group = (uint32_t)builder->obstacles.count - 1,
					       .number = (uint32_t)patching->points.count};

		*VEC_PUSH(patching->points) = (struct recorded_point){
			point->callee, (uint32_t)patching->steps.count, (uint8_t)point->step.exit};
		if (point->step.exit == EXIT_COMPUTED) {
			*VEC_ADD(patching->steps) = point->step;
			request.registers =
				registers_named_by(&(struct site_spec){.step = point->step});
		}
		request_function_hooks(builder, request, &point->step);
	}
}

static bool is_called(const struct code_map *map, const struct symbol *symbol)
{
	return (symbol == map->symbols->items || symbol[-1].start != symbol->start) &&
	       !symbol->is_indirect && !is_cold_part(symbol->raw) &&
	       symbol->start != map->file->header.e_entry &&
	       is_own_code(&map->sections, symbol->start) && !is_boilerplate(symbol) &&
	       (symbol->has_size || unwind_table_find(&map->unwind_entries, symbol->start));
}

static size_t callee_group(const void *context, uint32_t number)
{
	const struct patching *patching = context;
	uint64_t callee = patching->points.items[number].callee;
	size_t group =
		VEC_LOWER_BOUND(function, patching->functions, function->symbol->start < callee);

	return group < patching->functions.count &&
			       patching->functions.items[group].symbol->start == callee
		       ? group
		       : SIZE_MAX;
}

static void report_refusals(const struct patch_builder *builder, const struct patching *patching,
			    const char *path, struct messages *messages)
{
	size_t count = 0;

	for (size_t i = 0; i < patching->functions.count; i++) {
		if (!builder->obstacles.items[i])
			continue;
		explain(messages, "%s is not recorded: %s",
			symbol_name(patching->functions.items[i].symbol),
			builder->obstacles.items[i]);
		count++;
	}
	if (count)
		report_gap(
			messages, (struct gap_place){.path = path},
			"%zu of the %zu functions of %s cannot be patched safely, and are not recorded; `rust_perf list --functions -v` says which, and why",
			count, patching->functions.count, path);
}

int call_patches_new(struct binary *binary, const struct call_plan *plan,
		     struct filter_rules *rules, struct messages *messages)
{
	struct patching patching CLEANUP_IN_PLACE(patching_free) = {.plan = plan};
	struct code_map map CLEANUP_IN_PLACE(code_map_free);
	struct patch_builder builder CLEANUP_IN_PLACE(patch_builder_free) = {
		.file = binary->code.file, .map = &map, .add_hook = add_hook, .context = &patching};
	bool has_filters = rules->only_under.count + rules->not_under.count > 0;
	function_points points = {0};

	code_map_open(&map, builder.file, binary_symbols(binary));
	VEC_FOR (symbol, *binary_symbols(binary)) {
		if (!is_called(&map, symbol))
			continue;
		*VEC_ADD(patching.functions) = (struct recorded_function){
			symbol, has_filters
					? (uint8_t)filter_rules_marks_of(rules, symbol_name(symbol))
					: 0};
		request_hooks(&builder, &patching, symbol, &points);
	}
	VEC_FREE(points);
	note_no_ops(&builder, binary);
	patch_builder_build(&builder);
	cut_unhooked_tail_calls(&patching.tail_calls, &builder, callee_group);
	report_refusals(&builder, &patching, binary->path, messages);
	return patch_builder_save(&builder);
}
