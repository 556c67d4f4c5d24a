#include "trace/nester.h"

#include <string.h>
#include <sys/param.h>

#include "base/clock.h"

#define HOLD_NS ((uint64_t)NS_PER_SECOND)
/* A guard ends its span inside its own drop function, which returns at once. */
#define MAX_STRETCH_NS ((uint64_t)(20 * NS_PER_US))

enum {
	MAX_HELD_EVENTS = 1 << 20,
	MAX_TAIL_CALLS = 64,
	MAX_PENDING_RESULTS = 256,
	/* A function further below its caller than this may be on a coroutine's stack. */
	LARGEST_FRAME_WORDS = 2048,
	STRUCK_OUT = 0xff
};

struct open_span {
	uint32_t name;
	enum { SPAN_OPEN, SPAN_ENDED, SPAN_WITHDRAWN } state;
	uint64_t start_ns;
	uint64_t end_ns;
	/* Of its entry, among all events of the thread. */
	uint64_t position;
	/* That of the exit which is kept ready for it since it jumped away, or 0. */
	uint64_t spare_exit;
	size_t calls_outside;
	/* Of a function, in words; else 0. */
	uint32_t stack_position;
	/* The first is a copy of its entry's, in case it turns out detached. */
	struct call_values *arguments;
	struct call_values *result;
};

struct pending_result {
	uint32_t position;
	uint32_t callee;
	struct call_values *values;
};

static void remove_span(struct nester *nester, size_t index)
{
	free(nester->spans.items[index].arguments);
	free(nester->spans.items[index].result);
	VEC_REMOVE(nester->spans, index);
}

static void forget_result(struct nester *nester, size_t index)
{
	free(nester->results.items[index].values);
	VEC_REMOVE(nester->results, index);
}

static void forget_results_at(struct nester *nester, uint32_t position)
{
	for (size_t i = nester->results.count; i-- > 0;)
		if (nester->results.items[i].position == position)
			forget_result(nester, i);
}

void nester_free(struct nester *nester)
{
	while (nester->spans.count > 0)
		remove_span(nester, nester->spans.count - 1);
	while (nester->results.count > 0)
		forget_result(nester, nester->results.count - 1);
	events_free_values(nester->events.items, nester->events.count);
	VEC_FREE(nester->results);
	VEC_FREE(nester->closed);
	VEC_FREE(nester->events);
	VEC_FREE(nester->calls);
	VEC_FREE(nester->spans);
}

static void note_spans_changed(struct nester *nester)
{
	nester->quiet_depth = nester->spans.count ? VEC_LAST(nester->spans)->calls_outside + 1 : 0;
}

/* False unless it has jumped away, and that is still held back. */
static bool end_at_jump(struct nester *nester, size_t index)
{
	const struct open_span *span = &nester->spans.items[index];

	if (span->state != SPAN_OPEN || !span->spare_exit ||
	    span->spare_exit < nester->events_taken)
		return false;
	nester->events.items[span->spare_exit - nester->events_taken].kind = EVENT_EXIT;
	nester->spans_closed++;
	remove_span(nester, index);
	note_spans_changed(nester);
	return true;
}

static void strike_out(struct nester *nester, uint64_t position)
{
	struct event *event = &nester->events.items[position - nester->events_taken];

	event->kind = STRUCK_OUT;
	free(TAKE(event->values));
	nester->has_gaps = true;
}

/* An entry that has been passed on must stay, and is closed when its turn comes. */
static void withdraw(struct nester *nester, size_t index)
{
	struct open_span *span = &nester->spans.items[index];

	if (end_at_jump(nester, index))
		return;
	if (span->state == SPAN_ENDED) {
		nester_add(nester, EVENT_DETACHED, MAX(nester->latest_ns, span->end_ns), span->name,
			   span->end_ns - span->start_ns);
		nester_add_values(nester,
				  call_values_join(TAKE(span->arguments), TAKE(span->result)));
	}
	span->state = SPAN_WITHDRAWN;
	if (span->position >= nester->events_taken) {
		strike_out(nester, span->position);
		remove_span(nester, index);
	}
}

