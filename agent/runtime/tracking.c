#include "agent/runtime/hooks.agent.h"
#include "agent/runtime/text.h"
#include "core/tracking_rules.h"

SHARED void *find_block(void *unused, block_ref *ref, size_t size, bool create)
{
	return create || LOAD_ONCE(*ref) ? reach_block(ref, size, FOR_HITS) : NULL;
}

SHARED struct call_tracking *own_tracking(void)
{
	return (struct call_tracking *)(view_start() + runtime.shared->tracking);
}

SHARED struct kept_call *find_kept(const struct call_key *key)
{
	return find_kept_call(own_tracking(), key, false, find_block, NULL);
}

SHARED struct tracked_call *find_call(const struct call_key *key)
{
	struct kept_call *kept = find_kept(key);

	return kept ? &kept->call : NULL;
}

SHARED struct call_key *innermost_call(struct hit *hit)
{
	return &hit->thread->innermost;
}

SHARED bool has_changed_threads(struct hit *hit, const struct tracked_call *call)
{
	const struct kept_call *kept =
		(const void *)((const char *)call - offsetof(struct kept_call, call));

	return kept->owner_id != hit->thread->owner_id;
}

/* Its caller ends in it, so that their frames do not add up. */
OUT_OF_LINE static void keep_values(struct thread_state *thread, const uint64_t *registers,
				    const struct site_spec *site, struct tracked_call *call)
{
	struct hit hit = reading_hit(thread, registers, site);

	hit.reads_inline = false;
	if (keeps_values(site))
		read_call_values(&hit, site, call);
	__atomic_store_n(&call->tid, hit_tid(&hit), __ATOMIC_RELEASE);
}

SHARED void keep_details(struct hit *hit, const struct site_spec *site, struct tracked_call *call)
{
	call->outer = hit->thread->innermost;
	call->stack_pointer = stack_pointer_at_hook(hit->registers);
	clear_details(call);
	read_call_arguments(hit, site, call);
	call->pid = hit_pid(hit);
	/* A future is around what its thread does only while it is polled. */
	if (site->sort == SORT_PLAIN || site->role == ROLE_POLL)
		hit->thread->innermost = call->key;
	keep_values(hit->thread, hit->registers, site, call);
}

OUT_OF_LINE void track_start(const struct hook *hook, const uint64_t *registers,
			     const struct site_spec *site, const struct frame *frame)
{
	struct hit hit = full_hit(hook, registers);
	struct call_key key = key_of_frame(frame);
	struct kept_call *kept = find_kept_call(own_tracking(), &key, true, find_block, NULL);

	if (!kept)
		return;
	kept->call.key = key;
	kept->call.poll_time = latest_poll_time(hit_polls(&hit, false));
	kept->owner_id = hit.thread->owner_id;
	kept->allocated_before = hit.thread->allocated;
	if (runtime.settings.tracks_calls & TRACKS_DETAILS)
		keep_details(&hit, site, &kept->call);
}

/* The index of a slot that is now the caller's to fill, or MAX_SLOW_SLOTS. */
static uint32_t claim_slow_slot(struct call_tracking *tracking, uint64_t duration_ns)
{
	uint32_t count = LOAD_ONCE(tracking->slow_slot_count) % (MAX_SLOW_SLOTS + 1);

	for (uint32_t round = 0; round < count; round++) {
		uint64_t least = duration_ns + SLOT_IS_FULL;
		uint32_t chosen = MAX_SLOW_SLOTS;

		for (uint32_t i = 0; i < count && least != SLOT_IS_FREE; i++) {
			uint64_t state = LOAD_ONCE(tracking->slot_states[i]);

			if (state < least && state != SLOT_IS_BUSY) {
				least = state;
				chosen = i;
			}
		}
		if (least != SLOT_IS_FREE && count == MAX_SLOW_SLOTS)
			__sync_fetch_and_add(&tracking->slow.untracked_count, 1);
		if (chosen == MAX_SLOW_SLOTS ||
		    compare_and_swap(&tracking->slot_states[chosen], least, SLOT_IS_BUSY))
			return chosen;
	}
	return MAX_SLOW_SLOTS;
}

SHARED void copy_stack(struct hit *hit, struct slow_event_with_stack *sent)
{
	uint64_t address = stack_pointer_at_hook(hit->registers);
	long size = read_own_memory(hit->thread, sent->stack, sizeof(sent->stack), address);

	put_bytes(sent->registers, hit->registers, (LAST_SAVED_REGISTER + 1) * sizeof(uint64_t));
	sent->registers[STACK_POINTER] = sent->stack_address = address;
	sent->registers[PROGRAM_COUNTER] = hit->hook->address;
	sent->stack_bytes = size > 0 ? (uint64_t)size : 0;
}

