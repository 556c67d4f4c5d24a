#include "base/parallel.h"

#include <sched.h>
#include <signal.h>
#include <sys/param.h>

struct job {
	parallel_work *work;
	void *context;
	size_t piece_count;
	size_t next_piece;
	size_t next_worker;
};

int start_thread(pthread_t *thread, void *(*run)(void *context), void *context)
{
	sigset_t all;
	sigset_t before;

	sigfillset(&all);
	pthread_sigmask(SIG_SETMASK, &all, &before);

	int cause = pthread_create(thread, NULL, run, context);

	pthread_sigmask(SIG_SETMASK, &before, NULL);
	return cause;
}

size_t count_workers(size_t piece_count)
{
	cpu_set_t allowed;
	size_t count = sched_getaffinity(0, sizeof(allowed), &allowed) == 0
			       ? (size_t)CPU_COUNT(&allowed)
			       : MAX_WORKERS;

	return MAX(MIN(MIN(count, MAX_WORKERS), piece_count), 1);
}

static void take_pieces(struct job *job, size_t worker)
{
	for (size_t piece; (piece = __sync_fetch_and_add(&job->next_piece, 1)) < job->piece_count;)
		job->work(job->context, worker, piece);
}

static void *run_worker(void *argument)
{
	struct job *job = argument;

	take_pieces(job, __sync_add_and_fetch(&job->next_worker, 1));
	return NULL;
}

void run_in_parallel(size_t worker_count, size_t piece_count, parallel_work *work, void *context)
{
	struct job job = {work, context, .piece_count = piece_count};
	pthread_t threads[MAX_WORKERS];
	size_t started = 0;

	while (started + 1 < worker_count && start_thread(&threads[started], run_worker, &job) == 0)
		started++;
	take_pieces(&job, 0);
	while (started > 0)
		pthread_join(threads[--started], NULL);
}
