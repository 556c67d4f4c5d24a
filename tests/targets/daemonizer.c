/*
 * Usage: daemonizer fork|twice|exec|user|secret|helper|grouped|restart
 * Ends at once with the status 3, and leaves a daemon that has closed all its descriptors. That
 * writes its id to the file "pid", waits for the file "gate", and makes 100 calls of a millisecond.
 *
 *	twice	the daemon is the child of a child
 *	exec	and runs the program afresh
 *	user	it becomes the user nobody
 *	secret	it lets nobody look into it
 *	helper	the calls are made first, and what is left behind is only `sleep`
 *	grouped	it stays in the process group
 *	restart	after 0.65 s it runs ./wrapper, a copy with no probes, which runs it again 0.3 s
 *later
 */
#include <probe.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/prctl.h>
#include <time.h>
#include <unistd.h>

enum { NOBODY = 65534, STATUS = 3 };

static long cpu_us(void)
{
	struct timespec now;

	clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
	return now.tv_sec * 1000000 + now.tv_nsec / 1000;
}

__attribute__((noinline)) static void serve_request(void)
{
	PROBE_SCOPE(daemon, request);
	for (long end_us = cpu_us() + 1000; cpu_us() < end_us;)
		for (volatile int i = 0; i < 10000; i++)
			continue;
}

static void serve(void)
{
	for (int i = 0; i < 100; i++)
		serve_request();
}

static void tell_id(void)
{
	FILE *file = fopen("pid", "w");

	fprintf(file, "%d\n", getpid());
	fclose(file);
}

/* The alarm outlasts an exec, so a slow one does not lengthen the wait. */
static void restart(const char *mode, const char *path)
{
	sigset_t alarms;

	sigemptyset(&alarms);
	sigaddset(&alarms, SIGALRM);
	if (strcmp(mode, "wrap") == 0) {
		sigwaitinfo(&alarms, NULL);
		execl(path, path, "again", NULL);
	}
	usleep(650000);
	sigprocmask(SIG_BLOCK, &alarms, NULL);
	ualarm(300000, 0);
	execl("./wrapper", path, "wrap", NULL);
}

int main(int argc, char **argv)
{
	const char *mode = argv[1];

	if (strcmp(mode, "wrap") == 0)
		restart(mode, argv[0]);
	if (strcmp(mode, "helper") == 0)
		serve();
	if (strcmp(mode, "again") != 0 && fork())
		return STATUS;
	if (strcmp(mode, "grouped") != 0)
		setsid();
	if ((strcmp(mode, "twice") == 0 || strcmp(mode, "exec") == 0) && fork())
		return 0;
	close_range(0, ~0U, 0);
	if (strcmp(mode, "exec") == 0)
		execl(argv[0], argv[0], "again", NULL);
	if (strcmp(mode, "restart") == 0)
		restart(mode, argv[0]);
	if (strcmp(mode, "secret") == 0)
		prctl(PR_SET_DUMPABLE, 0);
	if (strcmp(mode, "user") == 0 && (setgid(NOBODY) != 0 || setuid(NOBODY) != 0))
		return 1;
	tell_id();
	if (strcmp(mode, "helper") == 0)
		execlp("sleep", "sleep", "600", NULL);
	while (access("gate", F_OK) != 0)
		usleep(1000);
	serve();
	return 0;
}
