#include "engine/injected/live_edits.h"

#include <string.h>
#include <sys/param.h>

#include "base/int_map.h"
#include "core/machine.h"
#include "process/remote/signal_frames.h"

enum { X86_TEST = 0xa9, NEARBY_BYTES = 4096 };

static const uint8_t *wanted_bytes(const struct code_edit *edit, enum edit_direction direction)
{
	return direction == APPLY_EDITS ? edit->after : edit->before;
}

/* Its library may be unloaded at any time, so each write follows a look. */
static bool write_step(const struct remote *remote, const struct code_edit *edit,
		       const uint8_t *bytes, size_t at, size_t size)
{
	uint8_t now[MAX_EDIT_BYTES];

	return edit->size == PATCH_BYTES && remote_read(remote, edit->address, now, edit->size) &&
	       (memcmp(now + 1, edit->before + 1, PATCH_BYTES - 1) == 0 ||
		memcmp(now + 1, edit->after + 1, PATCH_BYTES - 1) == 0) &&
	       remote_write(remote, edit->address + at, bytes, size);
}

/* On x86-64 it is meanwhile a `test`, which takes any four bytes and changes only the flags. */
bool change_no_ops(const struct remote *remote, const edit_list *edits,
		   enum edit_direction direction)
{
	bool has_worked = true;

	if (edits->count == 0)
		return true;
	if (!IS_ARM64) {
		VEC_FOR (edit, *edits)
			has_worked &= write_step(remote, *edit, &(uint8_t){X86_TEST}, 0, 1);
		remote_serialise(remote);
		VEC_FOR (edit, *edits)
			has_worked &= write_step(remote, *edit, wanted_bytes(*edit, direction) + 1,
						 1, PATCH_BYTES - 1);
		remote_serialise(remote);
	}
	if (!has_worked && direction == APPLY_EDITS)
		return false;
	/* Twice, as QEMU 7.2 may go on running what it translated while a write was under way. */
	for (int round = 0; round < 2; round++) {
		VEC_FOR (edit, *edits)
			has_worked &= write_step(remote, *edit, wanted_bytes(*edit, direction), 0,
						 IS_ARM64 ? PATCH_BYTES : 1);
		remote_serialise(remote);
	}
	return has_worked;
}

static bool move_thread(const struct remote *remote, struct stopped_thread *thread,
			address_mover *move, const void *context)
{
	uint64_t address = move(context, ADDRESS_OF(thread->registers));
	struct signal_frames frames;

	if (!address || (TAKE_LEAVING(ADDRESS_OF(thread->registers), address) != address &&
			 !registers_write(thread->tid, &thread->registers)))
		return false;
	find_signal_frames(thread->tid, STACK_POINTER_OF(thread->registers), &frames);
	for (const struct signal_frame *frame = frames.items; frame < frames.items + frames.count;
	     frame++) {
		address = move(context, frame->address);
		if (address != frame->address &&
		    (!address || !remote_write(remote, frame->kept_at, &address, sizeof(address))))
			return false;
	}
	return true;
}

int stop_and_move_threads(struct remote *remote, address_mover *move, const void *context,
			  stopped_threads *threads, struct error *err)
{
	if (threads_stop_all(remote, threads, err) != 0)
		return -1;
	/* An arm64 patch is one instruction, so nobody stands inside. */
	for (size_t i = 0; !IS_ARM64 && i < threads->count; i++) {
		if (move_thread(remote, &threads->items[i], move, context))
			continue;
		threads_release_all(remote, threads);
		return fail_with(err, "try again",
				 "a thread of process %d stands where a patch would go",
				 remote->pid);
	}
	return 0;
}

static int compare_edits(const void *left, const void *right)
{
	return COMPARE((*(const struct code_edit *const *)left)->address,
		       (*(const struct code_edit *const *)right)->address);
}

/* Edits that depend on each other, or lie close, are made with one write. */
struct stretch {
	uint64_t address;
	size_t size;
	unsigned char *bytes;
};

static bool prepare_stretch(const struct remote *remote, const edit_list *edits, size_t *at,
			    enum edit_direction direction, struct stretch *stretch)
{
	enum { LONGEST_BYTES = 32 << 20 };
	const struct code_edit **first = &edits->items[*at];
	const struct code_edit **last = first;

