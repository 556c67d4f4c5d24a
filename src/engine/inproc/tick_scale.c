#include "engine/inproc/tick_scale.h"

#include <math.h>
#include <sys/param.h>

#include "base/clock.h"

#define SHORTEST_PERIOD_NS (20 * NS_PER_MS)
#define LONGEST_PERIOD_NS NS_PER_SECOND
/* The kernel lets its clock be slewed by a tenth. More is a jump, and no change of rate. */
#define LARGEST_SLEW 0.12

void tick_scale_begin(struct tick_scale *scale, struct clock_reading origin, double ns_per_tick)
{
	*scale = (struct tick_scale){origin, origin, ns_per_tick, .steady_since_ns = origin.ns};
	*VEC_ADD(scale->stretches) =
		(struct tick_stretch){0, (uint64_t)origin.ns, (uint64_t)(ns_per_tick * 0x1p32)};
}

void tick_scale_free(struct tick_scale *scale)
{
	VEC_FREE(scale->stretches);
}

static int64_t period_ns(const struct tick_scale *scale)
{
	return MIN(MAX(scale->latest.ns - scale->steady_since_ns, SHORTEST_PERIOD_NS),
		   LONGEST_PERIOD_NS);
}

int64_t tick_scale_due_ns(const struct tick_scale *scale)
{
	return scale->latest.ns + period_ns(scale);
}

static void add_stretch(struct tick_scale *scale, uint64_t first_tick, double ns_per_tick)
{
	uint64_t first_ns = tick_stretch_ns(VEC_LAST(scale->stretches), first_tick);

	*VEC_ADD(scale->stretches) =
		(struct tick_stretch){first_tick, first_ns, (uint64_t)(ns_per_tick * 0x1p32)};
}

void tick_scale_adjust(struct tick_scale *scale, struct clock_reading now)
{
	uint64_t tick = tick_scale_count(scale, now.ticks);
	double rate = ns_per_tick_between(scale->latest, now);
	double slew = fabs(rate / scale->usual_ns_per_tick - 1);
	int64_t behind_ns = now.ns - (int64_t)tick_scale_ns(scale, now.ticks) - scale->jumped_ns;

	scale->latest = now;
	if (!(slew < LARGEST_SLEW)) {
		scale->jumped_ns += behind_ns;
		return;
	}

	bool is_steady = slew < LARGEST_DRIFT &&
			 fabs((double)behind_ns) < LARGEST_DRIFT * (double)period_ns(scale);

	while (scale->stretches.count > 1 && VEC_LAST(scale->stretches)->first_tick > tick)
		scale->stretches.count--;
	if (!is_steady)
		scale->steady_since_ns = now.ns;

	/* The lag is made up over the next period, so that times never jump. */
	double haste = (double)behind_ns / (double)period_ns(scale);

	add_stretch(scale, tick, rate * (1 + fmax(fmin(haste, LARGEST_SLEW), -LARGEST_SLEW)));
	/* The next reading may come late, and so much haste must not last until then. */
	if (!is_steady)
		add_stretch(scale, tick + (uint64_t)((double)period_ns(scale) / rate),
			    scale->usual_ns_per_tick);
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
