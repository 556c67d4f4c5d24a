#include <unistd.h>

#include "base/output.h"
#include "base/stop.h"
#include "cmd/cautions.h"
#include "cmd/commands.h"
#include "cmd/recording_file.h"
#include "cmd/run_options.h"
#include "engine/sampler/sampler.h"
#include "plan/span_code.h"
#include "trace/format.h"
#include "view/objects.h"
#include "view/trace/sample_summary.h"

struct sample_options {
	struct run_options run;
	struct sampling_options sampling;
	const char *output_path;
	size_t row_limit;
};

enum { USUAL_ROWS = 20 };

static const char usage[] =
	"Usage: rust_perf sample [OPTIONS] [--] COMMAND [ARGS]\n"
	"       rust_perf sample [OPTIONS] (-n NAME | -p PID | --cgroup UNIT)\n"
	"       rust_perf sample [OPTIONS] --cargo [--release] [--bin NAME] [-- ARGS]\n"
	"\n"
	"Finds where the time goes in an unmodified program, with its threads and children. It\n"
	"prints the top functions, and writes rust_perf.data for report, graph, dump, html and\n"
	"cmp. With -b or -f, only time inside those spans counts.\n";

static const char examples[] =
	"  rust_perf sample ./program input.txt               where the CPU time goes\n"
	"  rust_perf sample -n server -d 10 --wall            and where threads wait\n"
	"  rust_perf sample -n server -b request --wall       only inside requests\n"
	"  rust_perf annotate app::parse                      then, the time of each line\n"
	"  rust_perf dump --svg --short -o flames.svg         or a flame graph\n";

static const struct option_spec specs[] = {
	{0, "hz", "N", "samples in a second of a thread's CPU time (default: 999)",
	 SETS(VALUE_COUNT, struct sample_options, sampling.hz), .most = MAX_SAMPLING_HZ,
	 .remedy_for_more = "sample for longer instead"},
	{0, "wall", NULL, "also the time off the CPU, blocked or preempted",
	 SETS_FLAG(struct sample_options, sampling.is_wall)},
	{'o', "output", "FILE", "write the recording there",
	 SETS_TEXT(struct sample_options, output_path)},
	{0, "top", "N", "print that many functions (default: 20)",
	 SETS(VALUE_COUNT, struct sample_options, row_limit)},
	{0},
};

static int check_combinations(const struct run_options *run, const struct command_line *line,
			      struct error *err)
{
	const struct refusal refusals[] = {
		{!span_request_is_set(&run->spans), "engine|attach", "applies to spans",
		 "name them with -b or -f"},
		{0},
	};

	if (run->engine.query.by.is_at_end)
		return fail_usage_with(err, "label by an argument of the start",
				       "a recording cannot use --by end:, result or errno");
	if (run->target.launch.sends_output_to_stderr && isatty(STDOUT_FILENO))
		return fail_usage_with(err, "give -o a file",
				       "a recording is not text for a terminal");
	return command_line_refuse(line, refusals, err);
}

/* Builds the program if --cargo asks for it. */
static int parse_options(struct sample_options *options, int argc, char **argv, struct error *err)
{
	const struct option_group groups[] = {
		{"Sampling", specs, options},
		RUN_OPTION_GROUPS(&options->run),
		{0},
	};
	struct command_line line CLEANUP_IN_PLACE(command_line_free) = {
		.command = "rust_perf sample",
		.usage = usage,
		.examples = examples,
		.groups = groups,
		.takes_command = true,
		.may_omit_dashes = true,
	};
	struct run_options *run = &options->run;

	options->sampling.hz = USUAL_SAMPLING_HZ;
	options->row_limit = USUAL_ROWS;
	if (command_line_parse(&line, argc, argv, err) != 0)
		return -1;
	if (run_options_settle(run, &line, err) != 0)
		return -1;
	options->sampling.look_period_ns = NS_PER_SECOND / options->sampling.hz;
	run->engine.query.settings.is_recording = true;
	run->target.output_path = options->output_path;
	run->target.launch.sends_output_to_stderr =
		options->output_path && names_standard_output(options->output_path);
	return check_combinations(run, &line, err) != 0 ? -1 : run_options_build(run, err);
}

#define BATCH_PERIOD_NS (50 * NS_PER_MS)
#define NOTABLE_CPU_NS ((uint64_t)(50 * NS_PER_MS))

struct sampling_run {
	struct sample_options options;
	struct messages messages;
	struct filter_rules no_rules;
	struct recorder *recorder;
	struct session session;
	struct sampler *sampler;
	struct sample_recorder samples;
	struct recording_file file;
	bool has_spans;
};

static void end_sampling(struct sampling_run *run)
{
	if (run->sampler)
		sampler_free(TAKE(run->sampler));
	session_free(&run->session);
}

