/* Routes one loaded object's calls of mcount and its kin to the agent. */
#pragma once

#include <stdbool.h>

#include "agent/preload/imports.h"
#include "core/call_plan.h"

/* What was done to one object. All zeros if nothing. */
struct hooking {
	/* A mapping of its own. NULL for an object that is not instrumented. */
	struct call_plan *plan;
	struct rebinding rebinding;
};

/* False if the processor would stop a program whose return addresses are replaced. */
bool returns_can_be_hooked(void);

/* Completes `hooking`. Any object may throw or take a backtrace, so each needs this. */
void hook_object(const struct dl_phdr_info *object, struct hooking *hooking);
/* False if `object` is not the one that was hooked, but a fresh copy at the same address. */
bool hooking_is_in_place(const struct hooking *hooking, const struct dl_phdr_info *object);
/* For an object that was unloaded. */
void hooking_free(struct hooking *hooking);
