/* Picks the agents' clock, and keeps its ticks in step with CLOCK_MONOTONIC. */
#pragma once

#include "core/agent_memory.h"
#include "engine/inproc/tick_scale.h"

struct agent_clock {
	enum clock_kind kind;
	struct clock_reading first;
	double ns_per_tick;
	/* By CLOCK_MONOTONIC_RAW, which no slew can mislead. */
	double unsteered_ns_per_tick;
	uint64_t vdso_offset;
};

/* For CLOCK_BY_TICKS. */
struct clock_reading read_both_clocks(void);

/* Takes about a millisecond. */
void agent_clock_start(struct agent_clock *clock);
/* Measures the rate again, over all the time since the start or the last slew. */
void agent_clock_refine(struct agent_clock *clock);
void agent_clock_share(const struct agent_clock *clock, struct shared_memory *shared);
const char *agent_clock_name(const struct agent_clock *clock);
