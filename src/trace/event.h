/* What a thread did, as a recording holds it and as the views read it. */
#pragma once

#include <stdint.h>

#include "base/memory.h"
#include "trace/call_values.h"

/* The numbers are part of the file format. */
enum event_kind {
	EVENT_ENTER,
	/* These four close the latest open call. */
	EVENT_EXIT,
	/* Left by a panic, an exception or longjmp. */
	EVENT_UNWOUND,
	/* Still open when its thread or the recording ended. */
	EVENT_UNFINISHED,
	/* A span that turned out not to nest. It counts where its EVENT_DETACHED is. */
	EVENT_WITHDRAWN,
	EVENT_INSTANT,
	/* The end of a span that overlapped others, or that began on another thread. */
	EVENT_DETACHED,
	/* `duration_ns` is the number of events lost here. With 0 it only tells the time. */
	EVENT_LOST,
};

/* Calls deeper than this are left out. */
enum { MAX_CALL_DEPTH = 1 << 22 };

/* The depth, and a closing event's name and duration, are set by the call filter. */
struct event {
	uint64_t time_ns;
	uint64_t duration_ns;
	uint32_t name;
	uint32_t kind : 8;
	uint32_t depth : 24;
	/* It owns them. An entry has the arguments, an exit the result, and a detached span both.
	 */
	struct call_values *values;
};

typedef VEC(struct event) event_list;

/* Field by field: a struct that is built on the stack and then copied stalls the processor. */
static inline void event_set(struct event *event, enum event_kind kind, uint64_t time_ns,
			     uint32_t name, uint64_t duration_ns, uint32_t depth)
{
	event->time_ns = time_ns;
	event->duration_ns = duration_ns;
	event->name = name;
	event->kind = kind;
	event->depth = depth;
	event->values = NULL;
}

static inline void events_free_values(const struct event *events, size_t count)
{
	for (size_t i = 0; events && i < count; i++)
		free(events[i].values);
}

static inline bool event_closes_call(const struct event *event)
{
	return event->kind >= EVENT_EXIT && event->kind <= EVENT_WITHDRAWN;
}
