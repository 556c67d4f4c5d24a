#include "target/follow.h"

#include <errno.h>
#include <string.h>
#include <sys/param.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/files.h"
#include "base/text.h"
#include "target/maps.h"
#include "target/proc.h"

#define LOADING_TIME_NS (2 * NS_PER_SECOND)

enum match {
	MATCH_NONE,
	/* A script, or a process that renamed itself: its executable serves others too. */
	MATCH_COMM,
	/* Started through a symlink of that name. */
	MATCH_ALIAS,
	MATCH_FILE,
};

static size_t index_of(const struct target *target, pid_t pid)
{
	return VEC_LOWER_BOUND(process, target->processes, process->pid < pid);
}

struct process *follow_find(const struct target *target, pid_t pid)
{
	size_t at = index_of(target, pid);

	return at < target->processes.count && target->processes.items[at].pid == pid
		       ? &target->processes.items[at]
		       : NULL;
}

struct process *follow_add(struct target *target, pid_t pid)
{
	struct process *process = follow_find(target, pid);

	if (!process) {
		process = VEC_INSERT(target->processes, index_of(target, pid));
		*process = (struct process){.pid = pid, .has_news = true, .next_look_ns = NEVER};
	}
	return process;
}

static bool has_argument_named(pid_t pid, unsigned index, const char *name)
{
	char *argument CLEANUP(free) = proc_argument(pid, index);

	return argument && strcmp(path_basename(argument), name) == 0;
}

static enum match match_name(const char *name, pid_t pid, const struct proc_status *status)
{
	const size_t comm_length = sizeof(status->comm) - 1;
	char *path CLEANUP(free) = proc_executable_path(pid);

	if (!path && errno == ENOENT)
		return MATCH_NONE; /* a kernel thread or a zombie */
	if (path && strcmp(path_basename(path), name) == 0)
		return MATCH_FILE;
	if (strncmp(status->comm, name, comm_length) != 0)
		return MATCH_NONE;
	if (has_argument_named(pid, 0, name))
		return MATCH_ALIAS;
	/* A full-length comm may have been cut. The whole name of a script is its first argument.
	 */
	if (strlen(name) < comm_length || has_argument_named(pid, 1, name))
		return MATCH_COMM;
	return MATCH_NONE;
}

static bool shares_our_mounts(pid_t pid)
{
	struct stat ours;
	struct stat theirs;

	return stat("/proc/self/ns/mnt", &ours) == 0 &&
	       stat(proc_path(pid, "ns/mnt").text, &theirs) == 0 && ours.st_ino == theirs.st_ino;
}

static enum match match_path(const struct target *target, pid_t pid)
{
	char *path CLEANUP(free) = proc_executable_path(pid);
	struct stat running;

	if (!path || stat(proc_path(pid, "exe").text, &running) != 0)
		return MATCH_NONE;

	const struct binary *known = binary_cache_find(&target->cache, &running);

	/* By name too: the file at that path may have been replaced since the process began. */
	if ((known && known->reach == REACH_EVERYONE) ||
	    (strcmp(path, target->resolved_path) == 0 && shares_our_mounts(pid)))
		return MATCH_FILE;
	return MATCH_NONE;
}

static enum match match_process(const struct target *target, pid_t pid,
				const struct proc_status *status)
{
	if (pid == getpid())
		return MATCH_NONE;
	if (target->options->kind == TARGET_NAME)
		return match_name(target->options->name, pid, status);
	return target->options->kind == TARGET_PATH ? match_path(target, pid) : MATCH_NONE;
}

static void add_binary(struct process *process, struct binary *binary)
{
	if (binary && binary->file && binary_list_add(&process->binaries, binary))
		process->has_news = true;
}

static void warn_of_descriptors(const struct target *target)
{
	warn_user(
		target->messages,
		"some of the target's files are not timed; raise the limit on open files (ulimit -n)");
}

static struct binary *read_executable(struct target *target, pid_t pid)
{
	char *path CLEANUP(free) = proc_executable_path(pid);
	int fd = path ? open_regular(proc_path(pid, "exe").text) : -1;

	if (fd >= 0)
		return binary_cache_get(
			&target->cache, fd,
			&(struct binary_source){path, target->options->functions, pid},
			&target->unreadable);
	if (errno == EMFILE)
		warn_of_descriptors(target);
	else if (errno == EACCES || errno == EPERM)
		fail_with(&target->unreadable,
			  "run as root (sudo) or as its owner, or add CAP_SYS_PTRACE",
			  "cannot read process %d: %s", pid, strerror(errno));
	return NULL;
}

static void read_libraries(struct target *target, struct process *process)
{
	mapped_file_list files CLEANUP_IN_PLACE(mapped_file_list_free) = {0};
	struct error err;

	proc_mapped_files(process->pid, &files);
	VEC_FOR (file, files) {
		int fd = proc_open_mapped(process->pid, file);

		if (fd < 0 && errno == EMFILE)
			warn_of_descriptors(target);
		if (fd < 0) {
			explain(target->messages, "skipping %s of process %d: cannot open it",
				file->path, process->pid);
			continue;
		}

		struct binary *binary = binary_cache_get(
			&target->cache, fd,
			&(struct binary_source){file->path, target->options->functions,
						process->pid},
			&err);

		if (!binary)
			explain(target->messages, "%s", err.cause);
		add_binary(process, binary);
	}
}

