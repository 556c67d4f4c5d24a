/* Samples the target of a latency run, for the functions that were named and cannot be counted. */
#pragma once

#include "engine/sampler/sampler.h"
#include "session/call_explainer.h"
#include "session/inlined_code.h"
#include "session/session.h"
#include "session/span_presence.h"
#include "stats/cpu_shares.h"

/* All zeros is one that does nothing. */
struct share_sampler {
	/* NULL unless it samples. */
	struct session *session;
	/* It has a sampler of its own, or takes the explainer's samples. */
	struct sampler *sampler;
	struct call_explainer *explainer;
	int64_t due_ns;
	struct span_presence presence;
	struct inlined_code inlined;
	/* How many of the request's functions have had their gap. */
	size_t told_count;
	/* Since the last interval, and up to there. A list has the order of `inlined.ids`. */
	struct cpu_shares latest;
	struct cpu_shares total;
	/* By the same numbers: the last sample that counted for it. */
	VEC(uint64_t) last_samples;
	uint64_t sample_count;
};

/*
 * Call it after the explainer's start. It reports a gap for each function, and fails only if it
 * cannot sample and the run has nothing else to time.
 */
int share_sampler_start(struct share_sampler *shares, struct session *session,
			struct call_explainer *explainer, struct error *err);
/* Call it after the engine has been served. */
void share_sampler_serve(struct share_sampler *shares);
/* Fills an empty one with what has come since the last call, and adds that to `total`. */
void share_sampler_take(struct share_sampler *shares, const struct snapshot *interval,
			struct cpu_shares *latest);
/* Appends those that it samples, for a session that is only sampled. */
void share_sampler_list_processes(struct share_sampler *shares, process_ids *pids);
/* Ends the sampling, and warns of what the samples lack. */
void share_sampler_finish(struct share_sampler *shares);
void share_sampler_free(struct share_sampler *shares);
