#include "process/proc.h"

#include <ctype.h>
#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <poll.h>
#include <signal.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/files.h"
#include "base/text.h"

enum { STATUS_BYTES = 16384 };

DEFINE_CLEANUP(DIR, closedir)

struct proc_path proc_path(pid_t pid, const char *name)
{
	struct proc_path path;

	snprintf(path.text, sizeof(path.text), "/proc/%d/%s", pid, name);
	return path;
}

static void list_ids(const char *path, pid_list *ids)
{
	DIR *directory CLEANUP(closedir) = opendir(path);

	for (const struct dirent *entry; directory && (entry = readdir(directory));) {
		if (isdigit((unsigned char)*entry->d_name))
			*VEC_ADD(*ids) = (pid_t)strtol(entry->d_name, NULL, 10);
	}
}

bool pid_list_has(const pid_list *pids, pid_t pid)
{
	VEC_FOR (known, *pids)
		if (*known == pid)
			return true;
	return false;
}

struct pids_text pid_list_text(const pid_list *pids)
{
	enum { MOST_NAMED = 4 };
	struct pids_text list = {""};
	size_t named = pids->count > MOST_NAMED ? MOST_NAMED - 1 : pids->count;
	char *at = list.text;

	for (size_t i = 0; i < named; i++)
		at += sprintf(at, "%s%d",
			      i == 0		    ? ""
			      : i + 1 < pids->count ? ", "
						    : " and ",
			      pids->items[i]);
	if (named < pids->count)
		sprintf(at, " and %zu more", pids->count - named);
	return list;
}

void proc_list_descriptors(pid_t pid, descriptor_list *fds)
{
	list_ids(proc_path(pid, "fd").text, fds);
}

void proc_list(pid_list *pids)
{
	list_ids("/proc", pids);
}

void proc_list_threads(pid_t pid, pid_list *tids)
{
	list_ids(proc_path(pid, "task").text, tids);
}

bool proc_thread_has_left(pid_t tid)
{
	char start;

	return readlink(proc_path(tid, "exe").text, &start, 1) < 0 &&
	       (errno == ENOENT || errno == ESRCH);
}

pid_t proc_other_thread(pid_t pid, pid_t except)
{
	pid_list tids CLEANUP_VEC = {0};
	pid_t found = 0;

	proc_list_threads(pid, &tids);
	VEC_FOR (tid, tids)
		if (!found && *tid != pid && *tid != except && !proc_thread_has_left(*tid))
			found = *tid;
	return found;
}

pid_t proc_live_thread(pid_t pid)
{
	pid_t other = proc_thread_has_left(pid) ? proc_other_thread(pid, 0) : 0;

	return other ? other : pid;
}

struct proc_path proc_live_path(pid_t pid, const char *name)
{
	return proc_path(proc_live_thread(pid), name);
}

const char *skip_fields(const char *at, int count)
{
	for (; count > 0; count--) {
		at += strspn(at, " ");
		at += strcspn(at, " ");
	}
	return at + strspn(at, " ");
}

static bool read_status(struct proc_path path, struct proc_status *status)
{
	enum { EXITING = 0x4, IO_WORKER = 0x10 };
	char text[1024];
	struct timespec since_boot;

	read_small_file(path.text, text, sizeof(text));

	/* The name may hold spaces and parentheses of its own. */
	const char *open = strchr(text, '(');
	const char *close = strrchr(text, ')');

	if (!open || close < open)
		return false;
	snprintf(status->comm, sizeof(status->comm), "%.*s", (int)(close - open - 1), open + 1);
	status->state = *skip_fields(close, 1);
	status->processor = (int)strtol(skip_fields(close, 37), NULL, 10);
	status->parent = (pid_t)strtol(skip_fields(close, 2), NULL, 10);
	status->reaped_faults = strtoull(skip_fields(close, 9), NULL, 10);
	status->minds_children = (strtoul(skip_fields(close, 31), NULL, 10) |
				  strtoul(skip_fields(close, 32), NULL, 10)) &
				 1U << (SIGCHLD - 1);
	status->is_kernels_worker = strtoul(skip_fields(close, 7), NULL, 10) & IO_WORKER;
	status->is_exiting = strtoul(skip_fields(close, 7), NULL, 10) & EXITING;
	status->code_start = strtoull(skip_fields(close, 24), NULL, 10);
	status->code_end = strtoull(skip_fields(close, 25), NULL, 10);
	clock_gettime(CLOCK_BOOTTIME, &since_boot);
	status->age_ns =
		since_boot.tv_sec * NS_PER_SECOND + since_boot.tv_nsec -
		strtoll(skip_fields(close, 20), NULL, 10) * (NS_PER_SECOND / sysconf(_SC_CLK_TCK));
	return true;
}

