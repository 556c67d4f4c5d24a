#include "process/hold.h"

#include <signal.h>
#include <stddef.h>
#include <stdint.h>
#include <sys/mman.h>
#include <sys/ptrace.h>
#include <sys/syscall.h>
#include <sys/wait.h>

enum { SYSCALL_STOP = SIGTRAP | 0x80 };

static long trace(enum __ptrace_request request, pid_t pid, uintptr_t data)
{
	return ptrace(request, pid, NULL, (void *)data);
}

bool hold_begin(pid_t pid)
{
	return trace(PTRACE_SEIZE, pid, PTRACE_O_TRACEEXEC | PTRACE_O_TRACESYSGOOD) == 0;
}

/* Returns the stop's status, or -1 if the child has ended. */
static int wait_for_stop(pid_t pid)
{
	siginfo_t info = {0};
	int status;

	if (waitid(P_PID, (id_t)pid, &info, WEXITED | WSTOPPED | WNOWAIT) != 0 ||
	    info.si_code != CLD_TRAPPED || waitpid(pid, &status, 0) != pid)
		return -1;
	return status;
}

void hold_until_done(pid_t pid, const struct start_up_hold *hold)
{
	bool is_protecting = false;

	for (int status; (status = wait_for_stop(pid)) >= 0; trace(PTRACE_SYSCALL, pid, 0)) {
		struct __ptrace_syscall_info call = {0};

		if (status >> 16 == PTRACE_EVENT_EXEC)
			continue;
		/* A signal is the program's business, and ends the hold. */
		if (WSTOPSIG(status) != SYSCALL_STOP) {
			trace(PTRACE_DETACH, pid, status >> 16 ? 0 : (uintptr_t)WSTOPSIG(status));
			return;
		}
		if (is_protecting && hold->is_done(hold->context)) {
			trace(PTRACE_DETACH, pid, 0);
			return;
		}
		ptrace(PTRACE_GET_SYSCALL_INFO, pid, sizeof(call), &call);
		is_protecting = call.op == PTRACE_SYSCALL_INFO_ENTRY &&
				call.entry.nr == SYS_mprotect && call.entry.args[2] == PROT_READ;
	}
}
