/*
 * Preloaded into rust_perf: kills it before its DIE_AT_STEP-th step, which is a ptrace call, a
 * write, or the start of a helper. That dies with it, unless DIE_ALONE is set.
 */
#include <signal.h>
#include <stdarg.h>
#include <stdlib.h>
#include <sys/ptrace.h>
#include <sys/syscall.h>
#include <sys/time.h>
#include <unistd.h>

static pid_t first_pid;
static long steps_left;

__attribute__((constructor)) static void begin(void)
{
	const char *step = getenv("DIE_AT_STEP");

	first_pid = getpid();
	steps_left = step ? strtol(step, NULL, 10) : 0;
}

static void take_step(void)
{
	if (--steps_left != 0)
		return;
	kill(first_pid, SIGKILL);
	if (!getenv("DIE_ALONE"))
		kill(getpid(), SIGKILL);
	/* Until the kernel has marked its counts as left. */
	usleep(5000);
}

long ptrace(enum __ptrace_request request, ...)
{
	va_list arguments;

	va_start(arguments, request);

	pid_t tid = va_arg(arguments, pid_t);
	void *address = va_arg(arguments, void *);
	void *data = va_arg(arguments, void *);

	va_end(arguments);
	take_step();
	return syscall(SYS_ptrace, request, tid, address, data);
}

/* NOLINTBEGIN(readability-inconsistent-declaration-parameter-name): libc's are reserved. */
ssize_t pwrite(int fd, const void *bytes, size_t size, off_t offset)
{
	take_step();
	return syscall(SYS_pwrite64, fd, bytes, size, offset);
}

int setitimer(__itimer_which_t which, const struct itimerval *timer, struct itimerval *old)
{
	take_step();
	return (int)syscall(SYS_setitimer, which, timer, old);
}
/* NOLINTEND(readability-inconsistent-declaration-parameter-name) */
