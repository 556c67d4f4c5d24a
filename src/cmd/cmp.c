#include <math.h>
#include <string.h>

#include "base/stop.h"
#include "cmd/commands.h"
#include "cmd/page_files.h"
#include "cmd/same_files.h"
#include "cmd/trace_options.h"
#include "compare/input.h"
#include "run/valgrind.h"
#include "view/comparison_table.h"

struct cmp_run {
	struct comparison_style style;
	struct paging paging;
	const char *event;
	const char *page_path;
	enum valgrind_tool tool;
	struct messages messages;
	struct trace_options trace_options;
	char **paths;
	/* For two executables. */
	char **arguments;
	enum input_kind kind;
	/* One pair of these is read. */
	struct profile profiles[2];
	saved_run_list saved[2];
	struct trace *traces[2];
	function_table tables[2];
	struct comparison comparison;
};

static const char usage[] =
	"Usage: rust_perf cmp [OPTIONS] BEFORE AFTER [-- ARGS]\n"
	"\n"
	"Compares two valgrind outputs, recordings or saved latency runs, or two executables,\n"
	"which it first runs under callgrind with ARGS. The largest changes come first.\n";

static const char examples[] =
	"  rust_perf cmp old.json new.json\n"
	"  cargo profiler cmp --fail-above 5% --format markdown ./old ./new -- input.txt\n";

static int set_threshold(void *settings, const char *value, struct error *err)
{
	return parse_percentage("--fail-above", value,
				&((struct cmp_run *)settings)->style.fail_above_percent, err);
}

static int set_table_format(void *settings, const char *value, struct error *err)
{
	int choice = parse_choice("--format", value, COMPARISON_FORMATS, err);

	((struct cmp_run *)settings)->style.format = choice;
	return choice < 0 ? -1 : 0;
}

static int set_tool(void *settings, const char *value, struct error *err)
{
	int choice = parse_choice("--tool", value, TOOL_NAMES, err);

	((struct cmp_run *)settings)->tool = choice;
	return choice < 0 ? -1 : 0;
}

static const struct option_spec specs[] = {
	{0, "fail-above", "PERCENT",
	 "exit with status 3 if the total, a p50, a p99 or allocations\n"
	 "                           rose by more",
	 .apply = set_threshold},
	{0, "sort", "COLUMN", "the column of valgrind's to compare (default: the first)",
	 SETS_TEXT(struct cmp_run, event)},
	{0, "tool", "NAME", "for executables: callgrind, cachegrind, massif or dhat",
	 .apply = set_tool},
	{'n', "rows", "N", "show only the N largest changes",
	 SETS_ROW_LIMIT(struct cmp_run, style.row_limit)},
	{0, "html", "FILE", "also write a page, with before and after overlaid",
	 SETS_TEXT(struct cmp_run, page_path)},
	{0, "format", "FORM", "text, json, csv or markdown", .apply = set_table_format},
	{0},
};

static void cmp_run_free(struct cmp_run *run)
{
	comparison_free(&run->comparison);
	for (int side = 0; side < 2; side++) {
		profile_free(&run->profiles[side]);
		saved_run_list_free(&run->saved[side]);
		function_table_free(&run->tables[side]);
		if (run->traces[side])
			trace_free(run->traces[side]);
	}
	string_list_free(&run->trace_options.crates);
	messages_free(&run->messages);
}

static int profile_executable(struct cmp_run *run, int side, struct error *err)
{
	string_list command CLEANUP_IN_PLACE(string_list_free) = {0};

	launch_command_of(&command, run->paths[side], run->arguments);

	struct valgrind_run valgrind = {
		.tool = run->tool,
		.launch = {.argv = command.items,
			   .user = invoking_user(false),
			   .sends_output_to_stderr = true},
		.needs_caches = run->event && strcasecmp(run->event, "ir") != 0,
		.messages = &run->messages,
	};

	catch_stop_signals();

	int status = valgrind_profile(&valgrind, &run->profiles[side], err);

	if (status > 0 || (status == 0 && stop_is_requested()))
		return fail_with(
			err, "both programs must run to their end; put their arguments after --",
			"cannot compare: %s ended with status %d", run->paths[side], status);
	return status;
}

