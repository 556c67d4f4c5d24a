#include "target/proc.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <poll.h>
#include <signal.h>
#include <string.h>
#include <sys/pidfd.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/files.h"
#include "base/text.h"

DEFINE_CLEANUP(DIR, closedir)

struct proc_path proc_path(pid_t pid, const char *name)
{
	struct proc_path path;

	snprintf(path.text, sizeof(path.text), "/proc/%d/%s", pid, name);
	return path;
}

void proc_list(pid_list *pids)
{
	DIR *directory CLEANUP(closedir) = opendir("/proc");

	for (const struct dirent *entry; directory && (entry = readdir(directory));) {
		long pid = strtol(entry->d_name, NULL, 10);

		if (pid > 0)
			*VEC_ADD(*pids) = (pid_t)pid;
	}
}

static const char *skip_fields(const char *at, int count)
{
	for (; count > 0; count--) {
		at += strspn(at, " ");
		at += strcspn(at, " ");
	}
	return at + strspn(at, " ");
}

bool proc_read_status(pid_t pid, struct proc_status *status)
{
	char text[1024];
	struct timespec since_boot;

	read_small_file(proc_path(pid, "stat").text, text, sizeof(text));

	/* The name may hold spaces and parentheses of its own. */
	const char *open = strchr(text, '(');
	const char *close = strrchr(text, ')');

	if (!open || close < open)
		return false;
	snprintf(status->comm, sizeof(status->comm), "%.*s", (int)(close - open - 1), open + 1);
	status->parent = (pid_t)strtol(skip_fields(close, 2), NULL, 10);
	clock_gettime(CLOCK_BOOTTIME, &since_boot);
	status->age_ns =
		since_boot.tv_sec * NS_PER_SECOND + since_boot.tv_nsec -
		strtoll(skip_fields(close, 20), NULL, 10) * (NS_PER_SECOND / sysconf(_SC_CLK_TCK));
	return true;
}

pid_t proc_of_thread(pid_t tid)
{
	char text[1024];

	read_small_file(proc_path(tid, "status").text, text, sizeof(text));

	const char *line = strstr(text, "\nTgid:");

	return line ? (pid_t)strtol(line + strlen("\nTgid:"), NULL, 10) : 0;
}

bool proc_is_alive(pid_t pid)
{
	int fd CLEANUP(close) = pidfd_open(pid, 0);
	struct pollfd ended = {.fd = fd, .events = POLLIN};

	if (fd < 0)
		return kill(pid, 0) == 0 || errno != ESRCH;
	return poll(&ended, 1, 0) <= 0;
}

static char *without_deleted_mark(const char *path)
{
	static const char mark[] = " (deleted)";

	return copy_bytes(path, strlen(path) - (text_ends_with(path, mark) ? strlen(mark) : 0));
}

static char *read_link(pid_t pid, const char *name)
{
	char path[PATH_MAX] = "";

	if (readlink(proc_path(pid, name).text, path, sizeof(path) - 1) < 0)
		return NULL;
	return without_deleted_mark(path);
}

char *proc_executable_path(pid_t pid)
{
	return read_link(pid, "exe");
}

char *proc_argument(pid_t pid, unsigned index)
{
	char text[2 * PATH_MAX];
	ssize_t length = read_small_file(proc_path(pid, "cmdline").text, text, sizeof(text));
	ssize_t at = 0;

	for (; index > 0 && at < length; index--)
		at += (ssize_t)strlen(text + at) + 1;
	return at < length ? copy_string(text + at) : NULL;
}

static void add_mapping(mapped_file_list *files, char *line)
{
	line[strcspn(line, "\n")] = '\0';

	const char *permissions = skip_fields(line, 1);
	const char *path = skip_fields(line, 5);
	ino_t inode = strtoull(skip_fields(line, 4), NULL, 10);
	char *dash;

	if (strlen(permissions) < 4 || permissions[2] != 'x' || *path != '/')
		return;

	char *name CLEANUP(free) = without_deleted_mark(path);

	VEC_FOR (file, *files)
		if (file->inode == inode && strcmp(file->path, name) == 0)
			return;

	struct mapped_file *file = VEC_ADD(*files);
	unsigned long long start = strtoull(line, &dash, 16);

	/* maps pads addresses with zeros, and map_files does not. */
	snprintf(file->range, sizeof(file->range), "%llx-%llx", start,
		 strtoull(dash + 1, NULL, 16));
	file->inode = inode;
	file->path = TAKE(name);
}

void proc_mapped_files(pid_t pid, mapped_file_list *files)
{
	FILE *maps CLEANUP(fclose) = fopen(proc_path(pid, "maps").text, "re");
	char *line CLEANUP(free) = NULL;
	size_t capacity = 0;

	while (maps && getline(&line, &capacity, maps) > 0)
		add_mapping(files, line);
}

void mapped_file_list_free(mapped_file_list *files)
{
	VEC_FOR (file, *files)
		free(file->path);
	VEC_FREE(*files);
}

static int open_if_inode(int root_fd, const char *path, ino_t inode)
{
	int fd CLEANUP(close) = path ? open_regular_in_root(root_fd, path) : -1;
	struct stat status;

	return fd >= 0 && fstat(fd, &status) == 0 && status.st_ino == inode ? TAKE_FD(fd) : -1;
}

int proc_open_mapped(pid_t pid, const struct mapped_file *file)
{
	char *exact CLEANUP(free) = format_string("/proc/%d/map_files/%s", pid, file->range);
	int fd = open_regular(exact);

	/* map_files needs CAP_SYS_ADMIN. Without it, go by name, inside the process's root. */
	if (fd >= 0 || (errno != EPERM && errno != EACCES))
		return fd;

	int root_fd CLEANUP(close) = open(proc_path(pid, "root").text, O_PATH | O_CLOEXEC);
	char *root CLEANUP(free) = read_link(pid, "root");

	fd = open_if_inode(root_fd, file->path, file->inode);
	/* For a process in a chroot, the path includes that directory. */
	if (fd < 0 && root)
		fd = open_if_inode(root_fd, text_after(file->path, root), file->inode);
	return fd;
}
