#include "agent/calls/call_hooks.h"

bool call_hooks_begin(void)
{
	return false;
}

bool call_hooks_add_object(const struct call_plan *plan, const struct loaded_object *object)
{
	return false;
}

void call_hooks_remove_object(const struct call_plan *plan)
{
}

struct import_hook choose_call_hook(const char *name, const void *context)
{
	return (struct import_hook){0};
}
