#include "session/session.h"

#include <sys/param.h>

#include "base/stop.h"

int tracer_start(struct tracer *tracer, struct target *target, const struct span_request *request,
		 const struct engine_options *options, struct error *err)
{
	*tracer = (struct tracer){.target = target};
	if (!target || !(tracer->spans = target_resolve_spans(target, request, err)))
		return -1;
	tracer->engine = engine_start(target, tracer->spans, options, err);
	target->is_being_timed = tracer->engine != NULL;
	return tracer->engine ? 0 : -1;
}

int tracer_serve(struct tracer *tracer, int64_t until_ns, struct error *err)
{
	const struct launch *launch = tracer->target->launch;

	wait_for_input((int[]){tracer->engine->fd, launch ? launch->pidfd : -1}, 2,
		       MIN(until_ns, tracer->engine->wake_ns));
	return engine_serve(&tracer->engine, err);
}

void tracer_free(struct tracer *tracer)
{
	if (tracer->engine)
		engine_free(tracer->engine);
	if (tracer->spans)
		span_set_free(tracer->spans);
	if (tracer->target)
		target_free(tracer->target);
	*tracer = (struct tracer){0};
}