	while (++*at < edits->count &&
	       (last[1]->address - last[0]->address < NEARBY_BYTES ||
		last[1]->unit == last[0]->unit) &&
	       last[1]->address - (*first)->address < LONGEST_BYTES)
		last++;
	stretch->address = (*first)->address;
	stretch->size = (*last)->address + (*last)->size - stretch->address;
	stretch->bytes = allocate(stretch->size + MAX_EDIT_BYTES, 1);
	if (!remote_read(remote, stretch->address, stretch->bytes, stretch->size))
		return false;
	for (; first <= last; first++) {
		unsigned char *place = stretch->bytes + ((*first)->address - stretch->address);

		if (direction == APPLY_EDITS &&
		    memcmp(place, (*first)->before, (*first)->size) != 0)
			return false;
		memcpy(place, wanted_bytes(*first, direction), (*first)->size);
	}
	return true;
}

bool change_code(const struct remote *remote, edit_list *edits, enum edit_direction direction)
{
	VEC(struct stretch) stretches = {0};
	bool has_worked = true;

	VEC_SORT(*edits, compare_edits);
	for (size_t at = 0; has_worked && at < edits->count;)
		has_worked = prepare_stretch(remote, edits, &at, direction, VEC_ADD(stretches));
	VEC_FOR (stretch, stretches) {
		has_worked = has_worked &&
			     remote_write(remote, stretch->address, stretch->bytes, stretch->size);
		free(stretch->bytes);
	}
	VEC_FREE(stretches);
	return has_worked;
}

static uint64_t semaphore_of(const struct hook *hook)
{
	return hook->kind == HOOK_PROBE ? ((const struct patched_site *)hook)->semaphore_address
					: 0;
}

static void note_state(const struct residence *residence, const struct area *area,
		       struct hook_slot *slot, enum semaphore_state state)
{
	slot->semaphore_state = state;
	area_save(residence, area, &slot->semaphore_state, 2 * sizeof(uint16_t));
}

static void change_semaphore(const struct residence *residence, const struct area *area,
			     const struct hook *hook, int change)
{
	struct hook_slot *slot = slot_of_hook(hook);

	if (!remote_read(residence->remote, semaphore_of(hook), &slot->semaphore_before,
			 sizeof(uint16_t)))
		return;
	note_state(residence, area, slot, change > 0 ? SEMAPHORE_RISING : SEMAPHORE_FALLING);
	remote_write(residence->remote, semaphore_of(hook),
		     &(uint16_t){(uint16_t)MAX(slot->semaphore_before + change, 0)},
		     sizeof(uint16_t));
	note_state(residence, area, slot, change > 0 ? SEMAPHORE_UP : SEMAPHORE_DOWN);
}

void raise_semaphores(const struct residence *residence, const struct area *area)
{
	struct int_map raised CLEANUP_IN_PLACE(int_map_free) = {0};

	FOR_EACH_HOOK (hook, area)
		if (semaphore_of(hook) && slot_of_hook(hook)->is_wired &&
		    !TAKE_LEAVING(*int_map_place(&raised, semaphore_of(hook)), true))
			change_semaphore(residence, area, hook, 1);
}

/* For a change that a rust_perf died in the middle of. */
static bool is_up(const struct residence *residence, const struct hook *hook)
{
	const struct hook_slot *slot = slot_of_hook(hook);
	uint16_t now = 0;

	if (slot->semaphore_state == SEMAPHORE_UP || slot->semaphore_state == SEMAPHORE_DOWN)
		return slot->semaphore_state == SEMAPHORE_UP;
	remote_read(residence->remote, semaphore_of(hook), &now, sizeof(now));
	return slot->semaphore_state == SEMAPHORE_RISING ? now > slot->semaphore_before
							 : now >= slot->semaphore_before;
}

void lower_semaphores(const struct residence *residence, const struct area *area)
{
	FOR_EACH_HOOK (hook, area)
		if (semaphore_of(hook) && is_up(residence, hook))
			change_semaphore(residence, area, hook, -1);
}
