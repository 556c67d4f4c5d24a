/* The operands of a probe's note, such as -4@8(%rbp) or 8@[sp, 16], as recipes for reading them. */
#pragma once

#include "base/memory.h"
#include "core/site.h"

struct operand_context {
	/* EM_X86_64 or EM_AARCH64. */
	int machine;
	/* Symbols become distances from here, the address of the probed instruction. */
	uint64_t site_address;
	/* Returns false for a name that is unknown or ambiguous. */
	bool (*find_symbol)(const void *symbols, const char *name, uint64_t *address);
	const void *symbols;
};

void operands_split(const char *arguments, string_list *operands);

/* Gives ARG_UNREADABLE for any form that it is not sure of. */
struct arg_spec operand_parse(const char *operand, const struct operand_context *context);
