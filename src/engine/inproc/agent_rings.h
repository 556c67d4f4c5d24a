/* Empties the agents' rings into the recorder. It trusts nothing in them. */
#pragma once

#include "engine/inproc/agent_calls.h"
#include "engine/inproc/agent_clock.h"
#include "engine/inproc/agent_memory.h"
#include "engine/span_events.h"

/* The busiest thread takes about four times as long to fill its ring. */
#define DRAIN_PERIOD_NS NS_PER_MS

struct agent_rings;

/* All but `clock` must outlive it. */
/* Its threads have the recorder's keys from `first_key` up. The caller ends each round. */
struct agent_rings *agent_rings_new(const struct agent_memory *memory,
				    const struct agent_clock *clock, struct agent_calls *calls,
				    const struct span_set *spans, uint32_t first_key);
void agent_rings_free(struct agent_rings *rings);

/* Reads each ring once. Returns true if they are filling so fast that it should be called again
 * now. */
bool agent_rings_drain(struct agent_rings *rings, bool is_final);
/* For another thread, while a drain waits for a name: moves full rings' items to our own memory. */
void agent_rings_make_room(struct agent_rings *rings);
