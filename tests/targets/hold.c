/* Preloaded by tests/attached: holds a program before main, under a name to attach by. */
#include <stdlib.h>
#include <sys/prctl.h>
#include <unistd.h>

__attribute__((constructor)) static void hold(void)
{
	const char *gate = getenv("HELD_UNTIL");
	char name[16];

	prctl(PR_GET_NAME, name);
	prctl(PR_SET_NAME, getenv("HELD_AS"));
	while (gate && access(gate, F_OK) != 0)
		usleep(2000);
	prctl(PR_SET_NAME, name);
	unsetenv("LD_PRELOAD");
}
