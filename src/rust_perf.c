/* main, and the table of subcommands. */
#include <fcntl.h>
#include <malloc.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "base/messages.h"
#include "base/output.h"
#include "base/stop.h"
#include "base/text.h"
#include "cmd/commands.h"
#include "run/cargo_flags.h"
#include "run/cargo_runner.h"
#include "run/rustc_wrapper.h"
#include "version.h"

static const struct {
	const char *name;
	int (*run)(int argc, char **argv, struct error *err);
} commands[] = {
	{"latency", cmd_latency}, {"list", cmd_list},	      {"matrix", cmd_matrix},
	{"record", cmd_record},	  {"live", cmd_live},	      {"replay", cmd_replay},
	{"graph", cmd_graph},	  {"report", cmd_report},     {"dump", cmd_dump},
	{"info", cmd_info},	  {"callgrind", cmd_profile}, {"cachegrind", cmd_profile},
	{"massif", cmd_profile},  {"dhat", cmd_profile},      {"cmp", cmd_cmp},
	{"top", cmd_top},	  {"html", cmd_html},	      {"doctor", cmd_doctor},
	{"sample", cmd_sample},	  {"annotate", cmd_annotate},
};

static bool asks_for_version(const char *word)
{
	return strcmp(word, "--version") == 0 || strcmp(word, "-V") == 0;
}

static int run(int argc, char **argv, struct error *err)
{
	const char *first = argc > 1 ? argv[1] : "-";
	const char *flags_fd = getenv(FLAGS_FD_VARIABLE);
	struct suggestion suggestion = {.typed = first};

	if (flags_fd && argc > 1)
		return wrap_rustc(argc - 1, argv + 1, (int)strtol(flags_fd, NULL, 10), err);
	if (asks_for_version(first)) {
		puts("rust_perf " RUST_PERF_VERSION);
		return STATUS_OK;
	}
	if (strcmp(first, RUNNER_WORD) == 0) {
		print_cargo_run(stdout, argv + 2);
		return STATUS_OK;
	}
	if (getenv(INNER_WRAPPER_VARIABLE) && argc > 1)
		return wrap_compilation(argv + 1, err);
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
	return remedy(
		err,
		"to launch a program, write rust_perf -b SPAN -- %s, or rust_perf sample %s; see `rust_perf --help`",
		first, first);
}

/* Cargo runs `cargo profiler ARGS` as `cargo-profiler profiler ARGS`. */
static int run_as_cargo_profiler(int argc, char **argv, struct error *err)
{
	int skipped = argc > 1 && strcmp(argv[1], "profiler") == 0;
	const char *first = argc > 1 + skipped ? argv[1 + skipped] : NULL;

	if (first && (strcmp(first, "--help") == 0 || strcmp(first, "-h") == 0 ||
		      strcmp(first, "help") == 0))
		return cmd_profile(2, (char *[]){"callgrind", "--help", NULL}, err);
	if (!first || (*first == '-' && !asks_for_version(first)))
		return fail_usage_with(
			err,
			"write cargo profiler callgrind, cachegrind, massif, dhat or cmp, and then its options",
			"no tool is named");
	return run(argc - skipped, argv + skipped, err);
}

/* Else the next file that we open would get our output. Each fails as a closed one does. */
static void occupy_closed_streams(void)
{
	for (int fd = STDIN_FILENO; fd <= STDERR_FILENO; fd++)
		if (fcntl(fd, F_GETFD) < 0)
			open("/dev/null", (fd == STDIN_FILENO ? O_WRONLY : O_RDONLY) | O_CLOEXEC);
}

int main(int argc, char **argv)
{
	struct error err = {0};

	/* Left to itself, glibc raises both after the first large free, and then keeps far more. */
	mallopt(M_MMAP_THRESHOLD, 1 << 20);
	mallopt(M_TRIM_THRESHOLD, 2 << 20);
	occupy_closed_streams();
	ignore_write_signals();

	bool is_cargos = argc > 0 && strcmp(path_basename(argv[0]), "cargo-profiler") == 0;
	int status = (is_cargos ? run_as_cargo_profiler : run)(argc, argv, &err);

	if (status < 0 && err.is_help)
		status = STATUS_OK;
	if (status >= 0 && flush_standard_output(&err) == 0)
		return status;
	fflush(stdout);
	show_error(&err);
	return (int)err.status;
}
