#include <string.h>

#include "base/files.h"
#include "cmd/cmp_programs.h"
#include "cmd/commands.h"
#include "cmd/page_files.h"
#include "cmd/same_files.h"
#include "compare/verdict.h"

struct cmp_run {
	struct cmp_options options;
	struct messages messages;
	/* With --runs. */
	FILE *timings[2];
	/* One pair of these is read. */
	struct profile profiles[2];
	saved_run_list saved[2];
	struct trace *traces[2];
	/* What goes with the last two. */
	string_list saved_files[2];
	function_table tables[2];
	struct comparison comparison;
};

static void cmp_run_free(struct cmp_run *run)
{
	comparison_free(&run->comparison);
	for (int side = 0; side < 2; side++) {
		profile_free(&run->profiles[side]);
		saved_run_list_free(&run->saved[side]);
		string_list_free(&run->saved_files[side]);
		function_table_free(&run->tables[side]);
		trace_free_at_scope_end(&run->traces[side]);
		fclose_at_scope_end(&run->timings[side]);
	}
	cmp_options_free(&run->options);
	messages_free(&run->messages);
}

static int find_saved_files(struct cmp_run *run, struct error *err)
{
	for (int side = 0; side < 2; side++)
		if (run->options.runs ? !(run->timings[side] = open_scratch_file(err))
				      : list_saved_files(run->options.paths[side],
							 &run->saved_files[side], err) != 0)
			return -1;
	if (!run->options.runs)
		return 0;
	if (time_in_turn(&run->options, run->timings, &run->messages, err) != 0)
		return -1;
	/* A program that has lost all its spans has written nothing. */
	for (int side = 0; side < 2; side++)
		if (fseek(run->timings[side], 0, SEEK_END) == 0 && ftell(run->timings[side]) > 0)
			*VEC_ADD(run->saved_files[side]) =
				copy_string(fd_path(fileno(run->timings[side])).text);
	return 0;
}

static int compare_latency(struct cmp_run *run, struct error *err)
{
	struct cmp_options *options = &run->options;
	struct gate_choice gate = {options->gated_figures,
				   options->runs ? NULL : &options->run.spans.patterns,
				   &options->run.spans.functions.patterns};

	if (find_saved_files(run, err) != 0)
		return -1;
	for (int side = 0; side < 2; side++) {
		struct saved_options reading = {.keeps_buckets = true,
						.wants_whole_runs = true,
						.messages = &run->messages,
						.title = options->runs ? options->paths[side]
								       : NULL};

		VEC_FOR (path, run->saved_files[side])
			if (saved_read(*path, &reading, &run->saved[side], err) != 0)
				return run->saved_files[side].count > 1
					       ? remedy(err,
							"each file in %s must be a saved run; move any other away",
							options->paths[side])
					       : -1;
	}
	return compare_saved_runs(&run->comparison, run->saved, &gate, err);
}

