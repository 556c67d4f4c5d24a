#include "cmd/intervals.h"

#include <sys/param.h>

#include "base/clock.h"
#include "base/stop.h"
#include "cmd/cautions.h"

/* Intervals that were missed for longer than this become one, and not a burst of empty ones. */
#define MAX_CATCH_UP_NS (2 * NS_PER_SECOND)
/* A smaller change of the wall clock against the monotonic one is noise in reading them. */
#define CLOCK_STEP_NS (100 * NS_PER_MS)

/* While a run goes on, this many may be of calls that were under way at the attach. */
enum { EARLY_ENDS = 20 };
/* The first calls are slowed by cold caches, and say little of the floor. */
enum { CALLS_FOR_A_FLOOR = 5, NEAR_IN_FLOORS = 4, HIGHEST_IN_USUAL_FLOORS = 100 };
enum { MOST_SPANS_AS_HISTOGRAMS = 20 };

struct reporter {
	struct interval_run *run;
	int64_t start_ns;
	int64_t wall_offset_ns;
	/* As of the last interval. */
	struct snapshot total;
	/* NEVER if there is only a summary. */
	int64_t due_ns;
	int64_t end_ns;
	/* The metrics' server, and the keyboard once a view has begun. */
	int fds[2];
	bool has_begun;
	bool has_checked_spans;
	struct cautions cautions;
	bool has_warned_of_floor;
};

static void reporter_free(struct reporter *reporter)
{
	snapshot_free(&reporter->total);
}

static int64_t wall_time_of(struct reporter *reporter, int64_t monotonic_time_ns)
{
	int64_t offset_ns = wall_clock_ns() - monotonic_ns();

	if (llabs(offset_ns - reporter->wall_offset_ns) > CLOCK_STEP_NS)
		reporter->wall_offset_ns = offset_ns;
	return monotonic_time_ns + reporter->wall_offset_ns;
}

/* A command that only starts the program with the probes has no spans at first. */
static void begin_when_live(struct reporter *reporter)
{
	struct interval_run *run = reporter->run;
	size_t count = run->session.spans->spans.count;

	if (reporter->has_begun || (count == 0 && !run->session.is_only_sampled))
		return;

	const char **names CLEANUP(free) = allocate(count, sizeof(*names));
	uint32_t *indexes CLEANUP(free) = allocate(count, sizeof(*indexes));
	struct run_info info = {
		.engine = run->session.engine->kind->facts.name,
		.start_wall_ns = wall_time_of(reporter, reporter->start_ns),
		.interval_ns = run->interval_ns,
		.spans = names,
		.span_indexes = indexes,
		.conditions = run->options->conditions,
		.is_labelled = run->options->engine.query.settings.is_labelled,
		.counts_allocations = run->options->spans.functions.allocators != NULL,
		.timed = run->options->engine.query.settings.timed,
		.is_launched = run->session.target->launch != NULL,
	};

	for (uint32_t i = 0; i < count; i++) {
		const struct span *span = &run->session.spans->spans.items[i];

		names[info.span_count] = span->id;
		indexes[info.span_count] = i;
		info.span_count += span_is_listed(run->session.spans, i);
		info.has_futures |= span->is_polled;
		info.has_more_system_calls |= span->is_system_call && !span->is_listed_idle;
	}
	reporter->has_begun = true;
	if (run->suggests_summary && info.span_count > MOST_SPANS_AS_HISTOGRAMS)
		warn_user(&run->messages,
			  "%zu spans get a histogram each; --summary prints a row for each instead",
			  info.span_count);
	sinks_begin(&run->sinks, &info);
	reporter->fds[1] = run->sinks.list.items->view->input_fd;
}

static void warn_of_floor(struct reporter *reporter)
{
	struct session *session = &reporter->run->session;

	VEC_FOR (entry, reporter->total.tallies) {
		const struct tally *tally = *entry;

		if (reporter->has_warned_of_floor || !reporter->run->warns_of_floor ||
		    tally->figures.durations.count < CALLS_FOR_A_FLOOR)
			continue;

		double median_ns = (double)histogram_percentile_ns(&tally->figures.durations, 500);

		/* Measuring takes time, so only where it can matter. */
		if (median_ns > HIGHEST_IN_USUAL_FLOORS * (double)tally->engine->usual_floor_ns)
			continue;

		double floor_ns =
			overhead_floor_ns(&session->overhead, session->engine, tally->span_index);

		reporter->has_warned_of_floor = median_ns < NEAR_IN_FLOORS * floor_ns;
		if (reporter->has_warned_of_floor)
			warn_user(
				session->target->messages,
				"%s is near its floor in the %s engine: with nothing in it, it would read roughly %s",
				tally->span, tally->engine->name, duration_text(floor_ns).text);
	}
}

static void report_shares(struct interval_run *run, const struct snapshot *interval)
{
	struct cpu_shares shares;

	share_sampler_take(&run->shares, interval, &shares);
	if (run->interval_ns)
		sinks_shares(&run->sinks, &shares);
	VEC_FREE(shares.list);
}