static void sampling_run_free(struct sampling_run *run)
{
	end_sampling(run);
	sample_recorder_free(&run->samples);
	recording_file_free(&run->file);
	recorder_free(run->recorder);
	messages_free(&run->messages);
	run_options_free(&run->options.run);
}

static int start_session(struct sampling_run *run, struct error *err)
{
	struct run_options *options = &run->options.run;
	struct target *target = target_open(&options->target, &run->messages, err);

	if (!run->has_spans)
		return session_follow(&run->session, target, &options->engine, err);
	options->engine.recorder = run->recorder;
	options->spans.minds_nesting = options->spans.minds_stacks = true;
	/* No condition can be tested without a hook. */
	if (!options->engine.query.settings.condition_count)
		options->spans.functions.sampled = SAMPLES_ANY_FUNCTION;
	if (options->engine.query.by.kind == SOURCE_NONE)
		query_use_any_labels(&options->engine.query);
	if (session_start(&run->session, target, &options->spans, &options->engine, err) != 0)
		return -1;
	options->target.is_only_sampled = run->session.is_only_sampled;
	return 0;
}

static int start(struct sampling_run *run, struct error *err)
{
	const struct sampling_options *sampling = &run->options.sampling;

	run->has_spans = span_request_is_set(&run->options.run.spans);
	run->options.run.target.is_only_sampled = !run->has_spans;
	run->messages.can_be_verbose = true;
	run->messages.is_verbose = run->options.run.is_verbose;
	catch_stop_signals();
	begin_preparation();
	sample_recorder_begin(&run->samples, run->recorder, run->has_spans, sampling->hz,
			      &run->messages);
	if (start_session(run, err) != 0 ||
	    !(run->sampler = sampler_start(run->session.target, sampling, err)))
		return -1;
	run->samples.presence.spans = run->session.spans;
	run->samples.presence.modules = run->samples.naming.modules = &run->session.target->modules;
	run->session.engine->live_since_ns = monotonic_ns();
	spools_wrap_stderr(&run->file.spools);

	FILE *out =
		recording_file_open(&run->file, run->options.output_path, run->session.target, err);

	if (!out)
		return -1;

	json_t *note = start_note_new(&run->session, "none");

	json_object_update_new(note,
			       json_pack("{sI sb sb sb}", "hz", (json_int_t)sampling->hz, "is_wall",
					 sampling->is_wall, "has_spans", run->has_spans,
					 "has_kernel_time", sampler_sees_kernel(run->sampler)));
	trace_writer_begin(&run->recorder->writer, out, &run->recorder->names, VERSION_OF_SAMPLES);
	trace_writer_note(&run->recorder->writer, note);

	char *description CLEANUP(free) = target_description(run->session.target);

	if (!run->session.target->launch)
		warn_user(&run->messages, "sampling %s at %ld Hz ... Hit Ctrl-C to end.",
			  description, sampling->hz);
	return 0;
}

/* After a failed write, a launched command runs on to its end. */
static int take_batch(struct session_client *client, struct error *err)
{
	struct sampling_run *run = client->context;
	int64_t now_ns = monotonic_ns();
	struct sample_batch batch;

	if (now_ns < client->wake_ns)
		return 0;
	sampler_take(run->sampler, &batch);
	sample_recorder_add(&run->samples, batch, (uint64_t)now_ns);
	note_gaps(&run->recorder->writer, &run->messages);
	client->wake_ns = monotonic_ns() + BATCH_PERIOD_NS;
	client->is_done = run->recorder->writer.failure && !run->session.target->launch;
	return 0;
}

static void list_sampled(struct session_client *client, process_ids *pids)
{
	sampler_list_processes(((struct sampling_run *)client->context)->sampler, pids);
}

static void tell_of_unhooked_functions(struct sampling_run *run)
{
	const struct run_options *options = &run->options.run;

	VEC_FOR (function, options->spans.functions.doubtful) {
		if (!function->doubt || !options->spans.functions.sampled)
			continue;
		if (options->engine.query.labels_are_optional)
			explain(&run->messages,
				"the inlined calls of %s were found by their stacks, since %s",
				function->name, function->doubt);
		else
			warn_user(
				&run->messages,
				"--by does not split the inlined calls of %s, which have no hooks, since %s",
				function->name, function->doubt);
	}
}

