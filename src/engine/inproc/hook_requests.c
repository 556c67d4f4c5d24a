#include "engine/inproc/hook_requests.h"

#include "core/machine.h"

static uint32_t register_bits(const struct arg_spec *arg)
{
	uint32_t bits = 0;

	if (arg->kind >= ARG_REGISTER && arg->base <= LAST_SAVED_REGISTER)
		bits |= 1U << arg->base;
	if (arg->kind == ARG_MEMORY && arg->index <= LAST_SAVED_REGISTER)
		bits |= 1U << arg->index;
	return bits;
}

uint32_t registers_named_by(const struct site_spec *spec)
{
	static const uint8_t arguments[] = {FUNCTION_ARGUMENTS};
	uint32_t bits = register_bits(&spec->key) | register_bits(&spec->detail) |
			register_bits(&spec->step.destination) | register_bits(&spec->label.arg) |
			register_bits(&spec->label.length);

	if (spec->allocator.kind)
		bits |= 1U << arguments[0] |
			1U << arguments[(spec->allocator.size_argument -
					 spec->allocator.has_count_before) %
					COUNT_OF(arguments)] |
			1U << arguments[spec->allocator.size_argument % COUNT_OF(arguments)];
	for (size_t i = 0; i < MAX_CONDITIONS; i++)
		bits |= register_bits(&spec->tested[i].arg) |
			register_bits(&spec->tested[i].length);
	return spec->keeps_registers ? (2U << LAST_SAVED_REGISTER) - 1 : bits;
}

void request_function_hooks(struct patch_builder *builder, struct hook_request request,
			    const struct function_step *step)
{
	request.place = PLACE_ENTRY;
	if (step->is_entry)
		*VEC_PUSH(builder->requests) = request;
	request.place = step->lands_on_entry ? PLACE_LOOP : PLACE_EXIT;
	if (step->exit != EXIT_NONE)
		*VEC_PUSH(builder->requests) = request;
}

void note_no_ops(struct patch_builder *builder, const struct binary *binary)
{
	VEC_FOR (site, binary->list.sites) {
		*int_map_place(&builder->noted, site->address) = 1;
		if (site->has_long_nop)
			*int_map_place(&builder->noted, site->address + 1) = 1;
		*int_map_place(&builder->noted, site->address + site->patch_distance) = 1;
	}
}

void note_tail_call(tail_calls *calls, const struct patch_builder *builder, const struct hook *hook,
		    uint32_t number)
{
	/* The builder has started over. */
	if (builder->hooks.count == sizeof(*hook))
		calls->count = 0;
	if (hook->exit == EXIT_TAIL_CALL)
		*VEC_ADD(*calls) = (struct tail_call){(uint32_t)builder->hooks.count, number};
}

void cut_unhooked_tail_calls(const tail_calls *calls, struct patch_builder *builder,
			     size_t (*callee_group)(const void *context, uint32_t number))
{
	VEC_FOR (call, *calls) {
		size_t group = callee_group(builder->context, call->number);

		if (call->hook_offset < builder->hooks.count &&
		    (group >= builder->obstacles.count || builder->obstacles.items[group]))
			((struct hook *)(builder->hooks.items + call->hook_offset))->exit =
				EXIT_UNKNOWN_CALLEE;
	}
}
