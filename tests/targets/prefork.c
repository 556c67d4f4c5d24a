/*
 * Usage: prefork serve WORKERS    a master that obeys the words which it reads from "commands"
 *        prefork calls N [CGROUP] makes calls, after it has moved itself to that directory
 *        prefork into CGROUP N    has a child that begins there make them
 */
#include <fcntl.h>
#include <linux/sched.h>
#include <probe.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

static int jobs[2];
static int answers[2];

__attribute__((noinline)) static void prefork_request(void)
{
	PROBE_SCOPE(prefork, request);
}

static void make_calls(long count)
{
	while (count-- > 0)
		prefork_request();
}

__attribute__((noinline)) static void prefork_burn(void)
{
	for (clock_t start = clock(); clock() - start < CLOCKS_PER_SEC / 25;)
		for (volatile int i = 0; i < 10000; i++)
			continue;
}

/* It waits for its next job only once all have had theirs, so each worker gets one. */
static void work(int turns_fd)
{
	close(jobs[1]);
	for (char job; read(jobs[0], &job, 1) == 1;) {
		if (job == 'b')
			prefork_burn();
		else
			make_calls(100);
		if (write(answers[1], &job, 1) != 1 || read(turns_fd, &job, 1) != 1)
			_exit(1);
	}
	_exit(0);
}

static void give_jobs(char job, long workers, const int *turn_fds)
{
	for (long i = 0; i < workers; i++)
		if (write(jobs[1], &job, 1) != 1 || read(answers[0], &job, 1) != 1)
			exit(1);
	for (long i = 0; i < workers; i++)
		if (write(turn_fds[i], &job, 1) != 1)
			exit(1);
}

/* Returns true in the child. The parent waits for its end. */
static int is_child(void)
{
	pid_t child = fork();

	return child == 0 || waitpid(child, NULL, 0) < 0;
}

static void obey(const char *word, char *program)
{
	if (strcmp(word, "call") == 0) {
		make_calls(1);
	} else if (strcmp(word, "grandchild") == 0 && is_child()) {
		if (is_child())
			make_calls(10);
		_exit(0);
	} else if (strcmp(word, "reload") == 0 && fork() != 0) {
		_exit(0);
#ifndef NEVER_EXECS
	} else if (strcmp(word, "exec") == 0 && is_child()) {
		execl(program, program, "calls", "1000", NULL);
#endif
	}
}

static int serve(long workers, char *program)
{
	FILE *commands = fopen("commands", "r+e");
	int turn_fds[16] = {0};
	int turns[2];

	if (!commands || workers > 16 || pipe(jobs) != 0 || pipe(answers) != 0)
		return 1;
	for (long i = 0; i < workers && pipe(turns) == 0; i++) {
		if (fork() == 0)
			work(turns[0]);
		turn_fds[i] = turns[1];
	}
	dprintf(1, "ready\n");
	for (char word[16]; fscanf(commands, "%15s", word) == 1 && strcmp(word, "quit") != 0;) {
		if (strcmp(word, "work") == 0 || strcmp(word, "burn") == 0)
			give_jobs(*word, workers, turn_fds);
		obey(word, program);
		dprintf(1, "%s\n", word);
	}
	close(jobs[1]);
	for (int status; wait(&status) > 0;)
		if (status != 0)
			return 1;
	dprintf(1, "quit\n");
	return 0;
}

static int start_in(const char *cgroup, long count)
{
	struct clone_args how = {.flags = CLONE_INTO_CGROUP,
				 .exit_signal = SIGCHLD,
				 .cgroup = (unsigned)open(cgroup, O_RDONLY)};
	long child = syscall(SYS_clone3, &how, sizeof(how));

	if (child == 0)
		make_calls(count);
	return child != 0 && wait(NULL) < 0;
}

int main(int argc, char **argv)
{
	if (strcmp(argv[1], "serve") == 0)
		return serve(strtol(argv[2], NULL, 10), argv[0]);
	if (strcmp(argv[1], "into") == 0)
		return start_in(argv[2], strtol(argv[3], NULL, 10));
	if (argc > 3 && (chdir(argv[3]) != 0 || write(open("cgroup.procs", O_WRONLY), "0", 1) != 1))
		return 1;
	make_calls(strtol(argv[2], NULL, 10));
	return 0;
}
