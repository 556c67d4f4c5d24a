#include "session/engine_choice.h"

#include "engine/injected/injected.h"
#include "engine/inproc/inproc.h"
#include "engine/kernel/kernel.h"
#include "engine/kernel/programs.h"
#include "session/engine_pair.h"

/* What is to be started, and what of it the in-process engine can do. */
struct choice {
	struct target *target;
	struct span_set *spans;
	const struct engine_options *options;
	/* Those of the files that are known. */
	site_plan plan;
	bool takes_some;
	/* Why it cannot do everything; empty if it can. */
	struct error obstacle;
};

static void choice_free(struct choice *choice)
{
	site_plan_free(&choice->plan);
}

static void find_support(struct choice *choice, const struct engine_kind *kind)
{
	const struct query *query = &choice->options->query;

	if (kind->check_run(choice->target, choice->options, &choice->obstacle) != 0)
		return;
	VEC_FOR (binary, choice->target->cache) {
		site_plan plan CLEANUP_IN_PLACE(site_plan_free) = {0};

		site_plan_add(&plan, *binary, (struct span_choice){.set = choice->spans}, query,
			      NULL);
		kind->examine_file(*binary, &plan);
		site_plan_move(&choice->plan, &plan);
	}
	VEC_FOR (planned, choice->plan.sites) {
		const struct site *site = planned->site;

		choice->takes_some |= planned->span != NO_SPAN && !site->patch_obstacle;
		if (planned->span != NO_SPAN && site->patch_obstacle && !*choice->obstacle.cause)
			fail_with(
				&choice->obstacle,
				site->function
					? "time its caller, or put a scope in it"
					: "make the probes with probe.h or the rust-perf-probe crate",
				"%s:%s cannot be patched: %s", site->provider, site->name,
				site->patch_obstacle);
	}
}

static struct engine *start(const struct choice *choice, const struct engine_kind *kind,
			    struct error *err)
{
	return engine_start(kind, choice->target, choice->spans, choice->options, err);
}

/* A span of probes goes to one engine as a whole, and so do those that are found later. */
static void share_out(struct choice *choice)
{
	VEC_FOR (span, choice->spans->spans)
		span->engine = INPROC_ENGINE;
	choice->spans->function_engine = INPROC_ENGINE;
	VEC_FOR (planned, choice->plan.sites) {
		if (planned->span == NO_SPAN || !planned->site->patch_obstacle)
			continue;

		struct span *span = &choice->spans->spans.items[planned->span];

		span->engine = NULL;
		span->has_leftovers = planned->site->is_left_over = span->is_function;
	}
}

static struct engine *start_kernel(struct choice *choice, struct error *err)
{
	const struct error *obstacle = &choice->obstacle;
	struct engine *kernel = start(choice, &kernel_engine_kind, err);

	if (!kernel && obstacle->remedy[0]) {
		struct error own = *err;

		remedy(err,
		       "%s. The in-process engine needs no privileges, but %s; for that one, %s",
		       own.remedy, obstacle->cause, obstacle->remedy);
	}
	return kernel;
}

static struct engine *start_best(struct choice *choice, struct error *err)
{
	struct messages *messages = choice->target->messages;
	struct error ignored;
	bool takes_all = !*choice->obstacle.cause;
	bool has_kernel =
		kernel_engine_kind.check_run(choice->target, choice->options, &ignored) == 0;
	/* A recording has one clock, and a tracked call the spans inside it. */
	bool needs_one = choice->options->recorder || choice->options->query.settings.tracks_calls;
	bool takes_part = choice->takes_some && !(has_kernel && needs_one);
	struct engine *inproc CLEANUP(engine_free) =
		takes_all || takes_part ? start(choice, &inproc_engine_kind,
						takes_all ? &choice->obstacle : &ignored)
					: NULL;

