#include <unistd.h>

#include "cmd/commands.h"
#include "cmd/page_files.h"
#include "cmd/same_files.h"
#include "cmd/trace_options.h"
#include "compare/input.h"

static const struct option_spec specs[] = {
	SOURCE_DIRECTORY_OPTION(struct source_options, directories),
	{0, "no-source", NULL, "give the lines of samples only by their numbers",
	 SETS_FLAG(struct source_options, is_left_out)},
	{0},
};

static int check_source_options(const struct viewing *viewing, bool has_lines, struct error *err)
{
	const struct source_options *sources = viewing->own_options.settings;
	const struct refusal refusals[] = {
		{!has_lines, "source-dir|no-source", "applies to samples with lines",
		 "leave it out"},
		{sources->is_left_out, "source-dir", "does not go with --no-source",
		 "leave one out"},
		{0},
	};

	return command_line_refuse(&viewing->line, refusals, err);
}

static int add_file(struct page *page, struct viewing *viewing, const char *path, struct error *err)
{
	struct profile profile CLEANUP_IN_PLACE(profile_free) = {0};

	if (input_kind_of(path) == INPUT_PROFILE) {
		if (profile_read(&profile, path, err) != 0)
			return -1;
		page_add_profile(page, path, &profile);
		return 0;
	}
	shorten_only_labels(&viewing->options);
	viewing->options.rules = &viewing->rules;
	viewing->options.messages = &viewing->messages;

	struct trace *trace CLEANUP(trace_free) = trace_open(path, &viewing->options, err);

	if (trace)
		progress_begin(&trace->progress);
	return trace ? page_add_trace(page, trace, viewing->own_options.settings, err) : -1;
}

static int fill_page(struct page *page, struct viewing *viewing, struct error *err)
{
	char **paths = viewing->line.words.items;
	size_t count = viewing->line.words.count;
	enum input_kind kind = input_kind_of(*paths);
	char *title CLEANUP(free) = count > 1 ? format_string("%s and %zu more", *paths, count - 1)
					      : copy_string(*paths);

	for (size_t i = 0; i < count; i++)
		if (inputs_check_alike(*paths, paths[i], err) != 0 ||
		    viewing_check_input(viewing, paths[i], err) != 0)
			return -1;
	if (kind == INPUT_EXECUTABLE)
		return fail_with(err, "name saved output, a recording or valgrind's output",
				 "%s is an executable", *paths);
	if (kind != INPUT_RECORDING &&
	    (!filter_rules_are_empty(&viewing->rules) || viewing->options.shortening ||
	     viewing->options.crates.count))
		return fail_usage_with(err, "leave them out",
				       "--short, --crates, -F, -N, -D and -t apply to recordings");
	page_begin(page, title);
	if (kind == INPUT_LATENCY)
		return page_add_saved_files(page, title, paths, count, &viewing->messages, err);
	for (size_t i = 0; i < count; i++)
		if (add_file(page, viewing, paths[i], err) != 0)
			return -1;
	return 0;
}

int cmd_html(int argc, char **argv, struct error *err)
{
	struct source_options sources CLEANUP_IN_PLACE(source_options_free) = {0};
	struct viewing viewing CLEANUP_IN_PLACE(viewing_free) = {
		.line.command = "rust_perf html",
		.line.usage =
			"Usage: rust_perf html [OPTIONS] FILE... -o PAGE\n\n"
			"Writes one page that opens offline, from saved latency output, recordings or\n"
			"valgrind's output. Several files of latency output are added up.\n",
		.line.examples =
			"  rust_perf html host1.json host2.json -o report.html\n  rust_perf html -t 1ms rust_perf.data -o calls.html\n",
		.own_options = {NULL, specs, &sources},
		.is_unpaged = true,
	};
	struct page page CLEANUP_IN_PLACE(page_free) = {0};

	if (viewing_parse(&viewing, argc, argv, err) != 0)
		return -1;
	if (viewing.line.words.count == 0 || (!viewing.paging.output_path && isatty(STDOUT_FILENO)))
		return fail_usage_with(err, "write rust_perf html FILE -o report.html",
				       "html needs a file to read, and a page to write");

	char **paths = viewing.line.words.items;
	size_t count = viewing.line.words.count;

	if (fill_page(&page, &viewing, err) != 0 ||
	    check_source_options(&viewing, page.has_lines, err) != 0)
		return -1;
	warn_of_repeated_inputs(paths, count, "so it counts twice", &viewing.messages);
	page_add_warnings(&page, &viewing.messages);
	return page_write(&page, viewing.paging.output_path, err);
}
