#include "cmd/cmp_options.h"

#include <math.h>
#include <string.h>

#include "cmd/same_files.h"

enum { MAX_RUNS = 1000 };

static const char usage[] =
	"Usage: rust_perf cmp [OPTIONS] BEFORE AFTER [-- ARGS]\n"
	"\n"
	"Compares two valgrind outputs, recordings or saved latency runs, or two directories of\n"
	"saved runs. Two executables are run with ARGS: timed in turn with --runs, and else counted\n"
	"under callgrind. The largest changes come first.\n";

static const char examples[] =
	"  rust_perf cmp --runs 10 -b request --fail-above 5% ./old ./new\n"
	"  rust_perf cmp --fail-above 5% --strict --stat p50 old-runs/ new-runs/\n"
	"  cargo profiler cmp -f app::parse --per-call --format markdown ./old ./new -- input.txt\n";

static int set_threshold(void *settings, const char *value, struct error *err)
{
	return parse_percentage("--fail-above", value,
				&((struct cmp_options *)settings)->style.fail_above_percent, err);
}

static int add_figures(void *settings, const char *value, struct error *err)
{
	unsigned *figures = &((struct cmp_options *)settings)->gated_figures;
	string_list names CLEANUP_IN_PLACE(string_list_free) = {0};
	enum statistic statistic;

	string_list_split(&names, value, ',');
	VEC_FOR (name, names) {
		const char *word = text_trim(*name);

		if (statistic_find(word, &statistic))
			*figures |= 1U << statistic;
		else if (strcasecmp(word, "allocations") == 0)
			*figures |= GATES_ALLOCATIONS;
		else
			return fail_usage_with(
				err,
				"use a list of avg, min, p50, p90, p99, p999, max and allocations",
				"unknown --stat \"%s\"", word);
	}
	return 0;
}

static const struct option_spec gate_specs[] = {
	{0, "fail-above", "PERCENT", "exit with status 3 if a gated figure clearly rose by more",
	 .apply = set_threshold},
	{0, "strict", NULL, "exit with status 4 if it cannot tell, or a span is gone",
	 SETS_FLAG(struct cmp_options, is_strict)},
	{0, "stat", "LIST", "the gated figures of spans (default: p50,p99,allocations)",
	 .apply = add_figures},
	{'b', "span", "SPANS", "time, count or gate only these spans", .apply = add_span_names,
	 .offset = offsetof(struct cmp_options, run.spans)},
	{'f', "function", "FUNC", "or this function", .apply = add_timed_function,
	 .offset = offsetof(struct cmp_options, run)},
	{0},
};

static const struct option_spec executable_specs[] = {
	{0, "runs", "N",
	 "time each N times; takes -d, --by, --where, --key, --time,\n"
	 "                           --allocations and --engine as plain timing does",
	 SETS(VALUE_COUNT, struct cmp_options, runs), .most = MAX_RUNS,
	 .remedy_for_more = "make each run longer instead"},
	{0, "tool", "NAME", "or count under callgrind, cachegrind, massif or dhat",
	 SETS_CHOICE(struct cmp_options, tool, TOOL_NAMES)},
	{0, "sort", "COLUMN", "the column of valgrind's to compare (default: the first)",
	 SETS_TEXT(struct cmp_options, event)},
	{0, "per-call", NULL, "divide valgrind's counts by the calls of -b or -f",
	 SETS_FLAG(struct cmp_options, is_per_call)},
	{0},
};

static const struct option_spec output_specs[] = {
	{'n', "rows", "N", "show only the N largest changes",
	 SETS(VALUE_COUNT, struct cmp_options, style.row_limit)},
	{0, "html", "FILE", "also write a page, with before and after overlaid",
	 SETS_TEXT(struct cmp_options, page_path)},
	{0, "format", "FORM", "text, json, csv or markdown",
	 SETS_CHOICE(struct cmp_options, style.format, COMPARISON_FORMATS)},
	{0},
};

static int check_outputs(const struct cmp_options *options, struct error *err)
{
	const char *outputs[] = {options->paging.output_path, options->page_path};

	for (size_t i = 0; i < COUNT_OF(outputs); i++)
		if (check_not_inputs(outputs[i], options->paths, 2, err) != 0 ||
		    check_not_in_command(outputs[i], options->arguments, err) != 0)
			return -1;
	return check_outputs_differ(outputs[0], outputs[1], err);
}

