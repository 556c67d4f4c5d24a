#include "engine/inproc/ring_values.h"

#include <string.h>
#include <sys/param.h>

/* A hit that a signal handler jumps out of leaves its words behind. */
enum { WORDS_OF_A_HIT = MAX_ARGUMENTS * (1 + KEPT_WORDS), MOST_WORDS = 64 * WORDS_OF_A_HIT };

enum { RECENT_SPELLINGS = 4096 };

struct spelling {
	struct kept_value kept;
	struct named_value named;
};

void value_words_add(value_words *words, struct ring_item item)
{
	if (words->count == MOST_WORDS) {
		words->count /= 2;
		memmove(words->items, words->items + words->count,
			words->count * sizeof(*words->items));
	}
	*VEC_PUSH(*words) = (struct value_word){item.stamp >> STAMP_TIME_SHIFT, item.payload};
}

static void spelling_free(struct spelling *spelling)
{
	free(spelling->named.name);
	free(spelling->named.text);
}

void value_speller_free(struct value_speller *speller)
{
	for (size_t i = 0; speller->recent && i < RECENT_SPELLINGS; i++)
		spelling_free(&speller->recent[i]);
	free(speller->recent);
}

static struct call_value spell(struct value_speller *speller, const struct kept_value *kept,
			       bool is_at_end)
{
	speller->recent = speller->recent ?: allocate(RECENT_SPELLINGS, sizeof(*speller->recent));

	uint64_t hash = hash_mix(bytes_hash((const char *)kept, sizeof(*kept)), 0);
	struct spelling *spelling = &speller->recent[(hash >> 32) % RECENT_SPELLINGS];
	const struct named_value *named = &spelling->named;

	if (!named->name || memcmp(&spelling->kept, kept, sizeof(*kept)) != 0) {
		spelling_free(spelling);
		*spelling = (struct spelling){*kept, name_kept_value(speller->notations, kept)};
	}
	return (struct call_value){!named->text	    ? FORM_UNREAD
				   : named->is_text ? FORM_TEXT
						    : FORM_PLAIN,
				   is_at_end, named->name, named->text};
}

struct call_values *value_words_take(value_words *words, union value_receipt receipt,
				     bool is_at_end, struct value_speller *speller)
{
	uint64_t own[WORDS_OF_A_HIT];
	const uint64_t *end = own + WORDS_OF_A_HIT;
	uint64_t *at = own + WORDS_OF_A_HIT;

	/* A later hit has interrupted this one, and is over by now. */
	while (words->count > 0 && VEC_LAST(*words)->hit >= receipt.hit) {
		struct value_word word = words->items[--words->count];

		if (word.hit == receipt.hit && at > own)
			*--at = word.bits;
	}
	if ((size_t)(end - at) != receipt.word_count)
		return NULL;

	struct call_values *values = call_values_new();

	while (at < end) {
		struct kept_value kept = {.head = *at++};
		size_t count = MIN(label_words(&(struct label){.head = kept.head}), KEPT_WORDS);

		for (size_t i = 0; i < count && at < end; i++)
			kept.words[i] = *at++;
		call_values_add(&values, spell(speller, &kept, is_at_end));
	}
	if (receipt.kept_arguments == KEEPS_SOME_ARGUMENTS)
		call_values_add(&values, (struct call_value){.form = FORM_ELLIPSIS});
	return values;
}
