#include "engine/engine.h"

#include "base/stop.h"

struct engine *engine_start(const struct engine_kind *kind, struct target *target,
			    struct span_set *spans, const struct engine_options *options,
			    struct error *err)
{
	end_preparation();
	return kind->start(target, spans, options, err);
}

void engine_free(struct engine *engine)
{
	call_reports_free(&engine->stuck);
	engine->ops->free(engine);
}
