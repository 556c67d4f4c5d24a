#include "session/engine_choice.h"

#include "engine/hooking/inproc.h"
#include "engine/kernel/foreign_patches.h"
#include "engine/kernel/kernel.h"
#include "engine/kernel/programs.h"
#include "plan/site_values.h"

/* The kernel engine, if it is allowed, takes a run that would lose more than one span in so many.
 */
enum { SPANS_FOR_A_LOSS = 10 };

struct choice {
	struct target *target;
	struct span_set *spans;
	const struct engine_options *options;
};

static bool needs_inproc(const struct span_set *spans)
{
	return spans->request->calls == TRACES_ALL_CALLS || spans->request->functions.allocators ||
	       spans->system_call_classes.count > 0 || values_need_agent(spans);
}

static bool has_kernel(const struct choice *choice)
{
	return kernel_engine_kind.check_run(choice->target, choice->options, &(struct error){0}) ==
	       0;
}

static struct engine *start_kernel(const struct choice *choice, struct error *err)
{
	return engine_start(&kernel_engine_kind, choice->target, choice->spans, choice->options,
			    err);
}

/* `*has_begun` tells that it has failed later than at its checks. */
static struct engine *start_inproc(const struct choice *choice, bool has_fallback, bool *has_begun,
				   struct error *err)
{
	if (inproc_engine_kind.check_run(choice->target, choice->options, err) != 0)
		return NULL;

	struct engine *engine CLEANUP(engine_free) =
		inproc_engine_new(choice->target, choice->spans, choice->options);
	struct patch_survey survey = inproc_engine_survey(engine);

	if (*survey.loss.cause &&
	    survey.lost_count * (has_fallback ? SPANS_FOR_A_LOSS : 1) >= survey.span_count) {
		*err = survey.loss;
		return NULL;
	}
	*has_begun = true;
	return inproc_engine_begin(engine, err) == 0 ? TAKE(engine) : NULL;
}

static struct engine *start_only_inproc(const struct choice *choice, struct error *err)
{
	const struct span_request *request = choice->spans->request;
	struct error obstacle;
	bool has_begun = false;
	struct engine *engine = start_inproc(choice, false, &has_begun, &obstacle);

	if (engine || has_begun) {
		*err = obstacle;
	} else if (request->calls == TRACES_ALL_CALLS) {
		fail_with(err, obstacle.remedy,
			  "cannot record calls with the in-process engine: %s", obstacle.cause);
	} else {
		fail(err, "cannot use the in-process engine: %s", obstacle.cause);
		remedy(err, "%s%s", obstacle.remedy,
		       needs_inproc(choice->spans) ? "" : "; or use --engine kernel, as root");
	}
	return engine;
}

static void explain_both(const struct error *kernel, const struct error *inproc, bool has_begun,
			 struct error *err)
{
	if (has_begun) {
		fail(err, "%s", inproc->cause);
		remedy(err, "%s. For the kernel engine, %s", inproc->remedy, kernel->remedy);
	} else {
		fail(err, "%s", kernel->cause);
		remedy(err,
		       "%s. The in-process engine needs no privileges, but %s; for that one, %s",
		       kernel->remedy, inproc->cause, inproc->remedy);
	}
}

static struct engine *start_inproc_first(const struct choice *choice, const char *reason,
					 struct error *err)
{
	struct messages *messages = choice->target->messages;
	struct error inproc;
	struct error kernel;
	bool has_begun = false;
	struct engine *engine = start_inproc(choice, has_kernel(choice), &has_begun, &inproc);

	if (engine) {
		explain(messages, "using the in-process engine: %s", reason);
		return engine;
	}
	explain(messages, "using the kernel engine, not the in-process one: %s", inproc.cause);
	engine = start_kernel(choice, &kernel);
	if (!engine)
		explain_both(&kernel, &inproc, has_begun, err);
	return engine;
}

static struct engine *start_kernel_first(const struct choice *choice, const char *reason,
					 struct error *err)
{
	struct messages *messages = choice->target->messages;
	struct engine *engine = start_kernel(choice, err);
	struct error kernel = *err;
	struct error inproc;
	bool has_begun = false;

	if (engine)
		explain(messages, "using the kernel engine, not the in-process one: %s", reason);
	if (engine || choice->options->attach_method != ATTACH_AUTO ||
	    (programs_check_support(&kernel) == 0 && programs_check_all(&kernel) == 0))
		return engine;
	explain(messages, "not using the kernel engine: %s", kernel.cause);
	engine = start_inproc(choice, false, &has_begun, &inproc);
	if (!engine)
		explain_both(&kernel, &inproc, has_begun, err);
	return engine;
}

static bool has_functions(const struct span_request *request)
{
	return request->functions.patterns.count > 0;
}

/* A trap in a busy function can slow a program many times over. A probe's is as cheap as it gets.
 */
static struct engine *start_for_running(const struct choice *choice, struct error *err)
{
	enum earlier_tracer earlier = find_earlier_tracer(choice->target, &choice->spans->hooks);

	if (earlier == EARLIER_IN_PROCESS)
		return start_inproc_first(choice, "another rust_perf has patched the same code",
					  err);
	if (choice->target->options->is_patient || choice->target->processes.count == 0)
		return start_kernel_first(choice, "it sees each start of the target", err);
	if (!has_functions(choice->spans->request))
		return start_kernel_first(
			choice, "it touches a running process less, and misses no new one", err);
	return earlier == EARLIER_IN_KERNEL
		       ? start_kernel_first(choice, "another tracer has uprobes in the same code",
					    err)
		       : start_inproc_first(choice, "it times functions at far less cost", err);
}

static int check_kernel_can(const struct choice *choice, struct error *err)
{
	static const char advice[] = "leave out --engine and --attach";

	if (choice->options->choice != ENGINE_KERNEL &&
	    choice->options->attach_method == ATTACH_AUTO)
		return 0;
	if (choice->spans->system_call_classes.count > 0)
		return fail_usage_with(err, advice, "system calls need the in-process engine");
	if (values_need_agent(choice->spans))
		return fail_with(err, advice, "only the in-process engine can read a value that %s",
				 values_need_agent(choice->spans));
	return 0;
}

struct engine *start_chosen_engine(struct target *target, struct span_set *spans,
				   const struct engine_options *options, struct error *err)
{
	struct choice choice = {target, spans, options};

	if (check_values(spans, err) != 0 || check_kernel_can(&choice, err) != 0)
		return NULL;
	if (options->choice == ENGINE_INPROC || needs_inproc(spans))
		return start_only_inproc(&choice, err);
	if (options->choice == ENGINE_KERNEL)
		return start_kernel(&choice, err);
	if (options->attach_method != ATTACH_AUTO)
		return start_kernel_first(&choice, "--attach is an option of the kernel engine",
					  err);
	if (!target->launch)
		return start_for_running(&choice, err);
	if (options->query.settings.tracks_calls && !has_functions(spans->request) &&
	    has_kernel(&choice))
		return start_kernel_first(&choice, "the scheduler tells it more of single calls",
					  err);
	return start_inproc_first(&choice, "the command is launched, and its sites allow it", err);
}

bool kernel_engine_is_certain(const struct target_options *target,
			      const struct span_request *request,
			      const struct engine_options *options)
{
	return options->choice == ENGINE_KERNEL ||
	       (target->kind != TARGET_COMMAND && options->choice == ENGINE_AUTO &&
		!has_functions(request) && !span_request_has_system_calls(request) &&
		kernel_engine_kind.check_run(NULL, options, &(struct error){0}) == 0);
}
