#include "process/remote/leaving.h"

#include "base/clock.h"
#include "process/remote/helper.h"
#include "process/remote/pause.h"

/* For a thread to be seen waiting, where a stop may wake others. */
#define PARENT_PATIENCE_NS (200 * NS_PER_MS)
#define RETRY_PAUSE_NS (100 * NS_PER_US)

struct search {
	const address_ranges *ranges;
	/* The threads that have not been seen outside yet. */
	thread_samples inside;
};

static bool ranges_hold(const address_ranges *ranges, uint64_t address)
{
	VEC_FOR (range, *ranges)
		if (address >= range->start && address < range->end)
			return true;
	return false;
}

/* Frees the frames. */
static bool any_returns_into(const address_ranges *ranges, signal_frames frames)
{
	bool has_any = false;

	VEC_FOR (frame, frames)
		has_any |= ranges_hold(ranges, frame->address);
	VEC_FREE(frames);
	return has_any;
}

static bool is_outside(const address_ranges *ranges, pid_t tid, uint64_t address,
		       uint64_t stack_pointer)
{
	signal_frames frames = {0};

	if (ranges_hold(ranges, address))
		return false;
	find_signal_frames(tid, stack_pointer, &frames);
	return !any_returns_into(ranges, frames);
}

static bool is_stopped_outside(const address_ranges *ranges, const struct stopped_thread *thread)
{
	return is_outside(ranges, thread->tid, ADDRESS_OF(thread->registers),
			  STACK_POINTER_OF(thread->registers));
}

static int look_in_pause(struct pause *pause, void *context, struct error *err)
{
	struct search *search = context;

	VEC_FOR (thread, pause->threads)
		for (size_t i = search->inside.count; i-- > 0;)
			if (search->inside.items[i].tid == (*thread)->tid &&
			    is_stopped_outside(search->ranges, *thread))
				VEC_REMOVE(search->inside, i);
	return 0;
}

static bool has_parent(const thread_samples *samples)
{
	VEC_FOR (sample, *samples)
		if (sample->is_among_parents)
			return true;
	return false;
}

/* A thread that has children, or may be making one, must not be stopped alone: see
 * STOP_MAY_WAKE_OTHERS. */
static bool has_left(struct remote *remote, const address_ranges *ranges,
		     struct thread_sample sample, bool spares_parents)
{
	struct stopped_thread thread;

	if (sample.is_gone)
		return true;
	if (!sample.is_running)
		return is_outside(ranges, sample.tid, sample.address, sample.stack_pointer);
	if ((sample.is_among_parents && spares_parents) ||
	    !thread_stop(remote, sample.tid, &thread))
		return false;

	bool result = is_stopped_outside(ranges, &thread);

	thread_release(remote, &thread);
	return result;
}

bool threads_have_left(struct remote *remote, const address_ranges *ranges)
{
	struct search search = {.ranges = ranges};
	thread_samples *inside = &search.inside;

	sample_threads(remote, inside);

	int64_t start_ns = monotonic_ns();
	bool has_several = inside->count > 1;

	for (size_t looks = 0; inside->count > 0 && !has_waited_enough(start_ns, looks); looks++) {
		if (looks > 0)
			sleep_ns(RETRY_PAUSE_NS);
		for (size_t i = inside->count; i-- > 0;) {
			struct thread_sample *sample = &inside->items[i];

			/* It may have begun to wait since. */
			if (sample->is_running)
				*sample = sample_thread(remote, sample->tid);
			if (has_left(remote, ranges, *sample, has_several))
				VEC_REMOVE(*inside, i);
			else
				sample->is_running = true;
		}
		if (has_parent(inside) && monotonic_ns() - start_ns > PARENT_PATIENCE_NS)
			run_in_pause(
				(struct pause_request){remote, look_in_pause, .context = &search},
				&(struct error){0});
	}

	bool result = inside->count == 0;

	VEC_FREE(*inside);
	return result;
}

enum suspension find_suspended_context(const struct remote *remote, const address_ranges *ranges)
{
	address_ranges stacks = {0};
	signal_frames frames = {0};
	bool is_whole = list_possible_stacks(remote, &stacks);

	find_frames_in(remote, &stacks, &frames);
	VEC_FREE(stacks);
	if (any_returns_into(ranges, frames))
		return ONE_IS_SUSPENDED;
	return is_whole ? NONE_IS_SUSPENDED : NONE_WAS_FOUND;
}
