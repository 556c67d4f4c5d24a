/* Names and durations as the views of a trace print them. */
#pragma once

#include "base/name_table.h"
#include "base/printer.h"

/* Each name is escaped once, when it is first printed. */
struct escaped_names {
	const struct name_table *names;
	/* Returns a new string. */
	char *(*escape)(const char *name);
	VEC(struct escaped_name {
		char *text;
		size_t length;
	}) known;
};

void escaped_names_add(struct escaped_names *escaped, uint32_t name);
void escaped_names_free(struct escaped_names *escaped);

static inline void print_name(struct printer *printer, struct escaped_names *escaped, uint32_t name)
{
	if (name >= escaped->known.count || !escaped->known.items[name].text)
		escaped_names_add(escaped, name);
	print_bytes(printer, escaped->known.items[name].text, escaped->known.items[name].length);
}

enum { DURATION_COLUMNS = 10 };

/* " 20.885 us", as uftrace has it. Ticks get the units kt, Mt and Gt. */
void print_duration(struct printer *printer, uint64_t duration, bool counts_ticks);

/* A new string that stays text inside XML or HTML, in an attribute too. */
char *markup_escaped(const char *text);
/* A new string: the text in JSON, with its quotes. */
char *json_quoted(const char *text);