	if (inproc && (takes_all || !has_kernel)) {
		inproc->successor_kind = has_kernel ? &kernel_engine_kind : NULL;
		explain(messages,
			"using the in-process engine: the command is launched, and its sites allow it");
		return TAKE(inproc);
	}
	if (!inproc) {
		explain(messages, "using the kernel engine, not the in-process one: %s",
			choice->obstacle.cause);
		return start_kernel(choice, err);
	}
	explain(messages,
		"using the in-process engine where it can, and the kernel engine for the rest: %s",
		choice->obstacle.cause);
	share_out(choice);

	struct engine *kernel = start_kernel(choice, err);

	return kernel ? engine_pair_new(TAKE(inproc), kernel, choice->spans) : NULL;
}

/* The kernel engine touches it less, and misses no new process, so that comes first. */
static struct engine *start_for_running(struct choice *choice, struct error *err)
{
	struct messages *messages = choice->target->messages;
	struct engine *engine = start(choice, &kernel_engine_kind, err);
	struct error own = *err;

	if (engine || choice->options->attach_method != ATTACH_AUTO ||
	    (programs_check_support(&own) == 0 && programs_check_all(&own) == 0))
		return engine;
	find_support(choice, &injected_engine_kind);
	explain(messages, "not using the kernel engine: %s", own.cause);
	if (*choice->obstacle.cause && !choice->takes_some) {
		remedy(err,
		       "%s. The in-process engine needs no privileges, but %s; for that one, %s",
		       own.remedy, choice->obstacle.cause, choice->obstacle.remedy);
		return NULL;
	}
	engine = start(choice, &injected_engine_kind, &choice->obstacle);
	fail(err, "%s", choice->obstacle.cause);
	remedy(err, "%s. For the kernel engine, %s", choice->obstacle.remedy, own.remedy);
	return engine;
}

struct engine *start_chosen_engine(struct target *target, struct span_set *spans,
				   const struct engine_options *options, struct error *err)
{
	struct choice choice CLEANUP_IN_PLACE(choice_free) = {
		.target = target, .spans = spans, .options = options};
	const struct engine_kind *inproc =
		target->launch ? &inproc_engine_kind : &injected_engine_kind;
	bool is_for_calls = options->recorder && !span_request_is_set(spans->request);

	if (site_plan_check(target, spans, &options->query, err) != 0)
		return NULL;
	if (!is_for_calls && options->choice == ENGINE_KERNEL)
		return start(&choice, &kernel_engine_kind, err);
	if (!target->launch && options->choice == ENGINE_AUTO)
		return start_for_running(&choice, err);
	if (!is_for_calls && options->choice == ENGINE_AUTO &&
	    options->attach_method != ATTACH_AUTO)
		fail(&choice.obstacle, "--attach is an option of the kernel engine");
	else if (options->choice == ENGINE_AUTO && options->query.settings.tracks_calls &&
		 spans->request->functions.patterns.count == 0 &&
		 kernel_engine_kind.check_run(target, options, &(struct error){0}) == 0)
		fail(&choice.obstacle, "the scheduler tells it more of single calls");
	else
		find_support(&choice, inproc);
	if (!is_for_calls && options->choice == ENGINE_AUTO)
		return start_best(&choice, err);
	if (!*choice.obstacle.cause || choice.takes_some)
		return start(&choice, inproc, err);
	if (is_for_calls) {
		fail_with(err, choice.obstacle.remedy,
			  "cannot record calls with the in-process engine: %s",
			  choice.obstacle.cause);
	} else {
		fail(err, "cannot use the in-process engine: %s", choice.obstacle.cause);
		remedy(err, "%s; or %s", choice.obstacle.remedy,
		       spans->request->functions.allocators ? "start it, and attach with -p"
							    : "use --engine kernel, as root");
	}
	return NULL;
}

bool kernel_engine_is_certain(const struct target_options *target,
			      const struct engine_options *options)
{
	return options->choice == ENGINE_KERNEL ||
	       (target->kind != TARGET_COMMAND && options->choice == ENGINE_AUTO &&
		kernel_engine_kind.check_run(NULL, options, &(struct error){0}) == 0);
}
