#include "cmd/commands.h"
#include "cmd/trace_options.h"
#include "view/trace/trace_views.h"

int cmd_replay(int argc, char **argv, struct error *err)
{
	struct viewing viewing CLEANUP_IN_PLACE(viewing_free) = {
		.line.command = "rust_perf replay",
		.line.usage =
			"Usage: rust_perf replay [OPTIONS] [FILE|DIRECTORY]\n\n"
			"Prints every call of a recording (default: rust_perf.data), in the order of time.\n",
		.line.examples =
			"  rust_perf replay -t 1ms\n  rust_perf replay -F 'vm::Range::getitem' -D 2 uftrace.data\n",
	};

	if (viewing_parse(&viewing, argc, argv, err) != 0)
		return -1;
	if (viewing_open(&viewing, 0, err) != 0)
		return -1;
	warn_if_sampled(viewing.trace);

	FILE *out = viewing_begin_output(&viewing, err);

	if (!out || print_replay(out, viewing.trace, err) != 0)
		return -1;
	return paged_output_finish(&viewing.output, err);
}
