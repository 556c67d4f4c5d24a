/* Tells a rust_perf that is busy, and worth waiting for, from one that is stopped or frozen. */
#pragma once

#include "agent/runtime/runtime.h"

/* One wait for rust_perf. All zeros at its start. */
struct beat_watch {
	uint64_t beats;
	uint64_t silent_us;
};

/*
 * Takes the length of the last nap, and returns whether rust_perf still runs. Naps are added up,
 * and no clock is read: they stretch under a load, and do not pass while we are stopped ourselves.
 * The first to find that the beats have ended notes that, so that nobody else waits.
 */
SHARED bool watch_beats(struct beat_watch *watch, uint32_t nap_us)
{
	uint64_t beats = LOAD_ONCE(runtime.shared->beats);

	watch->silent_us = beats == watch->beats ? watch->silent_us + nap_us : 0;
	watch->beats = beats;
	if (watch->silent_us >= LONGEST_SILENCE_MS * 1000)
		__atomic_store_n(&runtime.shared->last_beat, beats, __ATOMIC_RELAXED);
	return tracer_is_there() && (!beats || LOAD_ONCE(runtime.shared->last_beat) != beats);
}
