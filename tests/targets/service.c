/* Usage: service CALLS GATE. When the file GATE is there, it makes calls of 1 ms and 10 ms, nine to
 * one. */
#include <probe.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

int main(int argc, char **argv)
{
	puts("ready");
	fflush(stdout);
	while (access(argv[2], F_OK) != 0)
		usleep(1000);
	for (long i = 0; i < strtol(argv[1], NULL, 10); i++) {
		PROBE_SCOPE_LABEL(shop, order,
				  i % 10 == 9 ? "</script><img src=x onerror=\"alert(1)\">\\\n"
					      : "quick");
		usleep(i % 10 == 9 ? 10000 : 1000);
	}
	return 0;
}
