/*
 * Usage: launcher thread|spawn|late|waiting|at PROGRAM [ARGUMENT...]
 * Runs a program in one of the ways that are awkward for a tracer. It calls `steady` once first.
 */
#include <fcntl.h>
#include <pthread.h>
#include <spawn.h>
#include <stdio.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

__attribute__((noipa)) static int steady(void)
{
	return getppid() > 0;
}

static void *run(void *command)
{
	execvp(*(char **)command, command);
	_exit(127);
}

int main(int argc, char **argv)
{
	char **command = argv + 2;
	pthread_t thread;
	pid_t child;

	if (argc < 3 || !steady())
		return 2;
	if (strcmp(argv[1], "thread") == 0) {
		pthread_create(&thread, NULL, run, command);
		pthread_join(thread, NULL);
	} else if (strcmp(argv[1], "spawn") == 0) {
		for (int i = 0; i < 2; i++)
			if (posix_spawn(&child, *command, NULL, NULL, command, environ) == 0)
				wait(NULL);
	} else if (strcmp(argv[1], "late") == 0) {
		/* NOLINTNEXTLINE(clang-analyzer-security.insecureAPI.vfork) */
		if (vfork() == 0) {
			usleep(500000); /* NOLINT(clang-analyzer-unix.Vfork) */
			run(command);
		}
	} else if (strcmp(argv[1], "waiting") == 0) {
		if (fork() == 0) {
			usleep(50000);
			_exit(0);
		}
		printf("%d\n", epoll_wait(epoll_create1(0), &(struct epoll_event){0}, 1, 300));
		fflush(stdout);
		run(command);
	} else {
		int directory = open("elsewhere", O_PATH);

		syscall(SYS_execveat, directory, *command, command, environ, 0);
	}
	return wait(NULL) == 0;
}
