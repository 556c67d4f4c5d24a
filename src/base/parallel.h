/* Spreads independent pieces of work over the processors. */
#pragma once

#include <pthread.h>
#include <stddef.h>

enum { MAX_WORKERS = 8 };

typedef void parallel_work(void *context, size_t worker, size_t piece);

/* How many workers that many pieces get. They are numbered from 0, which is the calling thread. */
size_t count_workers(size_t piece_count);
/* Returns once every piece is done. */
void run_in_parallel(size_t worker_count, size_t piece_count, parallel_work *work, void *context);

/* With every signal blocked, since signals must wake the main thread. Returns an errno, or 0. */
int start_thread(pthread_t *thread, void *(*run)(void *context), void *context);
