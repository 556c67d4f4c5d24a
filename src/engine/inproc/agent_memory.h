/* rust_perf's side of the memory that it shares with the agents. It trusts nothing in there. */
#pragma once

#include <linux/futex.h>

#include "core/agent_tracking.h"
#include "engine/collector.h"
#include "engine/engine.h"
#include "engine/inproc/agent_room.h"

#define INPROC_FACTS                                                     \
	{                                                                \
		INPROC_ENGINE, .usual_floor_ns = 20, .usual_pair_ns = 40 \
	}
extern const struct engine_facts inproc_facts;

struct agent_memory {
	int fd;
	size_t size;
	size_t arena_start;
	/* How much of it a process maps at first. */
	size_t first_view_bytes;
	struct shared_memory *shared;
	/* Those in `shared`, or none if the run has no labels. */
	const struct label_table *labels;
	/* In `shared`, if calls are tracked; and how many of its picked calls were read. */
	struct call_tracking *tracking;
	uint64_t picked_count;
	/* By twice a series: the starts that we gave up as abandoned, and one further as cut short.
	 */
	struct int_map reaped;
	/* For processes in another PID namespace: our id by their own. */
	struct int_map our_pids;
	struct agent_room room;
};

struct agent_memory *agent_memory_new(const struct hit_settings *settings, struct error *err);
/* The same in a memfd that a target has made. Takes `empty_fd`. */
struct agent_memory *agent_memory_adopt(int empty_fd, const struct hit_settings *settings,
					struct error *err);
size_t agent_memory_first_view(const struct hit_settings *settings);
size_t agent_memory_largest_view(const struct hit_settings *settings);
/* Gives its pages back too, though processes may still map it. */
void agent_memory_free(struct agent_memory *memory);

/* Has preloaded agents idle the hooks of the spans that are shed, where those are still in. */
void agent_memory_shed(struct agent_memory *memory, const struct span_set *spans);
/* Appends those that have had a hit. */
void agent_memory_list_processes(const struct agent_memory *memory, process_ids *pids);
/* Tells the agents to stop counting. */
void agent_memory_stop(struct agent_memory *memory);
void agent_memory_read(const struct agent_memory *memory, const struct span_set *spans,
		       struct snapshot *total);

/* Turns the ids that a thread knows into ours, while it lives. */
void agent_memory_translate_ids(const struct agent_memory *memory, uint32_t *pid, uint32_t *tid);

/* A block of `size` bytes, or NULL if `ref` is none or points outside the arena. */
void *agent_memory_block(const struct agent_memory *memory, const block_ref *ref, size_t size);

/* Calls `visit` for each series below `limit` that the thread has. `*budget` bounds the calls. */
typedef void series_visitor(void *context, uint32_t series, struct series_block *block);
void agent_memory_each_series(const struct agent_memory *memory, const struct thread_slot *thread,
			      uint32_t limit, size_t *budget, series_visitor *visit, void *context);
/* More visits than this would mean that blocks are referred to twice. */
size_t agent_memory_budget(const struct agent_memory *memory);
