/*
 * Decides how far the counts may grow. The target's cgroup pays for their pages, so together they
 * keep to a quarter of the memory that would be free without them.
 */
#pragma once

#include "base/messages.h"
#include "process/headroom.h"
#include "process/proc.h"

enum { HEADROOM_PARTS = 4 };

struct agent_memory;

struct agent_room {
	/* The processes that count in this memory, sorted. */
	pid_list pids;
	/* The least among them, and whose it is. */
	struct headroom headroom;
	pid_t tightest_pid;
	/* What the memory had in pages when that was read. */
	uint64_t resident_bytes;
	/* The size of its file binds it, and not the headroom. */
	bool is_at_largest;
};

/* Notes a process, and reads its headroom, which may be new even if the process is not. */
void agent_room_add_process(struct agent_memory *memory, pid_t pid);
/* Only notes it, for the next reading. */
void agent_room_note_process(struct agent_memory *memory, pid_t pid);
/* Reads that of each process again, and forgets those that have ended. */
void agent_room_measure(struct agent_memory *memory);
/* When the next reading is due, after one that began at `start_ns`. */
int64_t agent_room_next_ns(int64_t start_ns);
/* Tells the agents. Memories that are under one limit divide its quarter among them. */
void agent_room_share(struct agent_memory *const *memories, size_t count);

/* Reports a gap if a block has found no room. */
void agent_room_report(const struct agent_memory *memory, struct messages *messages);

/* Takes a `struct patch_file`, or -1. Returns it if the process can afford it, and else -1, with a
 * gap. */
int agent_room_admit_patches(int patches_fd, pid_t pid, const char *path,
			     struct messages *messages);