/* Reports the interval that was due at `due_ns` and was cut off at `cut_ns`. */
static int report(struct reporter *reporter, int64_t due_ns, int64_t cut_ns, struct error *err)
{
	struct interval_run *run = reporter->run;
	int64_t nominal_ns = due_ns - reporter->start_ns - reporter->total.length_ns;
	/* Rates use the scheduled length, unless that would put them off by more than 1%. */
	int64_t end_ns = cut_ns - due_ns <= nominal_ns / 100 ? due_ns : cut_ns;
	struct snapshot total = {wall_time_of(reporter, due_ns), end_ns - reporter->start_ns,
				 .tallies = {0}};
	int result = run->session.engine->ops->read(run->session.engine, &total, err);
	struct snapshot interval CLEANUP_IN_PLACE(snapshot_free) =
		snapshot_since(&total, &reporter->total);

	snapshot_free(&reporter->total);
	reporter->total = total;
	if (result != 0 || !reporter->has_begun)
		return result;

	struct call_reports slow CLEANUP_IN_PLACE(call_reports_free) = {0};

	if (run->session.engine->ops->take_slow)
		run->session.engine->ops->take_slow(run->session.engine, &interval, &total, &slow);
	sinks_interval(&run->sinks, &interval, &total);
	report_shares(run, &interval);
	sinks_calls(&run->sinks, &slow);
	warn_of_floor(reporter);
	caution_about(&reporter->cautions, &total, run->session.target->launch ? 0 : EARLY_ENDS,
		      &run->messages);
	caution_about_filter(run->session.spans, &run->messages);
	return 0;
}

/* Passes on what the engine has found between intervals. */
static void show_pending(struct reporter *reporter)
{
	struct interval_run *run = reporter->run;
	struct call_reports *stuck = &run->session.engine->stuck;

	begin_when_live(reporter);
	if (!reporter->has_begun || stuck->list.count + run->messages.new_gaps.count == 0)
		return;
	sinks_calls(&run->sinks, stuck);
	call_reports_free(stuck);
	sinks_gaps(&run->sinks, &run->messages.new_gaps);
	gap_list_free(&run->messages.new_gaps);
}

static int finish(struct reporter *reporter, int64_t end_ns, struct error *err)
{
	struct interval_run *run = reporter->run;
	const struct target *target = run->session.target;
	struct call_reports contrasts CLEANUP_IN_PLACE(call_reports_free) = {0};
	int64_t now_ns = monotonic_ns();

	run->sinks.has_command = false;
	if (run->session.engine->ops->stop(run->session.engine, err) != 0)
		return -1;
	show_pending(reporter);
	VEC_FOR (sink, run->sinks.list)
		sink->view->is_ending = true;
	if (report(reporter, MIN(end_ns, now_ns), now_ns, err) != 0)
		return -1;
	overhead_conclude(&run->session.overhead, run->session.engine, &reporter->total);
	caution_about(&reporter->cautions, &reporter->total, !target->launch, &run->messages);
	caution_about_layer(run->session.spans, &reporter->total, &run->messages);
	show_pending(reporter);
	share_sampler_finish(&run->shares);
	call_explainer_finish(&run->explainer, run->session.spans, &contrasts);
	if (reporter->has_begun) {
		sinks_calls(&run->sinks, &contrasts);
		sinks_end(&run->sinks, &reporter->total);
		sinks_shares(&run->sinks, &run->shares.total);
	}
	repeat_changed_warnings(&run->messages);
	return target->is_wrapper ? target_check_spans(target, run->session.spans, err) : 0;
}

static bool print_current_metrics(void *context, FILE *out)
{
	struct interval_run *run = context;
	struct snapshot total CLEANUP_IN_PLACE(snapshot_free) = {0};
	struct error ignored;

	if (run->session.engine->ops->read(run->session.engine, &total, &ignored) != 0)
		return false;
	if (run->metric_limit) {
		struct snapshot top =
			snapshot_top(&total, run->metric_limit,
				     run->options->engine.query.settings.is_labelled, &run->served);

		snapshot_free(&run->served);
		run->served = top;
	}
	print_metrics(out, run->metric_limit ? &run->served : &total, run->buckets,
		      run->session.engine->ops->count_processes(run->session.engine),
		      run->messages.gap_count);
	return true;
}

/* Serves the metrics and the keyboard, and reports an interval that is due. */
static int on_wake(struct session_client *client, struct error *err)
{
	struct reporter *reporter = client->context;
	struct interval_run *run = reporter->run;
	struct view *view = run->sinks.list.items->view;
	int64_t server_wake_ns =
		run->server ? http_server_serve(run->server, print_current_metrics, run) : NEVER;

	client->is_done = view->input_fd >= 0 && !view->ops->take_input(view);

	int64_t now_ns = monotonic_ns();

	if (run->interval_ns && now_ns - reporter->due_ns > MAX_CATCH_UP_NS)
		reporter->due_ns +=
			(now_ns - reporter->due_ns) / run->interval_ns * run->interval_ns;
	if (!client->is_done && now_ns >= reporter->due_ns && reporter->due_ns < reporter->end_ns) {
		if (!sinks_are_backed_up(&run->sinks) &&
		    report(reporter, reporter->due_ns, now_ns, err) != 0)
			return -1;
		reporter->due_ns += run->interval_ns;
	}
	client->wake_ns = MIN(reporter->due_ns, MAX(server_wake_ns, now_ns));
	if (run->shares.sampler)
		client->wake_ns = MIN(client->wake_ns, MAX(run->shares.due_ns, now_ns));
	return 0;
}

