#include "engine/inproc/tick_scale.h"

#include <math.h>
#include <sys/param.h>

#include "base/clock.h"

#define SHORTEST_PERIOD_NS (20 * NS_PER_MS)
#define LONGEST_PERIOD_NS (60 * NS_PER_SECOND)
/* Twice the most by which the kernel steers its clock. More is a jump, and no change of rate. */
#define LARGEST_DRIFT 0.001

void tick_scale_begin(struct tick_scale *scale, struct clock_reading origin, double ns_per_tick)
{
	*scale = (struct tick_scale){.origin = origin, .latest = origin};
	*VEC_ADD(scale->stretches) =
		(struct tick_stretch){0, (uint64_t)origin.ns, (uint64_t)(ns_per_tick * 0x1p32)};
}

void tick_scale_free(struct tick_scale *scale)
{
	VEC_FREE(scale->stretches);
}

static int64_t period_ns(const struct tick_scale *scale)
{
	return MIN(MAX(scale->latest.ns - scale->origin.ns, SHORTEST_PERIOD_NS), LONGEST_PERIOD_NS);
}

int64_t tick_scale_due_ns(const struct tick_scale *scale)
{
	return scale->latest.ns + period_ns(scale);
}

void tick_scale_adjust(struct tick_scale *scale, struct clock_reading now)
{
	struct tick_stretch last = *VEC_LAST(scale->stretches);
	uint64_t tick = tick_scale_count(scale, now.ticks);
	uint64_t shown_ns = tick_stretch_ns(&last, tick);
	double rate =
		(double)(now.ns - scale->latest.ns) / (double)(now.ticks - scale->latest.ticks);
	int64_t behind_ns = now.ns - (int64_t)shown_ns - scale->jumped_ns;

	scale->latest = now;
	if (tick <= last.first_tick ||
	    !(fabs(rate * 0x1p32 / (double)last.ns_per_tick - 1) < 2 * LARGEST_DRIFT)) {
		scale->jumped_ns += behind_ns;
		return;
	}

	/* The lag is made up over the next period, so that times never jump. */
	double haste = (double)behind_ns / (double)period_ns(scale);

	rate *= 1 + fmax(fmin(haste, LARGEST_DRIFT / 2), -LARGEST_DRIFT / 2);
	*VEC_ADD(scale->stretches) =
		(struct tick_stretch){tick, shown_ns, (uint64_t)(rate * 0x1p32)};
}

const struct tick_stretch *tick_scale_find(const struct tick_scale *scale, uint64_t tick)
{
	const struct tick_stretch *last = VEC_LAST(scale->stretches);

	if (tick >= last->first_tick)
		return last;
	return &scale->stretches.items[VEC_LOWER_BOUND(stretch, scale->stretches,
						       stretch->first_tick <= tick) -
				       1];
}

uint64_t tick_scale_ns(const struct tick_scale *scale, uint64_t reading)
{
	uint64_t tick = tick_scale_count(scale, reading);

	return tick_stretch_ns(tick_scale_find(scale, tick), tick);
}