/* Closes the innermost spans that are over. With `is_forced`, the call around them is returning. */
static void close_spans(struct nester *nester, uint64_t time_ns, bool is_forced)
{
	while (nester->spans.count > 0 &&
	       VEC_LAST(nester->spans)->calls_outside >= nester->calls.count) {
		struct open_span *span = VEC_LAST(nester->spans);

		if (span->state == SPAN_OPEN && !is_forced)
			break;
		if (span->state == SPAN_WITHDRAWN ||
		    (span->state == SPAN_ENDED && time_ns <= span->end_ns + MAX_STRETCH_NS)) {
			nester_add(nester, span->state == SPAN_ENDED ? EVENT_EXIT : EVENT_WITHDRAWN,
				   time_ns, 0, 0);
			nester_add_values(nester, TAKE(span->result));
			remove_span(nester, nester->spans.count - 1);
		} else {
			withdraw(nester, nester->spans.count - 1);
		}
	}
	note_spans_changed(nester);
}

static void close_call(struct nester *nester, enum event_kind kind, uint64_t time_ns,
		       struct call_values *result)
{
	close_spans(nester, time_ns, true);
	nester->calls.count--;
	nester_add(nester, kind, time_ns, 0, 0);
	nester_add_values(nester, result);
	close_spans(nester, time_ns, false);
}

static void close_calls(struct nester *nester, size_t keep, enum event_kind kind, uint64_t time_ns)
{
	while (nester->calls.count > keep)
		close_call(nester, kind, time_ns, NULL);
}

/* For calls that were left unseen. One that has jumped ends at the last event inside it. */
static void give_up_calls(struct nester *nester, size_t keep, uint64_t time_ns)
{
	while (nester->calls.count > keep) {
		size_t first = nester->calls.count - 1;
		bool has_jumped = VEC_LAST(nester->calls)->has_jumped;

		while (has_jumped && first > keep && nester->calls.items[first].sort == CALL_TAIL)
			first--;
		nester->calls_cut_short += has_jumped;
		close_calls(nester, first, has_jumped ? EVENT_EXIT : EVENT_UNWOUND,
			    has_jumped ? nester->latest_ns : time_ns);
	}
}

/* How many calls lie outside the first of those that share this position, or SIZE_MAX. */
static size_t find_position(const struct nester *nester, uint32_t position, size_t *last)
{
	*last = 0;
	for (size_t i = nester->calls.count; i-- > 0;) {
		const struct open_call *call = &nester->calls.items[i];

		if (call->sort == CALL_PAIRED || call->position != position)
			continue;
		*last = MAX(*last, i);
		if (call->sort == CALL_PLAIN || i == 0 || call[-1].position != position)
			return i;
	}
	return SIZE_MAX;
}

void nester_any_call(struct nester *nester, uint64_t time_ns, struct open_call call,
		     struct call_values *arguments)
{
	size_t last;
	size_t first =
		call.sort == CALL_PAIRED ? SIZE_MAX : find_position(nester, call.position, &last);
	struct open_call *jumper = first == SIZE_MAX ? NULL : &nester->calls.items[last];

	if (first != SIZE_MAX &&
	    (jumper->destination == ANY_CALLEE || jumper->destination == call.destination) &&
	    TAKE_LEAVING(jumper->has_jumped, false))
		call.sort = CALL_TAIL;
	if (first != SIZE_MAX && call.sort == CALL_PLAIN)
		give_up_calls(nester, first, time_ns);
	if (first != SIZE_MAX && call.sort == CALL_TAIL) {
		give_up_calls(nester, last + 1, time_ns);
		/* A loop of tail calls would nest without end. */
		close_calls(nester, first + MAX_TAIL_CALLS, EVENT_EXIT, time_ns);
	}
	forget_results_at(nester, call.position);
	if (nester->calls.count == MAX_CALL_DEPTH) {
		free(arguments);
		return;
	}
	call.callee = arguments ? call.destination : 0;
	*VEC_PUSH(nester->calls) = call;
	nester_add(nester, EVENT_ENTER, time_ns, call.name, 0);
	nester_add_values(nester, arguments);
}

void nester_expect_result(struct nester *nester, uint32_t position, uint32_t callee,
			  struct call_values *result)
{
	if (nester->results.count == MAX_PENDING_RESULTS)
		forget_result(nester, 0);
	if (result)
		*VEC_PUSH(nester->results) = (struct pending_result){position, callee, result};
}

