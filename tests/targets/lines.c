/* Usage: lines slow|mixed. The tests find a line by the comment at its end. */
#include <probe.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#define KEPT __attribute__((noinline, used)) static
#define INLINED __attribute__((always_inline)) static inline

static volatile long sink;

KEPT long cpu_us(void)
{
	struct timespec now;

	clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
	return now.tv_sec * 1000000 + now.tv_nsec / 1000;
}

/* A macro, so that the time is that of the line which has it. It goes by the thread's own clock. */
#define BURN(ms)                                                      \
	for (long end_us = cpu_us() + (ms)*1000L; cpu_us() < end_us;) \
		for (int i = 0; i < 50000; i++)                       \
	sink = i

KEPT void handle(int is_slow)
{
	BURN(4);	    /* usual */
	BURN(is_slow * 40); /* guilty */
	BURN(is_slow * 20); /* accomplice */
}

KEPT void spread(void)
{
	BURN(4);
	BURN(4);
	BURN(4);
	BURN(4);
	BURN(4);
	BURN(4);
	BURN(4);
	BURN(4);
	BURN(4);
	BURN(4);
	BURN(4);
	BURN(4);
	BURN(4);
	BURN(4);
	BURN(4);
	BURN(4);
}

INLINED void inlined(void)
{
	BURN(30); /* inside */
}

KEPT void recurse(int depth)
{
	if (depth > 0)
		recurse(depth - 1); /* recursing */
	else
		BURN(30); /* bottom */
	sink++;
}

KEPT void serve(const char *kind)
{
	PROBE_SCOPE_LABEL(l, request, kind);
	if (*kind == 'r') {
		BURN(60); /* reading <script>alert(1)</script> */
		return;
	}
	inlined();	/* inlining */
	recurse(5);	/* calling */
	usleep(100000); /* sleeping */
	sink++;
}

int main(int argc, char **argv)
{
	if (strcmp(argv[1], "mixed") == 0) {
		serve("read");
		serve("write");
		return 0;
	}
	for (int i = 0; i < 10; i++)
		handle(i == 9);
	spread();
	return 0;
}
