#include "unit.h"

#include <math.h>

#include "base/clock.h"
#include "engine/inproc/tick_scale.h"

/* A counter of about 3 GHz beside a clock that NTP steers. */
struct machine {
	struct clock_reading now;
	double ns_per_tick;
	uint64_t seed;
};

/* A second at a time, with readings that are off by up to 50 ns. */
static void run(struct machine *machine, struct tick_scale *scale, int seconds)
{
	for (int step = 0; step < seconds; step++) {
		machine->ns_per_tick *=
			1 + ((double)random_below(&machine->seed, 2001) - 1000) * 1e-11;
		machine->now.ns += NS_PER_SECOND;
		machine->now.ticks += (uint64_t)(1e9 / machine->ns_per_tick);

		struct clock_reading read = machine->now;

		read.ns += (int64_t)random_below(&machine->seed, 101) - 50;
		if (read.ns >= tick_scale_due_ns(scale))
			tick_scale_adjust(scale, read);
	}
}

static void assert_near(uint64_t got_ns, int64_t wanted_ns, int64_t slack_ns)
{
	assert_in_range(got_ns, wanted_ns - slack_ns, wanted_ns + slack_ns);
}

static void a_day_of_ticks_keeps_to_the_clock_and_old_ticks_keep_their_times(void **state)
{
	struct machine machine = {{UINT64_C(1) << 60, NS_PER_DAY}, 1 / 3.0, 7};
	struct tick_scale scale CLEANUP_IN_PLACE(tick_scale_free);

	/* Left alone, this first guess would be off by 2.6 seconds a day. */
	tick_scale_begin(&scale, machine.now, machine.ns_per_tick * 1.00003);
	for (int hour = 0; hour < 24; hour++) {
		uint64_t early_ticks = machine.now.ticks;
		uint64_t early_ns = tick_scale_ns(&scale, early_ticks);

		run(&machine, &scale, 3600);
		assert_near(tick_scale_ns(&scale, machine.now.ticks), machine.now.ns,
			    20 * NS_PER_US);
		assert_int_equal(tick_scale_ns(&scale, early_ticks), early_ns);
	}
}

static void a_suspend_leaves_the_rate_true(void **state)
{
	struct machine machine = {{1000, NS_PER_DAY}, 1 / 3.0, 8};
	struct tick_scale scale CLEANUP_IN_PLACE(tick_scale_free);

	tick_scale_begin(&scale, machine.now, machine.ns_per_tick);
	run(&machine, &scale, 600);
	machine.now.ticks += UINT64_C(3000000000) * 3600;
	run(&machine, &scale, 120);

	uint64_t woken_ns = tick_scale_ns(&scale, machine.now.ticks);

	run(&machine, &scale, 600);
	assert_near(tick_scale_ns(&scale, machine.now.ticks) - woken_ns, 600 * NS_PER_SECOND,
		    20 * NS_PER_US);
}

/* Ten milliseconds at a time, with the clock fast by a share of `slew`. */
static void run_slewed(struct machine *machine, struct tick_scale *scale, int steps, double slew)
{
	for (int step = 0; step < steps; step++) {
		uint64_t before_ns = tick_scale_ns(scale, machine->now.ticks);

		machine->now.ns += (int64_t)(1e7 * (1 + slew));
		machine->now.ticks += (uint64_t)(1e7 / machine->ns_per_tick);
		if (machine->now.ns >= tick_scale_due_ns(scale))
			tick_scale_adjust(scale, machine->now);
		assert_true(tick_scale_ns(scale, machine->now.ticks) > before_ns);
	}
}

static void the_scale_is_back_in_step_soon_after_any_slew(void **state)
{
	uint64_t seed = 9;

	for (int round = 0; round < 200; round++) {
		struct machine machine = {{1000, NS_PER_DAY}, 1 / 3.0, 0};
		struct tick_scale scale CLEANUP_IN_PLACE(tick_scale_free);

		tick_scale_begin(&scale, machine.now, machine.ns_per_tick);
		run_slewed(&machine, &scale, round % 2 * (int)random_below(&seed, 9000), 0);
		run_slewed(&machine, &scale, (int)random_below(&seed, 500),
			   ((double)random_below(&seed, 167) - 83) / 1000);
		run_slewed(&machine, &scale, 400, 0);
		for (int second = 0; second < 3; second++) {
			assert_near(tick_scale_ns(&scale, machine.now.ticks), machine.now.ns,
				    20 * NS_PER_US);
			run_slewed(&machine, &scale, 100, 0);
		}
	}
}

RUN_TESTS(TEST(a_day_of_ticks_keeps_to_the_clock_and_old_ticks_keep_their_times),
	  TEST(a_suspend_leaves_the_rate_true), TEST(the_scale_is_back_in_step_soon_after_any_slew))
