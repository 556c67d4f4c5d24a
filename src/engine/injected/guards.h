/*
 * Decides which files of a tracee get guards: hooks at the system calls by which it could enter a
 * sandbox, forbid the clock, vfork, or leave a launched program by exec. agent/injected/guards.c
 * has what they do.
 */
#pragma once

#include "engine/injected/tracees.h"

/* What is to be done for one tracee, in one look at it. All zeros is nothing. */
struct guard_plan {
	bool is_wanted;
	bool may_forbid_clock;
	/* A large mapping could harm it later. Its hits can map more, as they have guards. */
	bool needs_small_view;
	/* Why a guard is missing. Its cause is empty if none is. */
	struct error failure;
};

/* If the tracee needs guards, adds those of its files to the table. */
void plan_guards(struct guard_plan *plan, struct tracee *tracee, const struct process *process,
		 struct patching *patching);
/* Once they are patched: tells the runtime whether it may make system calls. If not, that is a gap.
 */
void conclude_guards(struct guard_plan *plan, struct tracee *tracee, struct patching *patching);
