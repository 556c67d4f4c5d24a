/* When a thread fell asleep, which tells how much of its time-out is left. */
#pragma once

#include <sched.h>
#include <stdint.h>
#include <sys/types.h>

struct sleep_time {
	/* By monotonic_ns, and never too early. 0 if the kernel does not tell. */
	int64_t began_ns;
	/* How often the thread had begun to wait. While that stays, it is the same sleep. */
	long waits;
};

/* It must run on the thread's processor for an instant, and does not on those to avoid. */
struct sleep_time read_sleep_time(pid_t tid, const cpu_set_t *avoided);
long count_waits(pid_t tid);
