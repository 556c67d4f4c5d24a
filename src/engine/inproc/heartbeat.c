#include "engine/inproc/heartbeat.h"

#include <fcntl.h>
#include <pthread.h>
#include <semaphore.h>
#include <signal.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/memory.h"

enum { BEAT_STACK_BYTES = 128 * 1024 };

struct heartbeat {
	struct shared_memory *shared;
	const char *path;
	pthread_t thread;
	sem_t is_over;
};

static void beat(const struct heartbeat *heartbeat)
{
	__atomic_add_fetch(&heartbeat->shared->beats, 1, __ATOMIC_RELAXED);
	if (heartbeat->path)
		utimensat(AT_FDCWD, heartbeat->path, NULL, AT_SYMLINK_NOFOLLOW);
}

static void *keep_beating(void *context)
{
	struct heartbeat *heartbeat = context;

	/* Where that is permitted, no load on the machine then delays a beat. */
	setpriority(PRIO_PROCESS, (id_t)gettid(), PRIO_MIN);
	for (;; beat(heartbeat)) {
		struct timespec next = timespec_of(monotonic_ns() + BEAT_PERIOD_MS * NS_PER_MS);

		if (sem_clockwait(&heartbeat->is_over, CLOCK_MONOTONIC, &next) == 0 ||
		    !LOAD_ONCE(heartbeat->shared->tracer))
			return NULL;
	}
}

struct heartbeat *heartbeat_start(struct shared_memory *shared, const char *path)
{
	struct heartbeat *heartbeat CLEANUP(free) = NEW(struct heartbeat);
	pthread_attr_t attr;
	sigset_t all;
	sigset_t before;

	heartbeat->shared = shared;
	heartbeat->path = path;
	beat(heartbeat);
	sem_init(&heartbeat->is_over, 0, 0);
	pthread_attr_init(&attr);
	pthread_attr_setstacksize(&attr, BEAT_STACK_BYTES);
	/* Signals must wake the main thread. */
	sigfillset(&all);
	pthread_sigmask(SIG_SETMASK, &all, &before);

	int result = pthread_create(&heartbeat->thread, &attr, keep_beating, heartbeat);

	pthread_sigmask(SIG_SETMASK, &before, NULL);
	pthread_attr_destroy(&attr);
	return result == 0 ? TAKE(heartbeat) : NULL;
}

void heartbeat_stop(struct heartbeat *heartbeat)
{
	if (!heartbeat)
		return;
	sem_post(&heartbeat->is_over);
	pthread_join(heartbeat->thread, NULL);
	free(heartbeat);
}
