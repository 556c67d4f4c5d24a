#include "base/stop.h"
#include "cmd/cautions.h"
#include "cmd/commands.h"
#include "cmd/recording_file.h"
#include "cmd/sample_options.h"
#include "plan/span_code.h"
#include "trace/format.h"
#include "view/objects.h"
#include "view/trace/sample_summary.h"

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
	sample_options_free(&run->options);
}

static int start_session(struct sampling_run *run, struct error *err)
{
	struct run_options *options = &run->options.run;
	struct target *target = target_open(&options->target, &run->messages, err);

	if (!run->has_spans)
		return session_follow(&run->session, target, &options->engine, err);
	options->engine.recorder = run->recorder;
	options->spans.minds_nesting = options->spans.minds_stacks = true;
	if (options->engine.query.by.kind == SOURCE_NONE)
		query_use_any_labels(&options->engine.query);
	return session_start(&run->session, target, &options->spans, &options->engine, err);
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
	if (!run->session.target->launch)
		warn_user(&run->messages, "sampling %s at %ld Hz ... Hit Ctrl-C to end.",
			  target_name(run->session.target), sampling->hz);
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

	if (sample_options_parse(&run.options, argc, argv, err) != 0)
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
