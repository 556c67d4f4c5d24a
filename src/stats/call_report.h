/* One call that was slow, or that is stuck. */
#pragma once

#include <stdint.h>

#include "stats/sample.h"
#include "values/notation.h"

struct call_argument {
	enum { ARGUMENT_SIGNED, ARGUMENT_UNSIGNED, ARGUMENT_FLOAT, ARGUMENT_UNREAD } kind;
	uint64_t bits;
	double number;
};

struct inner_span {
	/* With its label in brackets. */
	char *name;
	uint64_t count;
	uint64_t sum_ns;
};

/* The part of a call's time that went in one line of the program's own code. */
struct stack_share {
	enum thread_state state;
	uint64_t ns;
	/* In a contrast: what a usual call spends there. */
	uint64_t usual_ns;
	/* Innermost first. */
	string_list stack;
	/* For people: what that code had called, or NULL, and its own few innermost frames. */
	char *callee;
	string_list own_frames;
	/* Equal for the lines of one function, on one path of calls, in one state. A wait is alone.
	 */
	uint64_t group;
	/* It adds up the lightest lines of a large group, so its innermost frame has no line. */
	bool is_of_other_lines;
};

static inline int64_t share_rise_ns(const struct stack_share *share)
{
	return (int64_t)share->ns - (int64_t)share->usual_ns;
}

typedef VEC(struct stack_share) stack_shares;

/* One span's slow calls against its usual ones. The times are means. */
struct slow_contrast {
	/* Borrowed. */
	const char *span;
	/* Of the usual ones, and of the slow ones. The counts are estimates. */
	uint64_t calls[2];
	uint64_t mean_ns[2];
	/* The largest rise first. */
	stack_shares shares;
};

/* A time that is not known. */
#define UNKNOWN_NS (-1)

struct call_report {
	bool is_stuck;
	/* Borrowed. */
	const char *span;
	uint32_t span_index;
	char *label;
	/* When it ended, or was found stuck. */
	int64_t wall_ns;
	uint64_t duration_ns;
	/* Where it started. */
	uint32_t pid;
	uint32_t tid;
	char *thread_name;
	VEC(struct call_argument) arguments;
	/* The same by name, where that is known. */
	VEC(struct named_value) values;

	/* Of a slow call. */
	uint64_t end_ns;
	bool has_changed_threads;
	/* Its thread may have run other tasks meanwhile. */
	bool was_suspended;
	bool is_poll;
	/* Of a future. `where` is then that of its longest poll. */
	struct {
		uint64_t count;
		uint64_t busy_ns;
		uint64_t longest_ns;
		uint64_t longest_start_ns;
		uint32_t longest_tid;
	} polls;
	/* The spans in whose polls it ended, innermost first. */
	string_list task;
	int64_t off_cpu_ns;
	int64_t waiting_ns;
	VEC(struct inner_span) inner;
	/* At its end, innermost first. */
	string_list stack;
	bool is_stack_cut;
	/* Largest first. */
	stack_shares where;

	/* Of a stuck call's thread, or NULL. */
	char *state;
	char *wait_channel;
	/* At its start. */
	uint64_t stack_pointer;
};

struct call_reports {
	VEC(struct call_report) list;
	/* Slow calls beyond those listed. */
	uint64_t more_count;
	/* At the end of a run. */
	VEC(struct slow_contrast) contrasts;
};

void stack_shares_free(stack_shares *shares);
void call_report_free(struct call_report *report);
void call_reports_free(struct call_reports *reports);
