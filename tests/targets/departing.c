/* Makes a slow call, and at once does what the first argument says: exit, fork or exec the rest. */
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "probe.h"

#ifndef CALLER
#define CALLER first_caller
#endif

static volatile int sink;

__attribute__((noinline)) static void CALLER(void)
{
	PROBE(d, call__start);
	usleep(30000);
	PROBE(d, call__end);
	sink++;
}

int main(int count, char **arguments)
{
	if (strcmp(arguments[1], "fork") == 0 && fork() > 0)
		return wait(NULL) < 0;
	CALLER();
	if (count > 2)
		execv(arguments[2], arguments + 2);
	_exit(0);
}
