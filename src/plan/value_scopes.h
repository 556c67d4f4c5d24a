/* What a value's names mean at an action of the table. */
#pragma once

#include "plan/site_arguments.h"
#include "values/compiler.h"

struct action_scope {
	struct value_scope scope;
	struct site_arguments arguments;
	char *title;
};

/* A file's direct calls, by their callees. All zeros at first, and filled when it is needed. */
typedef VEC(struct direct_call {
	uint64_t callee;
	uint64_t return_address;
}) direct_calls;

/* Without `has_names`, it reads no debug information. */
void action_scope_open(struct action_scope *opened, const struct span_set *spans,
		       struct hooked_file *file, const struct hook_action *action, bool is_at_end,
		       bool has_names, direct_calls *calls);
void system_call_scope_open(struct action_scope *opened, const struct span *span,
			    enum system_call_way way, bool is_at_end);
void action_scope_free(struct action_scope *opened);
