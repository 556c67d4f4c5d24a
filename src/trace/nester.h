/*
 * Turns what an engine saw on one thread into well-nested events.
 *
 * Calls pair by their place on the stack, so the frames that an unwinder skipped are found. A span
 * is entered like a call, but may end out of turn or on another thread. Its entry is therefore held
 * back for a while, so that it can be taken out, and the span told as one detached event instead.
 */
#pragma once

#include "trace/call_filter.h"

enum call_sort { CALL_PLAIN, CALL_TAIL, CALL_PAIRED };

struct open_call {
	uint32_t place;
	uint32_t name;
	enum call_sort sort;
};

/* All zeros is a thread that has done nothing. */
struct nester {
	/* Those not yet taken. */
	event_list events;
	uint64_t events_taken;
	/* Some of `events` were struck out. */
	bool has_gaps;
	VEC(struct open_call) calls;
	VEC(struct open_span) spans;
	/* While more calls than this are open, the latest can return without a look at the spans.
	 */
	size_t quiet_depth;
	uint64_t latest_ns;
};

void nester_free(struct nester *nester);

static inline void nester_add(struct nester *nester, enum event_kind kind, uint64_t time_ns,
			      uint32_t name, uint64_t duration_ns)
{
	event_set(VEC_PUSH(nester->events), kind, time_ns, name, duration_ns, 0);
	nester->latest_ns = time_ns;
}

void nester_any_call(struct nester *nester, uint64_t time_ns, struct open_call call);
void nester_any_return(struct nester *nester, uint64_t time_ns, uint32_t place);

static inline void nester_call(struct nester *nester, uint64_t time_ns, struct open_call call)
{
	if (__builtin_expect(nester->calls.count - 1 < MAX_CALL_DEPTH - 1 &&
				     call.place < VEC_LAST(nester->calls)->place,
			     1)) {
		*VEC_PUSH(nester->calls) = call;
		nester_add(nester, EVENT_ENTER, time_ns, call.name, 0);
	} else {
		nester_any_call(nester, time_ns, call);
	}
}

static inline void nester_return(struct nester *nester, uint64_t time_ns, uint32_t place)
{
	if (__builtin_expect(nester->calls.count > nester->quiet_depth &&
				     VEC_LAST(nester->calls)->place == place &&
				     VEC_LAST(nester->calls)->sort == CALL_PLAIN,
			     1)) {
		nester->calls.count--;
		nester_add(nester, EVENT_EXIT, time_ns, 0, 0);
	} else {
		nester_any_return(nester, time_ns, place);
	}
}

void nester_paired_return(struct nester *nester, uint64_t time_ns, uint32_t name);
/* The calls below `place` are gone. */
void nester_unwind(struct nester *nester, uint64_t time_ns, uint32_t place);

void nester_span_start(struct nester *nester, uint64_t time_ns, uint32_t name);
/* For a span that started on this thread. */
void nester_span_end(struct nester *nester, uint64_t time_ns, uint32_t name, uint64_t start_ns);
/* For one that started on another. */
void nester_detached_span(struct nester *nester, uint64_t time_ns, uint32_t name,
			  uint64_t start_ns);
/* For a span of this thread that has ended on another. */
void nester_withdraw_span(struct nester *nester, uint32_t name, uint64_t start_ns);
void nester_withdraw_open_spans(struct nester *nester);

/* Closes all that is open. */
void nester_finish(struct nester *nester, uint64_t time_ns);

/* How many of `events` are settled by `now_ns`. Pass them on, and then drop them. */
size_t nester_settle(struct nester *nester, uint64_t now_ns, size_t *held_from);
void nester_drop(struct nester *nester, size_t held_from);
