/* An engine turns a target's probe hits into counts. */
#pragma once

#include "plan/query.h"
#include "plan/target_spans.h"
#include "stats/call_report.h"
#include "stats/snapshot.h"
#include "trace/recorder.h"

enum engine_choice { ENGINE_AUTO, ENGINE_KERNEL, ENGINE_INPROC };
enum attach_method { ATTACH_AUTO, ATTACH_MULTI, ATTACH_PERF };

struct tracking_options {
	bool finds_slow;
	/* A call is slow above this time, or if the other is not 0, above that percentile. */
	uint64_t slow_ns;
	unsigned slow_per_mille;
	/* How many of an interval's are kept. */
	size_t slow_limit;
	/* 0 for none. */
	uint64_t stuck_ns;
	/* If set, only that span's calls can be slow. It may change. */
	const uint32_t *only_span;
};

struct engine_options {
	enum engine_choice choice;
	enum attach_method attach_method;
	struct query query;
	struct tracking_options tracking;
	/* If set, every event goes there too. */
	struct recorder *recorder;
	/* In process, under callgrind: spans turn its counting on and off, and are not timed. */
	bool toggles_callgrind;
};

struct engine;

/*
 * Makes the probes live. A launched command is forked, and then waits for launch_release. The
 * arguments must outlive the engine, which appends to `spans` as it finds more.
 */
typedef struct engine *engine_starter(struct target *target, struct span_set *spans,
				      const struct engine_options *options, struct error *err);

struct engine_ops {
	const char *name;
	/* The order of what an empty span reads. */
	uint64_t usual_floor_ns;
	uint64_t usual_pair_ns;
	/* Those that have something to time. */
	size_t (*count_processes)(struct engine *engine);
	/* Follows the target's processes and files. Sets `wake_ns`. */
	int (*serve)(struct engine *engine, struct error *err);
	/* Ends the counting, so that the next read is final. */
	int (*stop)(struct engine *engine, struct error *err);
	/* Fills an empty snapshot with all that was counted since the start. */
	int (*read)(struct engine *engine, struct snapshot *total, struct error *err);
	void (*free)(struct engine *engine);
	/* May be NULL. Appends the slow calls of the interval that was just read. */
	void (*take_slow)(struct engine *engine, const struct snapshot *interval,
			  const struct snapshot *total, struct call_reports *slow);
};

struct engine {
	const struct engine_ops *ops;
	/* Call `serve` when `fd` is readable, and at `wake_ns` at the latest. */
	int fd;
	int64_t wake_ns;
	/* When the counting began. */
	int64_t live_since_ns;
	/* Appended to by `serve`, for the caller to show and empty. */
	struct call_reports stuck;
	/* If set, `serve` may use it to hand over a run in which nothing was counted yet. */
	engine_starter *start_successor;
	struct engine *successor;
};

void engine_free(struct engine *engine);
DEFINE_CLEANUP(struct engine, engine_free)
