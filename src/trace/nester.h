/*
 * Turns what an engine saw on one thread into well-nested events.
 *
 * Calls pair by their position on the stack, so the frames that an unwinder skipped are found. A
 * span is entered like a call, but may end out of turn or on another thread. Its entry is therefore
 * held back for a while, so that it can be taken out, and the span told as one detached event
 * instead.
 */
#pragma once

#include "trace/call_filter.h"

enum { MAX_OPEN_SPANS = 1024 };

enum { ANY_CALLEE };

enum call_sort { CALL_PLAIN, CALL_TAIL, CALL_PAIRED };

struct open_call {
	uint32_t position;
	uint32_t name;
	uint8_t sort;
	/* It has made a tail call, whose entry is yet to come or is not recorded. */
	bool has_jumped;
	/* Then: the low half of its return address, and the only callee that it can be, or
	 * ANY_CALLEE. */
	uint32_t return_address;
	uint32_t destination;
	/* Its callee id if it has arguments, and so may get a result. Else 0. */
	uint32_t callee;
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
	/* They wait for the return that ends their calls. */
	VEC(struct pending_result) results;
	/* The position of an event that must not be passed on yet, plus one; or 0. */
	uint64_t held_position;
	/* While more calls than this are open, the latest can return without a look at the spans.
	 */
	size_t quiet_depth;
	uint64_t latest_ns;
	/* The latest functions' spans that were found unwound before the engine told of it. */
	VEC(struct closed_span {
		uint32_t name;
		uint64_t start_ns;
		/* Those of its two events. */
		uint64_t entry;
		uint64_t exit;
	}) closed;
	/* One of those has gone on after all, so no more are taken for unwound. */
	bool has_coroutines;
	/* For the owner to take: calls that have jumped, and spans, whose end was not seen. */
	uint64_t calls_cut_short;
	int64_t spans_closed;
};

void nester_free(struct nester *nester);

static inline void nester_add(struct nester *nester, enum event_kind kind, uint64_t time_ns,
			      uint32_t name, uint64_t duration_ns)
{
	event_set(VEC_PUSH(nester->events), kind, time_ns, name, duration_ns, 0);
	nester->latest_ns = time_ns;
}

/* Gives them to the latest event. Like all below, it takes the values, which may be NULL. */
static inline void nester_add_values(struct nester *nester, struct call_values *values)
{
	VEC_LAST(nester->events)->values = values;
}

/* The call's `destination` is its own callee id. */
void nester_any_call(struct nester *nester, uint64_t time_ns, struct open_call call,
		     struct call_values *arguments);
/* For the calls of that function which the next return at the position ends. */
void nester_expect_result(struct nester *nester, uint32_t position, uint32_t callee,
			  struct call_values *result);
/* Events are missing here. A later return may be another call's, so no open one gets a result. */
void nester_doubt_returns(struct nester *nester);
void nester_any_return(struct nester *nester, uint64_t time_ns, uint32_t position);

/* A run of plain calls and returns, whose state stays in registers until nester_end_run. */
struct nester_run {
	struct event *event;
	struct open_call *top;
	const struct open_call *floor;
};

/* False if there can be no run now. It takes up to `most` events. */
static inline bool nester_begin_run(struct nester *nester, size_t most, struct nester_run *run)
{
	if (nester->calls.count == 0 || nester->calls.count + most > MAX_CALL_DEPTH)
		return false;
	run->event = VEC_RESERVE(nester->events, most);
	run->top = VEC_RESERVE(nester->calls, most) - 1;
	run->floor = nester->calls.items + (nester->quiet_depth ? nester->quiet_depth : 1);
	return true;
}

/* These two return false for an event that needs the nester_any_ function. */
static inline bool nester_run_call(struct nester_run *run, uint64_t time_ns, uint32_t position,
				   uint32_t name)
{
	if (position >= run->top->position)
		return false;
	*++run->top = (struct open_call){position, name, .sort = CALL_PLAIN};
	event_set(run->event++, EVENT_ENTER, time_ns, name, 0, 0);
	return true;
}

static inline bool nester_run_return(struct nester_run *run, uint64_t time_ns, uint32_t position)
{
	if (run->top < run->floor || run->top->position != position || run->top->sort != CALL_PLAIN)
		return false;
	run->top--;
	event_set(run->event++, EVENT_EXIT, time_ns, 0, 0, 0);
	return true;
}

static inline void nester_end_run(struct nester *nester, const struct nester_run *run)
{
	if (run->event > nester->events.items + nester->events.count)
		nester->latest_ns = run->event[-1].time_ns;
	nester->events.count = (size_t)(run->event - nester->events.items);
	nester->calls.count = (size_t)(run->top + 1 - nester->calls.items);
}

/* The next call at this position is a tail call, if it is of the destination. */
void nester_tail_jump(struct nester *nester, uint32_t position, uint32_t return_address,
		      uint32_t destination);
/* A call that has jumped is over. It has ended just now if this is where it returns to. */
void nester_back_in_caller(struct nester *nester, uint64_t time_ns, uint32_t position,
			   uint32_t address);
void nester_paired_return(struct nester *nester, uint64_t time_ns, uint32_t name);
/* The calls below `position` are gone. */
void nester_unwind(struct nester *nester, uint64_t time_ns, uint32_t position);

/* False if too many are open. It is then shown only if it ends. */
bool nester_span_start(struct nester *nester, uint64_t time_ns, uint32_t name,
		       uint32_t stack_position, struct call_values *arguments);
/* False if the span is not open on this thread. It then leaves the result. */
bool nester_span_end(struct nester *nester, uint64_t time_ns, uint32_t name, uint64_t start_ns,
		     struct call_values **result);
/* For such a one. */
void nester_detached_span(struct nester *nester, uint64_t time_ns, uint32_t name,
			  uint64_t start_ns);
/*
 * Whether the end of a function around it has closed it, for good. It tells so once. One that
 * `has_returned` is struck out, if that is still possible.
 */
bool nester_take_closed_span(struct nester *nester, uint32_t name, uint64_t start_ns,
			     bool has_returned);
/* Nobody saw when it was left, so it ends at the latest event. */
void nester_span_unwound(struct nester *nester, uint32_t name, uint64_t start_ns,
			 struct call_values *arguments);
/* A function's span has jumped away. It ends here, unless its true end is seen. */
void nester_span_leaves(struct nester *nester, uint64_t time_ns, uint32_t name, uint64_t start_ns);
/* That end will not be seen. Returns whether the span is still open, as it is too late to end it
 * so. */
bool nester_cut_span(struct nester *nester, uint32_t name, uint64_t start_ns);
void nester_cut_left_spans(struct nester *nester);
/* For a span of this thread that has ended on another. False if it is not open here. */
bool nester_withdraw_span(struct nester *nester, uint32_t name, uint64_t start_ns);
size_t nester_count_open_spans(const struct nester *nester);
void nester_withdraw_open_spans(struct nester *nester);

/* Closes all that is open. */
void nester_finish(struct nester *nester, uint64_t time_ns);

/* How many of `events` are settled by `now_ns`. Pass them on, and then drop them. */
size_t nester_settle(struct nester *nester, uint64_t now_ns, size_t *held_from);
void nester_drop(struct nester *nester, size_t held_from);