static int stop_spans(struct sampling_run *run, struct error *err)
{
	struct snapshot total CLEANUP_IN_PLACE(snapshot_free) = {0};
	struct session *session = &run->session;

	if (session->engine->ops->stop(session->engine, err) != 0 ||
	    session->engine->ops->read(session->engine, &total, err) != 0)
		return -1;
	caution_about(&(struct cautions){0}, &total, !session->target->launch, &run->messages);
	caution_about_layer(session->spans, &total, &run->messages);
	overhead_conclude(&session->overhead, session->engine, &total);
	repeat_changed_warnings(&run->messages);
	tell_of_unhooked_functions(run);
	VEC_FOR (tally, total.tallies)
		if (session->spans->spans.items[(*tally)->span_index].is_function &&
		    !span_is_scoped(&session->spans->spans.items[(*tally)->span_index]) &&
		    (*tally)->figures.counts[COUNT_ABANDONED])
			report_gap(
				&run->messages, (struct gap_place){.span = (*tally)->span},
				"a call of %s never returned; if a panic or an exception left it, its thread's later time is wrongly counted inside it, so use a scope and -b",
				(*tally)->span);
	INT_MAP_FOR (held, run->recorder->held_names)
		warn_user(
			&run->messages,
			"a guard of %s is held across .await, so what its thread does meanwhile is not counted as its own; use #[measure] or future! for a future",
			name_text(&run->recorder->names, (uint32_t)held->key));
	if (recorder_lost_events(run->recorder))
		warn_user(
			&run->messages,
			"%s starts and ends of spans were lost, so some time is under the wrong span; choose fewer or longer spans",
			grouped_digits(recorder_lost_events(run->recorder)).text);
	return session->target->is_wrapper
		       ? target_check_spans(session->target, session->spans, err)
		       : 0;
}

static int finish(struct sampling_run *run, struct error *err)
{
	struct sample_batch batch;

	sampler_stop(run->sampler, &batch);

	int result = run->has_spans ? stop_spans(run, err) : 0;
	struct sample_counts counts = sampler_counts(run->sampler);
	json_t *note = end_note_new(&run->session);

	sample_recorder_add(&run->samples, batch, (uint64_t)monotonic_ns());
	sample_recorder_finish(&run->samples);
	sampler_warn(run->sampler);
	note_gaps(&run->recorder->writer, &run->messages);
	json_object_update_new(
		note,
		json_pack("{sI so so so}", "sampled_for_ns",
			  (json_int_t)(monotonic_ns() - run->session.engine->live_since_ns),
			  "samples", json_count(counts.taken), "lost_samples",
			  json_count(counts.lost), "cut_stacks", json_count(counts.cut_short)));
	recorder_finish(run->recorder, note);
	return run->recorder->writer.failure
		       ? fail_to_write_recording(run->recorder->writer.failure, err)
		       : result;
}

static void tell_what_follows(struct sampling_run *run, struct sample_counts counts,
			      bool has_kernel_time)
{
	const char *path = run->options.output_path;

	if (!has_kernel_time)
		warn_user(
			&run->messages,
			"time in the kernel%s is left out; for that, use sudo, or set kernel.perf_event_paranoid=1",
			run->options.sampling.is_wall
				? ", and the stack of a wait that is over within a millisecond,"
				: "");
	if (!counts.lost && counts.cpu_ns > counts.sampled_ns * 3 / 2 + NOTABLE_CPU_NS)
		warn_user(
			&run->messages,
			"the samples stand for only %s of %s on the CPU; %sa thread or process that runs for less than their period gets none, so raise --hz",
			duration_text((double)counts.sampled_ns).text,
			duration_text((double)counts.cpu_ns).text,
			has_kernel_time ? "" : "the rest may be the kernel's, or else: ");
	if (!run->options.run.target.launch.sends_output_to_stderr)
		warn_user(&run->messages,
			  "for a flame graph: rust_perf dump --svg --short -o flames.svg%s%s",
			  path ? " " : "", path ?: "");
}

int cmd_sample(int argc, char **argv, struct error *err)
{
	struct sampling_run run CLEANUP_IN_PLACE(sampling_run_free) = {
		.recorder = recorder_new(&run.no_rules)};

	if (parse_options(&run.options, argc, argv, err) != 0)
		return -1;

	struct session_client client = {.context = &run,
					.on_engine_served = take_batch,
					.list_descendants = list_sampled,
					.duration_ns = run.options.run.duration_ns,
					.wake_ns = monotonic_ns()};

	if (start(&run, err) != 0 || session_run(&run.session, &client, err) != 0 ||
	    finish(&run, err) != 0)
		return -1;

	int status = session_exit_status(&run.session);
	struct sample_counts counts = sampler_counts(run.sampler);
	bool has_kernel_time = sampler_sees_kernel(run.sampler);
	FILE *out = run.options.run.target.launch.sends_output_to_stderr ? stderr : stdout;

	end_sampling(&run);
	if (recording_file_drain(&run.file, err) != 0)
		return -1;
	print_sample_summary(out, &run.samples, counts, run.options.row_limit);
	fflush(out);
	tell_what_follows(&run, counts, has_kernel_time);
	return status;
}