bool proc_read_status(pid_t pid, struct proc_status *status)
{
	return read_status(proc_path(pid, "stat"), status);
}

static struct proc_path thread_path(pid_t tid, const char *name)
{
	struct proc_path path;

	snprintf(path.text, sizeof(path.text), "/proc/%d/task/%d/%s", tid, tid, name);
	return path;
}

bool proc_read_thread_status(pid_t tid, struct proc_status *status)
{
	return read_status(thread_path(tid, "stat"), status);
}

uint64_t proc_auxiliary_value(pid_t pid, uint64_t type)
{
	uint64_t entries[64][2] = {0};

	read_small_file(proc_live_path(pid, "auxv").text, (char *)entries, sizeof(entries));
	for (size_t i = 0; i < COUNT_OF(entries); i++)
		if (entries[i][0] == type)
			return entries[i][1];
	return 0;
}

/* The first number after `title` in one of its files, or `otherwise`. */
static uint64_t number_after(pid_t pid, const char *file, const char *title, int base,
			     uint64_t otherwise)
{
	char text[STATUS_BYTES];

	read_small_file(proc_path(pid, file).text, text, sizeof(text));

	const char *at = strstr(text, title);

	return at ? strtoull(at + strlen(title), NULL, base) : otherwise;
}

bool proc_catches_signal(pid_t pid, int number)
{
	return number_after(pid, "status", "\nSigCgt:", 16, 0) >> (number - 1) & 1;
}

bool proc_handles_signals(pid_t pid)
{
	const uint64_t others = 1U << (SIGSEGV - 1) | 1U << (SIGBUS - 1) | UINT64_C(3) << 31;

	return number_after(pid, "status", "\nSigCgt:", 16, 0) & ~others;
}

static long number_in_status(char *text, const char *field)
{
	char key[32];
	long last = 0;

	snprintf(key, sizeof(key), "\n%s:", field);

	char *at = strstr(text, key);

	for (at = at ? at + strlen(key) : NULL;
	     at && at[0] == '\t' && isdigit((unsigned char)at[1 + strspn(at + 1, " ")]);)
		last = strtol(at, &at, 10);
	return last;
}

long proc_status_number(pid_t pid, const char *field)
{
	char text[STATUS_BYTES];

	read_small_file(proc_path(pid, "status").text, text, sizeof(text));
	return number_in_status(text, field);
}

struct proc_restraints proc_read_restraints(pid_t tid)
{
	char text[STATUS_BYTES];

	read_small_file(proc_path(tid, "status").text, text, sizeof(text));
	return (struct proc_restraints){(pid_t)number_in_status(text, "TracerPid"),
					(int)number_in_status(text, "Seccomp"),
					(unsigned)number_in_status(text, "Seccomp_filters")};
}

bool proc_thread_has_children(pid_t tid)
{
	char text[8];

	read_small_file(thread_path(tid, "children").text, text, sizeof(text));
	return *text;
}

void proc_list_children(pid_t pid, pid_list *children)
{
	pid_list tids CLEANUP_VEC = {0};
	char *word CLEANUP(free) = NULL;
	size_t size = 0;

	proc_list_threads(pid, &tids);
	VEC_FOR (tid, tids) {
		FILE *file CLEANUP(fclose) = fopen(thread_path(*tid, "children").text, "re");

		while (file && getdelim(&word, &size, ' ', file) > 0)
			*VEC_ADD(*children) = (pid_t)strtol(word, NULL, 10);
	}
}

int64_t proc_cpu_ns(pid_t pid)
{
	struct timespec used = {0};
	clockid_t clock;

	if (clock_getcpuclockid(pid, &clock) == 0)
		clock_gettime(clock, &used);
	return used.tv_sec * NS_PER_SECOND + used.tv_nsec;
}

pid_t proc_of_thread(pid_t tid)
{
	return (pid_t)proc_status_number(tid, "Tgid");
}

