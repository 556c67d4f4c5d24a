/* callgrind, cachegrind, massif and dhat, which differ only in the tool and its table. */
#include <string.h>
#include <sys/stat.h>

#include "base/stop.h"
#include "cmd/cargo_options.h"
#include "cmd/commands.h"
#include "cmd/run_options.h"
#include "cmd/same_files.h"
#include "cmd/trace_options.h"
#include "run/valgrind.h"
#include "view/profile/profile_views.h"

struct profile_options {
	struct valgrind_run run;
	struct cargo_request cargo;
	struct profile_style style;
	struct paging paging;
	const char *input;
	const char *sort;
	const char *callers_of;
	const char *annotated;
	bool keeps_file;
	pattern_list chosen;
	struct cargo_run command;
	struct messages messages;
};

static const char usage[] =
	"Usage: rust_perf callgrind|cachegrind|massif|dhat [OPTIONS] [-- ARGS]\n"
	"       cargo profiler callgrind|cachegrind|massif|dhat|cmp ...\n"
	"\n"
	"Builds the Cargo project here, or takes --bin PATH, and runs it under valgrind.\n"
	"  callgrind    instructions          massif   the peak heap, and who allocated it\n"
	"  cachegrind   cache misses          dhat     allocations and bytes for each site\n";

static const char examples[] =
	"  cargo profiler callgrind --release -n 10 -- input.txt\n"
	"  cargo profiler cachegrind --bin ./a.out --sort d1mr\n"
	"  cargo profiler callgrind -b parse --by crate       only inside a scope\n"
	"  rust_perf callgrind --input callgrind.out --callers 'vm::eval'\n";

static const struct option_spec run_specs[] = {
	{0, "input", "FILE", "show an existing output file, and run nothing",
	 SETS_TEXT(struct profile_options, input)},
	{0, "keep", NULL, "keep callgrind.out, cachegrind.out, and so on",
	 SETS_FLAG(struct profile_options, keeps_file)},
	{'b', "span", "SPANS", "count only inside these spans or scopes", .apply = add_span_names,
	 .offset = offsetof(struct profile_options, run.spans)},
	{'f', "function", "FUNC", "count only inside this function",
	 SETS(VALUE_PATTERNS, struct profile_options, run.functions)},
	{0},
};

static const struct option_spec table_specs[] = {
	{'n', "rows", "N", "show only the first N rows",
	 SETS(VALUE_COUNT, struct profile_options, style.row_limit)},
	{0, "sort", "COLUMN",
	 "ir, i1mr, ilmr, dr, d1mr, dlmr, dw, d1mw or dlmw;\n                           for dhat: bytes, blocks, peakbytes, endbytes",
	 SETS_TEXT(struct profile_options, sort)},
	{0, "by", "WHAT", "function (default), crate, or file to show inlined code apart",
	 SETS_CHOICE(struct profile_options, style.grouping, GROUPING_NAMES)},
	{0, "inclusive", NULL, "count what a function calls as its cost too",
	 SETS_FLAG(struct profile_options, style.is_inclusive)},
	{0, "callers", "FUNC", "show its callers and callees",
	 SETS_TEXT(struct profile_options, callers_of)},
	{0, "annotate", "FUNC", "show its source lines",
	 SETS_TEXT(struct profile_options, annotated)},
	{0, "format", "FORM", "text, json or csv",
	 SETS_CHOICE(struct profile_options, style.format, FORMAT_NAMES)},
	{0},
};

static void profile_options_free(struct profile_options *options)
{
	string_list_free(&options->run.spans.patterns);
	cargo_request_free(&options->cargo);
	cargo_run_free(&options->command);
	pattern_list_free(&options->run.functions);
	pattern_list_free(&options->chosen);
	messages_free(&options->messages);
}