/* A daemon cannot fail at its start for a target that comes later. */
static void warn_of_missing_spans(struct reporter *reporter)
{
	struct interval_run *run = reporter->run;
	struct error err;

	if (!run->options->target.is_patient || run->session.target->launch ||
	    reporter->has_checked_spans || !target_has_settled(run->session.target))
		return;
	reporter->has_checked_spans = true;
	if (target_check_spans(run->session.target, run->session.spans, &err) != 0)
		warn_user(&run->messages, "%s; %s", err.cause, err.remedy);
}

int interval_run_start(struct interval_run *run, struct error *err)
{
	struct run_options *options = run->options;
	struct tracking_options *tracking = &run->engine_options.tracking;

	run->messages.can_be_verbose = true;
	run->messages.is_verbose = options->is_verbose;
	catch_stop_signals();
	begin_preparation();
	if (run->listen_address &&
	    !(run->server = http_server_new(run->listen_address, &run->messages, err)))
		return -1;
	run->engine_options = options->engine;
	call_explainer_begin(&run->explainer);
	if (tracking->finds_slow && !tracking->only_span && !options->skips_samples)
		tracking->profiler = &run->explainer.profiler;
	/* No condition can be tested in a sample. */
	if (run->shows_shares && !options->skips_samples &&
	    !options->engine.query.settings.condition_count)
		options->spans.functions.sampled = SAMPLES_NAMED_FUNCTIONS;
	if (session_start(&run->session, target_open(&options->target, &run->messages, err),
			  &options->spans, &run->engine_options, err) != 0)
		return -1;
	options->target.is_only_sampled = run->session.is_only_sampled;
	if (tracking->profiler && !run->session.is_only_sampled)
		call_explainer_start(&run->explainer, run->session.target);
	return share_sampler_start(&run->shares, &run->session, &run->explainer, err);
}

void interval_run_add_view(struct interval_run *run, struct view *view,
			   const struct view_options *options, struct output *output)
{
	if (run->session.is_only_sampled && run->sinks.list.count == 0 &&
	    options->format == FORMAT_TEXT)
		view_free(TAKE_LEAVING(view, sampled_view_new()));
	view->options = options;
	view->messages = &run->messages;
	view->input_fd = -1;
	sinks_add(&run->sinks, view, output);
}

void interval_run_free(struct interval_run *run)
{
	if (run->server)
		http_server_free(run->server);
	snapshot_free(&run->served);
	call_explainer_free(&run->explainer);
	share_sampler_free(&run->shares);
	/* Before the sinks, so that no target waits for us while we wait for a reader. */
	session_free(&run->session);
	sinks_free(&run->sinks);
	messages_free(&run->messages);
}

static int on_engine_served(struct session_client *client, struct error *err)
{
	struct reporter *reporter = client->context;
	struct interval_run *run = reporter->run;

	call_explainer_serve(&run->explainer);
	share_sampler_serve(&run->shares);
	show_pending(reporter);
	warn_of_missing_spans(reporter);
	/* A launched command is never ended for the sake of an output. */
	client->is_done = run->sinks.failure_count == run->sinks.list.count &&
			  !run->session.target->launch && !run->server;
	return 0;
}

static void list_sampled(struct session_client *client, process_ids *pids)
{
	share_sampler_list_processes(&((struct reporter *)client->context)->run->shares, pids);
}

int report_intervals(struct interval_run *run, struct error *err)
{
	int64_t start_ns = run->session.engine->live_since_ns;
	struct reporter reporter CLEANUP_IN_PLACE(reporter_free) = {
		.run = run,
		.start_ns = start_ns,
		.due_ns = run->interval_ns ? start_ns + run->interval_ns : NEVER,
		.fds = {run->server ? http_server_fd(run->server) : -1, -1},
	};

	run->sinks.has_command = run->session.target->launch != NULL;
	show_pending(&reporter);

	struct session_client client = {
		.context = &reporter,
		.on_wake = on_wake,
		.on_engine_served = on_engine_served,
		.list_descendants = list_sampled,
		.fds = reporter.fds,
		.fd_count = COUNT_OF(reporter.fds),
		.duration_ns = run->options->duration_ns,
		.wake_ns = run->shares.sampler ? start_ns : reporter.due_ns,
		.knows_cost = run->shows_cost,
	};

	reporter.end_ns = session_end_ns(&run->session, &client);
	if (session_run(&run->session, &client, err) != 0 ||
	    finish(&reporter, reporter.end_ns, err) != 0)
		return -1;

	int status = session_exit_status(&run->session);

	session_free(&run->session);
	sinks_drain(&run->sinks);
	return run->sinks.failure_count ? STATUS_FAILURE : status;
}
