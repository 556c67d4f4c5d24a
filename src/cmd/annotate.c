#include <sys/ioctl.h>
#include <sys/param.h>
#include <unistd.h>

#include "cmd/commands.h"
#include "cmd/trace_options.h"
#include "elf/debug_file.h"
#include "view/trace/annotation.h"

#define SAMPLE_FIRST "make a recording with `rust_perf sample`"

enum { USUAL_COLUMNS = 100 };

struct annotate_options {
	enum format format;
	bool has_instructions;
	struct source_options sources;
};

static const char usage[] =
	"Usage: rust_perf annotate [OPTIONS] FUNCTION [FILE]\n"
	"\n"
	"Shows a function's source with each line's own and total time, from a recording of\n"
	"`rust_perf sample` (default: rust_perf.data). FUNCTION is a name, a glob or a regex.\n";

static const char examples[] =
	"  rust_perf annotate app::parse                     where in it the time goes\n"
	"  rust_perf annotate app::parse --asm               and in which instructions\n"
	"  rust_perf annotate app::parse -F 'app:serve[get]' only in that span and label\n"
	"  rust_perf annotate 'app::*' --crates app          with other crates' time as its own\n";

static int add_debug_directory(void *settings, const char *value, struct error *err)
{
	return debug_directory_add(value, err);
}

static const struct option_spec specs[] = {
	{0, "asm", NULL, "also its instructions",
	 SETS_FLAG(struct annotate_options, has_instructions)},
	{0, "format", "FORM", "text, json or csv",
	 SETS_CHOICE(struct annotate_options, format, FORMAT_NAMES)},
	SOURCE_DIRECTORY_OPTION(struct annotate_options, sources.directories),
	{0, "debug-dir", "DIR", "for --asm, look there too for the program and its debug files",
	 .apply = add_debug_directory},
	{0},
};

static void annotate_options_free(struct annotate_options *options)
{
	source_options_free(&options->sources);
}

static int check_command_line(const struct command_line *line,
			      const struct annotate_options *options, struct error *err)
{
	const struct refusal refusals[] = {
		{!options->has_instructions, "debug-dir", "applies to --asm",
		 "lines are found while sampling, so give it to `rust_perf sample`"},
		{options->has_instructions && options->format == FORMAT_CSV, "source-dir",
		 "does not apply to instructions as CSV", "leave it out"},
		{0},
	};

	if (line->words.count == 0)
		return fail_usage_with(err, "name one that `rust_perf report` lists",
				       "annotate needs a function");
	return command_line_refuse(line, refusals, err);
}

static int open_samples(struct viewing *viewing, struct error *err)
{
	const char *path =
		viewing->line.words.count > 1 ? viewing->line.words.items[1] : DEFAULT_RECORDING;

	if (viewing_open(viewing, 1, err) != 0)
		return err->status == STATUS_FAILURE && !is_trace(path) ? remedy(err, SAMPLE_FIRST)
									: -1;

	const struct trace *trace = viewing->trace;

	if (!trace->is_sampled)
		return fail_with(err, SAMPLE_FIRST, "%s has calls, and no samples to tell lines by",
				 trace->path);
	if (trace->threads.count == 0)
		return fail_with(
			err,
			"sample for longer or at a higher --hz, with --wall if it mostly waits, and check that its spans run",
			"%s has no samples", trace->path);
	if (!trace->stacks)
		return fail_with(err, "sample again",
				 "%s has no lines: it is cut off, or of rust_perf 0.2.0",
				 trace->path);
	return 0;
}

static int check_has_functions(const struct line_times *times, const struct name_pattern *pattern,
			       struct error *err)
{
	const char *path = times->trace->path;

	if (pattern_check(pattern, path, "`rust_perf report` lists the sampled functions", err) !=
	    0)
		return -1;
	if (times->chosen_count == 0)
		return fail_with(
			err, "name a function that `rust_perf report` lists; -F keeps to a span",
			"\"%s\" has no code in a file: it is a span, a mark or a JIT's function",
			pattern->text);
	if (times->functions.count == 0)
		return fail_with(err, "loosen -F, -N, -D, -t or --crates",
				 "no sample of \"%s\" in %s is left after the filters",
				 pattern->text, path);
	return 0;
}

/* With --asm there is still something to show. */
static int check_has_lines(const struct line_times *times, bool has_instructions, struct error *err)
{
	const struct timed_function *first = times->functions.items;
	const char *object = name_text(&times->table->texts,
				       frame_of_place(times->table, *first->places.items)->object);

	VEC_FOR (function, times->functions)
		if (function_has_lines(function))
			return 0;
	if (!has_instructions)
		return fail_with(err, HOW_TO_GET_LINES "; --asm works without",
				 "%s has no lines: %s had no debug information for it", first->name,
				 object);
	warn_user(times->trace->options.messages, "for the lines of %s, " HOW_TO_GET_LINES, object);
	return 0;
}

static int check_has_instructions(const struct instruction_times *instructions, struct error *err)
{
	VEC_FOR (function, instructions->functions)
		if (function->blocks.count > 0)
			return 0;
	return fail_with(
		err,
		"give --debug-dir a directory with a copy of that build, sample again, or leave --asm out",
		"cannot show instructions: %s", instructions->functions.items->obstacle);
}

static size_t columns_of(const struct paging *paging)
{
	struct winsize size = {0};

	if (names_standard_output(paging->output_path))
		ioctl(STDOUT_FILENO, TIOCGWINSZ, &size);
	return MAX(size.ws_col, USUAL_COLUMNS);
}

static int print_functions(struct viewing *viewing, const struct line_times *times,
			   const struct annotate_options *options, struct error *err)
{
	struct recorded_files files CLEANUP_IN_PLACE(recorded_files_free);
	struct instruction_times instructions CLEANUP_IN_PLACE(instruction_times_free) = {0};

	recorded_files_begin(&files, times, &options->sources);
	if (options->has_instructions &&
	    (instruction_times_of(&instructions, times, &files.objects, err) != 0 ||
	     check_has_instructions(&instructions, err) != 0))
		return -1;
	if (check_has_lines(times, options->has_instructions, err) != 0 ||
	    !viewing_begin_output(viewing, err))
		return -1;

	struct annotation annotation = {viewing->output.file, &files,
					options->has_instructions ? &instructions : NULL};

	if (options->format == FORMAT_TEXT)
		print_annotation_text(&annotation, columns_of(&viewing->paging));
	else
		print_annotation_objects(&annotation, options->format);
	return paged_output_finish(&viewing->output, err);
}

int cmd_annotate(int argc, char **argv, struct error *err)
{
	struct annotate_options options CLEANUP_IN_PLACE(annotate_options_free) = {0};
	struct viewing viewing CLEANUP_IN_PLACE(viewing_free) = {
		.line = {"rust_perf annotate", usage, .examples = examples},
		.own_options = {NULL, specs, &options},
		.takes_only_samples = true,
	};
	pattern_list patterns CLEANUP_IN_PLACE(pattern_list_free) = {0};
	struct line_times times CLEANUP_IN_PLACE(line_times_free) = {0};

	if (viewing_parse(&viewing, argc, argv, err) != 0 ||
	    check_command_line(&viewing.line, &options, err) != 0 ||
	    pattern_list_add(&patterns, "FUNCTION", *viewing.line.words.items, err) != 0)
		return -1;
	if (open_samples(&viewing, err) != 0 ||
	    line_times_of_trace(&times, viewing.trace, patterns.items, err) != 0 ||
	    check_has_functions(&times, patterns.items, err) != 0)
		return -1;
	return print_functions(&viewing, &times, &options, err);
}
