/* A target, its spans and the engine that times them: what every live run is made of. */
#pragma once

#include "engine/engine.h"

struct tracer {
	struct target *target;
	struct span_set *spans;
	/* It may be replaced during the run. */
	struct engine *engine;
};

/* Finds the spans of `target`, which it takes, and makes the probes live. It fails if `target` is
 * NULL, so that this can be target_open's result. */
int tracer_start(struct tracer *tracer, struct target *target, const struct span_request *request,
		 const struct engine_options *options, struct error *err);
/* Waits until there is work, the command ends or `until_ns` comes, and serves the engine. */
int tracer_serve(struct tracer *tracer, int64_t until_ns, struct error *err);
void tracer_free(struct tracer *tracer);
