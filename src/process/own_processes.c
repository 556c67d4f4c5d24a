#include "process/own_processes.h"

#include <fcntl.h>
#include <limits.h>
#include <unistd.h>

#include "base/files.h"
#include "base/text.h"

/* A shell keeps a stage's input at 3 until it starts the program. A server may have thousands. */
enum { LAST_INPUT_FD = 3, MOST_GENERATIONS = 64 };

static struct proc_path descriptor_path(pid_t pid, int fd)
{
	char name[32];

	snprintf(name, sizeof(name), "fd/%d", fd);
	return proc_path(pid, name);
}

/* A new string, or NULL. The link's own mode tells how the descriptor was opened. */
static char *name_if_open_for(pid_t pid, int fd, mode_t access)
{
	struct proc_path path = descriptor_path(pid, fd);
	char name[PATH_MAX] = "";
	struct stat link;

	if (lstat(path.text, &link) != 0 || !(link.st_mode & access) ||
	    readlink(path.text, name, sizeof(name) - 1) < 0)
		return NULL;
	return copy_string(name);
}

static bool is_our_pipe(const struct own_processes *own, const char *name)
{
	VEC_FOR (known, own->pipes)
		if (strcmp(*known, name) == 0)
			return true;
	return false;
}

static bool add_pipe(struct own_processes *own, const char *name)
{
	if (!name || is_our_pipe(own, name))
		return false;
	*VEC_ADD(own->pipes) = copy_string(name);
	return true;
}

static void add_if_pipe(struct own_processes *own, const char *path)
{
	int fd CLEANUP(close) = open(path, O_PATH | O_CLOEXEC);
	char name[PATH_MAX] = "";
	struct stat status;

	if (fstat(fd, &status) == 0 && S_ISFIFO(status.st_mode) &&
	    readlink(fd_path(fd).text, name, sizeof(name) - 1) > 0)
		add_pipe(own, name);
}

static pid_t parent_of(pid_t pid)
{
	struct proc_status status;

	return proc_read_thread_status(pid, &status) ? status.parent : 0;
}

void own_processes_init(struct own_processes *own, const char *output_path)
{
	stat("/proc/self/exe", &own->executable);
	for (pid_t pid = getppid(); pid && own->ancestors.count < MOST_GENERATIONS;
	     pid = parent_of(pid))
		*VEC_ADD(own->ancestors) = pid;
	add_if_pipe(own, fd_path(STDOUT_FILENO).text);
	add_if_pipe(own, fd_path(STDERR_FILENO).text);
	if (output_path)
		add_if_pipe(own, output_path);
	own->writes_to_terminal = isatty(STDOUT_FILENO) || isatty(STDERR_FILENO);
}

void own_processes_free(struct own_processes *own)
{
	VEC_FREE(own->ancestors);
	string_list_free(&own->pipes);
}

bool is_our_ancestor(const struct own_processes *own, pid_t pid)
{
	return pid_list_has(&own->ancestors, pid);
}

bool runs_rust_perf(const struct own_processes *own, pid_t pid)
{
	return proc_runs_file(pid, &own->executable);
}

static bool reads_our_pipe(const struct own_processes *own, pid_t pid)
{
	for (int fd = 0; fd <= LAST_INPUT_FD; fd++) {
		char *name CLEANUP(free) = name_if_open_for(pid, fd, S_IRUSR);

		if (name && is_our_pipe(own, name))
			return true;
	}
	return false;
}

/* Such as a script that captures our output, or the sshd or tmux behind our terminal. */
static bool ancestor_reads_output(const struct own_processes *own, pid_t pid)
{
	descriptor_list fds CLEANUP_VEC = {0};

	proc_list_descriptors(pid, &fds);
	VEC_FOR (fd, fds) {
		char *name CLEANUP(free) = name_if_open_for(pid, *fd, S_IRUSR);

		if (name && (is_our_pipe(own, name) ||
			     (own->writes_to_terminal && text_ends_with(name, "/ptmx"))))
			return true;
	}
	return false;
}

/* An ancestor's other children may be the service itself. */
bool is_downstream(const struct own_processes *own, pid_t pid)
{
	if (is_our_ancestor(own, pid))
		return ancestor_reads_output(own, pid);
	for (int i = 0;
	     own->pipes.count > 0 && i < MOST_GENERATIONS && pid && !is_our_ancestor(own, pid);
	     i++, pid = parent_of(pid))
		if (reads_our_pipe(own, pid))
			return true;
	return false;
}

bool own_processes_follow_pipes(struct own_processes *own, pid_t pid)
{
	/* The pipes within a stage come and go, and its children are known without them. */
	if (is_our_ancestor(own, pid) || !reads_our_pipe(own, pid) ||
	    !is_our_ancestor(own, parent_of(pid)))
		return false;

	char *name CLEANUP(free) = name_if_open_for(pid, STDOUT_FILENO, S_IWUSR);

	return name && text_after(name, "pipe:") && add_pipe(own, name);
}
