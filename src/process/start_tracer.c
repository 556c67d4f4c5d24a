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
#include <string.h>
#include <sys/mman.h>
#include <sys/ptrace.h>
#include <sys/signalfd.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/files.h"
#include "base/text.h"
#include "elf/elf_file.h"
#include "process/proc.h"
#include "process/remote/cut_calls.h"

enum {
	CALL_STOP = SIGTRAP | 0x80,
	OPTIONS = PTRACE_O_TRACESYSGOOD | PTRACE_O_TRACEEXEC | PTRACE_O_TRACEFORK |
		  PTRACE_O_TRACEVFORK | PTRACE_O_TRACECLONE,
	/* A thread that makes more is no launcher, and must not be slowed any further. */
	MOST_CALLS = 10000,
	/* The kernel follows so many "#!" lines, of this length. */
	MOST_INTERPRETERS = 5,
	FIRST_LINE_BYTES = 256,
};

/* A parent of vfork cannot stop until its child has run a program. */
#define RELEASE_PATIENCE_NS (5 * NS_PER_SECOND)

struct tracee {
	pid_t tid;
	pid_t pid;
	enum {
		/* It has an agent, and is watched only until its next fork or exec. */
		IS_EXPECTED,
		/* It is timed, and is watched only through the exec that it has announced. */
		IS_AT_EXEC,
		IS_STARTING,
		IS_FOLLOWED,
		/* It was interrupted, to be let go. */
		IS_LEAVING,
	} state;
	struct call_memo last_call;
	bool is_in_call;
	unsigned call_count;
	uint64_t id_address;
	/* Of a dynamic program: the start of what is to be made read-only, until it is. */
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

bool start_tracer_await_exec(struct start_tracer *tracer, pid_t tid)
{
	if (find_tracee(tracer, tid))
		return true;
	if (!start_tracer_expect(tracer, tid))
		return false;
	VEC_LAST(tracer->tracees)->state = IS_AT_EXEC;
	return trace(PTRACE_INTERRUPT, tid, 0) == 0;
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
	/* After an exec by another thread, the kernel refuses all requests until this is done. */
	if (report.si_code == CLD_TRAPPED && report.si_status >> 8 == PTRACE_EVENT_EXEC)
		waitid(P_PID, (id_t)tid, &(siginfo_t){0}, WSTOPPED | WNOHANG | __WALL);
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

/* For a stop that an untraced thread would not have had, such as for a signal that it ignores. */
static void mend_last_call(const struct tracee *tracee)
{
	struct remote remote = {.memory_fd = -1};
	registers values;

	if (registers_read(tracee->tid, &values) &&
	    remote_open(&remote, tracee->pid, &(struct error){0}) == 0) {
		proc_mappings(tracee->pid, &remote.mappings);

		struct repeated_call repeated =
			mend_call(&remote, tracee->tid, &values, &tracee->last_call);

		shorten_time_out(&remote, tracee->tid, &values, &repeated);
	}
	remote_close(&remote);
}

/* For one that we have interrupted. False if it has not stopped for that yet. */
static bool let_go(struct start_tracer *tracer, pid_t tid, int flags)
{
	struct tracee *tracee = find_tracee(tracer, tid);
	bool has_left = proc_thread_has_left(tid);

	/* Its process cannot be reaped until we have taken its end. */
	if (has_left && tracee->state == IS_LEAVING) {
		tracee->state = IS_FOLLOWED;
		return false;
	}

	/* A main thread that has left before the others would never report. */
	int stop = has_left ? -1 : take_stop(tid, flags);

	/* A call can be mended only further on, where the kernel looks for signals. */
	if (stop == CALL_STOP && TAKE_LEAVING(tracee->is_in_call, false)) {
		trace(PTRACE_INTERRUPT, tid, 0);
		trace(PTRACE_CONT, tid, 0);
		return false;
	}
	if (stop == 0)
		return false;
	if (stop == (PTRACE_EVENT_STOP << 8 | SIGTRAP))
		mend_last_call(tracee);
	forget(tracer, tid);
	if (stop > 0 && is_birth(stop))
		adopt_child(tracer, tid);
	trace(PTRACE_DETACH, tid, (uintptr_t)signal_of(stop));
	return true;
}

void start_tracer_release(struct start_tracer *tracer, pid_t tid)
{
	if (find_tracee(tracer, tid) && trace(PTRACE_INTERRUPT, tid, 0) == 0)
		while (!let_go(tracer, tid, 0))
			continue;
	forget(tracer, tid);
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

/* A new string: the path by which we reach what the thread means by that name. */
static char *reachable_path(pid_t tid, int directory, const char *name)
{
	const char *own = text_after(name, "/dev/fd/") ? name + strlen("/dev/") : text_after(name, "/proc/self/") ?: text_after(name, "/proc/thread-self/");

	if (own)
		return format_string("/proc/%d/%s", tid, own);
	if (*name == '/' || directory == AT_FDCWD)
		return format_string("/proc/%d/%s/%s", tid, *name == '/' ? "root" : "cwd", name);
	return format_string("/proc/%d/fd/%d%s%s", tid, directory, *name ? "/" : "", name);
}

static bool runs_privileged(const struct start_tracer *tracer, const struct tracee *tracee)
{
	const struct system_call *call = &tracee->last_call.sample.call;
	bool is_at = call->number == SYS_execveat;
	char name[PATH_MAX] = "";
	int memory CLEANUP(close) = open(proc_path(tracee->tid, "mem").text, O_RDONLY | O_CLOEXEC);

	if (pread(memory, name, sizeof(name) - 1, (off_t)call->arguments[is_at]) < 0)
		return true;

	char *path CLEANUP(free) =
		reachable_path(tracee->tid, is_at ? (int)*call->arguments : AT_FDCWD, name);

	/* A script's own setuid bit counts for nothing, but its interpreter's does. */
	for (int depth = 0; depth < MOST_INTERPRETERS; depth++) {
		char line[FIRST_LINE_BYTES] = "";
		int fd CLEANUP(close) = open_regular(path);

		if (read(fd, line, sizeof(line) - 1) < 0 || sscanf(line, "#! %255s", name) != 1)
			break;
		free(TAKE_LEAVING(path, reachable_path(tracee->tid, AT_FDCWD, name)));
	}
	return tracer->handlers.is_privileged(tracer->handlers.context, path);
}

static bool give_up(const struct start_tracer *tracer, const struct tracee *tracee,
		    const char *reason)
{
	tracer->handlers.tell_of_loss(tracer->handlers.context, tracee->pid, reason);
	return false;
}

static bool is_exec(const struct system_call *call)
{
	return call->number == SYS_execve || call->number == SYS_execveat;
}

/* It is not held, since a kill of rust_perf during that would end it. */
static bool pass_mapping(struct start_tracer *tracer, const struct tracee *tracee)
{
	const uint64_t *arguments = tracee->last_call.sample.call.arguments;
	pid_t pid = tracee->pid;

	if (!(arguments[2] & PROT_EXEC) || (arguments[3] & MAP_ANONYMOUS) ||
	    !tracer->handlers.has_become_timed(tracer->handlers.context, pid))
		return true;
	VEC_FOR (other, tracer->tracees) {
		if (other->pid != pid || other == tracee)
			continue;
		other->state = IS_LEAVING;
		trace(PTRACE_INTERRUPT, other->tid, 0);
	}
	return false;
}

/* Returns whether to follow it further. */
static bool pass_call(struct start_tracer *tracer, struct tracee *tracee)
{
	struct __ptrace_syscall_info info = {0};
	struct system_call *call = &tracee->last_call.sample.call;
	const uint64_t *arguments = call->arguments;

	ptrace(PTRACE_GET_SYSCALL_INFO, tracee->tid, sizeof(info), &info);
	tracee->is_in_call = info.op == PTRACE_SYSCALL_INFO_ENTRY;
	if (tracee->is_in_call) {
		tracee->last_call = (struct call_memo){
			{tracee->tid, .call.number = (long)info.entry.nr,
			 .address = info.instruction_pointer, .stack_pointer = info.stack_pointer},
			monotonic_ns(),
			.waits = -1};
		memcpy(call->arguments, info.entry.args, sizeof(call->arguments));
		if (is_exec(call))
			return !runs_privileged(tracer, tracee);
		if (call->number == SYS_ptrace)
			return give_up(tracer, tracee, "uses ptrace itself");
		return ++tracee->call_count < MOST_CALLS ||
		       give_up(tracer, tracee, "makes many system calls");
	}
	if (tracee->state == IS_FOLLOWED && call->number == SYS_mmap)
		return pass_mapping(tracer, tracee);
	if (tracee->state != IS_STARTING)
		return tracee->state != IS_AT_EXEC || !is_exec(call);
	if (call->number == SYS_set_tid_address)
		tracee->id_address = *arguments;
	if (call->number == SYS_mprotect && arguments[2] == PROT_READ &&
	    tracee->relro - arguments[0] < arguments[1])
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
		goes_on = give_up(tracer, find_tracee(tracer, tid), "was stopped");
	} else if (signal_of(stop) && !proc_catches_signal(tid, stop)) {
		mend_last_call(find_tracee(tracer, tid));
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

		if (tracer->tracees.items[i].state == IS_LEAVING) {
			i += !let_go(tracer, tid, WNOHANG);
			continue;
		}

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

bool start_tracer_is_letting_go(const struct start_tracer *tracer)
{
	VEC_FOR (tracee, tracer->tracees)
		if (tracee->state == IS_LEAVING)
			return true;
	return false;
}

void start_tracer_free(struct start_tracer *tracer)
{
	int64_t deadline_ns = monotonic_ns() + RELEASE_PATIENCE_NS;

	VEC_FOR (tracee, tracer->tracees)
		trace(PTRACE_INTERRUPT, tracee->tid, 0);
	for (; tracer->tracees.count > 0 && monotonic_ns() < deadline_ns; sleep_ns(NS_PER_MS))
		for (size_t i = tracer->tracees.count; i-- > 0;)
			let_go(tracer, tracer->tracees.items[i].tid, WNOHANG);
	VEC_FREE(tracer->tracees);
	if (tracer->fd >= 0)
		mask_child_signal(SIG_UNBLOCK);
	close_at_scope_end(&(int){TAKE_FD(tracer->fd)});
}