/* A copy: in a loop of tail calls, several calls of one function end with the same result. */
static struct call_values *result_of(const struct nester *nester, const struct open_call *call)
{
	for (size_t i = nester->results.count; call->callee && i-- > 0;) {
		const struct pending_result *result = &nester->results.items[i];

		if (result->position == call->position && result->callee == call->callee)
			return call_values_copy(result->values);
	}
	return NULL;
}

void nester_doubt_returns(struct nester *nester)
{
	VEC_FOR (call, nester->calls)
		call->callee = 0;
}

void nester_any_return(struct nester *nester, uint64_t time_ns, uint32_t position)
{
	size_t last;
	size_t first = find_position(nester, position, &last);

	if (first != SIZE_MAX)
		give_up_calls(nester, last + 1, time_ns);
	while (nester->calls.count > first)
		close_call(nester, EVENT_EXIT, time_ns, result_of(nester, VEC_LAST(nester->calls)));
	forget_results_at(nester, position);
}

void nester_tail_jump(struct nester *nester, uint32_t position, uint32_t return_address,
		      uint32_t destination)
{
	size_t last;

	if (find_position(nester, position, &last) == SIZE_MAX)
		return;

	struct open_call *call = &nester->calls.items[last];

	/* Else it is a later call from the same function, which is only watched. */
	if (call->has_jumped && call->return_address != return_address)
		return;
	call->has_jumped = true;
	call->return_address = return_address;
	call->destination = destination;
}

void nester_back_in_caller(struct nester *nester, uint64_t time_ns, uint32_t position,
			   uint32_t address)
{
	size_t last;
	size_t first = find_position(nester, position, &last);
	bool has_jumped = first != SIZE_MAX && nester->calls.items[last].has_jumped;

	if (has_jumped && nester->calls.items[last].return_address == address)
		nester_any_return(nester, time_ns, position);
	else if (has_jumped)
		give_up_calls(nester, first, time_ns);
	forget_results_at(nester, position);
}

void nester_paired_return(struct nester *nester, uint64_t time_ns, uint32_t name)
{
	for (size_t i = nester->calls.count; i-- > 0;) {
		if (nester->calls.items[i].sort == CALL_PAIRED &&
		    nester->calls.items[i].name == name) {
			close_calls(nester, i + 1, EVENT_UNWOUND, time_ns);
			close_calls(nester, i, EVENT_EXIT, time_ns);
			return;
		}
	}
}

void nester_unwind(struct nester *nester, uint64_t time_ns, uint32_t position)
{
	size_t keep = nester->calls.count;

	while (keep > 0 && (int32_t)(nester->calls.items[keep - 1].position - position) < 0)
		keep--;
	close_calls(nester, keep, EVENT_UNWOUND, time_ns);
}

bool nester_span_start(struct nester *nester, uint64_t time_ns, uint32_t name,
		       uint32_t stack_position, struct call_values *arguments)
{
	if (nester->spans.count == MAX_OPEN_SPANS) {
		free(arguments);
		return false;
	}
	*VEC_PUSH(nester->spans) = (struct open_span){
		.name = name,
		.start_ns = time_ns,
		.position = nester->events_taken + nester->events.count,
		.calls_outside = nester->calls.count,
		.stack_position = stack_position,
		.arguments = call_values_copy(arguments),
	};
	note_spans_changed(nester);
	nester_add(nester, EVENT_ENTER, time_ns, name, 0);
	nester_add_values(nester, arguments);
	return true;
}

static size_t find_span(const struct nester *nester, uint32_t name, uint64_t start_ns)
{
	for (size_t i = nester->spans.count; i-- > 0;) {
		const struct open_span *span = &nester->spans.items[i];

		if (span->state == SPAN_OPEN && span->name == name && span->start_ns == start_ns)
			return i;
	}
	return SIZE_MAX;
}

void nester_span_leaves(struct nester *nester, uint64_t time_ns, uint32_t name, uint64_t start_ns)
{
	size_t index = find_span(nester, name, start_ns);

	/* Those inside it must be over, but for the ones that leave with it. */
	for (size_t i = nester->spans.count; index != SIZE_MAX && --i > index;)
		if (nester->spans.items[i].state != SPAN_OPEN || !nester->spans.items[i].spare_exit)
			return;
	if (index == SIZE_MAX || nester->calls.count > nester->spans.items[index].calls_outside)
		return;
	nester->spans.items[index].spare_exit = nester->events_taken + nester->events.count;
	nester_add(nester, (enum event_kind)STRUCK_OUT, time_ns, 0, 0);
	nester->has_gaps = true;
}

