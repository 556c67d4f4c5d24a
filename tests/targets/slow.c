/* Usage: slow planted|moved|deep|deadlock|many|reads */
#include <probe.h>
#include <pthread.h>
#include <stdio.h>
#include <string.h>
#include <sys/random.h>
#include <time.h>
#include <unistd.h>

#define KEPT __attribute__((noinline)) static

static pthread_mutex_t locks[2] = {PTHREAD_MUTEX_INITIALIZER, PTHREAD_MUTEX_INITIALIZER};
static pthread_barrier_t barrier;
static volatile long sink;
static char random_bytes[100000];

/* By the thread's own clock, so that a busy machine cannot shorten it. */
static void spin_ms(long ms)
{
	struct timespec now;
	long end_ms = 0;

	do {
		clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
		end_ms = end_ms ? end_ms : now.tv_sec * 1000 + now.tv_nsec / 1000000 + ms + 1;
	} while (now.tv_sec * 1000 + now.tv_nsec / 1000000 < end_ms);
}

static void *hold_lock(void *unused)
{
	pthread_mutex_lock(&locks[0]);
	pthread_barrier_wait(&barrier);
	usleep(400000);
	pthread_mutex_unlock(&locks[0]);
	return NULL;
}

KEPT void request(long id, const char *kind)
{
	PROBE_SCOPE_LABEL(s, request, kind, id, -2.5);
	for (int i = 0; strcmp(kind, "sleep") == 0 && i < 3; i++) {
		PROBE_SCOPE(s, query);
		usleep(100000);
	}
	if (strcmp(kind, "spin") == 0)
		spin_ms(300);
	for (int i = 0; strcmp(kind, "read") == 0 && i < 300; i++)
		sink += getrandom(random_bytes, sizeof(random_bytes), 0);
	if (strcmp(kind, "nap") == 0)
		usleep((useconds_t)id * 1000);
	pthread_mutex_lock(&locks[0]);
	pthread_mutex_unlock(&locks[0]);
}

KEPT void sleeper(long id)
{
	request(id, "sleep");
	sink++;
}
KEPT void spinner(long id)
{
	request(id, "spin");
	sink++;
}

KEPT void waiter(long id)
{
	pthread_t holder;

	pthread_create(&holder, NULL, hold_lock, NULL);
	pthread_barrier_wait(&barrier);
	request(id, "lock");
	sink++;
}

KEPT void descend(long depth)
{
	volatile char room[1024];

	room[0] = 0;
	if (depth > 0)
		descend(depth - 1);
	else
		request(50, "nap");
	sink += room[0];
}

static void *end_request(void *unused)
{
	usleep(50000);
	PROBE(s, moved__end, 7);
	return NULL;
}

static void *take_both(void *first)
{
	PROBE_SCOPE(s, transfer, (long)first);
	pthread_mutex_lock(&locks[first != NULL]);
	pthread_barrier_wait(&barrier);
	pthread_mutex_lock(&locks[first == NULL]);
	return NULL;
}

int main(int argc, char **argv)
{
	pthread_t other;

	pthread_barrier_init(&barrier, NULL, 2);
	if (strcmp(argv[1], "planted") == 0) {
		for (long id = 0; id < 100000; id++)
			request(id, "quick");
		sleeper(-1);
		spinner(-2);
		waiter(-3);
	} else if (strcmp(argv[1], "many") == 0) {
		for (long ms = 20; ms < 32; ms++)
			request(ms == 25 ? 200 : ms, "nap");
	} else if (strcmp(argv[1], "reads") == 0) {
		request(1, "read");
	} else if (strcmp(argv[1], "deep") == 0) {
		descend(100);
	} else if (strcmp(argv[1], "moved") == 0) {
		PROBE(s, moved__start, 7);
		pthread_create(&other, NULL, end_request, NULL);
		pthread_join(other, NULL);
	} else {
		pthread_create(&other, NULL, take_both, (void *)1);
		take_both(NULL);
	}
	return 0;
}
