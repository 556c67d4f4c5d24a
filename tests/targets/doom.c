/*
 * Preloaded into rust_perf: the process whose id is in the file "doomed" ends just before its
 * memory is first read, and so after its mappings were. The signal that leads to its end may
 * follow the id, and is else SIGKILL.
 */
#undef _FORTIFY_SOURCE
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

static void end_if_doomed(int fd)
{
	char line[32] = "";
	char *rest = line;
	char path[64];
	char opened[64] = "";
	FILE *file = fopen("doomed", "r");

	if (!file)
		return;

	pid_t pid = fgets(line, sizeof(line), file) ? (pid_t)strtol(line, &rest, 10) : 0;

	fclose(file);
	snprintf(path, sizeof(path), "/proc/self/fd/%d", fd);
	if (pid <= 0 || readlink(path, opened, sizeof(opened) - 1) < 0)
		return;
	snprintf(path, sizeof(path), "/proc/%d/mem", pid);
	if (strcmp(path, opened) != 0)
		return;

	struct pollfd end = {(int)syscall(SYS_pidfd_open, pid, 0), POLLIN, 0};

	kill(pid, (int)strtol(rest, NULL, 10) ?: SIGKILL);
	poll(&end, 1, -1);
	close(end.fd);
	unlink("doomed");
}

/* NOLINTNEXTLINE(readability-inconsistent-declaration-parameter-name): libc's are reserved. */
ssize_t pread(int fd, void *bytes, size_t size, off_t offset)
{
	end_if_doomed(fd);
	return syscall(SYS_pread64, fd, bytes, size, offset);
}
