#include "cmd/intervals.h"

#include <inttypes.h>
#include <sys/param.h>

#include "base/clock.h"
#include "base/stop.h"
#include "base/text.h"

/* Intervals that were missed for longer than this become one, and not a burst of empty ones. */
#define MAX_CATCH_UP_NS (2 * NS_PER_SECOND)
/* A smaller change of the wall clock against the monotonic one is noise in reading them. */
#define CLOCK_STEP_NS (100 * NS_PER_MS)

struct reporter {
	const struct interval_run *run;
	int64_t start_ns;
	int64_t wall_offset_ns;
	/* As of the last interval. */
	struct snapshot total;
	bool has_begun;
	bool has_warned_of_labels;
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
static int begin_when_live(struct reporter *reporter, struct error *err)
{
	const struct interval_run *run = reporter->run;
	size_t count = run->spans->spans.count;

	if (reporter->has_begun || count == 0)
		return 0;

	const char **names CLEANUP(free) = allocate(count, sizeof(*names));
	struct run_info info = {
		.engine = (*run->engine)->ops->name,
		.start_wall_ns = wall_time_of(reporter, reporter->start_ns),
		.interval_ns = run->options->interval_ns,
		.spans = names,
		.span_count = count,
		.is_labelled = run->options->run.engine.query.settings.is_labelled,
		.is_launched = run->target->launch != NULL,
	};

	for (size_t i = 0; i < count; i++)
		names[i] = run->spans->spans.items[i].id;
	reporter->has_begun = true;
	output_begin(run->output);
	view_begin(run->view, &info);
	return output_flush(run->output, err);
}

static void warn_of_limits(struct reporter *reporter)
{
	const struct engine_ops *engine = (*reporter->run->engine)->ops;
	struct messages *messages = reporter->run->target->messages;

	VEC_FOR (entry, reporter->total.tallies) {
		const struct tally *tally = *entry;

		if (!reporter->has_warned_of_labels &&
		    text_compare_optional(tally->label, LABEL_OTHER) == 0) {
			warn_user(messages, "more than %d labels; the rest are counted under %s",
				  MAX_LABELS, LABEL_OTHER);
			reporter->has_warned_of_labels = true;
		}
		if (!reporter->has_warned_of_floor && tally->durations.count > 0 &&
		    reporter->run->options->view.format == FORMAT_TEXT &&
		    histogram_percentile_ns(&tally->durations, 500) < 4 * engine->usual_floor_ns) {
			warn_user(
				messages,
				"%s is near the %s engine's floor: an empty span reads roughly %" PRIu64
				" ns; `rust_perf doctor` measures it",
				tally->span, engine->name, engine->usual_floor_ns);
			reporter->has_warned_of_floor = true;
		}
	}
}

/* Reports the interval that was due at `due_ns` and was cut off at `cut_ns`. */
static int report(struct reporter *reporter, int64_t due_ns, int64_t cut_ns, struct error *err)
{
	const struct interval_run *run = reporter->run;
	int64_t nominal_ns = due_ns - reporter->start_ns - reporter->total.length_ns;
	/* Rates use the scheduled length, unless that would put them off by more than 1%. */
	int64_t end_ns = cut_ns - due_ns <= nominal_ns / 100 ? due_ns : cut_ns;
	struct snapshot total = {wall_time_of(reporter, due_ns), end_ns - reporter->start_ns, {0}};
	int result = (*run->engine)->ops->read(*run->engine, &total, err);
	struct snapshot interval CLEANUP_IN_PLACE(snapshot_free) =
		snapshot_since(&total, &reporter->total);

	snapshot_free(&reporter->total);
	reporter->total = total;
	if (result != 0 || !reporter->has_begun)
		return result;
	if (view_interval(run->view, &interval, &total, err) != 0)
		return -1;

	struct call_reports slow CLEANUP_IN_PLACE(call_reports_free) = {0};

	if ((*run->engine)->ops->take_slow)
		(*run->engine)->ops->take_slow(*run->engine, &interval, &total, &slow);
	view_calls(run->view, &slow);
	if (output_flush(run->output, err) != 0)
		return -1;
	warn_of_limits(reporter);
	return 0;
}

static int finish(struct reporter *reporter, int64_t end_ns, struct error *err)
{
	const struct interval_run *run = reporter->run;
	int64_t now_ns = monotonic_ns();

	if ((*run->engine)->ops->stop(*run->engine, err) != 0 ||
	    report(reporter, MIN(end_ns, now_ns), now_ns, err) != 0)
		return -1;
	if (reporter->has_begun && (view_end(run->view, &reporter->total, err) != 0 ||
				    output_flush(run->output, err) != 0))
		return -1;
	return run->target->is_wrapper ? target_check_spans(run->target, run->spans, err) : 0;
}

static int show_stuck(const struct interval_run *run, struct error *err)
{
	struct call_reports *stuck = &(*run->engine)->stuck;

	if (stuck->list.count == 0)
		return 0;
	view_calls(run->view, stuck);
	call_reports_free(stuck);
	return output_flush(run->output, err);
}

int report_intervals(const struct interval_run *run, struct error *err)
{
	struct launch *launch = run->target->launch;
	struct reporter reporter CLEANUP_IN_PLACE(reporter_free) = {
		.run = run,
		.start_ns = (*run->engine)->live_since_ns,
	};
	int64_t interval_ns = run->options->interval_ns;
	int64_t due_ns = interval_ns ? reporter.start_ns + interval_ns : NEVER;
	int64_t end_ns = run->options->run.duration_ns
				 ? reporter.start_ns + run->options->run.duration_ns
				 : NEVER;

	if (begin_when_live(&reporter, err) != 0 || (launch && launch_release(launch, err) != 0))
		return -1;
	for (;;) {
		const struct engine *engine = *run->engine;

		wait_for_input((int[]){engine->fd, launch ? launch->pidfd : -1}, 2,
			       MIN(MIN(due_ns, end_ns), engine->wake_ns));

		int64_t now_ns = monotonic_ns();

		if (interval_ns && now_ns - due_ns > MAX_CATCH_UP_NS)
			due_ns += (now_ns - due_ns) / interval_ns * interval_ns;
		if (now_ns >= due_ns && due_ns < end_ns) {
			if (report(&reporter, due_ns, now_ns, err) != 0)
				return -1;
			due_ns += interval_ns;
		} else if (now_ns >= end_ns) {
			break;
		}
		if (engine_serve(run->engine, err) != 0 || begin_when_live(&reporter, err) != 0 ||
		    show_stuck(run, err) != 0)
			return -1;
		if (stop_is_requested() || target_has_ended(run->target))
			break;
	}
	return finish(&reporter, end_ns, err);
}
