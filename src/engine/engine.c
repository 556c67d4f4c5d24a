#include "engine/engine.h"

#include "base/stop.h"

struct engine *engine_start(const struct engine_kind *kind, struct target *target,
			    struct span_set *spans, const struct engine_options *options,
			    struct error *err)
{
	end_preparation();

	const char *before = TAKE_LEAVING(spans->engine, kind->facts.name);
	struct engine *engine = kind->start(target, spans, options, err);

	if (!engine)
		spans->engine = before;
	return engine;
}

void engine_free(struct engine *engine)
{
	call_reports_free(&engine->stuck);
	engine->ops->free(engine);
}
