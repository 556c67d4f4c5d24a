#include "process/remote/remote.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/membarrier.h>
#include <linux/seccomp.h>
#include <sched.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/files.h"
#include "base/stop.h"
#include "process/proc.h"
#include "process/remote/helper.h"

#define LOCK_PATIENCE_NS (30 * NS_PER_SECOND)

static const char *remedy_for_refusal(pid_t pid)
{
	int scope = proc_yama_scope();
	struct stat owner = {0};

	stat(proc_path(pid, "mem").text, &owner);
	if (scope == 3)
		return "Yama forbids ptrace until the next boot (kernel.yama.ptrace_scope is 3); launch the program (-- ./program), or use --engine kernel";
	if (geteuid() == 0)
		return "root needs CAP_SYS_PTRACE too: in a container, docker run --cap-add SYS_PTRACE";
	if (owner.st_uid != geteuid())
		return "run as root (sudo): it is another user's, has changed its user, or is not dumpable";
	if (scope > 0)
		return "Yama forbids it: sudo sysctl kernel.yama.ptrace_scope=0, run as root, or launch the program (-- ./program)";
	return "run as root (sudo); in a container, docker run --cap-add SYS_PTRACE";
}

int remote_open(struct remote *remote, pid_t pid, struct error *err)
{
	*remote = (struct remote){
		pid, .memory_fd = open(proc_live_path(pid, "mem").text, O_RDWR | O_CLOEXEC)};
	if (remote->memory_fd >= 0)
		return 0;

	int cause = errno;

	if (cause == ESRCH || cause == ENOENT)
		return fail_with(err, "attach to a process that lives longer",
				 "process %d ended as it was attached", pid);
	return fail_with(err,
			 cause == EMFILE ? "raise the limit on open files (ulimit -n)"
					 : remedy_for_refusal(pid),
			 "cannot ptrace process %d: %s", pid, strerror(cause));
}

void remote_close(struct remote *remote)
{
	close_at_scope_end(&remote->memory_fd);
	remote->memory_fd = -1;
	mapping_list_free(&remote->mappings);
}

bool remote_is_current(const struct remote *remote)
{
	char byte;

	/* A program that is gone reads as empty, and an address that is not mapped as an error. */
	return pread(remote->memory_fd, &byte, 1, 0) != 0;
}

/* In a container, all have the filters of its first process, and we live under the same. */
static unsigned shared_filter_count(pid_t pid)
{
	unsigned count = proc_count_filters(getpid());

	return count && count == proc_count_filters(1) && proc_shares_namespace(pid, "ns/pid")
		       ? count
		       : 0;
}

static bool is_real_time(pid_t tid)
{
	int policy = sched_getscheduler(tid) & ~SCHED_RESET_ON_FORK;

	return policy != SCHED_OTHER && policy != SCHED_BATCH && policy != SCHED_IDLE;
}

static int check_thread(struct remote *remote, pid_t tid, unsigned shared_filters,
			struct error *err)
{
	struct proc_restraints thread = proc_read_restraints(tid);
	struct proc_status status;

	if (is_real_time(tid) && proc_read_thread_status(tid, &status) && status.state == 'R')
		CPU_SET(status.processor, &remote->real_time_processors);
	if (thread.debugger && !remote->held)
		return fail_with(err, "detach that first, or use --engine kernel",
				 "process %d is being debugged, by process %d", remote->pid,
				 thread.debugger);
	if (thread.seccomp_mode == SECCOMP_MODE_STRICT)
		return fail_with(err, "use --engine kernel, as root",
				 "process %d is in seccomp's strict mode, which would kill it",
				 remote->pid);
	remote->has_foreign_filters |=
		thread.seccomp_mode && (!shared_filters || thread.filter_count != shared_filters);
	if (remote->has_foreign_filters &&
	    (geteuid() != 0 || proc_status_number(getpid(), "Seccomp")))
		return fail_with(err,
				 "run as root, outside any sandbox, which lets rust_perf read it",
				 "process %d has a seccomp filter that might kill it", remote->pid);
	return 0;
}