static int check_combinations(const struct profile_options *options,
			      const struct command_line *line, struct error *err)
{
	static const char *const columns[] = {
		"ir", "ir|i1mr|ilmr|dr|d1mr|dlmr|dw|d1mw|dlmw", "peakbytes",
		"bytes|blocks|peakbytes|endbytes|readbytes|writtenbytes"};
	const struct valgrind_run *run = &options->run;
	int parts = (run->spans.patterns.count > 0) + (run->functions.count > 0);
	const struct refusal refusals[] = {
		{run->tool >= TOOL_MASSIF, "span|function|annotate|inclusive|callers",
		 "does not apply to the heap", "use callgrind or cachegrind"},
		{options->annotated != NULL, "rows",
		 "does not apply to --annotate, which shows every line", "leave it out"},
		{0},
	};

	if (line->words.count > 0)
		return fail_usage_with(
			err, "name the program with --bin, and put -- before its arguments",
			"unexpected argument \"%s\"", line->words.items[0]);
	if (options->input && (parts || options->keeps_file || line->after_dashes ||
			       !cargo_request_is_empty(&options->cargo)))
		return fail_usage_with(err, "leave out --input, or the options for running",
				       "--input runs nothing");
	if (parts > 1 ||
	    !!options->callers_of + !!options->annotated +
			    (options->style.grouping || options->style.is_inclusive) >
		    1 ||
	    (options->style.grouping && options->style.is_inclusive))
		return fail_usage_with(
			err,
			"give one of -b and -f, and one of --by, --inclusive, --callers and --annotate",
			"these options do not go together");
	if (command_line_refuse(line, refusals, err) != 0 ||
	    cargo_options_check(&options->cargo, err) != 0)
		return -1;
	if (options->sort && !options->input &&
	    parse_choice("--sort", options->sort, columns[run->tool ? run->tool : TOOL_CACHEGRIND],
			 err) < 0)
		return -1;
	return 0;
}

/* A file of that name wins over a Cargo target. */
static int find_command(struct profile_options *options, char **arguments, struct error *err)
{
	const char *name = options->cargo.bin;
	struct cargo_request others = options->cargo;
	struct stat status;
	bool is_file = name &&
		       (strchr(name, '/') || (stat(name, &status) == 0 && S_ISREG(status.st_mode)));

	others.bin = NULL;
	if (is_file && !cargo_request_is_empty(&others))
		return fail_usage_with(
			err, "leave them out, or give --bin the name of a Cargo target",
			"Cargo's options apply only to a program that is built here, and %s is a file",
			name);
	if (is_file)
		launch_command_of(&options->command.words, name, arguments);
	else if (cargo_build(&options->cargo, arguments, &options->run.launch.user,
			     &options->command, err) != 0)
		return -1;
	cargo_run_apply(&options->command, &options->run.launch);
	return 0;
}

static void announce(const struct valgrind_run *run)
{
	char *name CLEANUP(free) = text_printable(path_basename(*run->launch.argv));

	printf("Profiling %s with %s...\n\n", name, tool_name(run->tool));
	fflush(stdout);
}

static int run_tool(struct profile_options *options, char **arguments, struct profile *profile,
		    struct error *err)
{
	struct valgrind_run *run = &options->run;
	char *kept_path CLEANUP(free) = format_string("%s.out", tool_name(run->tool));

	run->messages = &options->messages;
	run->kept_path = options->keeps_file ? kept_path : NULL;
	run->needs_calls = options->style.is_inclusive || options->callers_of;
	run->needs_caches = options->sort && strcasecmp(options->sort, "ir") != 0;
	run->on_start = options->style.format == FORMAT_TEXT ? announce : NULL;
	run->launch.sends_output_to_stderr = options->style.format != FORMAT_TEXT &&
					     names_standard_output(options->paging.output_path);
	if (find_command(options, arguments, err) != 0 ||
	    check_not_in_command(options->paging.output_path, run->launch.argv, err) != 0 ||
	    check_not_in_command(run->kept_path, run->launch.argv, err) != 0 ||
	    check_outputs_differ(options->paging.output_path, run->kept_path, err) != 0)
		return -1;
	catch_stop_signals();

