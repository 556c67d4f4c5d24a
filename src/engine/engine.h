/* An engine turns a target's probe hits into counts. */
#pragma once

#include "core/tracking_abi.h"
#include "plan/hook_specs.h"
#include "plan/target_spans.h"
#include "stats/call_report.h"
#include "stats/snapshot.h"
#include "trace/recorder.h"

#define KERNEL_ENGINE "kernel"
#define INPROC_ENGINE "inproc"

enum engine_choice { ENGINE_AUTO, ENGINE_KERNEL, ENGINE_INPROC };
enum attach_method { ATTACH_AUTO, ATTACH_MULTI, ATTACH_PERF };

/* Knows where threads spent their time. */
struct call_profiler {
	/* Fills in `where`, and the split of the time if that is unknown. */
	void (*explain)(struct call_profiler *profiler, struct call_report *call);
	/* As address_spaces_unwind, by all that the process had mapped. It may append nothing. */
	void (*unwind)(struct call_profiler *profiler, const struct stack_copy *copy,
		       packed_frames *frames);
	void (*take_picked)(struct call_profiler *profiler, const struct picked_call *call);
};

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
	/* May be NULL. */
	struct call_profiler *profiler;
};

struct engine_options {
	enum engine_choice choice;
	enum attach_method attach_method;
	struct query query;
	struct tracking_options tracking;
	/* If set, every event goes there too. */
	struct recorder *recorder;
	/* In process, under callgrind: spans turn its counting on and off, and count as instants.
	 */
	bool toggles_callgrind;
	/* Spans are taken out to keep their cost below this share of the time. 0 for no limit. */
	double max_overhead;
};

struct engine;

typedef VEC(pid_t) process_ids;

/*
 * Makes the probes live. A launched command is forked, and then waits for launch_release. The
 * arguments must outlive the engine, which appends to `spans` as it finds more.
 */
typedef struct engine *engine_starter(struct target *target, struct span_set *spans,
				      const struct engine_options *options, struct error *err);

/* What is known of an engine before it runs. */
struct engine_kind {
	struct engine_facts facts;
	/* Fails with the reason if it can time nothing of such a run. */
	int (*check_run)(const struct target *target, const struct engine_options *options,
			 struct error *err);
	engine_starter *start;
};

struct hit_cost {
	/* What the program loses at one hit of a site. */
	double cost_ns;
	/* If it is a start: what an empty span then reads. */
	double floor_ns;
};

struct engine_ops {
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
	/* The first call measures, and takes some milliseconds. */
	struct hit_cost (*cost_of_hit)(struct engine *engine, struct planned_action planned);
	/*
	 * Brings the target up to date with the table of hooks. What it cannot is a gap. The kernel
	 * engine takes spans out only under `max_overhead`, and puts none back.
	 */
	void (*apply)(struct engine *engine);
	/* Appends the processes that are being timed. */
	void (*list_processes)(struct engine *engine, process_ids *pids);
	/* Fills in all that descend from a launched command. NULL if it is never asked. */
	void (*list_descendants)(struct engine *engine, process_ids *pids);
};

struct engine {
	const struct engine_kind *kind;
	const struct engine_ops *ops;
	/* Call `serve` when `fd` is readable, and at `wake_ns` at the latest. */
	int fd;
	int64_t wake_ns;
	/* When the counting began. */
	int64_t live_since_ns;
	/* Appended to by `serve`, for the caller to show and empty. */
	struct call_reports stuck;
};

struct engine *engine_start(const struct engine_kind *kind, struct target *target,
			    struct span_set *spans, const struct engine_options *options,
			    struct error *err);
void engine_free(struct engine *engine);
DEFINE_CLEANUP(struct engine, engine_free)
