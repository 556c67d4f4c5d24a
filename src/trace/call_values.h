/* The arguments or the result of one event, spelt out. The bytes are those of the file format. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define RESULT_NAME "result"

/* The numbers are part of the file format. */
enum call_value_form {
	FORM_PLAIN,
	/* It would be in quotes in the source. */
	FORM_TEXT,
	FORM_UNREAD,
	/* It has no name, and stands for arguments that were not kept. */
	FORM_ELLIPSIS,
};

struct call_value {
	enum call_value_form form;
	bool is_at_end;
	/* These may hold any bytes. */
	const char *name;
	const char *text;
};

/* One block for `free`. NULL keeps nothing, while an empty list knows that there is nothing. */
struct call_values {
	uint32_t size;
	char bytes[];
};

struct call_values *call_values_new(void);
/* NULL unless the bytes are whole entries. */
struct call_values *call_values_parse(const void *bytes, size_t size);
/* NULL for NULL. */
struct call_values *call_values_copy(const struct call_values *values);
/* A name or a text is cut at 1,024 bytes. */
void call_values_add(struct call_values **values, struct call_value value);
/* Takes both, and gives the arguments of the first with what the second has at the end. */
struct call_values *call_values_join(struct call_values *arguments, struct call_values *ending);

/* Gives the next one of the start, or of the end. `*at` begins as 0. */
bool call_values_next(const struct call_values *values, bool is_at_end, size_t *at,
		      struct call_value *value);

#define CALL_VALUES_FOR(value, values, is_at_end)                            \
	for (size_t at_ = 0, is_first_ = true; is_first_; is_first_ = false) \
		for (struct call_value value; call_values_next(values, is_at_end, &at_, &value);)
