/* What an engine keeps of single calls for --slow and --stuck, and what it sends of slow ones. */
#pragma once

#include "core/polls.h"
#include "core/site.h"

enum {
	CALL_SLOTS = 4096,
	MAX_SPILLED_CALLS = 131072,
	/* The last one takes all further series. */
	INNER_SERIES = 8,
	TASK_SPANS = 8,
	STACK_PAGE_BYTES = 4096,
	STACK_PAGES = 12,
	/* Enough for either machine's `struct pt_regs`. */
	SAVED_REGISTERS = 33,
	SLOW_EVENT_BYTES = 16 * 1024 * 1024,
	MAX_RULED_SPANS = 4096,
};

/* One span's. */
struct slow_rule {
	/* A call is slow above this. */
	uint64_t threshold_ns;
	/* Of usual calls, and of slow ones: one in this power of two is picked. 0 for none. */
	uint32_t pick_one_in[2];
};

/* What rust_perf tells an engine's hits about slow calls, and what they count for it. */
struct slow_control {
	/* The last is for all further spans. */
	struct slow_rule rules[MAX_RULED_SPANS + 1];
	/* Slow calls up to this long are only counted, since rust_perf has enough slower ones. */
	uint64_t floor_ns;
	/* In a cache line of their own, as hits write them. */
	uint64_t slow_count __attribute__((aligned(64)));
	/* Those that found no room. */
	uint64_t untracked_count;
};

/* Sent so that the samples in it can be told from those of other calls. */
struct picked_call {
	uint64_t end_ns;
	uint64_t duration_ns;
	uint32_t pid;
	uint32_t tid;
	uint32_t span;
	/* How many calls it stands for. */
	uint32_t weight : 31;
	uint32_t is_slow : 1;
};

struct inner_calls {
	uint32_t series;
	uint32_t count;
	uint64_t sum_ns;
};

/* Those of one future. */
struct tracked_polls {
	uint32_t count;
	uint32_t longest_tid;
	uint64_t busy_ns;
	uint64_t longest_ns;
	uint64_t longest_start;
};

/* As `struct arg_spec` has them. The list ends at one with no size. */
struct argument_form {
	uint8_t size_bytes : 6;
	uint8_t is_signed : 1;
	uint8_t is_float : 1;
};

struct tracked_call {
	/* Its start_ns is 0 in a free slot. */
	struct call_key key;
	/* The call that was open on the thread at the start. */
	struct call_key outer;
	uint32_t thread;
	uint32_t pid;
	uint32_t tid;
	/* The index of the start's site_spec, and a bit for each argument that could not be read.
	 */
	uint16_t site;
	uint16_t unread_arguments;
	/* The thread's totals at the start. */
	uint64_t off_cpu_ns;
	uint64_t waiting_ns;
	/* As latest_poll_time gave it at the start. */
	uint64_t poll_time;
	uint64_t stack_pointer;
	struct tracked_polls polls;
	uint64_t arguments[MAX_ARGUMENTS];
	struct inner_calls inner[INNER_SERIES];
	/* The one that the program gave, if `has_label`. */
	struct label label;
	bool has_label;
	struct argument_form forms[MAX_ARGUMENTS];
	uint8_t value_count;
	struct kept_value values[MAX_KEPT_VALUES];
};

SHARED struct call_key key_of_frame(const struct frame *frame)
{
	return (struct call_key){frame->start_time, frame->thread, frame->series};
}

SHARED bool is_call_of(const struct tracked_call *call, const struct call_key *key)
{
	return call && call->key.start_ns == key->start_ns &&
	       call->key.thread_or_position == key->thread_or_position &&
	       call->key.series == key->series;
}

struct slow_event {
	/* With the thread's totals turned into those of the call. */
	struct tracked_call call;
	uint64_t end_ns;
	uint64_t duration_ns;
	uint32_t series;
	/* The series of the polls around its end, innermost first. MAX_SERIES past the last. */
	uint32_t task[TASK_SPANS];
	uint8_t ending;
	/* Its thread may have run other tasks meanwhile. */
	bool was_suspended;
	bool has_changed_threads;
	bool knows_waiting;
	char comm[COMM_BYTES];
};

/* When the ring is half full, the plain event goes alone. */
struct slow_event_with_stack {
	struct slow_event event;
	uint64_t registers[SAVED_REGISTERS];
	uint64_t stack_address;
	uint64_t stack_bytes;
	char stack[STACK_PAGES][STACK_PAGE_BYTES];
};
