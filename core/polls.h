/* The polls that are under way on one thread. They nest as their futures do. */
#pragma once

#include "core/frames.h"

enum { MAX_OPEN_POLLS = 128 };

/* A tracked call's, from its frame. */
struct call_key {
	uint64_t start_ns;
	uint32_t thread_or_position;
	uint32_t series;
};

struct allocation_counts {
	uint64_t count;
	uint64_t bytes;
};

struct open_poll {
	/* The future's key, and the span of its site. */
	uint64_t key;
	uint32_t site_span;
	/* Where it counts: that of `future`, or of a late label. */
	uint32_t series;
	uint64_t start_time;
	/* Its start_time is 0 if the future began before the tracer came. */
	struct frame future;
	/* When calls are tracked: as the thread had them before. */
	struct call_key outer;
#ifndef __bpf__
	/* The kernel counts none, and may refuse a thread more than 8 KiB. */
	struct allocation_counts allocated_before;
#endif
};

struct poll_stack {
	uint64_t depth;
	/* For an engine that hands it on from thread to thread. */
	uint64_t owner;
	struct open_poll at[MAX_OPEN_POLLS];
};

SHARED struct open_poll *open_poll_at(struct poll_stack *polls, uint64_t depth)
{
	OPAQUE(depth);
	return &polls->at[depth % MAX_OPEN_POLLS];
}

/* It tells one poll from another. 0 outside any. */
SHARED uint64_t latest_poll_time(struct poll_stack *polls)
{
	return polls && polls->depth ? open_poll_at(polls, polls->depth - 1)->start_time : 0;
}

/* With TIMED_POLLS, a poll is a call of its own. */
SHARED struct frame frame_of_poll(const struct open_poll *poll, uint32_t thread)
{
	return (struct frame){.start_time = poll->start_time,
			      .series = poll->future.series,
			      .state = FRAME_TIMED,
			      .thread = thread};
}

/* How a timed call has ended. */
enum ending {
	ENDS_PLAINLY,
	/* By a guard that may have been held across `.await`. */
	ENDS_HELD,
	ENDS_FUTURE,
	/* The call is one poll. */
	ENDS_POLL,
};
