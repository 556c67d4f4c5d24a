#include "agent/runtime/hooks.agent.h"

enum { MOST_ATTEMPTS = 16 };

/* Returns how many, or 0 if the ring has no room. */
OUT_OF_LINE static uint32_t put_words(struct thread_state *thread, const struct ring *ring,
				      uint64_t hit)
{
	uint32_t count = 1 + label_words(&ring->value.label) % (KEPT_WORDS + 1);

	for (uint32_t i = 0; i < count; i++) {
		if (!ring_find_room(thread))
			return 0;
		ring_put(thread, ITEM_VALUE_WORD, hit,
			 i ? ring->value.kept.words[i - 1] : ring->value.kept.head);
	}
	return count;
}

SHARED union value_receipt try_to_put_values(struct thread_state *thread, const uint64_t *registers,
					     const struct site_spec *site, bool is_at_end,
					     struct ring *ring)
{
	const struct value_spec *kept = &site->values.specs[VALUE_OF_KEPT];
	struct hit hit = reading_hit(thread, registers, site);
	union value_receipt receipt = {.hit = fetch_add_on_this_thread(&ring->hits, 1) + 1,
				       .kept_arguments = is_at_end ? KEEPS_NO_ARGUMENTS
								   : site->values.kept_arguments};

	COMPILER_BARRIER();
	for (uint32_t i = 0; i < MAX_ARGUMENTS && kept[i].form; i++) {
		if (kept[i].is_at_end != is_at_end)
			continue;
		keep_value(&hit, site, i, &ring->value.kept, &ring->value.label);

		uint32_t count = put_words(thread, ring, receipt.hit);

		if (count == 0)
			return (union value_receipt){0};
		receipt.word_count += count;
	}
	COMPILER_BARRIER();
	return receipt;
}

/* A signal handler's hit reads its values in the same room, so this one must then begin again. */
union value_receipt put_values(struct thread_state *thread, const uint64_t *registers,
			       const struct site_spec *site, bool is_at_end)
{
	for (uint32_t attempt = 1; ring_find_room(thread); attempt++) {
		struct ring *ring = thread->ring.shared;
		union value_receipt receipt =
			try_to_put_values(thread, registers, site, is_at_end, ring);

		if (!receipt.bits || receipt.hit == LOAD_ONCE(ring->hits))
			return receipt;
		/* No hit has that many, so the event is written without its values. */
		receipt.word_count = UINT8_MAX;
		if (attempt == MOST_ATTEMPTS)
			return receipt;
	}
	return (union value_receipt){0};
}
