/* Tries each engine on a workload that is built in. */
#include <stdio.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/utsname.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/text.h"
#include "cmd/commands.h"
#include "cmd/options.h"
#include "core/doctor_workload.h"
#include "engine/inproc/agent_file.h"
#include "engine/kernel/programs.h"
#include "engine/kernel/uprobe.h"
#include "session/session.h"
#include "version.h"

#define WORKLOAD_WORD "--run-workload"

static const char usage[] = "Usage: rust_perf doctor\n"
			    "\n"
			    "Says which engines work here, and why not, and measures for each:\n"
			    "  cost    what one start/end pair adds to the program's run time\n"
			    "  floor   the duration that an empty span reads\n"
			    "The exit status is 1 if no engine works.\n";

struct measurement {
	double cost_ns;
	double floor_ns;
};

static int read_measurement(struct engine *engine, struct measurement *measurement,
			    struct error *err)
{
	struct snapshot total CLEANUP_IN_PLACE(snapshot_free) = {0};

	if (engine->ops->stop(engine, err) != 0 || engine->ops->read(engine, &total, err) != 0)
		return -1;

	const struct tally *batch = snapshot_find(&total, 0, NULL);
	const struct tally *empty = snapshot_find(&total, 1, NULL);

	if (!batch || !empty || batch->figures.durations.count != BATCHES ||
	    empty->figures.durations.count != (uint64_t)BATCHES * PAIRS_IN_A_BATCH)
		return fail_with(err, "run a program with --verbose to see what is attached",
				 "it started, but did not count every call");
	measurement->cost_ns =
		(double)histogram_percentile_ns(&batch->figures.durations, 500) / PAIRS_IN_A_BATCH;
	measurement->floor_ns = (double)histogram_percentile_ns(&empty->figures.durations, 500);
	return 0;
}

/* Runs the workload when it reads a byte. It is no child of ours, just as a real target is none. */
static pid_t start_waiting_workload(int *go_fd)
{
	int ends[2];
	pid_t pid = -1;

	if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) != 0)
		return -1;

	pid_t parent = fork();

	if (parent == 0) {
		close(ends[1]);
		if (fork() == 0 && write(ends[0], &(pid_t){getpid()}, sizeof(pid)) > 0 &&
		    read(ends[0], &(char){0}, 1) == 1)
			run_workload();
		_exit(0);
	}
	close(ends[0]);
	*go_fd = ends[1];
	return parent > 0 && waitpid(parent, NULL, 0) > 0 && read(ends[1], &pid, sizeof(pid)) > 0
		       ? pid
		       : -1;
}

static int measure(enum engine_choice choice, bool attaches, struct measurement *measurement,
		   struct error *err)
{
	char *program CLEANUP(free) = choice == ENGINE_INPROC && !attaches
					      ? agent_file_path(AGENT_WORKLOAD, err)
					      : realpath("/proc/self/exe", NULL);
	char *names[] = {"rust_perf_doctor:batch", "rust_perf_doctor:empty"};
	struct span_request request = {.patterns = {names, COUNT_OF(names), COUNT_OF(names)}};
	struct engine_options engine_options = {.choice = choice};
	struct target_options target_options = {
		.kind = TARGET_COMMAND,
		.launch.argv = (char *[]){program, "doctor", WORKLOAD_WORD, NULL},
	};
	struct messages messages CLEANUP_IN_PLACE(messages_free) = {0};

	if (!program)
		return choice == ENGINE_INPROC && !attaches
			       ? -1
			       : fail_with(err, "mount /proc", "cannot find rust_perf's own file");

	struct session session CLEANUP_IN_PLACE(session_free) = {0};
	int go_fd CLEANUP(close) = -1;
	pid_t pid = attaches ? start_waiting_workload(&go_fd) : 0;

	if (attaches)
		target_options = (struct target_options){TARGET_PID, .pids = {&pid, 1, 1}};
	if (session_start(&session, target_open(&target_options, &messages, err), &request,
			  &engine_options, err) != 0)
		return -1;
	if (attaches && write(go_fd, "", 1) != 1)
		return fail_with(err, "try again", "its test program ended early");
	if (session_run(&session, &(struct session_client){.knows_cost = true}, err) != 0)
		return -1;
	return read_measurement(session.engine, measurement, err);
}

static void print_obstacle(const char *cause_head, const char *remedy_head, const struct error *err)
{
	char *cause CLEANUP(free) = text_printable(err->cause);

	printf("%s%s\n%s%s\n", cause_head, cause, remedy_head, err->remedy);
}

/* `measurement` is NULL for an engine that does not work. */
static void print_engine(const char *title, const char *scope,
			 const struct measurement *measurement, const struct error *err)
{
	if (!measurement) {
		printf("\n%s: does not work here\n", title);
		print_obstacle("  why:    ", "  remedy: ", err);
		return;
	}
	printf("\n%s: works\n  for:    %s\n", title, scope);
	printf("  cost:   %s a pair\n", duration_text(measurement->cost_ns).text);
	printf("  floor:  %s, the duration of an empty span\n",
	       duration_text(measurement->floor_ns).text);
}

static bool examine_inproc(void)
{
	struct measurement measurement;
	struct error of_attaching;
	struct error of_launching;
	bool attaches = measure(ENGINE_INPROC, true, &measurement, &of_attaching) == 0;
	bool launches = measure(ENGINE_INPROC, false, &measurement, &of_launching) == 0;

	print_engine("in-process engine (inproc)", "probes and functions; needs no privileges",
		     attaches || launches ? &measurement : NULL, &of_launching);
	if (attaches && !launches)
		print_obstacle("  launch: no: ", "          ", &of_launching);
	if (attaches)
		puts("  attach: yes, to running processes that you may ptrace");
	else
		print_obstacle("  attach: no: ", "          ", &of_attaching);
	return attaches || launches;
}

static bool examine_kernel(void)
{
	struct measurement measurement;
	struct error err;
	bool works = measure(ENGINE_KERNEL, false, &measurement, &err) == 0 &&
		     programs_check_all(&err) == 0;

	print_engine("kernel engine (kernel)", "any process, without entering it",
		     works ? &measurement : NULL, &err);
	if (works)
		printf("  links:  %s\n",
		       kernel_has_uprobe_multi() ? "uprobe_multi" : "perf events");
	return works;
}

int cmd_doctor(int argc, char **argv, struct error *err)
{
	struct command_line line CLEANUP_IN_PLACE(command_line_free) = {
		.command = "rust_perf doctor",
		.usage = usage,
		.examples = "  rust_perf doctor\n  sudo rust_perf doctor\n",
		.groups = (const struct option_group[]){{0}},
	};
	struct utsname system;

	if (argc == 2 && strcmp(argv[1], WORKLOAD_WORD) == 0) {
		run_workload();
		return STATUS_OK;
	}
	if (command_line_parse(&line, argc, argv, err) != 0)
		return -1;
	if (line.words.count > 0)
		return fail_usage_with(err, "doctor takes no arguments",
				       "unexpected argument \"%s\"", line.words.items[0]);
	uname(&system);
	printf("rust_perf " RUST_PERF_VERSION " on Linux %s, %s\n", system.release, system.machine);

	bool has_inproc = examine_inproc();
	bool has_kernel = examine_kernel();

	return has_inproc || has_kernel ? STATUS_OK : STATUS_FAILURE;
}
