/* The table that numbers labels. It only grows, and takes no lock. */
#pragma once

#include "core/portable.h"

enum {
	MAX_LABELS = 4096,
	MAX_LABEL_BYTES = 128,
	/* One word more, to see whether a C string goes on. */
	LABEL_WORDS = MAX_LABEL_BYTES / 8 + 1,
	LABEL_INDEX_SIZE = 4 * MAX_LABELS,
	LABEL_MAX_PROBES = 32,
	COMM_BYTES = 16,
	KEPT_WORDS = 7,
};

enum label_kind {
	LABEL_UNSIGNED,
	LABEL_NEGATIVE,
	LABEL_FLOAT,
	LABEL_DOUBLE,
	LABEL_SYMBOL,
	/* None or NULL. Its number is how many Somes lie around it. */
	LABEL_ABSENT,
	LABEL_UNREAD,
	LABEL_TEXT,
	LABEL_CUT_TEXT,
	LABEL_PADDED_TEXT,
};

/* Bytes past `length` are zero. */
struct label {
	union {
		struct {
			uint32_t span;
			uint8_t kind;
			uint8_t length;
			/* How rust_perf spells it: see values/notation.h. */
			uint16_t notation;
		};
		uint64_t head;
	};
	union {
		uint64_t words[LABEL_WORDS];
		char text[LABEL_WORDS * 8];
	};
};

/* The start of a label, with the number of its name in place of a span. */
struct kept_value {
	uint64_t head;
	uint64_t words[KEPT_WORDS];
};

struct label_table {
	/* Numbers handed out. Racing writers can push it past MAX_LABELS. */
	uint64_t count;
	/* A hash in the upper half, and the label's number plus one in the lower; 0 is free. */
	uint64_t index[LABEL_INDEX_SIZE];
	struct label labels[MAX_LABELS];
};

SHARED uint32_t label_words(const struct label *label)
{
#ifdef __bpf__
	/* A loop of fixed length is one path for the verifier. */
	(void)label;
	return LABEL_WORDS;
#else
	return (label->length + 7U) / 8;
#endif
}

SHARED bool label_equals(const struct label *label, const struct label *other)
{
	uint64_t difference = label->head ^ other->head;

	for (uint32_t i = 0; i < label_words(label); i++)
		difference |= label->words[i] ^ other->words[i];
	return difference == 0;
}

SHARED uint64_t label_hash(const struct label *label)
{
	uint64_t hash = hash_mix(0, label->head);

	for (uint32_t i = 0; i < label_words(label); i++)
		hash = hash_mix(hash, label->words[i]);
	return hash_mix(hash, 0);
}

SHARED struct label *label_at(struct label_table *table, uint64_t number)
{
	OPAQUE(number);
	return &table->labels[number & (MAX_LABELS - 1)];
}

/*
 * Returns the label's number, or MAX_LABELS when the table is full. Two writers that add one label
 * at once may each get a number for it; the reader joins series of equal labels.
 */
SHARED uint32_t label_intern(struct label_table *table, const struct label *label)
{
	uint64_t hash = label_hash(label);
	uint64_t *free_entry = NULL;

	for (uint32_t probe = 0; probe < LABEL_MAX_PROBES; probe++) {
		uint64_t *place = &table->index[(hash + probe) & (LABEL_INDEX_SIZE - 1)];
		uint64_t entry = LOAD_ONCE(*place);

		if (entry == 0) {
			free_entry = place;
			break;
		}
		if (entry >> 32 == hash >> 32 && label_equals(label, label_at(table, entry - 1)))
			return (entry - 1) & (MAX_LABELS - 1);
	}
	if (!free_entry || LOAD_ONCE(table->count) >= MAX_LABELS)
		return MAX_LABELS;

	uint64_t number = __sync_fetch_and_add(&table->count, 1);

	if (number >= MAX_LABELS)
		return MAX_LABELS;

	struct label *stored = label_at(table, number);

	for (uint32_t i = 0; i < label_words(label); i++)
		stored->words[i] = label->words[i];
	publish(&stored->head, label->head);
	compare_and_swap(free_entry, 0, (hash >> 32 << 32) | (number + 1));
	return (uint32_t)number;
}
