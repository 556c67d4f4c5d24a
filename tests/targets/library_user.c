/* Usage: library_user CALLS [GATE]    It has no probes of its own, and is linked with library.c. */
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

void library_work(long count);

int main(int argc, char **argv)
{
	puts("ready");
	fflush(stdout);
	while (argc > 2 && access(argv[2], F_OK) != 0)
		usleep(1000);
	library_work(strtol(argv[1], NULL, 10));
	return 0;
}