	int status = valgrind_profile(run, profile, err);

	run->kept_path = NULL;
	return status > 0 && stop_is_requested() ? STATUS_OK : status;
}

static int check_profile(struct profile_options *options, const struct profile *profile,
			 struct error *err)
{
	const char *place = options->input ? options->input : "the profile";
	enum valgrind_tool tool = options->run.tool;
	int event = options->sort ? profile_find_event(profile, options->sort) : 0;

	if (profile->tool != tool && (tool >= TOOL_MASSIF || profile->tool >= TOOL_MASSIF)) {
		fail(err, "%s is the output of %s", place, tool_name(profile->tool));
		return remedy(err, "show it with `rust_perf %s --input %s`",
			      tool_name(profile->tool), place);
	}
	for (size_t i = 0; tool == TOOL_CACHEGRIND && i < COUNT_OF(cache_events); i++)
		if (profile_find_event(profile, cache_events[i]) < 0)
			return fail_with(
				err,
				"run valgrind with --cache-sim=yes, or show its instructions with `rust_perf callgrind --input`",
				"%s has no cache counts", place);
	if (event < 0)
		return fail_usage_with(err, "--format csv shows its columns",
				       "unknown --sort \"%s\": %s has no such column",
				       options->sort, place);
	if ((options->style.is_inclusive || options->callers_of) && profile->tool != TOOL_CALLGRIND)
		return fail_with(err, "profile with callgrind",
				 "%s has no calls, which --inclusive and --callers need", place);
	options->style.sort_event = (size_t)event;
	options->style.table = tool;
	return pattern_list_check(&options->chosen, place,
				  "the table of all functions shows the names", err);
}

static int show(struct profile_options *options, struct profile *profile, struct error *err)
{
	struct paged_output output CLEANUP_IN_PLACE(paged_output_free) = {0};

	if (check_profile(options, profile, err) != 0 ||
	    paged_output_open(&output, &options->paging, err) != 0)
		return -1;
	if (options->annotated)
		print_annotated_source(output.file, profile, &options->style,
				       &options->run.launch.user);
	else
		(options->callers_of ? print_callers : print_profile)(output.file, profile,
								      &options->style);
	return paged_output_finish(&output, err);
}

int cmd_profile(int argc, char **argv, struct error *err)
{
	struct profile_options options CLEANUP_IN_PLACE(profile_options_free) = {
		.run.tool = parse_choice("tool", argv[0], TOOL_NAMES, err),
		.run.launch.user = invoking_user(false),
	};
	const struct option_group groups[] = {
		{"What to run (--bin also takes the path of any executable)", cargo_option_specs,
		 &options.cargo},
		{NULL, run_specs, &options},
		{"What to show", table_specs, &options},
		{NULL, paging_option_specs, &options.paging},
		{0},
	};
	struct command_line line CLEANUP_IN_PLACE(command_line_free) = {
		.command = "rust_perf callgrind",
		.usage = usage,
		.examples = examples,
		.groups = groups,
		.takes_command = true,
	};
	struct profile profile CLEANUP_IN_PLACE(profile_free) = {.patterns = &options.chosen};

	if (command_line_parse(&line, argc, argv, err) != 0)
		return -1;

	const char *chosen = options.callers_of ? options.callers_of : options.annotated;

	if (check_combinations(&options, &line, err) != 0 ||
	    check_not_input(options.paging.output_path, options.input, err) != 0 ||
	    (chosen && pattern_list_add(&options.chosen, "FUNC", chosen, err) != 0))
		return -1;

	int status = options.input ? profile_read(&profile, options.input, err)
				   : run_tool(&options, line.after_dashes, &profile, err);

	return status < 0 || show(&options, &profile, err) != 0 ? -1 : status;
}