bool nester_cut_span(struct nester *nester, uint32_t name, uint64_t start_ns)
{
	size_t index = find_span(nester, name, start_ns);

	/* Those that left with it have their exits before its own. */
	for (size_t i = nester->spans.count; index != SIZE_MAX && --i > index;)
		if (nester->spans.items[i].spare_exit < nester->spans.items[index].spare_exit)
			end_at_jump(nester, i);
	return index != SIZE_MAX && !end_at_jump(nester, index);
}

void nester_cut_left_spans(struct nester *nester)
{
	for (size_t i = nester->spans.count; i-- > 0;)
		end_at_jump(nester, i);
}

void nester_detached_span(struct nester *nester, uint64_t time_ns, uint32_t name, uint64_t start_ns)
{
	time_ns = MAX(time_ns, start_ns);
	nester_add(nester, EVENT_DETACHED, time_ns, name, time_ns - start_ns);
}

/* A function is returning, so those that are open below it on its stack were unwound. */
static void close_unwound_functions(struct nester *nester, size_t index)
{
	for (size_t i = index + 1; i < nester->spans.count; i++) {
		const struct open_span *span = &nester->spans.items[i];

		/* An inlined call lies a word below its function, and so below its tail callee. */
		if (!span->stack_position || span->state != SPAN_OPEN || span->spare_exit ||
		    span->calls_outside < nester->calls.count ||
		    span[-1].stack_position + 1 - span->stack_position > LARGEST_FRAME_WORDS)
			return;
	}
	while (VEC_LAST(nester->spans)->stack_position !=
	       nester->spans.items[index].stack_position) {
		if (nester->closed.count == MAX_OPEN_SPANS)
			VEC_REMOVE(nester->closed, 0);

		const struct open_span *last = VEC_LAST(nester->spans);

		*VEC_PUSH(nester->closed) =
			(struct closed_span){last->name, last->start_ns, last->position,
					     nester->events_taken + nester->events.count};
		nester->spans_closed++;
		nester_add(nester, EVENT_UNWOUND, nester->latest_ns, 0, 0);
		remove_span(nester, nester->spans.count - 1);
	}
}

bool nester_take_closed_span(struct nester *nester, uint32_t name, uint64_t start_ns,
			     bool has_returned)
{
	for (size_t i = nester->closed.count; i-- > 0;) {
		struct closed_span span = nester->closed.items[i];

		if (span.name != name || span.start_ns != start_ns)
			continue;
		VEC_REMOVE(nester->closed, i);
		nester->has_coroutines |= has_returned;
		if (!has_returned || span.entry < nester->events_taken)
			return true;
		strike_out(nester, span.entry);
		strike_out(nester, span.exit);
		nester->spans_closed--;
		break;
	}
	return false;
}

/* The compiler may put an inlined copy's first instructions among the last of the one before. */
static bool is_followed_early(const struct nester *nester, size_t index)
{
	const struct open_span *next = VEC_LAST(nester->spans);

	return index + 1 < nester->spans.count && next->stack_position &&
	       next->stack_position == nester->spans.items[index].stack_position &&
	       nester->events.count > 0 &&
	       next->position + 1 == nester->events_taken + nester->events.count;
}

bool nester_span_end(struct nester *nester, uint64_t time_ns, uint32_t name, uint64_t start_ns,
		     struct call_values **result)
{
	size_t index = find_span(nester, name, start_ns);

	time_ns = MAX(time_ns, start_ns);
	if (index == SIZE_MAX)
		return false;
	if (is_followed_early(nester, index)) {
		struct open_span next = nester->spans.items[--nester->spans.count];
		struct event entry = nester->events.items[--nester->events.count];

		nester_span_end(nester, next.start_ns, name, start_ns, result);
		next.position = nester->events_taken + nester->events.count;
		*VEC_PUSH(nester->spans) = next;
		*VEC_PUSH(nester->events) = entry;
		note_spans_changed(nester);
		return true;
	}
	if (nester->spans.items[index].stack_position && !nester->has_coroutines)
		close_unwound_functions(nester, index);
	for (size_t i = nester->spans.count; --i > index;)
		if (nester->spans.items[i].state == SPAN_OPEN)
			withdraw(nester, i);
	nester->spans.items[index].state = SPAN_ENDED;
	nester->spans.items[index].end_ns = time_ns;
	nester->spans.items[index].result = TAKE(*result);
	close_spans(nester, time_ns, false);
	return true;
}

