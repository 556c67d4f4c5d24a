/* The perf events that are opened on a thread. The threads and children that it starts inherit
 * them. */
#pragma once

#include "base/int_map.h"
#include "code/frame_rules.h"
#include "engine/sampler/perf_rings.h"

/* Set the first three, and the rest to zero. */
struct perf_sources {
	const struct perf_rings *rings;
	uint64_t period_ns;
	bool follows_switches;
	VEC(struct perf_source {
		VEC(struct source_event {
			int fd;
			enum ring_kind ring;
			bool is_clock;
		}) events;
	}) list;
	uint32_t count;
	/* By ring kind: the records that were lost to the events that are now closed. */
	uint64_t lost[2];
	/* And the CPU time that those saw. */
	uint64_t cpu_ns;
	/* By an event's id: its source's number, times two, plus one if it samples switches. */
	struct int_map origins;
};

struct record_origin {
	/* From 1 up, in the order of opening. */
	uint32_t source;
	bool is_at_switch;
};

/* With `awaits_exec` it begins there. Returns an errno, or 0. */
int perf_sources_add(struct perf_sources *sources, pid_t tid, bool awaits_exec);
struct record_origin perf_sources_origin(const struct perf_sources *sources, uint64_t event_id);
/* Closes those whose thread has ended, and all its heirs. */
void perf_sources_prune(struct perf_sources *sources);
void perf_sources_free(struct perf_sources *sources);

/* Makes the event one whose records read_sample can read. */
void ask_for_samples(struct perf_event_attr *event, uint64_t period_ns, size_t most_stack_bytes);
/* False if the sample has no registers of a 64-bit program. `stack` points into the record. */
bool read_sample(const struct perf_record *record, struct unwind_state *state,
		 struct stack_memory *stack);
