#include "base/spool.h"

#include <errno.h>
#include <poll.h>
#include <pthread.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/parallel.h"

#define ORDER_PATIENCE_NS (20 * NS_PER_MS)

typedef VEC(char) byte_list;

struct spool {
	int fd;
	struct stat status;
	bool keeps_order;
	pthread_t thread;
	pthread_mutex_t lock;
	pthread_cond_t changed;
	byte_list waiting;
	/* With those that the thread is writing. */
	size_t backlog_bytes;
	int failure;
	bool is_closing;
};

/* Returns an errno, or 0. Whoever shares the descriptor may have made it non-blocking. */
static int write_all(int fd, const byte_list *bytes)
{
	for (size_t done = 0; done < bytes->count;) {
		ssize_t written = write(fd, bytes->items + done, bytes->count - done);

		if (written >= 0)
			done += (size_t)written;
		else if (errno == EAGAIN)
			poll(&(struct pollfd){.fd = fd, .events = POLLOUT}, 1, -1);
		else if (errno != EINTR)
			return errno;
	}
	return 0;
}

static void *write_out(void *context)
{
	struct spool *spool = context;

	pthread_mutex_lock(&spool->lock);
	while (spool->waiting.count > 0 || !spool->is_closing) {
		if (spool->waiting.count == 0) {
			pthread_cond_wait(&spool->changed, &spool->lock);
			continue;
		}

		byte_list batch = TAKE_LEAVING(spool->waiting, (byte_list){0});

		pthread_mutex_unlock(&spool->lock);

		int failure = write_all(spool->fd, &batch);

		pthread_mutex_lock(&spool->lock);
		spool->failure = spool->failure ? spool->failure : failure;
		spool->backlog_bytes -= batch.count;
		VEC_FREE(batch);
		pthread_cond_broadcast(&spool->changed);
	}
	pthread_mutex_unlock(&spool->lock);
	return NULL;
}

/* With the lock held. */
static void await_reader(struct spool *spool, int64_t deadline_ns)
{
	struct timespec deadline = timespec_of(deadline_ns);

	while (spool->backlog_bytes > 0 && pthread_cond_clockwait(&spool->changed, &spool->lock,
								  CLOCK_MONOTONIC, &deadline) == 0)
		continue;
}

static ssize_t take_bytes(void *context, const char *bytes, size_t size)
{
	struct spool *spool = context;

	pthread_mutex_lock(&spool->lock);

	bool was_keeping_up = spool->backlog_bytes == 0;

	if (!spool->failure && (spool->backlog_bytes + size) >> 20 >= MAX_BACKLOG_MB)
		spool->failure = ENOBUFS;
	if (!spool->failure) {
		memcpy(VEC_RESERVE(spool->waiting, size), bytes, size);
		spool->waiting.count += size;
		spool->backlog_bytes += size;
		pthread_cond_broadcast(&spool->changed);
	}
	if (was_keeping_up && spool->keeps_order)
		await_reader(spool, monotonic_ns() + ORDER_PATIENCE_NS);

	int failure = spool->failure;

	pthread_mutex_unlock(&spool->lock);
	errno = failure;
	return failure ? 0 : (ssize_t)size;
}

/* One for each destination, so that standard output and error keep their order in it. */
static struct spool *find_spool(const struct spools *spools, const struct stat *status)
{
	VEC_FOR (spool, spools->list)
		if ((*spool)->status.st_dev == status->st_dev &&
		    (*spool)->status.st_ino == status->st_ino)
			return *spool;
	return NULL;
}

static struct spool *add_spool(struct spools *spools, struct spool settings)
{
	struct spool *spool CLEANUP(free) = NEW(struct spool);

	*spool = settings;
	pthread_mutex_init(&spool->lock, NULL);
	pthread_cond_init(&spool->changed, NULL);
	return start_thread(&spool->thread, write_out, spool) == 0
		       ? *VEC_ADD(spools->list) = TAKE(spool)
		       : NULL;
}

FILE *spools_wrap(struct spools *spools, FILE *file, bool keeps_order)
{
	struct spool settings = {.fd = fileno(file), .keeps_order = keeps_order};

	if (fstat(settings.fd, &settings.status) != 0 || S_ISREG(settings.status.st_mode))
		return file;

	struct spool *spool = find_spool(spools, &settings.status);

	if (!spool && !(spool = add_spool(spools, settings)))
		return file;
	fflush(file);
	return *VEC_ADD(spools->streams) = checked(
		       fopencookie(spool, "w", (cookie_io_functions_t){.write = take_bytes}));
}

void spools_wrap_stderr(struct spools *spools)
{
	spools->plain_stderr = stderr;
	stderr = spools_wrap(spools, stderr, true);
	if (stderr != spools->plain_stderr)
		setvbuf(stderr, NULL, _IOLBF, 0);
}

size_t spools_backlog_bytes(const struct spools *spools)
{
	size_t bytes = 0;

	VEC_FOR (spool, spools->list) {
		pthread_mutex_lock(&(*spool)->lock);
		bytes += (*spool)->backlog_bytes;
		pthread_mutex_unlock(&(*spool)->lock);
	}
	return bytes;
}

int spools_drain(const struct spools *spools, FILE *file)
{
	struct stat status;
	struct spool *spool =
		fstat(fileno(file), &status) == 0 ? find_spool(spools, &status) : NULL;

	if (!spool)
		return 0;
	pthread_mutex_lock(&spool->lock);
	await_reader(spool, NEVER);

	int failure = spool->failure;

	pthread_mutex_unlock(&spool->lock);
	return failure;
}

void spools_free(struct spools *spools)
{
	if (spools->plain_stderr)
		stderr = TAKE(spools->plain_stderr);
	VEC_FOR (stream, spools->streams)
		fclose(*stream);
	VEC_FOR (entry, spools->list) {
		struct spool *spool = *entry;

		pthread_mutex_lock(&spool->lock);
		spool->is_closing = true;
		pthread_cond_broadcast(&spool->changed);
		pthread_mutex_unlock(&spool->lock);
		pthread_join(spool->thread, NULL);
		free(spool);
	}
	VEC_FREE(spools->streams);
	VEC_FREE(spools->list);
}
