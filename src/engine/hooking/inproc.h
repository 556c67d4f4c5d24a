/*
 * The in-process engine: patches call a runtime inside the target. That is preloaded into launched
 * programs where they allow it, and injected into all others.
 */
#pragma once

#include "engine/engine.h"

extern const struct engine_kind inproc_engine_kind;

/* What of the files that are known can be patched, in groups of hooks. */
struct patch_survey {
	size_t span_count;
	size_t lost_count;
	/* Of one that is lost. */
	struct error loss;
};

/* Its start in steps. The first two leave the target alone. */
struct engine *inproc_engine_new(struct target *target, struct span_set *spans,
				 const struct engine_options *options);
struct patch_survey inproc_engine_survey(struct engine *base);
int inproc_engine_begin(struct engine *base, struct error *err);
