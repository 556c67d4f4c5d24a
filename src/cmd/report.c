#include <strings.h>

#include "cmd/commands.h"
#include "cmd/trace_options.h"
#include "view/trace/trace_views.h"

struct report_options {
	enum format format;
	enum report_column column;
};

static int set_column(void *settings, const char *value, struct error *err)
{
	/* As uftrace spells them. */
	static const char *const aliases[][2] = {
		{"call", "calls"}, {"avg", "mean"}, {"func", "name"}};

	for (size_t i = 0; i < COUNT_OF(aliases); i++)
		if (strcasecmp(value, aliases[i][0]) == 0)
			value = aliases[i][1];

	int choice = parse_choice("--sort", value, REPORT_COLUMNS, err);

	((struct report_options *)settings)->column = choice;
	return choice < 0 ? -1 : 0;
}

static const struct option_spec specs[] = {
	{'s', "sort", "COLUMN", "total (default), self, calls, mean, p50, p99, max or name",
	 .apply = set_column},
	{0, "format", "FORM", "text, json or csv",
	 SETS_CHOICE(struct report_options, format, FORMAT_NAMES)},
	{0},
};

int cmd_report(int argc, char **argv, struct error *err)
{
	struct report_options options = {0};
	struct viewing viewing CLEANUP_IN_PLACE(viewing_free) = {
		.line.command = "rust_perf report",
		.line.usage = "Usage: rust_perf report [OPTIONS] [FILE|DIRECTORY]\n\n"
			      "Sums up each function of a recording (default: rust_perf.data).\n",
		.line.examples =
			"  rust_perf report --sort self\n  rust_perf report --format csv -o rustc.csv foo-123.mm_profdata\n",
		.own_options = {NULL, specs, &options},
	};
	function_table table CLEANUP_IN_PLACE(function_table_free) = {0};

	if (viewing_parse(&viewing, argc, argv, err) != 0)
		return -1;
	if (viewing_open(&viewing, 0, err) != 0)
		return -1;
	if (viewing.trace->is_sampled && options.column >= BY_CALLS && options.column != BY_NAME)
		return fail_usage_with(err, "use --sort total, self or name",
				       "this --sort needs calls, and %s has samples",
				       viewing.trace->path);
	if (function_table_of_trace(&table, viewing.trace, err) != 0 ||
	    !viewing_begin_output(&viewing, err))
		return -1;
	sort_function_table(&table, options.column);
	print_function_table(viewing.output.file, &table, options.format,
			     viewing.trace->counts_ticks);
	return paged_output_finish(&viewing.output, err);
}
