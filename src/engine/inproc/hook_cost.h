/* Estimates what a hook costs, from measurements of its two dear parts on this machine. */
#pragma once

#include "engine/engine.h"
#include "engine/inproc/agent_clock.h"

/* All zeros is one that was not measured. */
struct hook_cost {
	double clock_ns;
	/* The system call that reads memory which may not be mapped. */
	double read_ns;
};

struct hit_cost cost_of_hook(struct hook_cost *cost, const struct agent_clock *clock,
			     const struct site_spec *spec, bool knows_pages);