pid_t proc_own_id(pid_t tid)
{
	return (pid_t)proc_status_number(tid, "NSpid") ?: tid;
}

int proc_open_pidfd(pid_t pid)
{
	/* glibc has a function for it only from 2.36. */
	return (int)syscall(SYS_pidfd_open, pid, 0);
}

bool proc_is_alive(pid_t pid)
{
	int fd CLEANUP(close) = proc_open_pidfd(pid);
	struct pollfd ended = {.fd = fd, .events = POLLIN};

	if (fd < 0)
		return kill(pid, 0) == 0 || errno != ESRCH;
	return poll(&ended, 1, 0) <= 0;
}

char *without_deleted_mark(const char *path)
{
	static const char mark[] = " (deleted)";

	return copy_bytes(path, strlen(path) - (text_ends_with(path, mark) ? strlen(mark) : 0));
}

char *proc_read_link(pid_t pid, const char *name)
{
	char path[PATH_MAX] = "";

	if (readlink(proc_live_path(pid, name).text, path, sizeof(path) - 1) < 0)
		return NULL;
	return without_deleted_mark(path);
}

char *proc_executable_path(pid_t pid)
{
	return proc_read_link(pid, "exe");
}

bool proc_runs_file(pid_t pid, const struct stat *file)
{
	struct stat running;

	return stat(proc_live_path(pid, "exe").text, &running) == 0 &&
	       running.st_dev == file->st_dev && running.st_ino == file->st_ino;
}

char *proc_argument(pid_t pid, unsigned index)
{
	char text[2 * PATH_MAX];
	ssize_t length = read_small_file(proc_live_path(pid, "cmdline").text, text, sizeof(text));
	ssize_t at = 0;

	for (; index > 0 && at < length; index--)
		at += (ssize_t)strlen(text + at) + 1;
	return at < length ? copy_string(text + at) : NULL;
}

int proc_open_root(pid_t pid)
{
	return open(proc_live_path(pid, "root").text, O_PATH | O_CLOEXEC);
}

bool proc_has_ended(pid_t pid)
{
	char pages[2];

	return read_small_file(proc_live_path(pid, "statm").text, pages, sizeof(pages)) <= 0 ||
	       *pages == '0';
}

bool proc_is_protected(pid_t pid)
{
	struct stat status;

	/* The kernel then gives its files in /proc to root. */
	return number_after(pid, "status", "\nUid:", 10, UINT64_MAX) == getuid() &&
	       stat(proc_path(pid, "status").text, &status) == 0 && status.st_uid != getuid();
}

bool proc_read_memory(pid_t tid, uint64_t address, void *to, size_t size)
{
	return process_vm_readv(tid, &(struct iovec){to, size}, 1,
				&(struct iovec){(void *)address, size}, 1, 0) == (ssize_t)size;
}

bool proc_has_memory(pid_t pid)
{
	char start[2];

	return read_small_file(proc_live_path(pid, "maps").text, start, sizeof(start)) > 0;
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

uint64_t proc_address_space_limit(pid_t pid)
{
	/* "unlimited" reads as 0. */
	return number_after(pid, "limits", "Max address space", 10, 0) ?: UINT64_MAX;
}

unsigned proc_count_filters(pid_t pid)
{
	return (unsigned)proc_status_number(pid, "Seccomp_filters");
}

bool proc_shares_namespace(pid_t pid, const char *link)
{
	struct stat ours;
	struct stat theirs;

	return stat(proc_path(getpid(), link).text, &ours) == 0 &&
	       stat(proc_live_path(pid, link).text, &theirs) == 0 && ours.st_ino == theirs.st_ino;
}

pid_t proc_find_thread(pid_t pid, pid_t own_id)
{
	pid_list tids CLEANUP_VEC = {0};
	pid_t found = proc_of_thread(own_id) == pid && proc_own_id(own_id) == own_id ? own_id : 0;

	if (!found)
		proc_list_threads(pid, &tids);
	VEC_FOR (tid, tids)
		found = proc_own_id(*tid) == own_id ? *tid : found;
	return found;
}

int proc_yama_scope(void)
{
	char scope[8];

	return read_small_file("/proc/sys/kernel/yama/ptrace_scope", scope, sizeof(scope)) > 0
		       ? *scope - '0'
		       : 0;
}
