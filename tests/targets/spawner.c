/*
 * Usage: spawner vfork|spawn|clone|concurrent
 * Inside one span, makes three children that share its memory, and prints its pid to standard
 * error. Each child makes 5 calls and leaves that span open, and the parent makes 10 after each.
 * With `spawn` the children are libc's, and call only dup2, which the parent does once.
 */
#include <probe.h>
#include <sched.h>
#include <spawn.h>
#include <stdio.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

int step(int value);

__attribute__((noinline)) int step(int value)
{
	PROBE(spawner, work__start);
	PROBE(spawner, work__end);
	return value + 1;
}

static int work(int count)
{
	int sum = 0;

	while (sum < count)
		sum = step(sum);
	return sum;
}

static int run_child(void *unused)
{
	PROBE(spawner, outer__start);
	_exit(work(5));
}

static void make_child(const char *way)
{
	static char stack[1 << 16] __attribute__((aligned(16)));
	posix_spawn_file_actions_t actions;

	/* NOLINTBEGIN(clang-analyzer-unix.Vfork,clang-analyzer-security.insecureAPI.vfork) */
	if (strcmp(way, "vfork") == 0) {
		if (vfork() == 0)
			run_child(NULL);
	} else if (strcmp(way, "spawn") == 0) {
		posix_spawn_file_actions_init(&actions);
		posix_spawn_file_actions_adddup2(&actions, 1, 9);
		posix_spawnp(NULL, "true", &actions, NULL, (char *[]){"true", NULL}, environ);
	} else {
		clone(run_child, stack + sizeof(stack),
		      CLONE_VM | SIGCHLD | (strcmp(way, "clone") == 0 ? CLONE_VFORK : 0), NULL);
	}
	/* NOLINTEND(clang-analyzer-unix.Vfork,clang-analyzer-security.insecureAPI.vfork) */
}

int main(int argc, char **argv)
{
	fprintf(stderr, "%d\n", getpid());
	PROBE(spawner, outer__start);
	for (int i = 0, status; i < 3; i++) {
		make_child(argv[1]);
		work(10);
		wait(&status);
		printf("%d\n", status);
	}
	PROBE(spawner, outer__end);
	return dup2(1, 9) != 9;
}
