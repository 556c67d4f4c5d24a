#include "process/remote/helper.h"

#include <errno.h>
#include <sched.h>
#include <signal.h>
#include <string.h>
#include <sys/param.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/time.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/stop.h"
#include "process/remote/stops.h"

#define PATIENCE_NS NS_PER_SECOND
/* After Ctrl-C: for all waits together, and for each that comes later still. */
#define LAST_PATIENCE_NS (500 * NS_PER_MS)
#define LEAST_PATIENCE_NS (20 * NS_PER_MS)

enum { FEWEST_LOOKS = 20, FEWEST_LAST_LOOKS = 2 };
enum { STACK_BYTES = 1 << 20, TICK_US = 5000, MOST_TICKS = 30 * 1000000 / TICK_US };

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
	stops_forget_all();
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

	pid_t helper = clone(help, stack + STACK_BYTES, CLONE_VM | CLONE_FILES, &job);
	sigset_t meanwhile;

	/* It shares our errno and all else of this thread, so we only wait, and note a Ctrl-C. */
	sigdelset(&all, SIGINT);
	sigdelset(&all, SIGTERM);
	sigdelset(&all, SIGHUP);
	sigorset(&meanwhile, &before, &all);
	sigprocmask(SIG_SETMASK, &meanwhile, NULL);
	if (helper > 0)
		syscall(SYS_wait4, helper, NULL, __WALL, NULL);
	sigprocmask(SIG_SETMASK, &before, NULL);
	if (helper < 0)
		return fail_with(err, "raise the limit on processes (ulimit -u)",
				 "cannot start a helper: %s", strerror(errno));
	/* It may have left our memory in any state. */
	if (!job.is_done)
		_exit(write(STDERR_FILENO, last_words, sizeof(last_words) - 1) != 0);
	return job.result;
}

int64_t helper_deadline_ns(int64_t since_ns)
{
	return stop_is_requested()
		       ? MAX(stop_request_ns() + LAST_PATIENCE_NS, since_ns + LEAST_PATIENCE_NS)
		       : since_ns + PATIENCE_NS;
}

bool has_waited_enough(int64_t since_ns, size_t looks)
{
	return monotonic_ns() > helper_deadline_ns(since_ns) &&
	       looks >= (stop_is_requested() ? FEWEST_LAST_LOOKS : FEWEST_LOOKS);
}
