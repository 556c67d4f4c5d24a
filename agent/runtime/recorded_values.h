/* Writes an event to the thread's ring with its site's values, as core/agent_rings.h has it. */
#pragma once

#include "agent/runtime/ring.h"

SHARED bool has_recorded_values(const struct site_spec *site, bool is_at_end)
{
	const struct value_spec *kept = &site->values.specs[VALUE_OF_KEPT];

	if (!is_at_end)
		return site->values.kept_arguments;
	for (uint32_t i = 0; i < MAX_ARGUMENTS && kept[i].form; i++)
		if (kept[i].is_at_end)
			return true;
	return false;
}

/* All zeros if the ring had no room. The event then counts as lost, and must not be written. */
union value_receipt put_values(struct thread_state *thread, const uint64_t *registers,
			       const struct site_spec *site, bool is_at_end);

/* `extra` is left out if it is 0. */
SHARED void put_with_values(struct thread_state *thread, union value_receipt receipt,
			    enum item_kind kind, uint64_t time, uint64_t extra, uint64_t payload)
{
	if (!receipt.bits || !ring_find_room(thread))
		return;

	uint64_t position = fetch_add_on_this_thread(&thread->ring.shared->head, 2 + !!extra);

	if (extra)
		ring_fill(thread, position++, ITEM_EXTRA, time, extra);
	ring_fill(thread, position, ITEM_VALUES, time, receipt.bits);
	ring_fill(thread, position + 1, kind, time, payload);
}
