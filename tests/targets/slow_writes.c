/* Preloaded into rust_perf: lets its target run before each of the first SLOW_WRITES writes to it.
 */
#include <stdlib.h>
#include <sys/syscall.h>
#include <unistd.h>

ssize_t pwrite(int fd, const void *buf, size_t n, off_t offset)
{
	static long count;

	if (count++ < strtol(getenv("SLOW_WRITES") ?: "0", NULL, 10))
		usleep(2000);
	return syscall(SYS_pwrite64, fd, buf, n, offset);
}