SHARED void send_slow_call(struct hit *hit, const struct tracked_call *call, uint32_t series,
			   uint64_t elapsed, enum ending ending)
{
	struct call_tracking *tracking = own_tracking();
	uint64_t duration_ns = hit_to_ns(hit, elapsed);
	uint32_t index = claim_slow_slot(tracking, duration_ns);

	if (index == MAX_SLOW_SLOTS)
		return;

	struct slow_event_with_stack *slot =
		find_block(NULL, &tracking->slow_slots[index], slow_slot_bytes(index), true);

	if (slot) {
		struct slow_event *event = &slot->event;

		put_bytes(&event->call, call, sizeof(*call));
		describe_end(hit, call, series, elapsed, ending, event);
		*event->comm = '\0';
		safe_syscall(SYS_prctl, PR_GET_NAME, (long)event->comm, 0, 0, 0);
		slot->stack_bytes = 0;
		if (index < SLOW_SLOTS_WITH_STACKS)
			copy_stack(hit, slot);
	} else {
		__sync_fetch_and_add(&tracking->slow.untracked_count, 1);
	}
	__atomic_store_n(&tracking->slot_states[index],
			 slot ? duration_ns + SLOT_IS_FULL : SLOT_IS_FREE, __ATOMIC_RELEASE);
}

SHARED void send_picked_call(const struct picked_call *call)
{
	struct call_tracking *tracking = own_tracking();
	uint64_t number = __sync_add_and_fetch(&tracking->picked_count, 1);
	__auto_type place = &tracking->picked[number % PICKED_CALLS];

	__atomic_store_n(&place->number, 0, __ATOMIC_SEQ_CST);
	place->call = *call;
	__atomic_store_n(&place->number, number, __ATOMIC_RELEASE);
}

/* `before` is NULL if it is unknown. */
SHARED void count_allocations(struct hit *hit, const struct allocation_counts *before,
			      uint32_t series)
{
	struct series_block *block = series_block(hit, series, true);
	struct series_counts *counts =
		before ? own_counts(block) ?: counts_to_use(block, series) : NULL;

	if (!counts) {
		__sync_fetch_and_add(&own_tracking()->unweighed_count, 1);
		return;
	}

	uint64_t count = hit->thread->allocated.count - before->count;
	uint64_t bytes = hit->thread->allocated.bytes - before->bytes;

	if (LIKELY(counts == own_counts(block))) {
		hit_add(&counts->allocated.count, count);
		hit_add(&counts->allocated.bytes, bytes);
	} else {
		__sync_fetch_and_add(&counts->allocated.count, count);
		__sync_fetch_and_add(&counts->allocated.bytes, bytes);
	}
}

OUT_OF_LINE void track_end(const struct hook *hook, const uint64_t *registers,
			   const struct ended_call *ended)
{
	struct hit hit = full_hit(hook, registers);
	struct call_key key = key_of_frame(&ended->frame);
	struct kept_call *kept = find_kept(&key);
	bool has_stayed = kept && !was_suspended(&hit, &kept->call, ended->ending) &&
			  !has_changed_threads(&hit, &kept->call);

	if ((runtime.settings.tracks_calls & TRACKS_ALLOCATIONS) && ended->ending < ENDS_FUTURE)
		count_allocations(&hit, has_stayed ? &kept->allocated_before : NULL, ended->series);
	if (own_tracking()->slow_slot_count)
		judge_call(&hit, &own_tracking()->slow, kept ? &kept->call : NULL, ended->span,
			   ended->series, ended->elapsed, ended->ending);
	if (kept)
		release_kept_call(kept);
}

OUT_OF_LINE void track_poll(const struct hook *hook, const uint64_t *registers,
			    struct open_poll *poll)
{
	struct hit hit = full_hit(hook, registers);
	struct frame own = frame_of_poll(poll, hit_thread(&hit));

	poll->outer = hit.thread->innermost;
	poll->allocated_before = hit.thread->allocated;
	if (runtime.settings.timed == TIMED_POLLS)
		track_start(hook, registers, &site_of(hook)->spec, &own);
	else
		hit.thread->innermost = key_of_frame(&poll->future);
}

OUT_OF_LINE void track_polled(const struct hook *hook, const uint64_t *registers,
			      const struct open_poll *poll, uint64_t elapsed)
{
	struct hit hit = full_hit(hook, registers);

	if (runtime.settings.tracks_calls & TRACKS_ALLOCATIONS)
		count_allocations(&hit, &poll->allocated_before, poll->series);
	if (runtime.settings.timed != TIMED_POLLS)
		add_poll_to_future(&hit, poll, elapsed);
}

/* The thread's next call is then inside the one that this was inside. */
OUT_OF_LINE void forget_call(struct thread_state *thread, const struct frame *frame)
{
	struct call_key key = key_of_frame(frame);
	struct kept_call *kept = find_kept(&key);

	if (!kept)
		return;
	if (is_call_of(&kept->call, &thread->innermost))
		thread->innermost = kept->call.outer;
	release_kept_call(kept);
}
