/* Text from a target, made safe to show, and small questions about strings. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

/* A new string of valid UTF-8, with \xNN for each NUL and each byte that is not part of it. */
char *text_valid(const char *bytes, size_t length);
/* The same, such that different bytes never give one text, neither here nor once printable. */
char *text_of_label(const char *bytes, size_t length);
/* As text_valid, and with \xNN for whatever a terminal would act on. Apply it only once. */
char *text_printable(const char *text);
/* Undoes it, for text that is read back. */
char *text_from_printable(const char *printable);

/* Drops a character that a cut left incomplete, and returns the new length. */
size_t text_whole_length(const char *bytes, size_t length);
/* Terminal columns of printable text, whatever the locale. */
size_t text_columns(const char *text);
/* The length in bytes of the longest start of `text` that fits in `columns`. */
size_t text_fitting_length(const char *text, size_t columns);

/* What follows `prefix`, or NULL if `text` does not start with it. */
static inline const char *text_after(const char *text, const char *prefix)
{
	size_t length = strlen(prefix);

	return !length || (*text == *prefix && strncmp(text, prefix, length) == 0) ? text + length
										   : NULL;
}

/* The same for the first of `prefixes` that it starts with. The last of them is NULL. */
static inline const char *text_after_any(const char *text, const char *const *prefixes)
{
	while (*prefixes && (**prefixes != *text || !text_after(text, *prefixes)))
		prefixes++;
	return *prefixes ? text + strlen(*prefixes) : NULL;
}

/* Moves `*at` past blanks and `token`, if that is what comes next. */
bool text_accept(const char **at, const char *token);
bool text_ends_with(const char *text, const char *suffix);
/* NULL equals NULL, and sorts first. */
int text_compare_optional(const char *a, const char *b);
/* Cuts white space off both ends, in place. */
char *text_trim(char *text);
const char *path_basename(const char *path);

/* Finds the known name that a mistyped one most likely meant. */
struct suggestion {
	const char *typed;
	/* NULL while nothing is near enough. */
	const char *nearest;
	size_t distance;
};
void suggestion_offer(struct suggestion *suggestion, const char *candidate);

struct digits_text {
	char text[32];
};

/* 1,234,567 */
struct digits_text grouped_digits(uint64_t number);