int remote_lock(struct remote *remote, struct error *err)
{
	int64_t start_ns = monotonic_ns();
	unsigned shared_filters = shared_filter_count(remote->pid);
	pid_list tids = {0};
	int result = 0;

	while (flock(remote->memory_fd, LOCK_EX | LOCK_NB) != 0) {
		if (monotonic_ns() > (stop_is_requested() ? helper_deadline_ns(start_ns)
							  : start_ns + LOCK_PATIENCE_NS))
			return fail_with(err, "try again",
					 "another rust_perf is busy with process %d", remote->pid);
		sleep_ns(NS_PER_MS);
	}
	CPU_ZERO(&remote->real_time_processors);
	proc_list_threads(remote->pid, &tids);
	VEC_FOR (tid, tids)
		result = result ?: check_thread(remote, *tid, shared_filters, err);
	VEC_FREE(tids);
	proc_mappings(remote->pid, &remote->mappings);
	if (result != 0)
		remote_unlock(remote);
	return result;
}

void remote_unlock(struct remote *remote)
{
	flock(remote->memory_fd, LOCK_UN);
	mapping_list_free(&remote->mappings);
}

bool remote_read(const struct remote *remote, uint64_t address, void *to, size_t size)
{
	return pread(remote->memory_fd, to, size, (off_t)address) == (ssize_t)size;
}

bool remote_write(const struct remote *remote, uint64_t address, const void *from, size_t size)
{
	return pwrite(remote->memory_fd, from, size, (off_t)address) == (ssize_t)size;
}

int fail_to_write_remote(const struct remote *remote, struct error *err)
{
	if (!remote_is_current(remote))
		return fail_with(err, "attach to a process that lives longer",
				 "process %d ended, or began another program, as it was attached",
				 remote->pid);
	return fail_with(
		err,
		"the kernel may forbid it (proc_mem.force_override); launch the program, or use --engine kernel",
		"cannot write to the code of process %d", remote->pid);
}

int fail_to_stop_remote(const struct remote *remote, pid_t tid, struct error *err)
{
	if (remote->hides_sleep_times)
		return fail_with(
			err,
			"run on the same processors as it does, on a kernel that has /proc/PID/sched, or use --engine kernel",
			"thread %d of process %d waits with a time-out, and it is unknown how much of that is left",
			tid, remote->pid);
	return fail_with(
		err,
		"try again, time only the executable's probes of probe.h or rust-perf-probe, or use --engine kernel",
		"thread %d of process %d stays in a system call that a stop would disturb", tid,
		remote->pid);
}

/* A switch of tasks serialises a processor, so we visit each that may be running a thread. */
void remote_serialise(const struct remote *remote)
{
	pid_list tids = {0};
	cpu_set_t allowed;
	cpu_set_t visited;
	bool has_failed = sched_getaffinity(0, sizeof(allowed), &allowed) != 0;

	CPU_ZERO(&visited);
	proc_list_threads(remote->pid, &tids);
	VEC_FOR (tid, tids) {
		struct proc_status status;
		cpu_set_t one;

		if (!proc_read_thread_status(*tid, &status) || status.state != 'R' ||
		    CPU_ISSET(status.processor, &visited))
			continue;
		CPU_SET(status.processor, &visited);
		CPU_ZERO(&one);
		CPU_SET(status.processor, &one);
		/* A real-time thread would not let us on. */
		has_failed = has_failed || is_real_time(*tid) ||
			     sched_setaffinity(0, sizeof(one), &one) != 0;
	}
	sched_setaffinity(0, sizeof(allowed), &allowed);
	VEC_FREE(tids);
	if (has_failed && syscall(SYS_membarrier, MEMBARRIER_CMD_GLOBAL, 0, 0) != 0)
		sleep_ns(20 * NS_PER_MS);
}
