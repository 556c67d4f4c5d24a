#include "cmd/sample_options.h"

#include <unistd.h>

#include "base/output.h"

enum { USUAL_ROWS = 20 };

static const char usage[] =
	"Usage: rust_perf sample [OPTIONS] [--] COMMAND [ARGS]\n"
	"       rust_perf sample [OPTIONS] (-n NAME | -p PID)\n"
	"       rust_perf sample [OPTIONS] --cargo [--release] [--bin NAME] [-- ARGS]\n"
	"\n"
	"Finds where the time goes in an unmodified program, with its threads and children. It\n"
	"prints the top functions, and writes rust_perf.data for report, graph, dump, html and\n"
	"cmp. With -b or -f, only time inside those spans counts.\n";

static const char examples[] =
	"  rust_perf sample ./program input.txt               where the CPU time goes\n"
	"  rust_perf sample -n server -d 10 --wall            and where threads wait\n"
	"  rust_perf sample -n server -b request --wall       only inside requests\n"
	"  rust_perf dump --svg --short -o flames.svg         then, a flame graph\n";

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

	if (run->engine.query.labels_at_end)
		return fail_usage_with(err, "label by an argument of the start",
				       "a recording cannot use --by end:");
	if (run->target.launch.sends_output_to_stderr && isatty(STDOUT_FILENO))
		return fail_usage_with(err, "give -o a file",
				       "a recording is not text for a terminal");
	return command_line_refuse(line, refusals, err);
}

int sample_options_parse(struct sample_options *options, int argc, char **argv, struct error *err)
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
	run->target.covers_children |= !span_request_is_set(&run->spans);
	run->target.launch.sends_output_to_stderr =
		options->output_path && names_standard_output(options->output_path);
	return check_combinations(run, &line, err) != 0 ? -1 : run_options_build(run, err);
}

void sample_options_free(struct sample_options *options)
{
	run_options_free(&options->run);
}
