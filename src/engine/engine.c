#include "engine/engine.h"

void engine_free(struct engine *engine)
{
	call_reports_free(&engine->stuck);
	engine->ops->free(engine);
}