static int refuse_idle_options(const struct cmp_options *options, const struct command_line *line,
			       struct error *err)
{
	bool has_gate = options->is_strict || !isnan(options->style.fail_above_percent);
	const struct refusal refusals[] = {
		{true, "slow|slow-max|no-samples|stuck", "does not apply to cmp",
		 "use it in a run of its own"},
		{!options->runs,
		 "duration|start|end|where|lib|by|key|allocations|time|engine|attach|max-overhead|verbose",
		 "is an option of plain timing, and needs --runs",
		 "add --runs N, with two executables"},
		{options->kind != INPUT_EXECUTABLE, "tool|as-root", "is for executables",
		 "leave it out"},
		{options->runs > 0, "tool|sort", "is for valgrind, and --runs times the programs",
		 "leave one out"},
		{options->kind != INPUT_RECORDING, "short|crates", "applies to recordings",
		 "leave it out"},
		{options->kind == INPUT_LATENCY && !has_gate, "span|function",
		 "chooses which saved spans are gated", "add --fail-above or --strict"},
		{0},
	};

	return command_line_refuse(line, refusals, err);
}

static int check_combinations(const struct cmp_options *options, struct error *err)
{
	const struct span_request *spans = &options->run.spans;
	bool is_counted = options->kind == INPUT_EXECUTABLE && !options->runs;
	bool is_timed = options->kind == INPUT_LATENCY || options->runs;
	int parts = (spans->patterns.count > 0) + (spans->functions.patterns.count > 0);

	if (options->runs && options->kind != INPUT_EXECUTABLE)
		return fail_usage_with(
			err, "leave it out; saved runs can be given as a directory on each side",
			"--runs is for executables, and %s is %s", options->paths[0],
			input_kind_text(options->kind));
	if ((options->arguments && options->kind != INPUT_EXECUTABLE) ||
	    (options->event && options->kind < INPUT_PROFILE))
		return fail_usage_with(
			err, "leave them out",
			"--sort is for valgrind's counts, and arguments are for executables");
	if (options->gated_figures && !is_timed)
		return fail_usage_with(err, "add --runs N, or choose valgrind's column with --sort",
				       "--stat applies to timed spans");
	if (options->is_per_call && (!is_counted || parts == 0))
		return fail_usage_with(
			err,
			"name two executables, and what is called with -b or -f; timed figures are for a call already",
			"--per-call applies to a part that is counted under valgrind");
	if (parts && !is_timed && !is_counted)
		return fail_usage_with(err, "choose the part when you make the files",
				       "-b and -f do not apply to %s",
				       input_kind_text(options->kind));
	if (is_counted && (parts > 1 || (parts && options->tool >= TOOL_MASSIF)))
		return fail_usage_with(err, "give one of them, with callgrind or cachegrind",
				       "valgrind cannot count this choice of -b and -f");
	return 0;
}

int cmp_options_parse(struct cmp_options *options, int argc, char **argv, struct error *err)
{
	const struct option_group groups[] = {
		{"The gate", gate_specs, options},
		{"For executables", executable_specs, options},
		{"For recordings", name_option_specs, &options->trace},
		{"Output", output_specs, options},
		{NULL, paging_option_specs, &options->paging},
		{UNLISTED, target_option_specs, &options->run},
		{UNLISTED, span_option_specs, &options->run},
		{UNLISTED, tracking_option_specs, &options->run},
		{UNLISTED, engine_option_specs, &options->run},
		{0},
	};
	struct command_line line CLEANUP_IN_PLACE(command_line_free) = {
		.command = "rust_perf cmp",
		.usage = usage,
		.examples = examples,
		.groups = groups,
		.takes_command = true,
	};

	options->style.fail_above_percent = NAN;
	if (command_line_parse(&line, argc, argv, err) != 0)
		return -1;
	if (line.words.count != 2)
		return fail_usage_with(err, "write rust_perf cmp BEFORE AFTER",
				       "cmp needs two files");
	memcpy(options->paths, line.words.items, sizeof(options->paths));
	options->arguments = line.after_dashes;
	if (check_outputs(options, err) != 0 ||
	    inputs_check_alike(options->paths[0], options->paths[1], err) != 0)
		return -1;
	options->kind = input_kind_of(options->paths[0]);
	if (refuse_idle_options(options, &line, err) != 0 || check_combinations(options, err) != 0)
		return -1;
	options->paging.stays_root = options->run.stays_root;
	if (options->runs && !span_request_is_set(&options->run.spans))
		*VEC_ADD(options->run.spans.patterns) = copy_string("*");
	/* Each run gets its own command later. */
	line.words.count = 0;
	line.after_dashes = options->paths;
	return run_options_settle(&options->run, &line, err);
}

void cmp_options_free(struct cmp_options *options)
{
	run_options_free(&options->run);
	string_list_free(&options->trace.crates);
}
