#include "cmd/record_options.h"

#include <unistd.h>

static const char usage[] =
	"Usage: rust_perf record|live [OPTIONS] [--] COMMAND [ARGS]\n"
	"       rust_perf record|live [OPTIONS] --cargo [--release] [--bin NAME] [-- ARGS]\n"
	"       rust_perf record|live [OPTIONS] (-n NAME | -p PID | --cgroup UNIT)\n"
	"\n"
	"Records every call of the executable's functions, or with -b and -f only those spans.\n"
	"Of a program built with -Z instrument-mcount, -pg or -finstrument-functions it takes\n"
	"the instrumented functions, beside any spans of -b. `record` writes rust_perf.data, for\n"
	"replay, graph, report, dump and info. `live` replays at once, and keeps nothing.\n";

static const char examples[] =
	"  rust_perf record ./program input.txt               every call of a release binary\n"
	"  rust_perf record --cargo --release -- input.txt    build, and record every call\n"
	"  rust_perf live -F 'vm::Range::getitem' -D 2 ./vm   show two levels under a function\n"
	"  rust_perf live --values -F parse ./program         with arguments and results\n"
	"  rust_perf record -b '*' -n server -d 10            the spans of a running program\n";

static const struct option_spec specs[] = {
	{0, "calls", NULL, "record every call too, beside the spans of -b and -f",
	 SETS_FLAG(struct record_options, adds_calls)},
	{0, "no-calls", NULL, "record only the spans of an instrumented program",
	 SETS_FLAG(struct record_options, skips_calls)},
	{0, "values", NULL, "keep arguments and results, for replay and timelines",
	 SETS_FLAG(struct record_options, keeps_values)},
	{0},
};

static void choose_calls(struct record_options *options)
{
	struct run_options *run = &options->run;
	bool has_functions = run->spans.functions.patterns.count > 0;

	if (options->skips_calls || run->engine.choice == ENGINE_KERNEL ||
	    run->engine.attach_method)
		return;
	if (options->adds_calls || !span_request_is_set(&run->spans) ||
	    (run->uses_cargo && !has_functions))
		run->spans.calls = TRACES_ALL_CALLS;
	else if (run->target.kind == TARGET_COMMAND && !has_functions)
		run->spans.calls = TRACES_INSTRUMENTED;
	run->target.hooks_functions |= run->spans.calls != TRACES_NO_CALLS;
}

static int check_combinations(const struct record_options *options, struct error *err)
{
	const struct run_options *run = &options->run;

	if (options->adds_calls && options->skips_calls)
		return fail_usage_with(err, "leave one out",
				       "--calls and --no-calls contradict each other");
	if (options->keeps_values &&
	    (run->engine.choice == ENGINE_KERNEL || run->engine.attach_method))
		return fail_usage_with(err, "leave out --engine and --attach",
				       "--values needs the in-process engine");
	if (!span_request_is_set(&run->spans) && !run->spans.calls)
		return fail_usage_with(
			err,
			"add -b '*' for the spans, or -f GLOB for functions; every call can be recorded only in process",
			"nothing to record");
	if (options->adds_calls && !run->spans.calls)
		return fail_usage_with(err, "leave out --engine and --attach",
				       "--calls needs the in-process engine");
	if (run->engine.query.by.is_at_end)
		return fail_usage_with(err, "label by an argument of the start",
				       "a recording cannot use --by end:, result or errno");
	if (options->run.target.launch.sends_output_to_stderr && isatty(STDOUT_FILENO))
		return fail_usage_with(err, "give -o a file",
				       "a recording is not text for a terminal");
	return 0;
}

int record_options_parse(struct record_options *options, bool is_live, int argc, char **argv,
			 struct error *err)
{
	const struct option_group groups[] = {
		RUN_OPTION_GROUPS(&options->run),
		{"Filters", filter_option_specs, &options->rules},
		{"Recording", paging_option_specs, &options->paging},
		{NULL, specs, options},
		{0},
	};
	struct command_line line CLEANUP_IN_PLACE(command_line_free) = {
		.command = is_live ? "rust_perf live" : "rust_perf record",
		.usage = usage,
		.examples = examples,
		.groups = groups,
		.takes_command = true,
		.may_omit_dashes = true,
	};

	if (command_line_parse(&line, argc, argv, err) != 0)
		return -1;

	const struct refusal refusals[] = {
		{!is_live, "no-pager", "applies to `live`",
		 "leave it out: `record` prints no calls"},
		{0},
	};

	if (run_options_settle(&options->run, &line, err) != 0 ||
	    command_line_refuse(&line, refusals, err) != 0)
		return -1;
	choose_calls(options);
	options->paging.stays_root = options->run.stays_root;
	options->filter_text = filter_rules_text(&options->rules);
	options->run.engine.query.settings.is_recording = options->run.spans.minds_nesting = true;
	options->run.engine.query.settings.records_values = options->keeps_values;
	options->run.target.launch.sends_output_to_stderr =
		!is_live && options->paging.output_path &&
		names_standard_output(options->paging.output_path);
	return check_combinations(options, err) != 0 ? -1 : run_options_build(&options->run, err);
}

void record_options_free(struct record_options *options)
{
	run_options_free(&options->run);
	filter_rules_free(&options->rules);
	free(options->filter_text);
}
