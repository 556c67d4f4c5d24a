#include "base/clock.h"
#include "cmd/commands.h"
#include "cmd/intervals.h"
#include "cmd/latency_options.h"
#include "cmd/same_files.h"
#include "view/page/page.h"

static int time_spans(struct latency_options *options, struct error *err)
{
	const struct invoking_user *user = &options->run.target.launch.user;
	struct output *output CLEANUP(output_free) = output_open(options->output_path, user, err);
	struct output *page CLEANUP(output_free) =
		output && options->page_path ? output_open(options->page_path, user, err) : NULL;
	struct interval_run run CLEANUP_IN_PLACE(interval_run_free) = {
		.options = &options->run,
		/* A page has curves, and so needs intervals. */
		.interval_ns = page && !options->interval_ns ? NS_PER_SECOND : options->interval_ns,
		.listen_address = options->listen_address,
		.buckets = &options->buckets,
		.metric_limit = options->view.top,
		.warns_of_floor = options->view.format == FORMAT_TEXT,
		.suggests_summary = options->view.format == FORMAT_TEXT &&
				    !options->view.is_matrix && !options->view.is_summary &&
				    !options->view.top && !options->listen_address,
	};
	const struct view_options everything = {0};

	if (!output || (options->page_path && !page) ||
	    check_outputs_differ(options->output_path, options->page_path, err) != 0 ||
	    interval_run_start(&run, err) != 0 ||
	    check_not_target(options->output_path, run.session.target, err) != 0 ||
	    check_not_target(options->page_path, run.session.target, err) != 0)
		return -1;
	interval_run_add_view(&run, view_new(&options->view), &options->view, output);
	if (page) {
		char *title CLEANUP(free) = target_description(run.session.target);

		interval_run_add_view(&run, page_view_new(title, options->view.top), &everything,
				      page);
	}
	return report_intervals(&run, err);
}

int cmd_latency(int argc, char **argv, struct error *err)
{
	struct latency_options options CLEANUP_IN_PLACE(latency_options_free) = {0};

	if (latency_options_parse(&options, argc, argv, err) != 0)
		return -1;
	return time_spans(&options, err);
}
