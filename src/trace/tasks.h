/*
 * Nests spans by task, and not by thread: a span's parent is the one in whose poll it began.
 *
 * A tree of such spans is written when it has ended, on a track: a made-up thread that holds one
 * task at a time. A span that overlaps a sibling, or outlives its parent, gets another track, and
 * lies there inside withdrawn copies of its ancestors, so its path stays whole.
 */
#pragma once

#include "base/memory.h"

#include <stdint.h>

struct recorder;
struct recorded_thread;

struct span_identity {
	uint32_t thread_key;
	uint32_t name;
	uint64_t start_ns;
};

/* For anything that begins with one. */
int compare_span_identities(const void *left, const void *right);

/* One thread's open polls, and the plain spans that it has begun inside them. Outermost first. */
typedef VEC(struct task_scope {
	struct task_span *span;
	bool is_poll;
}) task_scopes;

/* All zeros is an empty one. */
struct tasks {
	/* Those that may yet be named by an event, as a tree of tsearch. */
	void *index;
	/* In this round, and in the one before. Other threads may still have news of them. */
	VEC(struct task_span *) ended[2];
	/* Those not in use, by process and the time of their last event. */
	VEC(struct recorded_thread *) tracks;
	uint32_t track_count;
};

/* With `is_scope`, what the thread begins next is inside it. */
void tasks_start(struct recorder *recorder, struct recorded_thread *thread, struct span_identity id,
		 bool is_scope);
bool tasks_have(const struct tasks *tasks, struct span_identity id);
/* For a guard that was shown as detached. False if it is not here. */
bool tasks_withdraw(struct tasks *tasks, struct span_identity id);
void tasks_end(struct recorder *recorder, struct recorded_thread *thread, struct span_identity id,
	       uint64_t time_ns);
void tasks_add_instant(struct recorder *recorder, struct recorded_thread *thread, uint32_t name,
		       uint64_t time_ns);
void tasks_begin_poll(struct recorder *recorder, struct recorded_thread *thread,
		      struct span_identity id);
void tasks_end_poll(struct recorder *recorder, struct recorded_thread *thread,
		    struct span_identity id);
/* Shows it under another name. Its events still have the first. */
void tasks_rename(struct recorder *recorder, struct recorded_thread *thread,
		  struct span_identity id, uint32_t name);
void task_scopes_free(task_scopes *scopes);

/* Call it each time that all threads have been read. */
void tasks_end_round(struct recorder *recorder);
/* What is still open ends at `time_ns`. It is then empty. */
void tasks_finish(struct recorder *recorder, uint64_t time_ns);
