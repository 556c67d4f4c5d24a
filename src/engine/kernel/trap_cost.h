/* Measures what this machine charges for a uprobe, by probing rust_perf itself. */
#pragma once

#include "engine/kernel/programs.h"
#include "engine/kernel/uprobe.h"

/* For one hit. All zeros is one that was not measured. */
struct trap_cost {
	/* At an instruction that the kernel emulates, and at one that it single-steps. */
	double emulated_ns;
	double stepped_ns;
	/* At a long no-op, which some kernels turn into a system call. */
	double long_no_op_ns;
};

/* Where that fails, it gives the usual figures. The closer takes the links. */
struct trap_cost measure_traps(const struct programs *programs, struct link_closer *closer);
