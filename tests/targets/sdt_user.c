/* Probes from sys/sdt.h, with their semaphores outside any .probes section. */
#define _SDT_HAS_SEMAPHORES 1 // NOLINT(bugprone-reserved-identifier)
#include <sys/sdt.h>

volatile unsigned short sdt_call__start_semaphore __attribute__((section(".data")));
volatile unsigned short sdt_call__end_semaphore __attribute__((section(".data")));

int main(void)
{
	for (int i = 0; i < 30; i++) {
		if (sdt_call__start_semaphore)
			STAP_PROBE1(sdt, call__start, i % 3);
		if (sdt_call__end_semaphore)
			STAP_PROBE(sdt, call__end);
	}
	return 0;
}
