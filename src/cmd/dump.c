#include <unistd.h>

#include "cmd/commands.h"
#include "cmd/trace_options.h"
#include "profile/rows.h"
#include "view/trace/trace_views.h"

struct dump_options {
	bool is_chrome;
	bool is_folded;
	bool is_svg;
	bool is_pprof;
	const char *uftrace_directory;
};

static const struct option_spec specs[] = {
	{0, "chrome", NULL, "a timeline for Perfetto and chrome://tracing",
	 SETS_FLAG(struct dump_options, is_chrome)},
	{0, "flame-graph", NULL, "folded stacks for flamegraph.pl and inferno",
	 SETS_FLAG(struct dump_options, is_folded)},
	{0, "svg", NULL, "a flame graph with zoom and search",
	 SETS_FLAG(struct dump_options, is_svg)},
	{0, "pprof", NULL, "a profile for go tool pprof and Pyroscope",
	 SETS_FLAG(struct dump_options, is_pprof)},
	{0, "uftrace", "DIR", "a new directory for uftrace",
	 SETS_TEXT(struct dump_options, uftrace_directory)},
	{0},
};

static int print_tree(struct viewing *viewing, const struct call_tree *tree, const char *title,
		      const struct dump_options *options, struct error *err)
{
	FILE *out = viewing_begin_output(viewing, err);

	if (!out)
		return -1;
	if (options->is_svg)
		print_flame_graph(out, tree, title, false);
	else if (options->is_pprof)
		print_pprof_of_tree(out, tree, title);
	else
		print_folded_stacks(out, tree);
	return paged_output_finish(&viewing->output, err);
}

static int dump_trace(struct viewing *viewing, const struct dump_options *options,
		      struct error *err)
{
	struct call_tree tree CLEANUP_IN_PLACE(call_tree_free) = {0};
	struct invoking_user user = invoking_user(false);

	if (options->is_svg)
		shorten_only_labels(&viewing->options);
	if (viewing_open(viewing, 0, err) != 0)
		return -1;
	if (options->uftrace_directory || options->is_chrome)
		warn_if_sampled(viewing->trace);
	if (options->uftrace_directory)
		return write_uftrace_directory(options->uftrace_directory, viewing->trace, &user,
					       err);
	if (options->is_svg || options->is_folded) {
		if (call_tree_of_trace(&tree, viewing->trace, err) != 0)
			return -1;

		char *heading CLEANUP(free) = trace_heading(viewing->trace);

		return print_tree(viewing, &tree, heading, options, err);
	}
	if ((options->is_chrome && weigh_chrome_trace(viewing->trace, err) != 0) ||
	    !viewing_begin_output(viewing, err) ||
	    (options->is_chrome ? print_chrome_trace : print_pprof_of_trace)(
		    viewing->output.file, viewing->trace, err) != 0)
		return -1;
	return paged_output_finish(&viewing->output, err);
}

static int dump_profile(struct viewing *viewing, const struct dump_options *options,
			struct error *err)
{
	struct profile profile CLEANUP_IN_PLACE(profile_free) = {0};
	struct call_tree tree CLEANUP_IN_PLACE(call_tree_free) = {0};
	const char *path = viewing->line.words.items[0];
	const struct refusal refusals[] = {
		{!options->is_svg, "short", "applies to valgrind's output only in a flame graph",
		 "leave it out, or use --svg"},
		{0},
	};

	if (options->is_chrome || options->uftrace_directory || viewing->options.crates.count ||
	    !filter_rules_are_empty(&viewing->rules))
		return fail_usage_with(err, "use --svg, --flame-graph or --pprof, with no filter",
				       "%s is valgrind's output, which has no times", path);
	if (command_line_refuse(&viewing->line, refusals, err) != 0 ||
	    viewing_check_input(viewing, path, err) != 0 || profile_read(&profile, path, err) != 0)
		return -1;
	if (profile.tool != TOOL_CALLGRIND)
		return fail_with(err, "profile with callgrind", "%s has no calls to make stacks of",
				 path);
	call_tree_of_profile(&tree, &profile);
	tree.has_short_labels = viewing->options.shortening;
	return print_tree(viewing, &tree, profile.processes.items->command, options, err);
}

int cmd_dump(int argc, char **argv, struct error *err)
{
	struct dump_options options = {0};
	struct viewing viewing CLEANUP_IN_PLACE(viewing_free) = {
		.line.command = "rust_perf dump",
		.line.usage =
			"Usage: rust_perf dump (--chrome | --flame-graph | --svg | --pprof | --uftrace DIR) [OPTIONS] [FILE|DIRECTORY]\n\n"
			"Converts a recording (default: rust_perf.data) for another viewer.\n"
			"--svg, --flame-graph and --pprof also take callgrind's output.\n",
		.line.examples =
			"  rust_perf dump --svg -o flames.svg\n  rust_perf dump --chrome -t 5ms -o timeline.json\n",
		.own_options = {NULL, specs, &options},
	};

	if (viewing_parse(&viewing, argc, argv, err) != 0)
		return -1;
	if (options.is_chrome + options.is_folded + options.is_svg + options.is_pprof +
		    !!options.uftrace_directory !=
	    1)
		return fail_usage_with(
			err,
			"give one of --chrome, --flame-graph, --svg, --pprof and --uftrace DIR",
			"dump needs exactly one form");

	const struct refusal refusals[] = {
		{options.uftrace_directory != NULL, "output|no-pager", "does not go with --uftrace",
		 "leave it out: all is written to that directory"},
		{0},
	};

	if (command_line_refuse(&viewing.line, refusals, err) != 0)
		return -1;
	if (options.is_pprof && names_standard_output(viewing.paging.output_path) &&
	    isatty(STDOUT_FILENO))
		return fail_usage_with(err, "add -o profile.pb.gz",
				       "a pprof profile is not text for a terminal");
	if (viewing.line.words.count == 1 && is_profile(viewing.line.words.items[0]) &&
	    !is_trace(viewing.line.words.items[0]))
		return dump_profile(&viewing, &options, err);
	return dump_trace(&viewing, &options, err);
}
