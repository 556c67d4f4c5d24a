#include "engine/inproc/hook_forms.h"

#include <sys/param.h>

#include "code/code_names.h"
#include "code/emission.h"
#include "core/machine.h"

/* Hooks at one place run in this order, and exits after them. It leads their requests' numbers. */
enum {
	TURN_OF_CALLER,
	TURN_OF_ENTRY,
	TURN_OF_INNER_END,
	TURN_OF_INNER_ENTRY,
	TURN_OF_END,
	TURN_OF_OTHER,
	TURN_OF_GUARD,
	TURN_SHIFT = 29
};

enum { LAST_NUMBER = (1 << TURN_SHIFT) - 1 };

static const uint8_t function_arguments[] = {FUNCTION_ARGUMENTS};
static const uint8_t call_arguments[] = {SYSTEM_CALL_ARGUMENTS};

static const uint8_t results[] = {RESULT_REGISTERS};

static uint32_t register_bits(const struct arg_spec *arg)
{
	uint32_t bits = 0;

	if (arg->kind >= ARG_REGISTER && arg->base <= LAST_SAVED_REGISTER)
		bits |= 1U << arg->base;
	if (arg->kind == ARG_MEMORY && arg->index <= LAST_SAVED_REGISTER)
		bits |= 1U << arg->index;
	return bits;
}

static uint32_t argument_bit(unsigned number)
{
	return 1U << function_arguments[number % COUNT_OF(function_arguments)];
}

static uint32_t result_bits(void)
{
	uint32_t bits = 0;

	for (size_t i = 0; i < COUNT_OF(results); i++)
		bits |= 1U << results[i];
	return bits;
}

static uint32_t registers_named_by(const struct site_spec *spec)
{
	const struct allocator_entry *allocator = &spec->allocator;
	uint32_t bits = register_bits(&spec->key) | register_bits(&spec->detail) |
			register_bits(&spec->step.destination) |
			(uint32_t)spec->step.is_by_frame_pointer << FRAME_POINTER |
			(uint32_t)spec->values.keeps_result_address << RESULT_ADDRESS_REGISTER;

	if (allocator->kind)
		bits |= argument_bit(0) | argument_bit(allocator->size_argument) |
			argument_bit(allocator->size_argument - allocator->has_count_before);
	for (const struct value_step *step = spec->values.steps;
	     step < spec->values.steps + spec->values.step_count; step++)
		if (step->kind == STEP_REGISTER && step->detail <= LAST_SAVED_REGISTER)
			bits |= 1U << step->detail;
	if (spec->pairing == PAIR_BY_STACK && spec->step.exit)
		bits |= result_bits();
	return spec->keeps_registers ? (2U << LAST_SAVED_REGISTER) - 1 : bits;
}

static uint32_t registers_of(struct planned_action planned, const struct hook_group *group)
{
	if (is_protective(group->action))
		return 1U << SYSCALL_NUMBER_REGISTER | 1U << call_arguments[0] |
		       1U << call_arguments[1] | 1U << call_arguments[2] | 1U << call_arguments[3] |
		       1U << call_arguments[4];
	if (group->action == ACTION_TRACE_ARGUMENT)
		return argument_bit(0);
	/* Any exit may end a call that has jumped, and whose result is recorded. */
	if (!action_reads_values(planned) && planned.action->exit != EXIT_COMPUTED)
		return (uint32_t)planned.action->is_by_frame_pointer << FRAME_POINTER |
		       (planned.action->exit && planned.query->settings.records_values
				? result_bits()
				: 0);

	struct site_spec spec = action_spec(planned);

	return registers_named_by(&spec) |
	       (group->action == ACTION_TIME_SYSTEM_CALL ? argument_bit(0) | argument_bit(1) : 0);
}

static void add_request(hook_requests *requests, struct hook_request request, uint32_t turn,
			enum hook_place place)
{
	struct hook_request *at = VEC_PUSH(*requests);

	/* Of inlined calls that end together, the inner one is the later. */
	request.number =
		turn << TURN_SHIFT |
		(turn == TURN_OF_INNER_END ? LAST_NUMBER - request.number : request.number);
	request.place = place;
	for (; at > requests->items && compare_requests(at - 1, &request) > 0; at--)
		*at = at[-1];
	*at = request;
}

static uint32_t turn_inside(const struct hook_action *action)
{
	if (!action->is_entry)
		return TURN_OF_INNER_END;
	return action->edge ? TURN_OF_ENTRY : TURN_OF_INNER_ENTRY;
}

