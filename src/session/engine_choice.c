#include "session/engine_choice.h"

#include <string.h>

#include "engine/inproc/inproc.h"
#include "engine/kernel/kernel.h"
#include "session/engine_pair.h"

/* What is to be started, and what of it the in-process engine can do. */
struct choice {
	struct target *target;
	struct span_set *spans;
	const struct engine_options *options;
	/* For each span; NULL if it can do nothing of the run. */
	bool *is_supported;
	size_t supported_count;
	/* Why it cannot do everything; empty if it can. */
	struct error obstacle;
};

static void choice_free(struct choice *choice)
{
	free(choice->is_supported);
}

static void find_support(struct choice *choice, const struct engine_kind *kind)
{
	site_plan plan CLEANUP_IN_PLACE(site_plan_free) = {0};
	struct error later;

	if (kind->check_run(choice->target, choice->options, &choice->obstacle) != 0)
		return;
	choice->supported_count = choice->spans->spans.count;
	choice->is_supported = allocate(choice->supported_count + 1, sizeof(bool));
	memset(choice->is_supported, true, choice->supported_count);
	site_plan_add_all(&plan, choice->target, choice->spans, &choice->options->query);
	VEC_FOR (site, plan)
		if (kind->check_site(site, *choice->obstacle.cause ? &later : &choice->obstacle) !=
		    0)
			choice->supported_count -=
				TAKE_LEAVING(choice->is_supported[site->spec.span], false);
}

static struct engine *start(const struct choice *choice, const struct engine_kind *kind,
			    struct error *err)
{
	return engine_start(kind, choice->target, choice->spans, choice->options, err);
}

static struct engine *start_inproc_alone(struct choice *choice)
{
	return *choice->obstacle.cause ? NULL
				       : start(choice, &inproc_engine_kind, &choice->obstacle);
}

/* NULL if it would have no span, or fails. Spans that are found later go to the kernel engine. */
static struct engine *start_inproc_for_some(struct choice *choice)
{
	size_t count = choice->spans->spans.count;
	struct error ignored;

	/* A recording has one clock. */
	if (choice->supported_count == 0 || choice->supported_count == count ||
	    choice->options->recorder)
		return NULL;

	struct engine *engine = start(choice, &inproc_engine_kind, &ignored);

	for (size_t i = 0; engine && i < count; i++)
		if (choice->is_supported[i])
			choice->spans->spans.items[i].engine = INPROC_ENGINE;
	return engine;
}

static struct engine *start_best(struct choice *choice, struct error *err)
{
	struct messages *messages = choice->target->messages;
	const struct error *obstacle = &choice->obstacle;
	struct engine *inproc CLEANUP(engine_free) = start_inproc_alone(choice);

	if (inproc) {
		inproc->successor_kind = &kernel_engine_kind;
		explain(messages,
			"using the in-process engine: the command is launched, and its sites allow it");
		return TAKE(inproc);
	}
	inproc = start_inproc_for_some(choice);
	if (inproc)
		explain(messages,
			"using the in-process engine for %zu of %zu spans, and the kernel engine for the rest: %s",
			choice->supported_count, choice->spans->spans.count, obstacle->cause);
	else
		explain(messages, "using the kernel engine, not the in-process one: %s",
			obstacle->cause);

	struct engine *kernel = start(choice, &kernel_engine_kind, err);

	if (!kernel && obstacle->remedy[0]) {
		struct error own = *err;

		remedy(err,
		       "%s. The in-process engine needs no privileges, but %s; for that one, %s",
		       own.remedy, obstacle->cause, obstacle->remedy);
	}
	return kernel && inproc ? engine_pair_new(TAKE(inproc), kernel) : kernel;
}

struct engine *start_chosen_engine(struct target *target, struct span_set *spans,
				   const struct engine_options *options, struct error *err)
{
	struct choice choice CLEANUP_IN_PLACE(choice_free) = {
		.target = target, .spans = spans, .options = options};
	bool is_for_calls = options->recorder && !span_request_is_set(spans->request);

	if (site_plan_check(target, spans, &options->query, err) != 0)
		return NULL;
	if (!is_for_calls && options->choice == ENGINE_KERNEL)
		return start(&choice, &kernel_engine_kind, err);
	if (!is_for_calls && options->choice == ENGINE_AUTO &&
	    options->attach_method != ATTACH_AUTO)
		fail(&choice.obstacle, "--attach is an option of the kernel engine");
	else
		find_support(&choice, &inproc_engine_kind);
	if (!is_for_calls && options->choice == ENGINE_AUTO)
		return start_best(&choice, err);
	if (!*choice.obstacle.cause)
		return start(&choice, &inproc_engine_kind, err);
	if (is_for_calls) {
		fail_with(err, choice.obstacle.remedy,
			  "cannot record calls with the in-process engine: %s",
			  choice.obstacle.cause);
	} else {
		fail(err, "cannot use the in-process engine: %s", choice.obstacle.cause);
		remedy(err, "%s; or use --engine kernel, as root", choice.obstacle.remedy);
	}
	return NULL;
}

bool kernel_engine_is_certain(const struct target_options *target,
			      const struct engine_options *options)
{
	return target->kind != TARGET_COMMAND || target->functions ||
	       options->choice == ENGINE_KERNEL;
}