static void schedule_look(struct process *process)
{
	int64_t now_ns = monotonic_ns();
	int64_t age_ns = now_ns - process->started_ns;

	process->next_look_ns =
		age_ns < LOADING_TIME_NS ? now_ns + MAX(age_ns / 2, NS_PER_MS) : NEVER;
}

static void inspect(struct target *target, struct process *process, enum match match)
{
	static const enum reach reaches[] = {
		[MATCH_ALIAS] = REACH_FOLLOWED,
		[MATCH_FILE] = REACH_EVERYONE,
	};
	struct binary *executable = read_executable(target, process->pid);

	process->is_match |= match != MATCH_NONE;
	if (executable) {
		bool names_the_target = process->is_match || target->options->kind == TARGET_PID;
		struct binary **main_binary = &target->main_binary;

		executable->reach = MAX(executable->reach, reaches[match]);
		if (names_the_target &&
		    (!*main_binary || (!(*main_binary)->file && executable->file))) {
			if (*main_binary)
				binary_release(*main_binary);
			*main_binary = binary_hold(executable);
		}
	}
	add_binary(process, executable);
	read_libraries(target, process);
	schedule_look(process);
	process->was_inspected = true;
}

struct sighting {
	pid_t pid;
	struct proc_status status;
};

static void admit(struct target *target, const struct sighting *seen, enum match match)
{
	struct process *process = follow_add(target, seen->pid);

	process->started_ns = monotonic_ns() - seen->status.age_ns;
	inspect(target, process, match);
}

static void forget_the_dead(struct target *target)
{
	for (size_t i = target->processes.count; i-- > 0;) {
		pid_t pid = target->processes.items[i].pid;

		if (!proc_is_alive(pid))
			follow_exit(target, pid);
	}
}

void follow_scan(struct target *target)
{
	VEC(struct sighting) others = {0};
	pid_list pids = {0};

	if (target->options->kind == TARGET_PID)
		*VEC_ADD(pids) = target->options->pid;
	else
		proc_list(&pids);
	VEC_FOR (pid, pids) {
		struct sighting seen = {.pid = *pid};

		if (*pid == getpid() || !proc_read_status(*pid, &seen.status))
			continue;

		enum match match = match_process(target, *pid, &seen.status);

		if (match != MATCH_NONE || follow_find(target, *pid))
			admit(target, &seen, match);
		else if (target->options->covers_children)
			*VEC_ADD(others) = seen;
	}
	/* Ids wrap around, so a child may be listed before its parent. */
	for (size_t known = 0; known != target->processes.count;) {
		known = target->processes.count;
		VEC_FOR (seen, others)
			if (follow_find(target, seen->status.parent) &&
			    !follow_find(target, seen->pid))
				admit(target, seen, MATCH_NONE);
	}
	forget_the_dead(target);
	VEC_FREE(others);
	VEC_FREE(pids);
}

void follow_fork(struct target *target, pid_t pid, pid_t parent_pid)
{
	struct process *child = follow_add(target, pid);
	const struct process *parent = follow_find(target, parent_pid);

	child->is_followed = true;
	if (!parent)
		return;
	child->is_match |= parent->is_match;
	child->started_ns = parent->started_ns;
	child->next_look_ns = parent->next_look_ns;
	VEC_FOR (binary, parent->binaries)
		add_binary(child, *binary);
}

/* A new file at the path of -n PATH is attached before anybody runs it, if we see it in time. */
static void reread_named_path(struct target *target)
{
	const char *path = target->options->name;
	struct stat status;
	struct error unready;

	if (target->options->kind != TARGET_PATH || stat(path, &status) != 0)
		return;

	struct binary *binary = binary_cache_find(&target->cache, &status);

	if (binary || (binary = binary_cache_open(&target->cache, path, target->options->functions,
						  &unready)))
		binary->reach = REACH_EVERYONE;
}

void follow_exec(struct target *target, pid_t pid)
{
	struct sighting seen = {.pid = pid};
	struct process *process = follow_find(target, pid);

	reread_named_path(target);
	if (!proc_read_status(pid, &seen.status))
		return;

	enum match match = match_process(target, pid, &seen.status);

	if (process) {
		process->is_match = false;
		process->exec_count++;
		binary_list_free(&process->binaries);
	}
	seen.status.age_ns = 0;
	if (process || match != MATCH_NONE)
		admit(target, &seen, match);
}

void follow_exit(struct target *target, pid_t pid)
{
	struct process *process = follow_find(target, pid);

	if (!process)
		return;
	binary_list_free(&process->binaries);
	VEC_REMOVE(target->processes, index_of(target, pid));
}

int64_t follow_look_again(struct target *target)
{
	int64_t now_ns = monotonic_ns();
	int64_t next_ns = now_ns + NS_PER_SECOND;

	reread_named_path(target);
	VEC_FOR (process, target->processes) {
		if (process->next_look_ns <= now_ns)
			inspect(target, process, MATCH_NONE);
		next_ns = MIN(next_ns, process->next_look_ns);
	}
	binary_cache_prune(&target->cache);
	return next_ns;
}
