#include "engine/inproc/agent_clock.h"

#include <math.h>
#include <string.h>

#include "base/clock.h"
#include "base/files.h"
#include "core/machine.h"
#include "elf/elf_file.h"

#define CLOCK_SOURCE_PATH "/sys/devices/system/clocksource/clocksource0/current_clocksource"

/* A reading is good to about 30 ns, which over this long is 0.003%. */
#define FIRST_BASELINE_NS NS_PER_MS

enum { READING_TRIES = 16 };

/* The tightest of several tries, since any one of them may be interrupted. */
static struct clock_reading read_beside_ticks(int64_t (*read_ns)(void))
{
	struct clock_reading best = {0};
	uint64_t narrowest = UINT64_MAX;

	for (int i = 0; i < READING_TRIES; i++) {
		uint64_t before = read_ticks();
		int64_t ns = read_ns();
		uint64_t width = read_ticks() - before;

		if (width < narrowest) {
			narrowest = width;
			best = (struct clock_reading){before + width / 2, ns};
		}
	}
	return best;
}

struct clock_reading read_both_clocks(void)
{
	return read_beside_ticks(monotonic_ns);
}

static double measure_unsteered_rate(void)
{
	struct clock_reading first = read_beside_ticks(unsteered_ns);

	while (unsteered_ns() - first.ns < FIRST_BASELINE_NS)
		sleep_ns(FIRST_BASELINE_NS);
	return ns_per_tick_between(first, read_beside_ticks(unsteered_ns));
}

/* The kernel stops using the counter when it finds it unsteady, or unequal between CPUs. */
static bool kernel_uses_ticks(void)
{
	char source[64];

	read_small_file(CLOCK_SOURCE_PATH, source, sizeof(source));
	return strcmp(source, TICK_CLOCK_SOURCE "\n") == 0;
}

static bool note_clock(void *address, const char *name, const GElf_Sym *symbol)
{
	if (strcmp(name, VDSO_CLOCK_SYMBOL) == 0)
		*(uint64_t *)address = symbol->st_value;
	return true;
}

/* The agent cannot look the symbol up, as that calls malloc. */
static uint64_t vdso_clock_offset(void)
{
	struct elf_file *vdso CLEANUP(elf_file_free) =
		elf_file_open(open_own_vdso(), "the vDSO", &(struct error){0});
	uint64_t address = 0;

	if (vdso)
		elf_each_symbol(vdso, note_clock, &address);
	return address ? address - elf_lowest_address(vdso) : 0;
}

void agent_clock_start(struct agent_clock *clock)
{
	if (kernel_uses_ticks()) {
		clock->kind = CLOCK_BY_TICKS;
		clock->first = read_both_clocks();
		clock->ns_per_tick = clock->unsteered_ns_per_tick = measure_unsteered_rate();
	} else {
		clock->vdso_offset = vdso_clock_offset();
		clock->kind = clock->vdso_offset ? CLOCK_BY_VDSO : CLOCK_BY_SYSCALL;
	}
}

void agent_clock_share(const struct agent_clock *clock, struct shared_memory *shared)
{
	shared->clock = clock->kind;
	shared->vdso_offset = clock->vdso_offset;
	shared->ns_per_tick = (uint64_t)(clock->ns_per_tick * 0x1p32);
}

void agent_clock_refine(struct agent_clock *clock)
{
	if (clock->kind != CLOCK_BY_TICKS)
		return;

	struct clock_reading now = read_both_clocks();
	double ns_per_tick = ns_per_tick_between(clock->first, now);

	/* In a slew or across a suspend the two clocks part, and the measurement starts over. */
	if (fabs(ns_per_tick / clock->unsteered_ns_per_tick - 1) < LARGEST_DRIFT)
		clock->ns_per_tick = ns_per_tick;
	else
		clock->first = now;
}

const char *agent_clock_name(const struct agent_clock *clock)
{
	static const char *const names[] = {
		[CLOCK_BY_TICKS] = TICK_CLOCK_SOURCE,
		[CLOCK_BY_VDSO] = "vDSO",
		[CLOCK_BY_SYSCALL] = "system call",
	};

	return names[clock->kind];
}
