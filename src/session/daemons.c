#include "session/daemons.h"

#include <string.h>
#include <sys/param.h>
#include <unistd.h>

#include "base/files.h"
#include "base/text.h"
#include "plan/traced_calls.h"
#include "process/proc.h"
#include "process/target_files.h"

/* Until then, a child may be about to exec another program, or to end. */
#define TELLING_AGE_NS (100 * NS_PER_MS)
/* How long a busy process may take to become a daemon. One that sleeps gets STARTING_TIME_NS. */
#define LONGEST_START_NS (2 * NS_PER_SECOND)
#define SHORTEST_PAUSE_NS (10 * NS_PER_MS)
#define LONGEST_PAUSE_NS NS_PER_SECOND

/* A word with a list of shell commands names nothing: any of them may be a mere helper. */
static bool word_names(const char *word, const char *comm, const char *file)
{
	const char *separator = word + strcspn(word, ";&|\n");
	string_list parts CLEANUP_IN_PLACE(string_list_free) = {0};
	char *command CLEANUP(free) = copy_bytes(word, (size_t)(separator - word));

	if (separator[strspn(separator, "& ;\n")])
		return false;
	string_list_split(&parts, command, ' ');
	VEC_FOR (part, parts)
		if (strncmp(path_basename(*part), comm, COMM_BYTES - 1) == 0 ||
		    (file && strcmp(path_basename(*part), path_basename(file)) == 0))
			return true;
	return false;
}

/* Such as a shell, which waits for another program that it has started. */
static bool is_launcher(const struct target *target, pid_t pid, const char *file)
{
	pid_list all = {0};
	bool is_one = false;

	if (target->may_start_programs && pid != target->launch->pid)
		proc_list(&all);
	VEC_FOR (other, all) {
		struct proc_status status;
		char *its CLEANUP(free) =
			proc_read_thread_status(*other, &status) && status.parent == pid
				? proc_executable_path(*other)
				: NULL;

		is_one |= its && file && strcmp(its, file) != 0;
	}
	VEC_FREE(all);
	return is_one;
}

/* Whether it runs the program that the user asked for, by itself or behind such as `env`. */
static bool is_named_by_command(const struct target *target, pid_t pid, const char *comm)
{
	char *file CLEANUP(free) = proc_executable_path(pid);
	char *command CLEANUP(free) = realpath(target->launch->path, NULL);

	if (is_launcher(target, pid, file))
		return false;
	for (char **word = target->launch->options.argv; *word; word++)
		if (word_names(*word, comm, file))
			return true;
	return file && command && strcmp(file, command) == 0;
}

static bool is_timed_file(const struct daemon_watch *watch, pid_t pid,
			  const struct mapped_file *mapped)
{
	int fd = proc_open_mapped(pid, mapped);
	struct binary *binary =
		fd < 0 ? NULL
		       : target_read_file(watch->target, fd, mapped->path, pid, &(struct error){0});

	target_update_spans(watch->target, watch->spans);

	const struct hooked_file *file = hook_table_find(&watch->spans->hooks, binary);

	/* Any program with symbols has its calls recorded. */
	return file && file_has_own_hooks(file) &&
	       (!file->first_id || is_instrumented(file->binary->file) ||
		span_request_is_set(watch->spans->request));
}

static bool has_spans(const struct daemon_watch *watch)
{
	return watch->spans && span_request_is_set(watch->spans->request);
}

static bool is_daemon(const struct daemon_watch *watch, pid_t pid)
{
	mapped_file_list files CLEANUP_IN_PLACE(mapped_file_list_free) = {0};
	struct proc_status status;

	if (!proc_is_alive(pid) || !proc_read_status(pid, &status))
		return false;
	if (watch->spans)
		proc_mapped_files(pid, &files);
	VEC_FOR (file, files)
		if (is_timed_file(watch, pid, file))
			return true;
	/* Any process can be sampled, and any that cannot be read or may load a library be timed.
	 */
	return (files.count == 0 || !has_spans(watch) ||
		watch->target->options->libraries.count > 0) &&
	       is_named_by_command(watch->target, pid, status.comm);
}

