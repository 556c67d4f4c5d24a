#include "base/stop.h"

#include <poll.h>
#include <signal.h>
#include <sys/param.h>
#include <sys/time.h>

#include "base/clock.h"
#include "base/memory.h"

/* Signal handlers can reach nothing but globals. */
static volatile int64_t first_request_ns;
static volatile int first_signal;
static volatile bool is_preparing;
static void (*volatile last_words)(void);
static sigset_t changed;
static sigset_t ignored_at_start;

static void on_fatal_signal(int number)
{
	if (last_words)
		last_words();
	signal(number, SIG_DFL);
	raise(number);
}

static void on_end_of_grace(int unused)
{
	on_fatal_signal(first_signal);
}

/* A preparation that is nearly done still leads to a clean end, with results. */
static void begin_grace(void)
{
	enum { GRACE_US = 600000 };

	signal(SIGALRM, on_end_of_grace);
	setitimer(ITIMER_REAL, &(struct itimerval){.it_value = {0, GRACE_US}}, NULL);
}

static void on_stop_signal(int number)
{
	int64_t now_ns = monotonic_ns();

	/* `timeout` and terminals can deliver one request twice in quick succession. */
	if (!first_request_ns) {
		first_signal = number;
		first_request_ns = now_ns;
		if (is_preparing)
			begin_grace();
	} else if (now_ns - first_request_ns > NS_PER_SECOND) {
		on_fatal_signal(number);
	}
}

static void set_handler(int number, void (*handler)(int))
{
	struct sigaction action = {.sa_handler = handler, .sa_flags = SA_RESTART};
	struct sigaction before;

	if (sigismember(&changed, number) || sigaction(number, &action, &before) != 0)
		return;
	sigaddset(&changed, number);
	if (before.sa_handler == SIG_IGN)
		sigaddset(&ignored_at_start, number);
}

void ignore_write_signals(void)
{
	set_handler(SIGPIPE, SIG_IGN);
	set_handler(SIGXFSZ, SIG_IGN);
}

void catch_stop_signals(void)
{
	set_handler(SIGINT, on_stop_signal);
	set_handler(SIGTERM, on_stop_signal);
	set_handler(SIGHUP, on_stop_signal);
	/* nohup asks us to outlive the terminal. */
	if (sigismember(&ignored_at_start, SIGHUP))
		signal(SIGHUP, SIG_IGN);
	/* If it stayed ignored, the kernel would discard a launched command's status. */
	set_handler(SIGCHLD, SIG_DFL);
}

void begin_preparation(void)
{
	is_preparing = true;
	if (stop_is_requested())
		begin_grace();
}

void end_preparation(void)
{
	is_preparing = false;
	setitimer(ITIMER_REAL, &(struct itimerval){0}, NULL);
}

void release_stop_signals(void)
{
	static const int numbers[] = {SIGINT, SIGTERM, SIGHUP};

	for (size_t i = 0; i < COUNT_OF(numbers); i++)
		signal(numbers[i], sigismember(&ignored_at_start, numbers[i]) ? SIG_IGN : SIG_DFL);
}

void before_sudden_exit(void (*tidy)(void))
{
	static const int numbers[] = {SIGQUIT, SIGABRT, SIGSEGV, SIGBUS, SIGFPE,
				      SIGILL,  SIGUSR1, SIGUSR2, SIGALRM};

	last_words = tidy;
	for (size_t i = 0; i < COUNT_OF(numbers); i++)
		set_handler(numbers[i], on_fatal_signal);
}

bool stop_is_requested(void)
{
	return first_request_ns != 0;
}

int64_t stop_request_ns(void)
{
	return first_request_ns;
}

void restore_signals(void)
{
	for (int number = 1; number < NSIG; number++)
		if (sigismember(&changed, number) == 1)
			signal(number, sigismember(&ignored_at_start, number) ? SIG_IGN : SIG_DFL);
}

void wait_for_input(const int *fds, size_t count, int64_t deadline_ns)
{
	struct pollfd *polled CLEANUP(free) = allocate(count, sizeof(*polled));
	sigset_t before;

	for (size_t i = 0; i < count; i++)
		polled[i] = (struct pollfd){.fd = fds[i], .events = POLLIN};

	/* Blocked between the check and the sleep, so that no request slips through. */
	sigprocmask(SIG_BLOCK, &changed, &before);
	if (!stop_is_requested()) {
		int64_t left_ns = deadline_ns - monotonic_ns();
		struct timespec timeout = timespec_of(MAX(left_ns, 0));

		/* The kernel lets a poll run late by a thousandth of its length. */
		if (left_ns > 100 * NS_PER_MS)
			timeout = timespec_of(left_ns - left_ns / 100);
		ppoll(polled, count, &timeout, &before);
	}
	sigprocmask(SIG_SETMASK, &before, NULL);
}
