/* main, and the table of subcommands. */
#include <stdio.h>
#include <string.h>

#include "base/messages.h"
#include "base/output.h"
#include "base/stop.h"
#include "base/text.h"
#include "cmd/commands.h"
#include "version.h"

static const struct {
	const char *name;
	int (*run)(int argc, char **argv, struct error *err);
} commands[] = {
	{"latency", cmd_latency}, {"list", cmd_list},	  {"matrix", cmd_matrix},
	{"record", cmd_record},	  {"live", cmd_live},	  {"replay", cmd_replay},
	{"graph", cmd_graph},	  {"report", cmd_report}, {"dump", cmd_dump},
	{"info", cmd_info},	  {"doctor", cmd_doctor},
};

static int run(int argc, char **argv, struct error *err)
{
	const char *first = argc > 1 ? argv[1] : "-";
	struct suggestion suggestion = {.typed = first};

	if (strcmp(first, "--version") == 0 || strcmp(first, "-V") == 0) {
		puts("rust_perf " RUST_PERF_VERSION);
		return STATUS_OK;
	}
	if (strcmp(first, "help") == 0)
		return cmd_latency(2, (char *[]){argv[0], "--help", NULL}, err);
	/* As tplist has it. */
	if (strcmp(first, "-l") == 0)
		return cmd_list(argc, argv, err);
	if (first[0] == '-')
		return cmd_latency(argc, argv, err);
	for (size_t i = 0; i < COUNT_OF(commands); i++) {
		if (strcmp(first, commands[i].name) == 0)
			return commands[i].run(argc - 1, argv + 1, err);
		suggestion_offer(&suggestion, commands[i].name);
	}
	fail_usage(err, "unknown command \"%s\"", first);
	if (suggestion.nearest)
		return remedy(err, "did you mean \"%s\"? `rust_perf --help` lists the commands",
			      suggestion.nearest);
	return remedy(err,
		      "to launch a program, write rust_perf -b SPAN -- %s; see `rust_perf --help`",
		      first);
}

int main(int argc, char **argv)
{
	struct error err = {0};

	ignore_write_signals();

	int status = run(argc, argv, &err);

	if (status >= 0 && flush_standard_output(&err) == 0)
		return status;
	fflush(stdout);
	show_error(&err);
	return (int)err.status;
}
