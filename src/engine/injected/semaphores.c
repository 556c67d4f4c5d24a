#include "engine/injected/semaphores.h"

#include <sys/param.h>

#define FOR_EACH_SITE_WITH_SEMAPHORE(site, unit, units)                                            \
	VEC_FOR (unit, *(units))                                                                   \
		FOR_EACH_HOOK (hook, *(unit))                                                      \
			for (struct patched_site *site = (void *)hook; site && semaphore_of(hook); \
			     site = NULL)

bool semaphores_are_mapped(const struct remote *remote, const unit_list *units)
{
	FOR_EACH_SITE_WITH_SEMAPHORE (site, unit, units) {
		const struct mapping *home = mapping_at(&remote->mappings, site->semaphore_address);

		if (!home || !home->is_writable)
			return false;
	}
	return true;
}

static void note_state(const struct area *area, struct patched_site *site,
		       enum semaphore_state state)
{
	site->semaphore_state = state;
	area_save(area, &site->semaphore_state, 2 * sizeof(uint16_t));
}

static void change_semaphore(const struct area *area, struct patched_site *site, int change)
{
	const struct remote *remote = area->injection->remote;

	if (!remote_read(remote, site->semaphore_address, &site->semaphore_before,
			 sizeof(uint16_t)))
		return;
	note_state(area, site, change > 0 ? SEMAPHORE_RISING : SEMAPHORE_FALLING);
	remote_write(remote, site->semaphore_address,
		     &(uint16_t){(uint16_t)MAX(site->semaphore_before + change, 0)},
		     sizeof(uint16_t));
	note_state(area, site, change > 0 ? SEMAPHORE_UP : SEMAPHORE_DOWN);
}

void raise_semaphores(const unit_list *units)
{
	FOR_EACH_SITE_WITH_SEMAPHORE (site, unit, units)
		change_semaphore(unit->area, site, 1);
}

/* A preloaded runtime may have lowered it just now, and a rust_perf may have died in a change. */
static bool is_up(const struct area *area, struct patched_site *site)
{
	const struct remote *remote = area->injection->remote;
	uint16_t now = 0;

	remote_read(remote, address_in_area(area, &site->semaphore_state), &site->semaphore_state,
		    sizeof(uint16_t));
	if (site->semaphore_state == SEMAPHORE_UP || site->semaphore_state == SEMAPHORE_DOWN)
		return site->semaphore_state == SEMAPHORE_UP;
	remote_read(remote, site->semaphore_address, &now, sizeof(now));
	return site->semaphore_state == SEMAPHORE_RISING ? now > site->semaphore_before
							 : now >= site->semaphore_before;
}

void lower_semaphores(const unit_list *units)
{
	FOR_EACH_SITE_WITH_SEMAPHORE (site, unit, units)
		if (is_up(unit->area, site))
			change_semaphore(unit->area, site, -1);
}
