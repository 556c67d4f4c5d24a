#include "process/remote/helper.h"

#include <errno.h>
#include <sched.h>
#include <signal.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/time.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/clock.h"
#include "process/remote/stops.h"

enum { STACK_BYTES = 1 << 20, TICK_US = 5000, MOST_TICKS = 60 * 1000000 / TICK_US };

struct job {
	helper_work *work;
	void *context;
	struct error *err;
	int result;
	bool is_done;
};

static volatile sig_atomic_t ticks;

/* If rust_perf was killed while one of its threads held a lock, we might wait for ever. */
static void on_tick(int number)
{
	int cause = errno;

	if (++ticks > MOST_TICKS)
		_exit(1);
	stops_reap_the_dead();
	errno = cause;
}

static int help(void *argument)
{
	struct job *job = argument;
	sigset_t others;

	ticks = 0;
	sigfillset(&others);
	sigdelset(&others, SIGALRM);
	sigaction(SIGALRM, &(struct sigaction){.sa_handler = on_tick}, NULL);
	sigprocmask(SIG_SETMASK, &others, NULL);
	setpgid(0, 0);
	prctl(PR_SET_NAME, "patch helper");
	setitimer(ITIMER_REAL, &(struct itimerval){{0, TICK_US}, {0, TICK_US}}, NULL);
	job->result = job->work(job->context, job->err);
	job->is_done = true;
	return 0;
}

int run_in_helper(helper_work *work, void *context, struct error *err)
{
	static const char last_words[] =
		"rust_perf: its helper was killed\n  the target is unharmed; the next attach cleans up\n";
	char *stack CLEANUP(free) = checked(malloc(STACK_BYTES));
	struct job job = {work, context, .err = err};
	sigset_t all;
	sigset_t before;

	sigfillset(&all);
	sigprocmask(SIG_SETMASK, &all, &before);

	pid_t helper = clone(help, stack + STACK_BYTES, CLONE_VM | CLONE_VFORK | CLONE_FILES, &job);

	if (helper > 0)
		waitpid(helper, NULL, __WALL);
	sigprocmask(SIG_SETMASK, &before, NULL);
	if (helper < 0)
		return fail_with(err, "raise the limit on processes (ulimit -u)",
				 "cannot start a helper: %s", strerror(errno));
	/* It may have left our memory in any state. */
	if (!job.is_done)
		_exit(write(STDERR_FILENO, last_words, sizeof(last_words) - 1) != 0);
	return job.result;
}
