#include "engine/inproc/span_patches.h"

#include <string.h>
#include <unistd.h>

#include "code/system_calls.h"
#include "core/machine.h"
#include "core/seat.h"
#include "engine/inproc/hook_requests.h"

/* Hooks at one place run in this order. It leads their requests' numbers. */
enum { TURN_OF_ENTRY, TURN_OF_END, TURN_OF_OTHER, TURN_OF_GUARD, TURN_SHIFT = 30 };

struct patching {
	const site_plan *plan;
	bool has_slots;
	/* By the start of a function, or a span's inverted index: the group, plus one. */
	struct int_map groups;
	tail_calls tail_calls;
};

static uint64_t group_key(const struct planned_site *planned)
{
	return planned->shared->pairing == PAIR_BY_STACK ? planned->site->function
							 : ~(uint64_t)planned->span;
}

static uint32_t group_of(const struct patching *patching, uint64_t key)
{
	return (uint32_t)int_map_get(&patching->groups, key) - 1;
}

static bool needs_spec(const struct site_spec *spec)
{
	return spec->pairing != PAIR_BY_STACK || spec->step.exit == EXIT_COMPUTED ||
	       spec->label.form != VALUE_NONE || spec->tested->form != VALUE_NONE ||
	       spec->arguments->size_bytes;
}

static struct hook *add_span_hook(struct patch_builder *builder, const struct hook_request *request)
{
	struct patching *patching = builder->context;
	const struct planned_site *planned =
		&patching->plan->sites.items[request->number % (1U << TURN_SHIFT)];
	struct site_spec spec = planned_spec(planned);
	struct hook hook = {.id = spec.span,
			    .kind = needs_spec(&spec) ? HOOK_FUNCTION_WITH_SPEC : HOOK_FUNCTION,
			    .is_entry = request->place == PLACE_ENTRY,
			    .exit = request->place == PLACE_EXIT ? spec.step.exit : EXIT_NONE,
			    .is_tail_callee = spec.step.is_tail_callee};

	if (spec.pairing != PAIR_BY_STACK)
		hook.kind = HOOK_PROBE;
	if (spec.allocator.kind)
		hook.kind = HOOK_ALLOCATOR;
	note_tail_call(&patching->tail_calls, builder, &hook, request->number);
	/* The stub tests the condition itself. */
	spec.step.condition = 0;

	struct patched_site *site = patch_builder_hook_room(
		builder, hook_bytes(&hook) + patching->has_slots * sizeof(struct hook_slot));

	if (hook_has_spec(&hook))
		*site = (struct patched_site){.address = planned->site->address,
					      .semaphore_address = planned->site->semaphore_address,
					      .recorded_start = planned->site->helpers_start,
					      .recorded_end = planned->site->helpers_end,
					      .spec = spec};
	site->hook = hook;
	return &site->hook;
}

static struct hook *add_guard(struct patch_builder *builder, const struct hook_request *request)
{
	struct hook *hook =
		patch_builder_hook_room(builder, sizeof(*hook) + sizeof(struct hook_slot));

	*hook = (struct hook){.id = NO_SPAN, .kind = HOOK_GUARD, .guard = (uint8_t)request->number};
	return hook;
}

static struct hook *add_hook(struct patch_builder *builder, const struct hook_request *request)
{
	const struct patching *patching = builder->context;
	struct hook *hook = request->number >> TURN_SHIFT == TURN_OF_GUARD
				    ? add_guard(builder, request)
				    : add_span_hook(builder, request);

	if (patching->has_slots)
		*slot_of_hook(hook) = (struct hook_slot){.wanted_address = request->address,
							 .unit = builder->unit,
							 .place = request->place};
	return hook;
}

static void request_guard(struct patch_builder *builder, uint64_t address, enum guard_kind kind)
{
	static const uint8_t arguments[] = {FIRST_ARGUMENTS};

	*VEC_PUSH(builder->requests) = (struct hook_request){
		.address = address,
		.group = (uint32_t)builder->obstacles.count - 1,
		.registers = 1U << SYSCALL_NUMBER_REGISTER | 1U << arguments[0] |
			     1U << arguments[1] | 1U << arguments[2],
		.number = (uint32_t)TURN_OF_GUARD << TURN_SHIFT | kind,
		.place = kind == GUARD_AFTER_CLONE ? PLACE_ENTRY : PLACE_BEHIND,
	};
}

/* Each call's are a group. These are the last groups, in the order of the calls. */
static void request_guards(struct patch_builder *builder, const system_calls *calls)
{
	VEC_FOR (call, *calls) {
		*VEC_ADD(builder->obstacles) =
			call->previous ? NULL : "a jump leads straight to it";
		if (!call->previous)
			continue;
		request_guard(builder, call->previous,
			      call->kind == CALL_MAY_VFORK ? GUARD_BEFORE_CLONE
							   : GUARD_BEFORE_CALL);
		if (call->kind == CALL_MAY_VFORK)
			request_guard(builder, call->next, GUARD_AFTER_CLONE);
	}
}

static const char *first_guard_obstacle(const struct patch_builder *builder,
					const system_calls *calls)
{
	for (size_t i = 0; i < calls->count; i++) {
		const char *obstacle =
			builder->obstacles.items[builder->obstacles.count - calls->count + i];

		if (obstacle && calls->items[i].kind == CALL_MAY_RESTRICT)
			return obstacle;
	}
	return NULL;
}

