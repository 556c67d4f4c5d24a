/* A process that was given an instance, and its children by fork, count in one memory: a fork
 * group's.
 */
#pragma once

#include "engine/engine.h"
#include "engine/inproc/agent_clock.h"
#include "engine/inproc/agent_rings.h"
#include "engine/inproc/agent_tracking.h"
#include "process/maps.h"

struct fork_group {
	struct agent_memory *memory;
	ino_t inode;
	unsigned instance;
	/* It is that of all programs that have the agent, which come and go without being tracees.
	 */
	bool is_preloaded;
	/* Its process of -p has ended, and it still leads to the children to unpatch. */
	bool is_kept;
	/* Where its runtime lies in each tracee. */
	uint64_t image;
	/* The runtime knows of so many seccomp filters. */
	unsigned filters_at_entry;
	/* NULL unless there is a recording. */
	struct agent_rings *rings;
	size_t tracee_count;
};

/* Set the first three fields. */
struct fork_groups {
	struct span_set *spans;
	const struct engine_options *options;
	struct messages *messages;

	struct agent_clock clock;
	struct agent_calls calls;
	struct agent_tracking tracking;
	VEC(struct fork_group *) list;
	size_t spans_seen;
	VEC(bool) was_shed;
	uint32_t founded;
	/* How many of those were not the preloaded one. */
	uint32_t founded_instances;
	/* When their headroom is next read. */
	int64_t room_ns;
	/* What those that have ended counted. */
	struct snapshot departed;
};

/* The kernel tells no more of them of our death. */
enum { MAX_FORK_GROUPS = 2000 };

/* Takes its memory. `pid` is its first process, or 0 for the preloaded fork group. */
struct fork_group *fork_group_new(struct fork_groups *fork_groups, pid_t pid, unsigned instance,
				  struct agent_memory *memory);
/* Reads the headroom of one of its processes, which may be new even if the process is not. */
void fork_group_add_process(struct fork_groups *fork_groups, struct fork_group *fork_group,
			    pid_t pid);
/* The one whose memory is among the mappings, or NULL. */
struct fork_group *fork_group_of(const struct fork_groups *fork_groups, pid_t pid);

/* As target_update_spans, and tells the runtimes of the new spans. */
void fork_groups_update_spans(struct fork_groups *fork_groups, struct target *target);
/* Gives up the calls that were open when spans were shed, if those are about to be timed again. */
void fork_groups_forget_returning_spans(struct fork_groups *fork_groups);
/* Refines the clock and the room, reports notices, and folds those with no tracee left into
 * `departed`. */
void fork_groups_keep_up(struct fork_groups *fork_groups);
/* For a recording. Returns whether it should be called again at once. */
bool fork_groups_drain(struct fork_groups *fork_groups, bool is_final);
/* For agent_calls_start_thread. */
void fork_groups_make_room(void *fork_groups);
void fork_groups_read(const struct fork_groups *fork_groups, struct snapshot *total);
void fork_groups_free(struct fork_groups *fork_groups);
/* Tells the processes which spans the names of `tracing` and the system calls now have. */
void fork_groups_publish_spans(const struct fork_groups *fork_groups);

/* For a process whose C library has the hooks that core/page_trust.h needs. */
void fork_group_allow_loads(struct fork_group *fork_group, const struct hook_table *table,
			    pid_t pid);
/* For one that lacks some of those. */
void fork_group_forbid_loads(struct fork_group *fork_group);
