#include "target/proc.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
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

/* One line of /proc/PID/maps. */
struct mapping {
	uint64_t start;
	uint64_t end;
	uint64_t file_offset;
	ino_t inode;
	bool is_writable;
	bool is_code;
	const char *path;
};

struct maps_reader {
	FILE *file;
	char *line;
	size_t capacity;
};

static void maps_reader_free(struct maps_reader *reader)
{
	if (reader->file)
		fclose(reader->file);
	free(reader->line);
}

static bool next_mapping(struct maps_reader *reader, struct mapping *mapping)
{
	if (!reader->file || getline(&reader->line, &reader->capacity, reader->file) <= 0)
		return false;

	char *line = reader->line;
	const char *permissions = skip_fields(line, 1);
	char *dash;

	line[strcspn(line, "\n")] = '\0';
	mapping->start = strtoull(line, &dash, 16);
	mapping->end = strtoull(dash + (*dash == '-'), NULL, 16);
	mapping->is_writable = text_after(permissions, "rw") != NULL;
	mapping->is_code = strlen(permissions) > 2 && permissions[2] == 'x';
	mapping->file_offset = strtoull(skip_fields(line, 2), NULL, 16);
	mapping->inode = strtoull(skip_fields(line, 4), NULL, 10);
	mapping->path = skip_fields(line, 5);
	return true;
}

static void add_mapped_file(mapped_file_list *files, const struct mapping *mapping)
{
	char *path CLEANUP(free) = without_deleted_mark(mapping->path);

	VEC_FOR (file, *files)
		if (file->inode == mapping->inode && strcmp(file->path, path) == 0)
			return;

	struct mapped_file *file = VEC_ADD(*files);

	/* maps pads addresses with zeros, and map_files does not. */
	snprintf(file->range, sizeof(file->range), "%" PRIx64 "-%" PRIx64, mapping->start,
		 mapping->end);
	file->start = mapping->start;
	file->end = mapping->end;
	file->file_offset = mapping->file_offset;
	file->inode = mapping->inode;
	file->path = TAKE(path);
}

void proc_mapped_files(pid_t pid, mapped_file_list *files)
{
	struct maps_reader maps CLEANUP_IN_PLACE(maps_reader_free) = {
		.file = fopen(proc_path(pid, "maps").text, "re")};

	for (struct mapping mapping; next_mapping(&maps, &mapping);)
		if (mapping.is_code && *mapping.path == '/')
			add_mapped_file(files, &mapping);
}

bool proc_first_writable(pid_t pid, ino_t inode, uint64_t file_offset, uint64_t *distance)
{
	struct maps_reader maps CLEANUP_IN_PLACE(maps_reader_free) = {
		.file = fopen(proc_path(pid, "maps").text, "re")};
	uint64_t lowest = 0;

	for (struct mapping mapping; next_mapping(&maps, &mapping);) {
		if (mapping.inode != inode)
			continue;
		if (!lowest)
			lowest = mapping.start;
		if (mapping.is_writable &&
		    file_offset - mapping.file_offset < mapping.end - mapping.start) {
			*distance = mapping.start + file_offset - mapping.file_offset - lowest;
			return true;
		}
	}
	return false;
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

	int root_fd CLEANUP(close) = proc_open_root(pid);
	char *root CLEANUP(free) = read_link(pid, "root");

	fd = open_if_inode(root_fd, file->path, file->inode);
	/* For a process in a chroot, the path includes that directory. */
	if (fd < 0 && root)
		fd = open_if_inode(root_fd, text_after(file->path, root), file->inode);
	return fd;
}

int proc_open_root(pid_t pid)
{
	return open(proc_path(pid, "root").text, O_PATH | O_CLOEXEC);
}

bool proc_has_memory(pid_t pid)
{
	char start[2];

	return read_small_file(proc_path(pid, "maps").text, start, sizeof(start)) > 0;
}

/* What lies between `start` and the first of `enders` in one of a thread's files. */
static char *read_thread_text(pid_t pid, pid_t tid, const char *file, const char *start,
			      const char *enders)
{
	char *path CLEANUP(free) = format_string("/proc/%d/task/%d/%s", pid, tid, file);
	char text[256];
	const char *at = read_small_file(path, text, sizeof(text)) > 0 ? strstr(text, start) : NULL;

	return at ? text_valid(at + strlen(start), strcspn(at + strlen(start), enders)) : NULL;
}

void proc_describe_thread(pid_t pid, pid_t tid, char **name, char **state, char **wait_channel)
{
	*name = read_thread_text(pid, tid, "comm", "", "\n");
	*state = read_thread_text(pid, tid, "status", "\nState:\t", "\n");
	*wait_channel = read_thread_text(pid, tid, "wchan", "", "\n");
	if (text_compare_optional(*wait_channel, "0") == 0)
		free(TAKE(*wait_channel));
}
