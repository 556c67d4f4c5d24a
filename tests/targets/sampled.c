/* Usage: sampled split|family|waits|spans|hole|deep|forever */
#include <probe.h>
#include <pthread.h>
#include <stdbool.h>
#include <stdio.h>
#include <string.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#define KEPT __attribute__((noinline, used)) static
#define INLINED __attribute__((always_inline)) static inline

static volatile long sink;

static long cpu_ms(void)
{
	struct timespec now;

	clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
	return now.tv_sec * 1000 + now.tv_nsec / 1000000;
}

/* By the thread's own clock, so that a busy machine cannot shorten it. */
INLINED void burn(long ms)
{
	for (long end_ms = cpu_ms() + ms; cpu_ms() < end_ms;)
		for (int i = 0; i < 100000; i++)
			sink = i;
}

#define DEFINE_BURNER(name, ms)       \
	KEPT void *name(void *unused) \
	{                             \
		burn(ms);             \
		return NULL;          \
	}

DEFINE_BURNER(heavy, 300)
DEFINE_BURNER(light, 100)
DEFINE_BURNER(in_thread, 101)
DEFINE_BURNER(in_child, 102)
DEFINE_BURNER(outside, 103)

KEPT void napping(void)
{
	usleep(200000);
	sink++;
}

KEPT void *idling(void *unused)
{
	pause();
	return NULL;
}

KEPT void request(const char *kind)
{
	PROBE_SCOPE_LABEL(s, request, kind);
	if (*kind == 'h')
		heavy(NULL);
	else
		napping();
}

/* Most of its frame is never touched. */
KEPT void *roomy(void *unused)
{
	volatile char room[20000];

	room[0] = 1;
	heavy(NULL);
	return (void *)(long)room[0];
}

KEPT void descend(long depth)
{
	volatile char room[1024];

	room[0] = 0;
	if (depth > 0)
		descend(depth - 1);
	else
		light(NULL);
	sink += room[0];
}

static void run_thread(void *(*body)(void *))
{
	pthread_t thread;

	pthread_create(&thread, NULL, body, NULL);
	if (body != idling)
		pthread_join(thread, NULL);
}

static bool is(const char *mode, const char *name)
{
	return strcmp(mode, name) == 0;
}

int main(int argc, char **argv)
{
	const char *mode = argv[1];

	if (is(mode, "split") || is(mode, "waits"))
		heavy(NULL);
	if (is(mode, "split"))
		light(NULL);
	if (is(mode, "waits"))
		napping();
	if (is(mode, "hole"))
		run_thread(roomy);
	if (is(mode, "deep"))
		descend(100);
	if (is(mode, "child"))
		in_child(NULL);
	if (is(mode, "family")) {
		run_thread(in_thread);
		if (fork() == 0)
			execl("/proc/self/exe", argv[0], "child", NULL);
		wait(NULL);
	}
	if (is(mode, "spans") || is(mode, "forever"))
		run_thread(idling);
	for (int round = 0; is(mode, "forever") || (is(mode, "spans") && round == 0); round++) {
		outside(NULL);
		request("hot");
		request("nap");
	}
	puts(mode);
	return is(mode, "split") ? 3 : 0;
}
