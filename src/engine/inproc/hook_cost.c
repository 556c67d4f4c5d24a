#include "engine/inproc/hook_cost.h"

#include <sys/param.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <unistd.h>

#include "base/clock.h"
#include "core/machine.h"

/* The whole of a hit, and an empty span's reading, in readings of the counter: see `make bench`. */
#define HIT_IN_TICK_READINGS 1.8
#define FLOOR_IN_TICK_READINGS 1.3

enum { BATCHES = 5, STEPS_IN_A_BATCH = 64, READ_MEMORY = -1 };

static double time_steps(int kind)
{
	int64_t least_ns = NEVER;
	struct timespec now;
	struct iovec own = {&now, sizeof(now)};
	pid_t self = getpid();

	for (int batch = 0; batch < BATCHES; batch++) {
		int64_t start_ns = monotonic_ns();

		for (int step = 0; step < STEPS_IN_A_BATCH; step++) {
			if (kind == CLOCK_BY_TICKS)
				*(volatile time_t *)&now.tv_sec = (time_t)read_ticks();
			else if (kind == READ_MEMORY)
				process_vm_readv(self, &own, 1, &own, 1, 0);
			else if (kind == CLOCK_BY_VDSO)
				clock_gettime(CLOCK_MONOTONIC, &now);
			else
				syscall(SYS_clock_gettime, CLOCK_MONOTONIC, &now);
		}

		int64_t batch_ns = monotonic_ns() - start_ns;

		least_ns = MIN(least_ns, batch_ns);
	}
	return (double)least_ns / STEPS_IN_A_BATCH;
}

/* Most pointers lead to a page that is known, where the agent may know any. */
static unsigned system_calls_of(const struct site_values *values, bool knows_pages)
{
	unsigned count = 0;

	for (const struct value_spec *spec = values->specs; spec < values->specs + VALUE_USES;
	     spec++)
		count += spec->form == VALUE_COMM || spec->form == VALUE_FILE ||
			 (spec->form > VALUE_FILE && !spec->is_declared && !knows_pages);
	for (size_t i = 0; !knows_pages && i < values->step_count; i++)
		count += values->steps[i].kind == STEP_LOAD && !values->steps[i].is_mapped;
	return count;
}

struct hit_cost cost_of_hook(struct hook_cost *cost, const struct agent_clock *clock,
			     const struct site_spec *spec, bool knows_pages)
{
	unsigned system_calls = system_calls_of(&spec->values, knows_pages);

	if (!cost->read_ns)
		*cost = (struct hook_cost){time_steps((int)clock->kind), time_steps(READ_MEMORY)};
	return (struct hit_cost){HIT_IN_TICK_READINGS * cost->clock_ns +
					 system_calls * cost->read_ns,
				 FLOOR_IN_TICK_READINGS * cost->clock_ns};
}
