/*
 * Only stops at system calls and events are used. A breakpoint or a single step would kill the
 * program if we died at the wrong moment.
 *
 * A static program is ready when it has called set_tid_address. A dynamic one is when the dynamic
 * linker has also made the executable's relocated data read-only, which it does after the
 * libraries'.
 */
#include "process/start_tracer.h"

#include <elf.h>
#include <fcntl.h>
#include <limits.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/ptrace.h>
#include <sys/signalfd.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/files.h"
#include "elf/elf_file.h"
#include "process/proc.h"

enum {
	CALL_STOP = SIGTRAP | 0x80,
	OPTIONS = PTRACE_O_TRACESYSGOOD | PTRACE_O_TRACEEXEC | PTRACE_O_TRACEFORK |
		  PTRACE_O_TRACEVFORK | PTRACE_O_TRACECLONE,
	/* A thread that makes more is no launcher, and must not be slowed any further. */
	MOST_CALLS = 10000,
};

struct tracee {
	pid_t tid;
	pid_t pid;
	enum {
		/* It has an agent, and is watched only until its next fork or exec. */
		IS_EXPECTED,
		IS_STARTING,
		IS_FOLLOWED,
	} state;
	/* The system call that it is in. */
	uint64_t call[4];
	unsigned call_count;
	uint64_t id_address;
	/* Of a dynamic program: an address in the last page that is made read-only, until that is
	 * done. */
	uint64_t relro;
};

static long trace(enum __ptrace_request request, pid_t tid, uintptr_t data)
{
	return ptrace(request, tid, NULL, (void *)data);
}

static sigset_t mask_child_signal(int how)
{
	sigset_t children;

	sigemptyset(&children);
	sigaddset(&children, SIGCHLD);
	sigprocmask(how, &children, NULL);
	return children;
}

void start_tracer_begin(struct start_tracer *tracer)
{
	sigset_t children = mask_child_signal(SIG_BLOCK);

	tracer->fd = signalfd(-1, &children, SFD_CLOEXEC | SFD_NONBLOCK);
}

bool start_tracer_expect(struct start_tracer *tracer, pid_t tid)
{
	if (trace(PTRACE_SEIZE, tid, OPTIONS) != 0)
		return false;
	*VEC_ADD(tracer->tracees) = (struct tracee){tid, proc_of_thread(tid), .state = IS_EXPECTED};
	return true;
}

/* NULL if it is not there. */
static struct tracee *find_tracee(const struct start_tracer *tracer, pid_t tid)
{
	VEC_FOR (tracee, tracer->tracees)
		if (tracee->tid == tid)
			return tracee;
	return NULL;
}

static void forget(struct start_tracer *tracer, pid_t tid)
{
	const struct tracee *tracee = find_tracee(tracer, tid);

	if (tracee)
		VEC_REMOVE(tracer->tracees, (size_t)(tracee - tracer->tracees.items));
}

/* The status of its stop; 0 if it has not stopped, and -1 if it has ended. */
static int take_stop(pid_t tid, int flags)
{
	siginfo_t report = {0};
	struct proc_status status;

	if (waitid(P_PID, (id_t)tid, &report, WEXITED | WSTOPPED | WNOWAIT | __WALL | flags) != 0)
		return -1;
	if (!report.si_pid || report.si_code == CLD_TRAPPED || report.si_code == CLD_STOPPED)
		return report.si_status;
	/* Its own parent hears of its end only when we have. */
	if (proc_of_thread(tid) != tid || !proc_read_status(tid, &status) ||
	    status.parent != getpid())
		waitpid(tid, NULL, __WALL | WNOHANG);
	return -1;
}

static int signal_of(int stop)
{
	return stop >> 8 || stop == CALL_STOP ? 0 : stop;
}

static void adopt_child(struct start_tracer *tracer, pid_t parent)
{
	unsigned long child = 0;

	trace(PTRACE_GETEVENTMSG, parent, (uintptr_t)&child);
	*VEC_ADD(tracer->tracees) =
		(struct tracee){(pid_t)child, proc_of_thread((pid_t)child), .state = IS_FOLLOWED};
}

static bool is_birth(int stop)
{
	return stop >> 8 == PTRACE_EVENT_FORK || stop >> 8 == PTRACE_EVENT_VFORK ||
	       stop >> 8 == PTRACE_EVENT_CLONE;
}

void start_tracer_release(struct start_tracer *tracer, pid_t tid)
{
	if (!find_tracee(tracer, tid))
		return;
	forget(tracer, tid);
	/* A main thread that has left before the others would never report. */
	if (trace(PTRACE_INTERRUPT, tid, 0) != 0 || proc_thread_has_left(tid))
		return;

	int stop = take_stop(tid, 0);

	if (stop > 0 && is_birth(stop))
		adopt_child(tracer, tid);
	trace(PTRACE_DETACH, tid, (uintptr_t)signal_of(stop));
}

static uint64_t find_relro(pid_t pid)
{
	struct elf_file *file CLEANUP(elf_file_free) =
		elf_file_open(open_regular(proc_path(pid, "exe").text), "", &(struct error){0});
	GElf_Phdr segment;

	for (int i = 0;
	     file && proc_auxiliary_value(pid, AT_BASE) && gelf_getphdr(file->elf, i, &segment);
	     i++)
		if (segment.p_type == PT_GNU_RELRO)
			return proc_auxiliary_value(pid, AT_ENTRY) - file->header.e_entry +
			       segment.p_vaddr;
	return 0;
}

