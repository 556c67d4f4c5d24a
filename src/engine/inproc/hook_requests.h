/* What the patches of spans and those of recorded calls both ask of the builder. */
#pragma once

#include "code/patch_builder.h"
#include "elf/binary.h"

void request_function_hooks(struct patch_builder *builder, struct hook_request request,
			    const struct function_step *step);
uint32_t registers_named_by(const struct site_spec *spec);
void note_no_ops(struct patch_builder *builder, const struct binary *binary);

/* The hooks of tail calls, which are followed only if their callees get hooks. */
typedef VEC(struct tail_call {
	uint32_t hook_offset;
	/* That of its request. */
	uint32_t number;
}) tail_calls;

/* For each hook, just before the builder makes room for it. */
void note_tail_call(tail_calls *calls, const struct patch_builder *builder, const struct hook *hook,
		    uint32_t number);
/* After the build. `callee_group` gives the group of a call's callee, or a number past them all. */
void cut_unhooked_tail_calls(const tail_calls *calls, struct patch_builder *builder,
			     size_t (*callee_group)(const void *context, uint32_t number));