void request_hooks(const struct hook_forms *forms, const struct hook_action *action,
		   hook_requests *requests)
{
	static const enum hook_place places[] = {[EDGE_BEFORE] = PLACE_BEFORE,
						 [EDGE_TAKEN] = PLACE_EXIT,
						 [EDGE_PASSED] = PLACE_BEHIND};
	struct planned_action planned = forms->planned;
	const struct hook_group *group = &planned.file->groups.items[action->group];
	const struct site *site = action_site(planned.file, action);

	planned.action = action;

	struct hook_request request = {action->address, action->group,
				       (uint32_t)(action - planned.file->actions.items),
				       .registers = (uint16_t)registers_of(planned, group)};

	if (site) {
		add_request(requests, request,
			    action->role == ROLE_END ? TURN_OF_END : TURN_OF_OTHER,
			    site->patch_distance ? PLACE_OWN_NO_OP : PLACE_NOTED_NO_OP);
	} else if (group->kind == GROUP_SYSTEM_CALL) {
		/* Nearest to the call, so that no other hook's time is in it. */
		add_request(requests, request, action->is_entry ? TURN_OF_GUARD : TURN_OF_CALLER,
			    places[action->edge]);
	} else if (is_inside_function(group)) {
		add_request(requests, request, turn_inside(action), places[action->edge]);
	} else if (group->kind == GROUP_GUARD) {
		add_request(requests, request, TURN_OF_GUARD,
			    action->detail == GUARD_AFTER_CLONE ? PLACE_BEFORE : PLACE_BEHIND);
	} else if (group->kind == GROUP_CALLER || group->kind == GROUP_ANNOUNCER) {
		add_request(requests, request,
			    group->kind == GROUP_CALLER ? TURN_OF_CALLER : TURN_OF_OTHER,
			    PLACE_BEFORE);
	} else {
		/* A recording needs no entry of a function that it only watches. */
		bool has_entry = group->action != ACTION_TRACE || has_own_id(group);

		if (action->is_entry && has_entry)
			add_request(requests, request, TURN_OF_ENTRY, PLACE_ENTRY);
		if (action->exit != EXIT_NONE && (has_entry || !action->lands_on_entry))
			add_request(requests, request, TURN_OF_END,
				    action->lands_on_entry ? PLACE_LOOP : PLACE_EXIT);
	}
}

static enum function_exit exit_of(const struct hook_forms *forms, const struct hook_action *action)
{
	const struct hooked_file *file = forms->planned.file;

	if (action->exit != EXIT_TAIL_CALL || action->is_by_name)
		return action->exit;

	uint32_t callee = function_group(file, file->groups.items[action->group].action,
					 callee_of(file, action));

	return is_wanted(&file->groups.items[callee]) && forms->is_placed(forms->context, callee)
		       ? EXIT_TAIL_CALL
		       : EXIT_UNKNOWN_CALLEE;
}

static unsigned call_marks_of(const struct hook_forms *forms, const struct hook_group *group)
{
	struct filter_rules *rules = forms->recorder->rules;
	const struct binary *binary = forms->planned.file->binary;

	if (rules->only_under.count + rules->not_under.count == 0 || !has_own_id(group))
		return 0;

	struct symbol *symbol = symbol_table_find(&binary->code.symbols, group->function);
	char *unnamed CLEANUP(free) = symbol ? NULL : unnamed_code(binary->path, group->function);

	return filter_rules_marks_of(rules, unnamed ?: symbol_name(symbol));
}

static void write_spec(struct planned_action planned, struct patched_site *site)
{
	const struct hooked_file *file = planned.file;
	const struct site *probe = action_site(file, planned.action);

	site->address = probe ? probe->address : planned.action->address;
	site->semaphore_address = probe ? probe->semaphore_address : 0;
	site->spec = action_spec(planned);
	/* The stub tests the condition itself. */
	site->spec.step.condition = 0;
	/* A loop from a cold part gets a hook, which has nothing to do. */
	if (file->groups.items[planned.action->group].kind == GROUP_POINT &&
	    site->hook.exit == EXIT_LOOP)
		site->spec.role = NO_ROLE;
	if (site->hook.action != ACTION_COUNT_ALLOCATION)
		return;
	site->helpers_start = file->allocators.items[planned.action->detail].helpers.start;
	site->helpers_end = file->allocators.items[planned.action->detail].helpers.end;
}

void write_hook(void *context, uint32_t number, enum hook_place place, struct patched_site *site)
{
	const struct hook_forms *forms = context;
	struct planned_action planned = forms->planned;
	const struct hook_action *action = planned.action =
		&planned.file->actions
			 .items[(number >> TURN_SHIFT == TURN_OF_INNER_END ? ~number : number) &
				LAST_NUMBER];
	const struct hook_group *group = &planned.file->groups.items[action->group];
	struct hook hook = {.address = action->address,
			    .id = group->id,
			    .is_entry = action->is_entry && (place != PLACE_EXIT || action->edge),
			    .exit = place == PLACE_ENTRY ? EXIT_NONE : exit_of(forms, action),
			    .is_tail_callee = group->is_tail_callee,
			    .action = group->action,
			    .pushed_bytes =
				    action->exit == EXIT_IN_CALLER ? -CALL_PUSHES_BYTES : 0};
	size_t size =
		action_reads_values(planned)
			? offsetof(struct patched_site, spec.values.steps) +
				  (action->values ? planned.file->values.items[action->values - 1]
								    ->step_count *
							    sizeof(struct value_step)
						  : 0)
		: hook.exit == EXIT_COMPUTED || is_inside_function(group) ? JUMP_HOOK_BYTES
									  : sizeof(hook);

	hook.words = howmany(size, sizeof(uint64_t));
	if (is_inside_function(group))
		hook.is_inside = true;
	else if (is_protective(group->action))
		hook.guard = (uint8_t)action->detail;
	else if (group->action == ACTION_TRACE)
		hook.call_marks = (uint8_t)call_marks_of(forms, group);
	if (size == sizeof(hook)) {
		site->hook = hook;
		return;
	}
	*site = (struct patched_site){.hook = hook};
	write_spec(planned, site);
}