/* A thread that calls exec takes the id of the main one. */
static bool begin_program(struct start_tracer *tracer, pid_t pid)
{
	unsigned long former = 0;

	trace(PTRACE_GETEVENTMSG, pid, (uintptr_t)&former);
	forget(tracer, (pid_t)former);
	forget(tracer, pid);

	enum program_fate fate = tracer->handlers.judge_program(tracer->handlers.context, pid);

	*VEC_ADD(tracer->tracees) =
		(struct tracee){pid, pid, fate == PROGRAM_IS_HELD ? IS_STARTING : IS_FOLLOWED,
				.relro = find_relro(pid)};
	return fate != PROGRAM_IS_LEFT;
}

/* Its registers can be changed, and put back, only at a stop on its way to user space. */
static bool hold(struct start_tracer *tracer, struct tracee *tracee)
{
	struct held_process held = {tracee->tid, .id_address = tracee->id_address};

	trace(PTRACE_INTERRUPT, held.pid, 0);
	trace(PTRACE_CONT, held.pid, 0);
	tracee->state = IS_FOLLOWED;

	int stop = take_stop(held.pid, 0);
	bool is_timed = stop < 0 || tracer->handlers.enter(tracer->handlers.context, &held);

	if (stop > 0 && signal_of(stop))
		held.lost_signals |= 1ULL << (stop - 1);
	for (int number = 1; number < _NSIG; number++)
		if (held.lost_signals >> (number - 1) & 1)
			kill(held.pid, number);
	return !is_timed;
}

static bool runs_privileged(const struct start_tracer *tracer, const struct tracee *tracee)
{
	char name[PATH_MAX] = "";
	int memory CLEANUP(close) = open(proc_path(tracee->tid, "mem").text, O_RDONLY | O_CLOEXEC);

	if (pread(memory, name, sizeof(name) - 1,
		  (off_t)tracee->call[1 + (*tracee->call == SYS_execveat)]) < 0)
		return true;

	char *path CLEANUP(free) =
		*name ? format_string("/proc/%d/%s/%s", tracee->tid, *name == '/' ? "root" : "cwd",
				      name)
		      : format_string("/proc/%d/fd/%d", tracee->tid, (int)tracee->call[1]);

	return tracer->handlers.is_privileged(tracer->handlers.context, path);
}

/* Returns whether to follow it further. */
static bool pass_call(struct start_tracer *tracer, struct tracee *tracee)
{
	struct __ptrace_syscall_info info = {0};
	const uint64_t *call = tracee->call;

	ptrace(PTRACE_GET_SYSCALL_INFO, tracee->tid, sizeof(info), &info);
	if (info.op == PTRACE_SYSCALL_INFO_ENTRY) {
		tracee->call[0] = info.entry.nr;
		for (size_t i = 1; i < COUNT_OF(tracee->call); i++)
			tracee->call[i] = info.entry.args[i - 1];
		if (*call == SYS_execve || *call == SYS_execveat)
			return !runs_privileged(tracer, tracee);
		return *call != SYS_ptrace && ++tracee->call_count < MOST_CALLS;
	}
	if (tracee->state != IS_STARTING)
		return true;
	if (*call == SYS_set_tid_address)
		tracee->id_address = call[1];
	if (*call == SYS_mprotect && call[3] == PROT_READ && tracee->relro - call[1] < call[2])
		tracee->relro = 0;
	return tracee->relro || !tracee->id_address || hold(tracer, tracee);
}

static void pass_stop(struct start_tracer *tracer, pid_t tid, int stop)
{
	bool is_expected = find_tracee(tracer, tid)->state == IS_EXPECTED;
	bool goes_on = true;

	if (stop >> 8 == PTRACE_EVENT_EXEC) {
		goes_on = begin_program(tracer, tid);
		is_expected = false;
	} else if (is_birth(stop)) {
		/* A program that has threads before it is set up is not one of libc's. */
		if (!is_expected)
			find_tracee(tracer, tid)->state = IS_FOLLOWED;
		adopt_child(tracer, tid);
		goes_on = !is_expected;
	} else if (stop == CALL_STOP) {
		goes_on = pass_call(tracer, find_tracee(tracer, tid));
	} else if (stop >> 8 == PTRACE_EVENT_STOP && (stop & 0xff) != SIGTRAP) {
		/* Job control works best with no tracer. */
		goes_on = false;
	}
	trace(!goes_on	    ? PTRACE_DETACH
	      : is_expected ? PTRACE_CONT
			    : PTRACE_SYSCALL,
	      tid, (uintptr_t)signal_of(stop));
	if (!goes_on)
		forget(tracer, tid);
}

void start_tracer_serve(struct start_tracer *tracer)
{
	struct signalfd_siginfo signal;

	while (read(tracer->fd, &signal, sizeof(signal)) > 0)
		continue;
	for (size_t i = 0; i < tracer->tracees.count;) {
		pid_t tid = tracer->tracees.items[i].tid;
		pid_t pid = tracer->tracees.items[i].pid;
		int stop = take_stop(tid, WNOHANG);

		/* Its exec is reported under the id of the main thread. */
		if (stop < 0 && !find_tracee(tracer, pid) &&
		    proc_read_restraints(pid).debugger == getpid())
			tracer->tracees.items[i].tid = pid;
		else if (stop < 0)
			forget(tracer, tid);
		else if (stop > 0)
			pass_stop(tracer, tid, stop);
		i += i < tracer->tracees.count && tracer->tracees.items[i].tid == tid;
	}
}

void start_tracer_free(struct start_tracer *tracer)
{
	while (tracer->tracees.count > 0)
		start_tracer_release(tracer, tracer->tracees.items->tid);
	VEC_FREE(tracer->tracees);
	if (tracer->fd >= 0)
		mask_child_signal(SIG_UNBLOCK);
	close_at_scope_end(&(int){TAKE_FD(tracer->fd)});
}
