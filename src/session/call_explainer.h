/* Samples the target beside an engine, to say where its slow calls spent their time. */
#pragma once

#include "engine/engine.h"
#include "engine/sampler/sampler.h"
#include "session/call_profile.h"

struct batch_listener {
	void (*take)(void *context, const struct sample_batch *batch);
	void *context;
};

/* Begin it before the engine, which takes `profiler`, and start it after. */
struct call_explainer {
	struct call_profiler profiler;
	/* NULL if the kernel allows none. */
	struct sampler *sampler;
	bool sees_kernel;
	/* If set, it is shown each batch too. */
	struct batch_listener listener;
	struct name_table names;
	struct messages *messages;
	struct frame_names naming;
	struct thread_history history;
	/* They wait for the next batch of samples. */
	VEC(struct picked_call) picked;
	/* By span. */
	VEC(struct call_profile) profiles;
};

void call_explainer_begin(struct call_explainer *explainer);
/* If it cannot sample, it warns, and explains nothing. */
void call_explainer_start(struct call_explainer *explainer, struct target *target);
/* Call it after the engine has been served. */
void call_explainer_serve(struct call_explainer *explainer);
/* Takes all samples up to now. It must have a sampler. */
void call_explainer_catch_up(struct call_explainer *explainer);
/* Sets the contrasts of the spans that had slow calls, and ends the sampling. */
void call_explainer_finish(struct call_explainer *explainer, const struct span_set *spans,
			   struct call_reports *reports);
void call_explainer_free(struct call_explainer *explainer);
