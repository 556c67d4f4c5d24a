/* One call that was slow, or that is stuck. */
#pragma once

#include <stdint.h>

#include "base/memory.h"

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

	/* Of a slow call. */
	uint64_t end_ns;
	bool has_changed_threads;
	int64_t off_cpu_ns;
	int64_t waiting_ns;
	VEC(struct inner_span) inner;
	/* At its end, innermost first. */
	string_list stack;
	bool is_stack_cut;

	/* Of a stuck call's thread, or NULL. */
	char *state;
	char *wait_channel;
};

struct call_reports {
	VEC(struct call_report) list;
	/* Slow calls beyond those listed. */
	uint64_t more_count;
};

void call_report_free(struct call_report *report);
void call_reports_free(struct call_reports *reports);
