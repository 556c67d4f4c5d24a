/* The processes that a run covers, and the files with probes that they map. */
#pragma once

#include "base/clock.h"
#include "base/messages.h"
#include "elf/binary.h"
#include "process/address_spaces.h"
#include "process/cgroup.h"
#include "process/launch.h"
#include "process/maps.h"
#include "process/own_processes.h"

/* A process younger than this may not have reached its program or its libraries yet. */
#define STARTING_TIME_NS (500 * NS_PER_MS)
#define RESCAN_PAUSE_NS (5 * NS_PER_MS)

enum target_kind {
	TARGET_NONE,
	TARGET_NAME,
	TARGET_PATH,
	TARGET_PID,
	TARGET_CGROUP,
	TARGET_COMMAND
};

struct target_options {
	enum target_kind kind;
	/* For TARGET_NAME, TARGET_PATH and TARGET_CGROUP. */
	const char *name;
	/* For TARGET_PID. None is there twice. */
	pid_list pids;
	struct launch_options launch;
	/* Libraries that may be loaded later. */
	string_list libraries;
	/* That of -o, or NULL. Its reader is no part of a service. */
	const char *output_path;
	/* So any file may get hooks, and not only one with probes. */
	bool hooks_functions;
	bool covers_children;
	/* Nothing is timed, so a file whose probes cannot be read is no gap. */
	bool is_only_sampled;
	/* For a daemon: the target need not be there yet, and the run goes on without it. */
	bool is_patient;
};

void target_options_free(struct target_options *options);
/* -p without --children. */
bool has_fixed_pids(const struct target_options *options);
/* --cgroup, or -p with --children: its processes come and go, and may run any program. */
bool is_service(const struct target_options *options);

/* A file whose probes the kernel may not reach in one process. */
struct displaced_file {
	struct binary *binary;
	/* The process runs the lower file, and its mount now shows overlayfs's copy. */
	bool was_copied_up;
	/* Else: the parts that are still mapped from the file as code. */
	file_range_list code;
};

struct process {
	pid_t pid;
	/* It has the name or runs the file, as opposed to descending from one that does. */
	bool is_match;
	/* Those with probes. */
	binary_list binaries;
	VEC(struct displaced_file) displaced;
	/* Of its executable's name, and of its mappings at the last look. */
	uint64_t program_hash;
	uint64_t mappings_hash;
	/* Its files or threads may have changed since the engine last looked. */
	bool has_changed;
	/* Its mappings were read since this was last cleared. */
	bool was_inspected;
	/* The engine hears of its forks, execs and exit. */
	bool is_followed;
	/* It came into the cgroup, and ended before its program could be told. */
	bool is_unknown;
	/* It has departed, and lives on outside the service. */
	bool has_left;
	unsigned exec_count;
	/* How often a thread other than the main one has called exec, and so taken its place. */
	unsigned leader_changes;
	/* Its main thread has left. `lost_tid` is the last to go, which /proc may still show. */
	bool is_leaderless;
	pid_t lost_tid;
	/* The signal that ended it, or 0. */
	int signal;
	/* It is looked at again, ever less often, for the libraries that it loads. */
	int64_t started_ns;
	int64_t next_look_ns;
};

/* Tells which inode a thread has mapped at an address, as uprobes see it. 0 if it cannot. */
struct inode_finder {
	uint64_t (*find)(void *context, pid_t tid, uint64_t address);
	void *context;
};

/* Tells whether a process has our patches or events, which a fork passes on whatever becomes of it.
 */
struct heir_test {
	bool (*test)(void *context, pid_t pid);
	void *context;
};

/* See process/service.h. */
struct service {
	struct cgroup cgroup;
	/* When to search for it again. NEVER once it has had a process. */
	int64_t search_ns;
	struct own_processes own;
	/* Those that were left out at the start for reading our output. */
	pid_list readers;
	/* Set by an engine that hears of no forks or moves, and so scans. */
	struct heir_test heirs;
	/* The processes that are known to be no heirs or descendants. */
	struct int_map strangers;
	bool has_warned_of_leaver;
};

struct target {
	const struct target_options *options;
	struct messages *messages;
	binary_list cache;
	/* For stacks. The sampler has address spaces of its own, with the same modules. */
	struct module_table modules;
	struct address_spaces spaces;
	/* All zeros unless the kernel engine runs. */
	struct inode_finder inodes;
	/* The first executable found, which messages name. NULL for a script. */
	struct binary *main_binary;
	/* Those of --lib, and those that a launched command is linked with. */
	binary_list expected_libraries;
	/* Sorted by pid. */
	VEC(struct process) processes;
	/* Those that have ended, for the engine to look over and then to forget. */
	VEC(struct process) departed;
	struct service service;
	/* For TARGET_PID and TARGET_CGROUP: the options that name it. */
	char *selector;
	/* For TARGET_COMMAND. */
	struct launch *launch;
	/* The command's dynamic linker. NULL for a static program or a script. */
	char *interpreter;
	/* The command may start a program, or do that or load a library. */
	bool may_start_programs;
	bool may_load_more;
	/* What was asked for is not in it, and so may be in those. */
	bool is_wrapper;
	/* Files with no probes too. */
	bool keeps_files_open;
	/* An engine has started. */
	bool is_being_timed;
	/* For TARGET_PATH: the path as /proc/PID/exe would give it. */
	char *resolved_path;
	struct stat named_status;
	/* Why the last process that matched could not be read. */
	struct error unreadable;
};

/* Waits up to two seconds for a process of the name. `options` must outlive the target. */
struct target *target_open(const struct target_options *options, struct messages *messages,
			   struct error *err);
void target_free(struct target *target);
DEFINE_CLEANUP(struct target, target_free)

/* Gives processes that were started just now a moment to reach their program and its libraries. */
void target_let_start(struct target *target);
bool has_process_younger_than(const struct target *target, int64_t age_ns);
/* Whether it has processes, and all are past loading their libraries. */
bool target_has_settled(const struct target *target);

/* Never true of TARGET_PATH and TARGET_CGROUP. */
bool target_has_ended(struct target *target);

bool may_start_programs(const struct elf_file *file, bool is_static);
/* Whether the command line names that executable, and no other that it may go on to start. */
bool is_commands_program(const struct target *target, const struct binary *binary);

/* Makes the command's process, unless that was done, and adds it to the target's. */
int target_fork_command(struct target *target, struct error *err);

/* What messages name, in a form that `list` takes: a file, or the options for several programs. */
const char *target_name(const struct target *target);
/* A new string: the command line, or the program and which of its processes. */
char *target_description(const struct target *target);
