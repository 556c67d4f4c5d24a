/* What a value's names mean at an action of the table. */
#pragma once

#include "plan/site_arguments.h"
#include "values/compiler.h"

struct action_scope {
	struct value_scope scope;
	struct site_arguments arguments;
	char *title;
};

/* Without `has_names`, it reads no debug information. */
void action_scope_open(struct action_scope *opened, const struct span_set *spans,
		       struct hooked_file *file, const struct hook_action *action, bool is_at_end,
		       bool has_names);
void system_call_scope_open(struct action_scope *opened, const struct span *span,
			    enum system_call_way way, bool is_at_end);
void action_scope_free(struct action_scope *opened);