static int compare_valgrind(struct cmp_run *run, struct error *err)
{
	struct cmp_options *options = &run->options;
	struct profile *profiles = run->profiles;

	for (int side = 0; side < 2; side++)
		if (options->kind == INPUT_EXECUTABLE
			    ? count_side(options, side, &profiles[side], &run->messages, err)
			    : profile_read(&profiles[side], options->paths[side], err))
			return -1;

	const char *event = options->event ? options->event : profiles->events.items[0];

	if (profiles[0].tool != profiles[1].tool)
		return fail_with(err, "profile both with one tool",
				 "the files are of different kinds: %s is from %s, and %s from %s",
				 options->paths[0], tool_name(profiles[0].tool), options->paths[1],
				 tool_name(profiles[1].tool));
	if (profiles[0].dhat_mode != profiles[1].dhat_mode)
		return fail_with(
			err, "profile both with one --mode",
			"the files are of different kinds: %s is of dhat's %s mode, and %s of its %s mode",
			options->paths[0], dhat_mode_name(profiles[0].dhat_mode), options->paths[1],
			dhat_mode_name(profiles[1].dhat_mode));
	for (int side = 0; side < 2; side++)
		if (profile_find_event(&profiles[side], event) < 0)
			return fail_usage_with(err,
					       "give --sort a column that both have, such as ir",
					       "unknown --sort \"%s\": %s has no such column",
					       event, options->paths[side]);
	for (int side = 0; options->is_per_call && side < 2; side++)
		if (profiles[side].parts.count > 1)
			return fail_usage_with(
				err,
				"name one span or function; another mix of calls would pass for a change",
				"--per-call needs one kind of call, and %s makes %zu: %s, %s%s",
				options->paths[side], profiles[side].parts.count,
				profile_text(&profiles[side], profiles[side].parts.items[0].name),
				profile_text(&profiles[side], profiles[side].parts.items[1].name),
				profiles[side].parts.count > 2 ? " and others" : "");
	compare_profiles(&run->comparison, profiles, event);
	if (span_request_is_set(&options->run.spans))
		compare_parts(&run->comparison, profiles, options->is_per_call);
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

/* uftrace's files have no mark at their end. */
static void warn_if_unended(const struct trace *trace, struct messages *messages)
{
	const json_t *tid = json_object_get(trace->facts, "unended_thread");

	if (tid)
		warn_of_partial_input(
			messages,
			"%s may be cut off: thread %lld has no records, or they stop inside a call",
			trace->path, json_integer_value(tid));
}

static int compare_traces(struct cmp_run *run, struct error *err)
{
	struct cmp_options *options = &run->options;
	struct trace **traces = run->traces;

	options->trace.messages = &run->messages;
	for (int side = 0; side < 2; side++)
		if (!(traces[side] = trace_open(options->paths[side], &options->trace, err)) ||
		    function_table_of_trace(&run->tables[side], traces[side], err) != 0)
			return -1;
	if (traces[0]->counts_ticks != traces[1]->counts_ticks)
		return fail_with(
			err, "compare two recordings of one tool",
			"the files are of different kinds: one counts ticks, and the other time");
	if (strcmp(content_of(traces[0]), content_of(traces[1])) != 0)
		return fail_with(err, "make both in the same way",
				 "the files are of different kinds: %s has %s, and %s has %s",
				 options->paths[0], content_of(traces[0]), options->paths[1],
				 content_of(traces[1]));
	for (int side = 0; side < 2; side++)
		warn_if_unended(traces[side], &run->messages);
	compare_recordings(&run->comparison, run->tables, traces[0]->counts_ticks);
	if (has_kernel_time(traces[0]) != has_kernel_time(traces[1]))
		warn_user(
			&run->messages,
			"only one of the two was sampled with privileges, and so has the time in the kernel");
	return 0;
}

static int compare(struct cmp_run *run, struct error *err)
{
	if (run->options.runs || run->options.kind == INPUT_LATENCY)
		return compare_latency(run, err);
	return (run->options.kind == INPUT_RECORDING ? compare_traces : compare_valgrind)(run, err);
}

static enum exit_status judge(struct cmp_run *run)
{
	const struct cmp_options *options = &run->options;

	if (options->kind != INPUT_EXECUTABLE)
		warn_of_repeated_inputs(options->paths, 2, "so nothing can differ", &run->messages);
	return give_verdict(&run->comparison, options->style.fail_above_percent, options->is_strict,
			    &run->messages);
}

static int write_page(struct cmp_run *run, struct error *err)
{
	const struct cmp_options *options = &run->options;
	char *title CLEANUP(free) =
		format_string("%s against %s", options->paths[1], options->paths[0]);
	struct page page CLEANUP_IN_PLACE(page_free) = {0};

	/* The terminal has had the warnings of reading, and gets the verdict after its table. */
	run->messages.is_quiet = true;
	judge(run);
	page_begin(&page, title);
	page_add_comparison(&page, &run->comparison, options->style.fail_above_percent);
	for (int side = 0; side < 2; side++) {
		const string_list *files = &run->saved_files[side];

		page.side = side ? "After" : "Before";
		if (files->count > 0 &&
		    page_add_saved_files(&page, options->paths[side], files->items, files->count,
					 &run->messages, err) != 0)
			return -1;
		/* The sources that are here now are at best those of one side. */
		if (run->traces[side] &&
		    page_add_trace(&page, run->traces[side],
				   &(struct source_options){.is_left_out = true}, err) != 0)
			return -1;
		if (run->profiles[side].events.count > 0)
			page_add_profile(&page, options->paths[side], &run->profiles[side]);
	}
	run->messages.is_quiet = false;
	page.side = NULL;
	page_add_warnings(&page, &run->messages);
	return page_write(&page, options->page_path, err);
}

int cmd_cmp(int argc, char **argv, struct error *err)
{
	struct cmp_run run CLEANUP_IN_PLACE(cmp_run_free) = {0};
	const struct cmp_options *options = &run.options;
	struct paged_output output CLEANUP_IN_PLACE(paged_output_free) = {0};

	if (cmp_options_parse(&run.options, argc, argv, err) != 0)
		return -1;
	if (compare(&run, err) != 0 || (options->page_path && write_page(&run, err) != 0) ||
	    paged_output_open(&output, &options->paging, err) != 0)
		return -1;
	print_comparison(output.file, &run.comparison, &options->style);
	if (paged_output_finish(&output, err) != 0)
		return -1;
	paged_output_free(&output);
	return (int)judge(&run);
}
