#include "engine/injected/semaphores.h"

#include <sys/param.h>

#include "base/int_map.h"

static uint64_t semaphore_of(const struct hook *hook)
{
	return hook->kind == HOOK_PROBE ? ((const struct patched_site *)hook)->semaphore_address
					: 0;
}

bool semaphores_are_mapped(const struct remote *remote, const struct area *area, uint64_t bias)
{
	FOR_EACH_HOOK (hook, area) {
		const struct mapping *home =
			mapping_at(&remote->mappings, bias + semaphore_of(hook));

		if (semaphore_of(hook) && (!home || !home->is_writable))
			return false;
	}
	return true;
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
