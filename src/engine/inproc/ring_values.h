/* Gathers the words of each hit's values from one ring, and spells them. It trusts none. */
#pragma once

#include "core/agent_rings.h"
#include "trace/call_values.h"
#include "values/notation.h"

/* Those of the hits whose events are yet to come. */
typedef VEC(struct value_word {
	uint64_t hit;
	uint64_t bits;
}) value_words;

/* Set the first field. Most values recur, and to spell one takes longer than all else. */
struct value_speller {
	const struct notation_table *notations;
	struct spelling *recent;
};

void value_speller_free(struct value_speller *speller);

void value_words_add(value_words *words, struct ring_item item);
/* NULL if some of the hit's words are missing. */
struct call_values *value_words_take(value_words *words, union value_receipt receipt,
				     bool is_at_end, struct value_speller *speller);
