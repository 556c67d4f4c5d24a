/*
 * Shows agents that rust_perf is running, however busy it is: a thread of its own beats. One that
 * is stopped or frozen cannot say so, but its beats end.
 */
#pragma once

#include "core/agent_memory.h"

struct heartbeat;

/*
 * Until the timing ends, it raises `beats` in the shared memory. For agents that do not have that
 * yet, it also touches the file at `path`, unless that is NULL. Both must outlive it.
 */
struct heartbeat *heartbeat_start(struct shared_memory *shared, const char *path);
/* It may be NULL. */
void heartbeat_stop(struct heartbeat *heartbeat);
