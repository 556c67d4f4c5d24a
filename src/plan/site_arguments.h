/* The numbered arguments at a hook: a probe's operands, or the registers of a calling convention.
 */
#pragma once

#include "plan/span_set.h"

struct site_arguments {
	const struct elf_file *file;
	/* For any but a probe's action, one that is made up. */
	struct site site;
	string_list operands;
	/* The others are hidden ones, of our own macros. */
	size_t visible_count;
};

/* `is_at_end` tells which is meant of an action that is both an entry and an exit. */
struct site_arguments site_arguments_of(const struct hooked_file *file,
					const struct hook_action *action, bool is_at_end);
struct site_arguments system_call_arguments(const struct elf_file *file, enum system_call_way way,
					    bool is_at_end);
void site_arguments_free(struct site_arguments *arguments);

struct arg_spec site_argument(const struct site_arguments *arguments, size_t index);
/* False if it has none with that `enum hidden_role`. */
bool hidden_argument(const struct site_arguments *arguments, char role, struct arg_spec *arg);
/* Says so if it cannot be read whole. */
void warn_of_argument(const struct site_arguments *arguments, size_t index,
		      struct messages *messages);
