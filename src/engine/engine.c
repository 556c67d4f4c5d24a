#include "engine/engine.h"

#include "engine/kernel.h"
#include "engine/site_plan.h"

struct engine *engine_start(struct target *target, struct span_set *spans,
			    const struct engine_options *options, struct error *err)
{
	if (site_plan_check(target, spans, &options->query, err) != 0)
		return NULL;
	return kernel_engine_start(target, spans, options, err);
}

void engine_free(struct engine *engine)
{
	engine->ops->free(engine);
}
