/* Which span each thread was in at a time, from the starts and ends that an engine reports. */
#pragma once

#include "base/int_map.h"
#include "base/name_table.h"

/* All zeros is an empty one. */
struct open_spans {
	/* Sorted by tid. */
	VEC(struct thread_spans) threads;
	/* The names that futures have got after their starts, and by a future its place there plus
	 * one. */
	VEC(struct late_name) late_names;
	struct int_map late_places;
	size_t ended_late_names;
};

struct span_edge {
	uint64_t time_ns;
	/* With the name, it tells an end's span. */
	uint64_t start_ns;
	uint32_t name;
	bool is_end;
	bool is_poll;
	/* The last stack that could tell was outside it. */
	bool is_absent;
};

/* What a stack says of a span whose end has not come. */
enum presence { SPAN_IS_PRESENT, SPAN_IS_ABSENT, SPAN_IS_UNSEEN };

struct stack_judge {
	enum presence (*presence_of)(void *context, uint32_t name);
	void *context;
};

/* `tid` is the thread that started the span. */
void open_spans_add(struct open_spans *spans, uint32_t tid, struct span_edge edge);
/* Shows a future under another name, at all times that are yet to be asked about. */
void open_spans_rename(struct open_spans *spans, uint64_t start_ns, uint32_t name,
		       uint32_t shown_name);
void open_spans_end_future(struct open_spans *spans, uint64_t start_ns, uint32_t name,
			   uint64_t time_ns);
/*
 * The innermost one's name, or NO_NAME. Outside a poll, those with `held_names` are passed over,
 * and so are all that the judge finds absent. A thread's times must not go back.
 */
uint32_t open_spans_at(struct open_spans *spans, uint32_t tid, uint64_t time_ns,
		       const struct int_map *held_names, struct stack_judge judge);
/* No earlier time will be asked about. */
void open_spans_pass(struct open_spans *spans, uint64_t time_ns);
void open_spans_end_thread(struct open_spans *spans, uint32_t tid);
void open_spans_free(struct open_spans *spans);
