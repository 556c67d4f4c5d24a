/* Starts a span at each of the last 18 bytes of a page. */
#include <probe.h>

#define START_AT(gap)                                                        \
	__asm__ volatile("jmp 1f; .balign 4096; .skip 4096 - " #gap "; 1:"); \
	PROBE(page, edge__start);                                            \
	PROBE(page, edge__end);
#define THREE(a, b, c) START_AT(a) START_AT(b) START_AT(c)

int main(void)
{
	THREE(1, 2, 3);
	THREE(4, 5, 6);
	THREE(7, 8, 9);
	THREE(10, 11, 12);
	THREE(13, 14, 15);
	THREE(16, 17, 18);
	return 0;
}
