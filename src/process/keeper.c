#include "process/keeper.h"

#include <sched.h>
#include <signal.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

pid_t keeper_start(const char *name, int death_signal, keeper_work *work, void *context)
{
	pid_t tracer = getpid();
	sigset_t all;
	sigset_t before;

	sigfillset(&all);
	sigprocmask(SIG_SETMASK, &all, &before);

	pid_t keeper = (pid_t)syscall(SYS_clone, CLONE_FILES, 0, 0, 0, 0);

	if (keeper == 0) {
		setsid();
		prctl(PR_SET_NAME, name);
		prctl(PR_SET_PDEATHSIG, death_signal);
		work(context, tracer);
		_exit(0);
	}
	sigprocmask(SIG_SETMASK, &before, NULL);
	return keeper;
}

void keeper_stop(pid_t keeper)
{
	if (keeper <= 0)
		return;
	kill(keeper, SIGKILL);
	waitpid(keeper, NULL, __WALL);
}