void nester_span_unwound(struct nester *nester, uint32_t name, uint64_t start_ns,
			 struct call_values *arguments)
{
	size_t index = find_span(nester, name, start_ns);

	for (size_t i = nester->spans.count; index != SIZE_MAX && --i > index;)
		if (nester->spans.items[i].state == SPAN_OPEN)
			withdraw(nester, i);
	close_spans(nester, nester->latest_ns, false);
	if (index == nester->spans.count - 1 && index != SIZE_MAX &&
	    VEC_LAST(nester->spans)->calls_outside >= nester->calls.count) {
		remove_span(nester, index);
		free(arguments);
	} else {
		/* It has lost its place, but still counts as a call. */
		nester_withdraw_span(nester, name, start_ns);
		nester_add(nester, EVENT_ENTER, nester->latest_ns, name, 0);
		nester_add_values(nester, arguments);
	}
	nester_add(nester, EVENT_UNWOUND, nester->latest_ns, 0, 0);
	close_spans(nester, nester->latest_ns, false);
}

bool nester_withdraw_span(struct nester *nester, uint32_t name, uint64_t start_ns)
{
	size_t index = find_span(nester, name, start_ns);

	if (index != SIZE_MAX)
		withdraw(nester, index);
	close_spans(nester, nester->latest_ns, false);
	return index != SIZE_MAX;
}

size_t nester_count_open_spans(const struct nester *nester)
{
	size_t count = 0;

	VEC_FOR (span, nester->spans)
		count += span->state == SPAN_OPEN;
	return count;
}

void nester_withdraw_open_spans(struct nester *nester)
{
	for (size_t i = nester->spans.count; i-- > 0;)
		if (nester->spans.items[i].state == SPAN_OPEN)
			withdraw(nester, i);
}

void nester_finish(struct nester *nester, uint64_t time_ns)
{
	time_ns = MAX(time_ns, nester->latest_ns);
	nester->closed.count = 0;
	for (close_spans(nester, time_ns, false); nester->spans.count + nester->calls.count > 0;
	     close_spans(nester, time_ns, false)) {
		if (nester->spans.count > 0 &&
		    VEC_LAST(nester->spans)->calls_outside >= nester->calls.count)
			remove_span(nester, nester->spans.count - 1);
		else
			nester->calls.count--;
		nester_add(nester, EVENT_UNFINISHED, time_ns, 0, 0);
	}
}

static void hold(const struct nester *nester, uint64_t position, bool is_recent, size_t *held_from)
{
	uint64_t index = position - nester->events_taken;

	if (index < *held_from && is_recent && nester->events.count - index < MAX_HELD_EVENTS)
		*held_from = index;
}

size_t nester_settle(struct nester *nester, uint64_t now_ns, size_t *held_from)
{
	size_t kept = 0;

	*held_from = nester->held_position ? nester->held_position - 1 - nester->events_taken
					   : nester->events.count;
	VEC_FOR (span, nester->spans)
		hold(nester, span->position, now_ns < span->start_ns + HOLD_NS, held_from);
	VEC_FOR (span, nester->closed)
		hold(nester, span->entry, now_ns < span->start_ns + HOLD_NS, held_from);
	if (!nester->has_gaps)
		return *held_from;
	for (size_t i = 0; i < *held_from; i++)
		if (nester->events.items[i].kind != STRUCK_OUT)
			nester->events.items[kept++] = nester->events.items[i];
	return kept;
}

void nester_drop(struct nester *nester, size_t held_from)
{
	nester->events.count -= held_from;
	nester->events_taken += held_from;
	nester->has_gaps &= nester->events.count > 0;
	if (held_from > 0)
		memmove(nester->events.items, nester->events.items + held_from,
			nester->events.count * sizeof(struct event));
}