/* One that has just ended may have left a child of which the engine has yet to hear. */
static bool may_be_starting(const struct daemon_watch *watch, pid_t pid, int64_t now_ns)
{
	int64_t waited_ns = now_ns - watch->needed_ns;
	struct proc_status status;

	if (!proc_is_alive(pid) || !proc_read_status(pid, &status))
		return waited_ns < STARTING_TIME_NS;
	if (pid != watch->former_pid)
		waited_ns = MAX(waited_ns, status.age_ns);
	return waited_ns <
	       (status.state == 'R' || status.state == 'D' ? LONGEST_START_NS : STARTING_TIME_NS);
}

static void tell_of_daemon(struct daemon_watch *watch)
{
	struct proc_status status;

	if (!proc_read_status(watch->pid, &status))
		return;
	watch->has_told = true;

	/* The terminal signals a whole group. Untraced, that would no longer be in the foreground.
	 */
	char *ways_out CLEANUP(free) =
		getpgid(watch->pid) == getpgrp()
			? format_string(
				  "-d or `kill %d`, which leave it running; Ctrl-C would reach it too",
				  getpid())
			: copy_string("Ctrl-C or -d, which leave it running");

	warn_user(
		watch->target->messages,
		"the command has ended, and left process %d (%s) behind; following that until it ends, or until %s",
		watch->pid, status.comm, ways_out);
}

static void tell_of_bystander(const struct daemon_watch *watch, pid_t pid)
{
	struct proc_status status;

	if (!proc_is_alive(pid) || !proc_read_status(pid, &status))
		return;
	if (has_spans(watch))
		warn_user(
			watch->target->messages,
			"process %d (%s) outlives the command, and is not followed, since it has nothing to time so far",
			pid, status.comm);
	else
		report_gap(
			watch->target->messages, (struct gap_place){.pid = pid},
			"process %d (%s) outlives the command, and is not followed, since the command runs another program; launch it by itself, or have the command wait for it",
			pid, status.comm);
}

bool daemons_are_due(const struct daemon_watch *watch)
{
	return !watch->began_ns || monotonic_ns() >= watch->due_ns ||
	       (watch->pid && !proc_is_alive(watch->pid));
}

bool daemon_goes_on(struct daemon_watch *watch)
{
	int64_t now_ns = monotonic_ns();

	if (!watch->pid || !is_daemon(watch, watch->pid))
		return false;
	if (!watch->has_told && now_ns - watch->began_ns >= TELLING_AGE_NS)
		tell_of_daemon(watch);
	watch->due_ns =
		now_ns + MIN(MAX(now_ns - watch->began_ns, TELLING_AGE_NS), LONGEST_PAUSE_NS);
	return true;
}

bool daemons_look(struct daemon_watch *watch, const process_ids *descendants)
{
	int64_t now_ns = monotonic_ns();
	bool is_early = false;

	if (!watch->began_ns || watch->pid)
		watch->needed_ns = now_ns;
	watch->former_pid = watch->pid ?: watch->former_pid;
	watch->began_ns = watch->began_ns ?: now_ns;
	watch->due_ns = now_ns + SHORTEST_PAUSE_NS;
	daemon_watch_free(watch);
	VEC_FOR (pid, *descendants) {
		watch->pid = *pid;
		if (daemon_goes_on(watch)) {
			watch->fd = proc_open_pidfd(*pid);
			return true;
		}
		is_early |= may_be_starting(watch, *pid, now_ns);
	}
	watch->pid = 0;
	if (is_early)
		return true;
	VEC_FOR (pid, *descendants)
		tell_of_bystander(watch, *pid);
	return false;
}

void daemon_watch_free(struct daemon_watch *watch)
{
	if (watch->target)
		close_at_scope_end(&(int){TAKE_FD(watch->fd)});
}
