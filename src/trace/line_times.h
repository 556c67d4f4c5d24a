/* The time of sampled functions, by the lines of their source. */
#pragma once

#include "trace/stored_stacks.h"

/* The time of the stacks that have some piece of code. Each counts once, however it recurses. */
struct code_time {
	uint64_t total_ns;
	/* The part in which it was innermost. */
	uint64_t self_ns;
	/* The total by the thread's state. */
	uint64_t state_ns[STATE_GONE];
	/* The number of the stack that was added last. */
	uint64_t last_stack;
};

/* Returns false if the total has this stack already. */
bool code_time_add(struct code_time *time, const struct timed_stack *stack, bool is_innermost);

struct timed_line {
	/* A text of the frame table, and a line in that file. Both are 0 for code with no line. */
	uint32_t file;
	uint32_t number;
	struct code_time time;
};

struct timed_function {
	const char *name;
	struct code_time time;
	/* By file and number. */
	VEC(struct timed_line) lines;
	/* Those of the frame table in which it was seen. At least one. */
	VEC(uint32_t) places;
	/* Its total under each span or label, the largest first. */
	VEC(struct span_time {
		uint32_t name;
		uint64_t ns;
	}) spans;
};

/* All zeros is an empty one. */
struct line_times {
	struct trace *trace;
	const struct frame_table *table;
	/* Of all samples that pass the filters. */
	uint64_t sampled_ns;
	/* The largest total first. Spans, marks and a JIT's code lie in no file, and are not here.
	 */
	VEC(struct timed_function) functions;
	/* With those that no sample has after the filters. */
	size_t chosen_count;
};

/* For a trace that has `stacks`, and must outlive it. With no `pattern` it takes all functions. */
int line_times_of_trace(struct line_times *times, struct trace *trace, struct name_pattern *pattern,
			struct error *err);
void line_times_free(struct line_times *times);

static inline bool function_has_lines(const struct timed_function *function)
{
	return VEC_LAST(function->lines)->number != 0;
}
