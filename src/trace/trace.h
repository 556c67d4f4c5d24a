/* A recording of any tool, opened for reading: its names, its threads and their events. */
#pragma once

#include "base/json.h"
#include "base/messages.h"
#include "base/progress.h"
#include "trace/call_filter.h"
#include "trace/crate_folding.h"

enum { MAX_TRACE_THREADS = 1 << 20, MAX_TRACE_NAMES = 1 << 24, MAX_NAME_MB = 1024 };

/* Short names merge a generic function's instances. Short labels only show them alike. */
enum shortening { FULL_NAMES, SHORT_NAMES, SHORT_LABELS };

struct trace_options {
	enum shortening shortening;
	/* If there are any, all else is folded into its caller. Borrowed. */
	string_list crates;
	/* For a uftrace directory: where its symbols are, and how its times count. */
	const char *executable;
	bool has_load_address;
	uint64_t load_address;
	double ticks_per_second;
	/* NULL for none. */
	struct filter_rules *rules;
	struct messages *messages;
};

struct trace_thread {
	uint32_t pid;
	uint32_t tid;
	/* Valid UTF-8, or NULL. */
	char *name;
	/* No event is earlier. */
	uint64_t first_ns;
};

struct trace;

/* A reader's events need only a kind, a time, and what the call filter does not add. */
struct trace_ops {
	const char *format;
	/* Returns the state of a walk through one thread. */
	void *(*open_thread)(struct trace *trace, uint32_t thread);
	/* Appends some events, or none. Returns 1 while there may be more, 0 at the end, or -1. */
	int (*read)(struct trace *trace, void *walk, event_list *events, struct error *err);
	void (*close_thread)(void *walk);
	/* Frees what the reader holds, but not the trace. */
	void (*release)(struct trace *trace);
};

struct trace {
	const struct trace_ops *ops;
	const char *path;
	struct trace_options options;
	/* Valid UTF-8. It may grow as events are read. */
	struct name_table names;
	size_t name_bytes;
	VEC(struct trace_thread) threads;
	/* What the file says of itself, such as "command". */
	json_t *facts;
	/* The times are in ticks of an unknown length. */
	bool counts_ticks;
	/* Its calls are only stretches of time in which samples had that frame. */
	bool is_sampled;
	/* It was recorded with --values. Its events get them only while a view sets the second. */
	bool has_values;
	bool reads_values;
	/* NULL unless its samples have addresses and lines. */
	struct stored_stacks *stacks;
	uint64_t lost_events;
	/* An array of the first gaps' objects, and the number of all. */
	json_t *gaps;
	uint64_t gap_count;
	struct progress progress;
	struct filter_rules no_rules;
	struct crate_folding folding;
};

/* Tells the format by content. `path` must outlive the trace. */
struct trace *trace_open(const char *path, const struct trace_options *options, struct error *err);
void trace_free(struct trace *trace);
DEFINE_CLEANUP(struct trace, trace_free)

/* Whether trace_open would take it for one of its formats. */
bool is_trace(const char *path);
/* The command, or else the file's name. */
const char *trace_title(const struct trace *trace);
/* The same, and whether it is filtered or cut off. */
char *trace_heading(const struct trace *trace);
/* Those of the recording and of this reading, as options. NULL if there are none. */
char *trace_filters(const struct trace *trace);
bool trace_is_cut(const struct trace *trace);
/* False for samples of CPU time alone. */
bool trace_is_wall(const struct trace *trace);
/* For a view that shows calls one by one. */
void warn_if_sampled(const struct trace *trace);

/* For the readers. The name may hold any bytes. Past the limits, all names are one. */
uint32_t trace_add_name(struct trace *trace, const char *name);
void trace_add_fact(struct trace *trace, const char *key, const char *text);

/* One thread's complete, filtered events. */
struct thread_walk {
	struct trace *trace;
	void *state;
	folded_calls folded;
	struct call_filter filter;
	event_list raw;
	/* What thread_walk_next gave last. */
	event_list events;
};

void thread_walk_begin(struct thread_walk *walk, struct trace *trace, uint32_t thread);
/* 1 with at least one event, 0 at the end, or -1. */
int thread_walk_next(struct thread_walk *walk, struct error *err);
void thread_walk_free(struct thread_walk *walk);

/* Hands over all events, one thread after another, until `visit` returns false. */
typedef bool event_visitor(void *context, uint32_t thread, const struct event *events,
			   size_t count);
int trace_each_event(struct trace *trace, event_visitor *visit, void *context, struct error *err);
/* The same with the threads merged in the order of time. `next` is the thread's next event, or
 * NULL. */
typedef size_t merged_visitor(void *context, uint32_t thread, const struct event *event,
			      const struct event *next);
/* `visit` returns how many of the two it has used, or 0 to stop. */
int trace_each_in_time(struct trace *trace, merged_visitor *visit, void *context,
		       struct error *err);