static void request_hooks(struct patch_builder *builder, struct patching *patching)
{
	struct int_map entries CLEANUP_IN_PLACE(int_map_free) = {0};

	VEC_FOR (planned, patching->plan->sites) {
		uint64_t *group = int_map_place(&patching->groups, group_key(planned));

		if (!*group) {
			*VEC_ADD(builder->obstacles) = planned->site->patch_obstacle;
			*group = builder->obstacles.count;
		}
		if (planned->site->step.is_entry)
			*int_map_place(&entries, planned->site->function) = planned->site->address;
	}
	VEC_FOR (planned, patching->plan->sites) {
		const struct site *site = planned->site;
		struct site_spec spec = planned_spec(planned);
		struct hook_request request = {
			.address = site->address + site->patch_distance,
			.entry = int_map_get(&entries, site->function),
			.group = group_of(patching, group_key(planned)),
			.registers = registers_named_by(&spec),
			.number = (uint32_t)(planned - patching->plan->sites.items),
			.place = site->patch_distance ? PLACE_OWN_NO_OP : PLACE_NOTED_NO_OP,
		};

		if (spec.pairing == PAIR_BY_STACK) {
			request_function_hooks(builder, request, &spec.step);
			continue;
		}
		request.number |= (uint32_t)(spec.role == ROLE_END ? TURN_OF_END : TURN_OF_OTHER)
				  << TURN_SHIFT;
		*VEC_PUSH(builder->requests) = request;
	}
}

static size_t callee_group(const void *context, uint32_t number)
{
	const struct patching *patching = context;

	return group_of(patching,
			patching->plan->sites.items[number % (1U << TURN_SHIFT)].site->callee);
}

static int build(struct binary *binary, const site_plan *plan, enum way_in way)
{
	struct patching patching = {.plan = plan, .has_slots = way != WAY_PRELOADED};
	struct patch_builder builder CLEANUP_IN_PLACE(patch_builder_free) = {
		.file = binary->file, .add_hook = add_hook, .context = &patching};
	symbol_table symbols CLEANUP_IN_PLACE(symbol_table_free) = {0};
	struct code_map map CLEANUP_IN_PLACE(code_map_free) = {0};
	bool has_guards =
		way == WAY_INJECTED_WITH_GUARDS && has_system_calls(binary->file, binary->path);
	system_calls calls = {0};

	request_hooks(&builder, &patching);
	if (has_guards)
		builder.map = &map;
	VEC_FOR (request, builder.requests)
		if (request->place != PLACE_OWN_NO_OP)
			builder.map = &map;
	if (builder.map) {
		symbol_table_read(&symbols, binary->file, binary->path, -1);
		code_map_open(&map, binary->file, &symbols);
	}
	if (has_guards)
		find_system_calls(&map, &symbols, binary->path, &calls);
	request_guards(&builder, &calls);
	note_no_ops(&builder, binary);
	patch_builder_build(&builder);
	binary->guard_obstacle = first_guard_obstacle(&builder, &calls);
	VEC_FREE(calls);
	cut_unhooked_tail_calls(&patching.tail_calls, &builder, callee_group);
	VEC_FOR (planned, plan->sites)
		planned->site->patch_obstacle =
			builder.obstacles.items[group_of(&patching, group_key(planned))];
	int_map_free(&patching.groups);
	VEC_FREE(patching.tail_calls);
	return patch_builder_save(&builder);
}

/* Of the sites that have no obstacle. */
static uint64_t hash_of(const site_plan *plan, enum way_in way)
{
	uint64_t hash = 1 + way;

	VEC_FOR (planned, plan->sites)
		if (!planned->site->patch_obstacle)
			hash = hash_mix(hash_mix(hash, (uintptr_t)planned->site), planned->span);
	return hash;
}

int span_patches_of(struct binary *binary, const site_plan *plan, enum way_in way)
{
	if (plan->sites.count == 0 && way != WAY_INJECTED_WITH_GUARDS)
		return -1;
	if (binary->patches_hash != hash_of(plan, way)) {
		if (binary->patches)
			close(binary->patches - 1);
		binary->patches = build(binary, plan, way) + 1;
		binary->patches_hash = hash_of(plan, way);
	}
	return binary->patches - 1;
}

void report_unpatched_sites(struct messages *messages, const struct span_set *spans,
			    const struct binary *binary, const site_plan *plan)
{
	bool *is_partly_timed CLEANUP(free) = allocate(spans->spans.count + 1, sizeof(bool));

	VEC_FOR (planned, plan->sites)
		if (planned->span != NO_SPAN && !planned->site->patch_obstacle)
			is_partly_timed[planned->span] = true;
	VEC_FOR (planned, plan->sites) {
		const struct site *site = planned->site;

		if (site->patch_obstacle && site->allocator.kind && !site->allocator.is_optional)
			report_hidden_allocator(spans->request->functions.allocators, messages,
						binary->path, site->patch_obstacle);
		if (!site->patch_obstacle || planned->span == NO_SPAN ||
		    (planned->shared->role != ROLE_START && planned->shared->role != ROLE_INSTANT))
			continue;

		const char *span = spans->spans.items[planned->span].id;

		report_gap(
			messages, (struct gap_place){.path = binary->path, .span = span},
			"%s%s is not timed in %s, as it cannot be patched: %s; --engine kernel can time it, as root",
			is_partly_timed[planned->span] ? "one version of " : "",
			site->function ? name_text(&spans->request->functions.symbols, site->symbol)
				       : span,
			binary->path, site->patch_obstacle);
	}
}
