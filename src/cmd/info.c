#include "cmd/commands.h"
#include "cmd/trace_options.h"
#include "view/trace/trace_views.h"

static const struct option_spec specs[] = {
	{0, "format", "FORM", "text, json or csv", .kind = VALUE_CHOICE, .choices = FORMAT_NAMES},
	{0},
};

int cmd_info(int argc, char **argv, struct error *err)
{
	enum format format = FORMAT_TEXT;
	struct viewing viewing CLEANUP_IN_PLACE(viewing_free) = {
		.line.command = "rust_perf info",
		.line.usage =
			"Usage: rust_perf info [OPTIONS] [FILE|DIRECTORY]\n\n"
			"Says what a recording (default: rust_perf.data) holds, and what was lost.\n",
		.line.examples = "  rust_perf info\n  rust_perf info --format json run.data\n",
		.own_options = {NULL, specs, &format},
	};

	if (viewing_parse(&viewing, argc, argv, err) != 0)
		return -1;
	if (viewing_open(&viewing, 0, err) != 0 ||
	    paged_output_open(&viewing.output, &viewing.paging, err) != 0 ||
	    print_trace_info(viewing.output.file, viewing.trace, format, err) != 0)
		return -1;
	return paged_output_finish(&viewing.output, err);
}
