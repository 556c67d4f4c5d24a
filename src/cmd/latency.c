#include "base/stop.h"
#include "cmd/commands.h"
#include "cmd/intervals.h"

static int time_spans(const struct latency_options *options, struct messages *messages,
		      struct error *err)
{
	struct output *output CLEANUP(output_free) =
		output_open(options->output_path, &options->run.target.launch.user, err);
	if (!output)
		return -1;

	struct target *target CLEANUP(target_free) =
		target_open(&options->run.target, messages, err);
	if (!target)
		return -1;

	struct span_set *spans CLEANUP(span_set_free) =
		target_resolve_spans(target, &options->run.spans, err);
	if (!spans)
		return -1;

	struct engine *engine CLEANUP(engine_free) =
		engine_start(target, spans, &options->run.engine, err);
	if (!engine)
		return -1;

	struct view *view CLEANUP(view_free) = view_new(&options->view, output->file, messages);
	struct interval_run run = {options, target, spans, &engine, view, output};

	if (report_intervals(&run, err) != 0)
		return -1;
	/* Ctrl-C reaches the command too, which then has not ended by itself. */
	return target->launch && !stop_is_requested() ? target->launch->exit_status : STATUS_OK;
}

int cmd_latency(int argc, char **argv, struct error *err)
{
	struct latency_options options CLEANUP_IN_PLACE(latency_options_free) = {0};
	struct messages messages CLEANUP_IN_PLACE(messages_free) = {0};

	if (latency_options_parse(&options, argc, argv, err) != 0)
		return -1;
	if (options.has_shown_help)
		return STATUS_OK;
	messages.is_verbose = options.run.is_verbose;
	catch_stop_signals();
	return time_spans(&options, &messages, err);
}
