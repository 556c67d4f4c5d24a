/* `record`, and `live`, which records into a file with no name and replays it. */
#include <inttypes.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/files.h"
#include "base/stop.h"
#include "cmd/cautions.h"
#include "cmd/commands.h"
#include "cmd/record_losses.h"
#include "cmd/record_options.h"
#include "cmd/recording_file.h"
#include "cmd/same_files.h"
#include "view/objects.h"
#include "view/trace/trace_views.h"

struct recording_run {
	struct record_options *options;
	struct messages *messages;
	struct recorder *recorder;
	struct session session;
	struct recording_file file;
};

static void recording_run_free(struct recording_run *run)
{
	session_free(&run->session);
	recording_file_free(&run->file);
	recorder_free(run->recorder);
}

static json_t *end_note(const struct recording_run *run, const struct snapshot *total)
{
	json_t *note = end_note_new(&run->session);
	uint64_t dropped = warn_of_losses(run->recorder, total, run->messages);
	uint64_t unmatched = 0;

	VEC_FOR (tally, total->tallies)
		unmatched += (*tally)->figures.counts[COUNT_UNMATCHED];
	if (total->tallies.count > 0) {
		json_object_set_new(note, "dropped_spans", json_count(dropped));
		json_object_set_new(note, "unmatched_ends", json_count(unmatched));
	}
	return note;
}

/* After a failed write, a launched command runs on to its end, untraced. */
static int follow_writer(struct session_client *client, struct error *err)
{
	struct recording_run *run = client->context;

	note_gaps(&run->recorder->writer, run->messages);
	client->is_done = run->recorder->writer.failure && !run->session.target->launch;
	return 0;
}

/* A pattern may name a function that was never called, or a span that never ran. */
static int check_filters(const struct recording_run *run, struct error *err)
{
	VEC_FOR (span, run->session.spans->spans)
		filter_rules_marks_of(&run->options->rules, span->id);
	return filter_rules_check(
		&run->options->rules, target_name(run->session.target),
		"a function that is inlined everywhere has no calls; record without the filter, and see `rust_perf report`",
		err);
}

static int finish(struct recording_run *run, struct error *err)
{
	struct snapshot total CLEANUP_IN_PLACE(snapshot_free) = {0};
	struct recorder *recorder = run->recorder;
	int result = run->session.engine->ops->stop(run->session.engine, err);

	if (result == 0)
		result = run->session.engine->ops->read(run->session.engine, &total, err);
	caution_about(&(struct cautions){0}, &total, !run->session.target->launch, run->messages);
	caution_about_layer(run->session.spans, &total, run->messages);
	overhead_conclude(&run->session.overhead, run->session.engine, &total);
	repeat_changed_warnings(run->messages);
	note_gaps(&run->recorder->writer, run->messages);
	recorder_end_threads(recorder, (uint64_t)monotonic_ns());
	recorder_finish(recorder, end_note(run, &total));
	if (recorder->writer.failure)
		return fail_to_write_recording(recorder->writer.failure, err);
	if (result != 0 || (run->session.target->is_wrapper &&
			    target_check_spans(run->session.target, run->session.spans, err) != 0))
		return -1;
	return check_filters(run, err);
}

static int start(struct recording_run *run, struct error *err)
{
	struct run_options *options = &run->options->run;

	options->target.output_path = run->options->paging.output_path;
	options->engine.recorder = run->recorder;
	run->recorder->has_values = run->options->keeps_values;
	if (options->engine.query.by.kind == SOURCE_NONE)
		query_use_any_labels(&options->engine.query);
	if (session_start(&run->session, target_open(&options->target, run->messages, err),
			  &options->spans, &options->engine, err) != 0)
		return -1;

	/* Other names may yet come: from labels, or from files that are loaded later. */
	bool knows_all_names =
		run->session.spans->spans.count == 0 && !run->session.target->may_load_more;

	return knows_all_names ? check_filters(run, err) : 0;
}

/* Records into `scratch`, or if that is NULL into the file of -o. Returns the exit status. */
static int record(struct record_options *options, FILE *scratch, struct messages *messages,
		  struct error *err)
{
	struct recording_run run CLEANUP_IN_PLACE(recording_run_free) = {
		.options = options,
		.messages = messages,
		.recorder = recorder_new(&options->rules),
	};
	const char *path = options->paging.output_path;

	messages->can_be_verbose = true;
	messages->is_verbose = options->run.is_verbose;
	catch_stop_signals();
	begin_preparation();
	if (start(&run, err) != 0 || check_not_target(path, run.session.target, err) != 0)
		return -1;
	spools_wrap_stderr(&run.file.spools);

	FILE *out = scratch ?: recording_file_open(&run.file, path, run.session.target, err);

	if (!out)
		return -1;
	recorder_begin(run.recorder, out, start_note_new(&run.session, options->filter_text));

	size_t span_count = span_set_listed_count(run.session.spans);

	if (!run.session.target->launch && options->run.spans.calls)
		warn_user(messages, "recording calls ... Hit Ctrl-C to end.");
	else if (!run.session.target->launch)
		warn_user(messages, "recording %zu span%s ... Hit Ctrl-C to end.", span_count,
			  span_count == 1 ? "" : "s");

	struct session_client client = {.context = &run,
					.on_engine_served = follow_writer,
					.duration_ns = options->run.duration_ns,
					.knows_cost = !span_request_is_set(&options->run.spans)};

	if (session_run(&run.session, &client, err) != 0 || finish(&run, err) != 0)
		return -1;
	explain(messages, "wrote %" PRIu64 " events in %" PRIu64 " bytes",
		run.recorder->written_events, run.recorder->writer.bytes_written);

	int status = session_exit_status(&run.session);

	session_free(&run.session);
	return recording_file_drain(&run.file, err) ?: status;
}

int cmd_record(int argc, char **argv, struct error *err)
{
	struct record_options options CLEANUP_IN_PLACE(record_options_free) = {0};
	struct messages messages CLEANUP_IN_PLACE(messages_free) = {0};
	int parsed = record_options_parse(&options, false, argc, argv, err);

	if (parsed != 0)
		return parsed < 0 ? -1 : STATUS_OK;
	return record(&options, NULL, &messages, err);
}

int cmd_live(int argc, char **argv, struct error *err)
{
	struct record_options options CLEANUP_IN_PLACE(record_options_free) = {0};
	struct messages messages CLEANUP_IN_PLACE(messages_free) = {0};
	struct paged_output output CLEANUP_IN_PLACE(paged_output_free) = {0};
	int parsed = record_options_parse(&options, true, argc, argv, err);

	if (parsed != 0)
		return parsed < 0 ? -1 : STATUS_OK;

	FILE *scratch CLEANUP(fclose) = open_scratch_file(err);
	int status = scratch ? record(&options, scratch, &messages, err) : -1;

	if (status < 0)
		return -1;
	release_stop_signals();

	struct fd_path path = fd_path(fileno(scratch));
	struct trace *trace CLEANUP(trace_free) = NULL;

	/* The recording would only repeat its warnings. */
	messages.is_quiet = true;
	trace = trace_open(path.text, &(struct trace_options){.messages = &messages}, err);

	if (!trace || paged_output_open(&output, &options.paging, err) != 0 ||
	    print_replay(output.file, trace, err) != 0 || paged_output_finish(&output, err) != 0)
		return -1;
	return status;
}