static int read_side(struct cmp_run *run, int side, struct error *err)
{
	const char *path = run->paths[side];

	if (run->kind == INPUT_EXECUTABLE)
		return profile_executable(run, side, err);
	if (run->kind == INPUT_PROFILE)
		return profile_read(&run->profiles[side], path, err);
	if (run->kind == INPUT_LATENCY)
		return saved_read(
			path,
			&(struct saved_options){.keeps_buckets = true, .messages = &run->messages},
			&run->saved[side], err);
	run->trace_options.messages = &run->messages;
	run->traces[side] = trace_open(path, &run->trace_options, err);
	return run->traces[side]
		       ? function_table_of_trace(&run->tables[side], run->traces[side], err)
		       : -1;
}

static int compare_valgrind(struct cmp_run *run, struct error *err)
{
	struct profile *profiles = run->profiles;
	const char *event = run->event ? run->event : profiles->events.items[0];

	if (profiles[0].tool != profiles[1].tool)
		return fail_with(err, "profile both with one tool",
				 "the files are of different kinds: %s is from %s, and %s from %s",
				 run->paths[0], tool_name(profiles[0].tool), run->paths[1],
				 tool_name(profiles[1].tool));
	if (profiles[0].dhat_mode != profiles[1].dhat_mode)
		return fail_with(
			err, "profile both with one --mode",
			"the files are of different kinds: %s is of dhat's %s mode, and %s of its %s mode",
			run->paths[0], dhat_mode_name(profiles[0].dhat_mode), run->paths[1],
			dhat_mode_name(profiles[1].dhat_mode));
	for (int side = 0; side < 2; side++)
		if (profile_find_event(&profiles[side], event) < 0)
			return fail_usage_with(err,
					       "give --sort a column that both have, such as ir",
					       "unknown --sort \"%s\": %s has no such column",
					       event, run->paths[side]);
	compare_profiles(&run->comparison, profiles, event);
	return 0;
}

static const char *content_of(const struct trace *trace)
{
	static const char *const contents[2][2] = {
		{"samples of CPU time", "samples of CPU time inside spans"},
		{"samples of wall time", "samples of wall time inside spans"}};
	bool is_of_spans = json_is_true(json_object_get(trace->facts, "has_spans"));

	if (!trace->is_sampled)
		return "calls";
	return contents[trace_is_wall(trace)][is_of_spans];
}

static bool has_kernel_time(const struct trace *trace)
{
	return json_is_true(json_object_get(trace->facts, "has_kernel_time"));
}

static int compare(struct cmp_run *run, struct error *err)
{
	if (inputs_check_alike(run->paths[0], run->paths[1], err) != 0)
		return -1;
	run->kind = input_kind_of(run->paths[0]);
	if ((run->arguments && run->kind != INPUT_EXECUTABLE) ||
	    (run->event && run->kind < INPUT_PROFILE))
		return fail_usage_with(
			err, "leave them out",
			"--sort is for valgrind's counts, and arguments are for executables");
	if (read_side(run, 0, err) != 0 || read_side(run, 1, err) != 0)
		return -1;
	if (run->kind == INPUT_LATENCY)
		compare_saved_runs(&run->comparison, run->saved);
	else if (run->kind != INPUT_RECORDING)
		return compare_valgrind(run, err);
	else if (run->traces[0]->counts_ticks != run->traces[1]->counts_ticks)
		return fail_with(
			err, "compare two recordings of one tool",
			"the files are of different kinds: one counts ticks, and the other time");
	else if (strcmp(content_of(run->traces[0]), content_of(run->traces[1])) != 0)
		return fail_with(err, "make both in the same way",
				 "the files are of different kinds: %s has %s, and %s has %s",
				 run->paths[0], content_of(run->traces[0]), run->paths[1],
				 content_of(run->traces[1]));
	else
		compare_recordings(&run->comparison, run->tables, run->traces[0]->counts_ticks);
	if (run->kind == INPUT_RECORDING &&
	    has_kernel_time(run->traces[0]) != has_kernel_time(run->traces[1]))
		warn_user(
			&run->messages,
			"only one of the two was sampled with privileges, and so has the time in the kernel");
	return 0;
}

