/*
 * Samples a target's stacks through perf events. A thread of its own empties the kernel's rings and
 * unwinds, so that no slow work of the caller's loses samples.
 */
#pragma once

#include "engine/engine.h"
#include "stats/sample.h"

/* Just off a round number, so that it does not keep step with a program's own timers. */
enum { USUAL_SAMPLING_HZ = 999, MAX_SAMPLING_HZ = 10000 };

struct sampling_options {
	long hz;
	/* Time off the CPU too. */
	bool is_wall;
	/* Without privileges, how often it then looks for blocked threads. */
	int64_t look_period_ns;
};

struct sampler;

/* A launched command must be forked and not yet released. `target` must outlive it. */
struct sampler *sampler_start(struct target *target, const struct sampling_options *options,
			      struct error *err);
void sampler_free(struct sampler *sampler);
DEFINE_CLEANUP(struct sampler, sampler_free)

/* Whether it has the privileges for samples in the kernel, and so at switches. */
bool sampler_sees_kernel(const struct sampler *sampler);

/* Takes in the target's new processes, and fills an empty batch with all up to now. */
void sampler_take(struct sampler *sampler, struct sample_batch *batch);
/* As address_spaces_unwind, for a copy from the last two seconds. */
void sampler_unwind(struct sampler *sampler, const struct stack_copy *copy, packed_frames *frames);
/* As sampler_take, for the last time. Every thread then ends. */
void sampler_stop(struct sampler *sampler, struct sample_batch *batch);

/* Appends those that it samples. */
void sampler_list_processes(struct sampler *sampler, process_ids *pids);
struct sample_counts sampler_counts(struct sampler *sampler);
/* Warns of what the samples lack. */
void sampler_warn(struct sampler *sampler);
