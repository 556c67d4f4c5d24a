/*
 * The main of the program whose functions large.awk writes. It says "ready", and then calls a few
 * of them each millisecond until it is killed.
 */
#include <stdio.h>
#include <unistd.h>

enum { CALL_DEPTH = 4 };

/* Every hundredth function, as in a vtable, and then NULL. */
extern long (*const entry_points[])(long depth);

int main(void)
{
	puts("ready");
	fflush(stdout);
	for (size_t next = 0;; next = entry_points[next + 1] ? next + 1 : 0) {
		entry_points[next](CALL_DEPTH);
		usleep(1000);
	}
}
