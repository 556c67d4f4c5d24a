/* How the bits of a value are spelt, as the source would write them, and read back. */
#pragma once

#include "base/name_table.h"
#include "core/site.h"

#define LABEL_OTHER "(other)"
#define LABEL_UNREADABLE "(unreadable)"

enum notation_kind {
	NOTATION_PLAIN,
	NOTATION_BOOL,
	/* C's, of one byte; and Rust's. */
	NOTATION_CHARACTER,
	NOTATION_CODE_POINT,
	NOTATION_POINTER,
	NOTATION_ENUM,
	NOTATION_ERRNO,
	/* The lowest number of a power of two's range. */
	NOTATION_BUCKET,
	/* These two are of a text that must be read to be measured, and so has a limit. */
	NOTATION_TEXT_LENGTH,
	NOTATION_TEXT_BUCKET,
	/* Of a struct, which is no value by itself. */
	NOTATION_OPAQUE,
};

/* All zeros spells a number or a text as it is. */
struct notation {
	enum notation_kind kind;
	/* How many Somes lie around it. */
	uint8_t options;
	bool may_be_none;
	/* It is NULL, and not None, if it is absent inside all of those. */
	bool may_be_null;
	/* For a list, whose label has the bytes: the size and the `enum label_kind` of each. */
	uint8_t element_bytes;
	uint8_t element_kind;
	VEC(struct notation_name {
		uint64_t number;
		char *name;
	}) names;
};

/* All zeros is an empty one. */
struct notation_table {
	/* A label's notation is an index, plus one. */
	VEC(struct notation) notations;
	struct int_map numbers;
	/* Those of kept values. */
	struct name_table names;
};

void notation_add_name(struct notation *notation, uint64_t number, const char *name);
void notation_free(struct notation *notation);
/* Takes the notation. False if the table is full. */
bool notation_table_add(struct notation_table *table, struct notation *notation, uint16_t *number);
void notation_table_free(struct notation_table *table);

/* A new string. Nothing in the label is trusted. */
char *label_text(const struct notation_table *table, const struct label *label);

struct named_value {
	char *name;
	/* NULL if it could not be read. */
	char *text;
	/* It would be in quotes in the source. */
	bool is_text;
};

/* Its strings are new. */
struct named_value name_kept_value(const struct notation_table *table,
				   const struct kept_value *kept);

/*
 * Reads the right side of a condition. `kind` is the value's `number_kind`, or LABEL_TEXT. Returns
 * what it expected, as a new string, or NULL on success.
 */
char *notation_read_wanted(const struct notation *notation, enum label_kind kind, const char *text,
			   bool is_quoted, struct site_test *test);
