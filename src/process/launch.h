/* A command that rust_perf starts, held before its exec until the probes are live. */
#pragma once

#include "base/error.h"
#include "base/user.h"
#include "process/hold.h"

struct launch_options {
	char **argv;
	/* NULL for our own. A path in `argv` must hold from both directories. */
	char **environment;
	const char *directory;
	struct invoking_user user;
	/* Standard output is taken by JSON or CSV. */
	bool sends_output_to_stderr;
	/* Its input is empty, and its output is discarded. */
	bool is_off_the_terminal;
	/* If above 2, the command's standard output. */
	int output_fd;
};

struct launch {
	struct launch_options options;
	/* The file that will run. */
	char *path;
	/* NAME=VALUE settings to add to its environment. */
	string_list environment;
	/* If not empty, what runs instead: a tool's words, then the command's, then NULL. */
	string_list wrapped;
	/* If set, launch_release holds the command in its start-up. */
	struct start_up_hold hold;
	/* 0 until launch_fork. */
	pid_t pid;
	/* Readable once the command has ended. */
	int pidfd;
	int gate_fd;
	bool has_ended;
	/* As a shell would report it. */
	int exit_status;
};

/* As a shell would. A new string, or NULL. */
char *find_executable(const char *command, struct error *err);
struct launch *launch_new(const struct launch_options *options, struct error *err);
/* Ends a command that still runs with SIGTERM, and gives it a moment to go. */
void launch_free(struct launch *launch);
DEFINE_CLEANUP(struct launch, launch_free)

/* As getenv, for what the command starts with. */
const char *launch_getenv(const struct launch *launch, const char *name);

/* Asks the command's dynamic linker which libraries it would load. Runs none of their code. */
void launch_list_libraries(const struct launch *launch, const char *interpreter,
			   string_list *paths);

/* Makes the process. It runs the command only after launch_release, and never if we die first. */
int launch_fork(struct launch *launch, struct error *err);
int launch_release(struct launch *launch, struct error *err);
bool launch_is_released(const struct launch *launch);
/* Collects the exit status once there is one. */
bool launch_has_ended(struct launch *launch);

/* Starts the command, waits for its end, and returns its exit status or -1. */
int launch_run(struct launch *launch, struct error *err);
/* The waiting alone. A stop request that the command did not get too is passed on as SIGTERM. */
int launch_wait(struct launch *launch);

/* Before launch_fork: makes the command the last words of another. Empties `tool_words`. */
void launch_run_under(struct launch *launch, string_list *tool_words);

/* Fills an argv that runs the file at `path`. `arguments` may be NULL. */
void launch_command_of(string_list *command, const char *path, char **arguments);