static int write_page(struct cmp_run *run, struct error *err)
{
	char *title CLEANUP(free) = format_string("%s against %s", run->paths[1], run->paths[0]);
	struct page page CLEANUP_IN_PLACE(page_free) = {0};

	page_begin(&page, title);
	page_add_comparison(&page, &run->comparison, run->style.fail_above_percent);
	for (int side = 0; side < 2; side++) {
		page.side = side ? "After" : "Before";
		if (run->kind == INPUT_LATENCY &&
		    page_add_saved_files(&page, run->paths[side], &run->paths[side], 1,
					 &run->messages, err) != 0)
			return -1;
		if (run->kind == INPUT_RECORDING &&
		    page_add_trace(&page, run->traces[side], err) != 0)
			return -1;
		if (run->kind >= INPUT_PROFILE)
			page_add_profile(&page, run->paths[side], &run->profiles[side]);
	}
	page_add_warnings(&page, &run->messages);
	return page_write(&page, run->page_path, err);
}

static int check_outputs(const struct cmp_run *run, struct error *err)
{
	const char *outputs[] = {run->paging.output_path, run->page_path};

	for (size_t i = 0; i < COUNT_OF(outputs); i++)
		if (check_not_inputs(outputs[i], run->paths, 2, err) != 0 ||
		    check_not_in_command(outputs[i], run->arguments, err) != 0)
			return -1;
	return check_outputs_differ(outputs[0], outputs[1], err);
}

static int verdict(struct cmp_run *run)
{
	double limit = run->style.fail_above_percent;
	int status = STATUS_OK;

	VEC_FOR (row, run->comparison.rows) {
		if (row_has_regressed(row, limit)) {
			warn_user(&run->messages,
				  "regression: %s %s rose by %.1f%%, which is above %g%%",
				  row->name, row->metric, row_percent(row), limit);
			status = STATUS_REGRESSION;
		} else if (row->is_gate && row_percent(row) > limit) {
			warn_user(
				&run->messages,
				"%s %s rose by %.1f%%, but the runs are too short or too noisy to tell",
				row->name, row->metric, row_percent(row));
		}
	}
	return status;
}

int cmd_cmp(int argc, char **argv, struct error *err)
{
	struct cmp_run run CLEANUP_IN_PLACE(cmp_run_free) = {.style.fail_above_percent = NAN};
	const struct option_group groups[] = {
		{"Options", specs, &run},
		{NULL, paging_option_specs, &run.paging},
		{"For recordings", name_option_specs, &run.trace_options},
		{0},
	};
	struct command_line line CLEANUP_IN_PLACE(command_line_free) = {
		.command = "rust_perf cmp",
		.usage = usage,
		.examples = examples,
		.groups = groups,
		.takes_command = true,
	};
	struct paged_output output CLEANUP_IN_PLACE(paged_output_free) = {0};

	if (command_line_parse(&line, argc, argv, err) != 0)
		return -1;
	if (line.has_shown_help)
		return STATUS_OK;
	if (line.words.count != 2)
		return fail_usage_with(err, "write rust_perf cmp BEFORE AFTER",
				       "cmp needs two files");
	run.paths = line.words.items;
	run.arguments = line.after_dashes;
	if (check_outputs(&run, err) != 0 || compare(&run, err) != 0 ||
	    (run.page_path && write_page(&run, err) != 0) ||
	    paged_output_open(&output, &run.paging, err) != 0)
		return -1;
	print_comparison(output.file, &run.comparison, &run.style);
	if (paged_output_finish(&output, err) != 0)
		return -1;
	paged_output_free(&output);
	if (run.kind != INPUT_EXECUTABLE)
		warn_of_repeated_inputs(run.paths, 2, "so nothing can differ", &run.messages);
	return verdict(&run);
}
