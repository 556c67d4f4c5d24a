/*
 * Routes a loaded object's calls of mcount and its kin to the agent. The library that only times
 * has no_calls.c in its place.
 */
#pragma once

#include <unwind.h>

#include "agent/preload/imports.h"
#include "core/call_plan.h"

/* The program's own functions, for the hooks to pass their calls on to. */
#pragma GCC visibility push(hidden)
extern struct unwinder {
	void (*set_ip)(struct _Unwind_Context *context, _Unwind_Ptr address);
	_Unwind_Reason_Code (*backtrace)(_Unwind_Trace_Fn visit, void *argument);
	_Unwind_Ptr (*get_ip)(struct _Unwind_Context *context);
	_Unwind_Word (*get_cfa)(struct _Unwind_Context *context);
	_Unwind_Word (*get_register)(struct _Unwind_Context *context, int number);
} unwinder;
extern void *real_dlopen;
extern void *real_dlsym;
#pragma GCC visibility pop

/* False in the library that only times. */
bool call_hooks_begin(void);

/* `plan` is a mapping that stays, and that of an instrumented object. It fails if the processor
 * guards return addresses. */
bool call_hooks_add_object(const struct call_plan *plan, const struct loaded_object *object);
void call_hooks_remove_object(const struct call_plan *plan);
/* Any object may throw or take a backtrace, so each needs this. The context is its plan, or NULL.
 */
import_chooser choose_call_hook;
