#include "session/engine_choice.h"

#include "engine/inproc/inproc.h"
#include "engine/inproc/support.h"
#include "engine/kernel/kernel.h"
#include "plan/site_plan.h"

static struct engine *start_inproc(struct target *target, struct span_set *spans,
				   const struct engine_options *options, struct error *err)
{
	if (inproc_check(target, spans, options, err) != 0)
		return NULL;
	return inproc_engine_start(target, spans, options, err);
}

static struct engine *start_either(struct target *target, struct span_set *spans,
				   const struct engine_options *options, struct error *err)
{
	struct error obstacle = {.cause = "--attach is an option of the kernel engine"};
	struct engine *engine = options->attach_method == ATTACH_AUTO
					? start_inproc(target, spans, options, &obstacle)
					: NULL;

	if (engine) {
		engine->start_successor = kernel_engine_start;
		explain(target->messages,
			"using the in-process engine: the command is launched, and its sites allow it");
		return engine;
	}
	explain(target->messages, "using the kernel engine, not the in-process one: %s",
		obstacle.cause);
	engine = kernel_engine_start(target, spans, options, err);
	if (!engine && obstacle.remedy[0]) {
		struct error kernel = *err;

		remedy(err,
		       "%s. The in-process engine needs no privileges, but %s; for that one, %s",
		       kernel.remedy, obstacle.cause, obstacle.remedy);
	}
	return engine;
}

static struct engine *start_for_calls(struct target *target, struct span_set *spans,
				      const struct engine_options *options, struct error *err)
{
	struct error obstacle;

	if (inproc_check(target, spans, options, &obstacle) == 0)
		return inproc_engine_start(target, spans, options, err);
	fail_with(err, obstacle.remedy, "cannot record calls with the in-process engine: %s",
		  obstacle.cause);
	return NULL;
}

struct engine *start_chosen_engine(struct target *target, struct span_set *spans,
				   const struct engine_options *options, struct error *err)
{
	struct error obstacle;

	if (site_plan_check(target, spans, &options->query, err) != 0)
		return NULL;
	if (options->recorder && !span_request_is_set(spans->request))
		return start_for_calls(target, spans, options, err);
	if (options->choice == ENGINE_AUTO)
		return start_either(target, spans, options, err);
	if (options->choice == ENGINE_KERNEL)
		return kernel_engine_start(target, spans, options, err);

	struct engine *engine = start_inproc(target, spans, options, &obstacle);

	if (!engine) {
		fail(err, "cannot use the in-process engine: %s", obstacle.cause);
		remedy(err, "%s; or use --engine kernel, as root", obstacle.remedy);
	}
	return engine;
}

bool kernel_engine_is_certain(const struct target_options *target,
			      const struct engine_options *options)
{
	return target->kind != TARGET_COMMAND || target->functions ||
	       options->choice == ENGINE_KERNEL;
}
