#include "process/remote/leaving.h"

#include <string.h>
#include <sys/syscall.h>

#include "base/clock.h"
#include "process/remote/helper.h"
#include "process/remote/pause.h"

/* For a thread to be seen waiting, where a stop may wake others. */
#define PARENT_PATIENCE_NS (200 * NS_PER_MS)
#define RETRY_PAUSE_NS (100 * NS_PER_US)

/* That of a thread's stack is a page or so. One of malloc's arenas ends in far more. */
enum { LARGEST_GUARD_BYTES = 1 << 16 };

struct search {
	struct remote *remote;
	const address_ranges *ranges;
	/* The threads that have not been seen outside yet. */
	thread_samples inside;
	/* The parts of the others' own stacks that were not in use. */
	address_ranges unused_stacks;
};

static void search_free(struct search *search)
{
	VEC_FREE(search->inside);
	VEC_FREE(search->unused_stacks);
}

static bool ranges_hold(const address_ranges *ranges, uint64_t address)
{
	VEC_FOR (range, *ranges)
		if (address >= range->start && address < range->end)
			return true;
	return false;
}

/* Frees the frames. */
static bool any_returns_inside(const struct search *search, signal_frames frames)
{
	bool has_any = false;

	VEC_FOR (frame, frames)
		has_any |= ranges_hold(search->ranges, frame->address) &&
			   !ranges_hold(&search->unused_stacks, frame->kept_at);
	VEC_FREE(frames);
	return has_any;
}

/* Other mappings may hold many stacks. */
static bool is_one_stack(const mapping_list *mappings, const struct mapping *home)
{
	const struct mapping *below = mapping_at(mappings, home->start - 1);

	return strcmp(home->path, "[stack]") == 0 ||
	       (below && !below->inode && !below->is_writable && !below->is_code &&
		below->end - below->start <= LARGEST_GUARD_BYTES);
}

static bool note_if_outside(struct search *search, pid_t tid, uint64_t address,
			    uint64_t stack_pointer)
{
	const struct mapping *home = mapping_at(&search->remote->mappings, stack_pointer);
	signal_frames frames = {0};

	if (ranges_hold(search->ranges, address))
		return false;
	find_signal_frames(tid, stack_pointer, &frames);
	if (any_returns_inside(search, frames))
		return false;
	if (home && is_one_stack(&search->remote->mappings, home))
		*VEC_ADD(search->unused_stacks) =
			(struct address_range){home->start, stack_pointer};
	return true;
}

static bool note_if_stopped_outside(struct search *search, const struct stopped_thread *thread)
{
	return note_if_outside(search, thread->tid, ADDRESS_OF(thread->registers),
			       STACK_POINTER_OF(thread->registers));
}

static int look_in_pause(struct pause *pause, void *context, struct error *err)
{
	struct search *search = context;

	VEC_FOR (thread, pause->threads)
		for (size_t i = search->inside.count; i-- > 0;)
			if (search->inside.items[i].tid == (*thread)->tid &&
			    note_if_stopped_outside(search, *thread))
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
static bool look_at_thread(struct search *search, struct thread_sample sample, bool spares_parents)
{
	struct stopped_thread thread;

	if (sample.is_gone)
		return true;
	/* No hit calls ppoll. The agent does, while it waits for an answer from us. */
	if (!sample.is_running)
		return note_if_outside(search, sample.tid,
				       sample.call.number == SYS_ppoll ? 0 : sample.address,
				       sample.stack_pointer);
	if ((sample.is_among_parents && spares_parents) ||
	    !thread_stop(search->remote, sample.tid, &thread))
		return false;

	bool is_outside = note_if_stopped_outside(search, &thread);

	thread_release(search->remote, &thread);
	return is_outside;
}

static bool await_threads(struct search *search)
{
	struct remote *remote = search->remote;
	thread_samples *inside = &search->inside;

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
			if (look_at_thread(search, *sample, has_several))
				VEC_REMOVE(*inside, i);
			else
				sample->is_running = true;
		}
		if (has_parent(inside) && monotonic_ns() - start_ns > PARENT_PATIENCE_NS)
			run_in_pause(
				(struct pause_request){remote, look_in_pause, .context = search},
				&(struct error){0});
	}
	return inside->count == 0;
}

bool threads_have_left(struct remote *remote, const address_ranges *ranges)
{
	struct search search CLEANUP_IN_PLACE(search_free) = {remote, .ranges = ranges};

	return await_threads(&search);
}

enum presence find_who_is_inside(struct remote *remote, const address_ranges *ranges)
{
	struct search search CLEANUP_IN_PLACE(search_free) = {remote, .ranges = ranges};
	address_ranges stacks = {0};
	signal_frames frames = {0};

	if (!await_threads(&search))
		return THREAD_IS_INSIDE;

	bool is_whole = list_possible_stacks(remote, &stacks);
	bool has_stacks = stacks.count > 0;

	find_frames_in(remote, &stacks, &frames);
	VEC_FREE(stacks);
	if (any_returns_inside(&search, frames))
		return CONTEXT_IS_INSIDE;
	/* One may have been resumed during the search. */
	if (has_stacks && !threads_have_left(remote, ranges))
		return THREAD_IS_INSIDE;
	return is_whole ? NOBODY_IS_INSIDE : NOBODY_WAS_FOUND;
}
