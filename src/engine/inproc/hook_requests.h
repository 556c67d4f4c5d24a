/* What the patches of spans and those of recorded calls both ask of the builder. */
#pragma once

#include "code/patch_builder.h"
#include "elf/binary.h"

void request_function_hooks(struct patch_builder *builder, struct hook_request request,
			    const struct function_step *step);
uint32_t registers_named_by(const struct site_spec *spec);
void note_no_ops(struct patch_builder *builder, const struct binary *binary);
