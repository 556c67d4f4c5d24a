/* Spreads independent pieces of work over the processors. */
#pragma once

#include <stddef.h>

enum { MAX_WORKERS = 8 };

typedef void parallel_work(void *context, size_t worker, size_t piece);

/* How many workers that many pieces get. They are numbered from 0, which is the calling thread. */
size_t count_workers(size_t piece_count);
/* Returns once every piece is done. */
void run_in_parallel(size_t worker_count, size_t piece_count, parallel_work *work, void *context);
