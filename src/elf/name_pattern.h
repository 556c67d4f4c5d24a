/* Patterns for function names: a name, a glob or a regular expression. */
#pragma once

#include <regex.h>

#include "base/error.h"
#include "base/name_table.h"
#include "base/text.h"

enum { MAX_SUGGESTIONS = 3 };

struct name_pattern {
	const char *text;
	/* As we write a name that was given as `<Type>::f`, or NULL. */
	char *respelt;
	enum { PATTERN_NAME, PATTERN_GLOB, PATTERN_REGEX } kind;
	regex_t regex;
	/* Some function has this very name, so it is no glob and no expression. */
	bool is_literal;
	bool has_matched;
	/* NULL, or the short names of functions that it takes only if it is a name. */
	const struct name_table *left_out;
	/* As name_stem gives it. */
	uint64_t stem;
	/* While nothing has matched: the names that end in this one. */
	struct name_table longer_names;
	/* While nothing has matched, the likeliest names. */
	string_list near_names;
	size_t distances[MAX_SUGGESTIONS + 1];
};

typedef VEC(struct name_pattern) pattern_list;

/* `text` must outlive the list. `option` is for messages. */
int pattern_list_add(pattern_list *patterns, const char *option, const char *text,
		     struct error *err);
void pattern_list_free(pattern_list *patterns);

static inline bool is_name(const struct name_pattern *pattern)
{
	return pattern->kind == PATTERN_NAME || pattern->is_literal;
}

/* "Everything" would else be mostly the standard library, at every step of the program. */
static inline bool pattern_is_for_own_code(const struct name_pattern *pattern)
{
	return !pattern->text[strspn(pattern->text, "^.*")];
}

/* Whether it is a name, and the end of that longer path. */
bool pattern_is_suffix_of(const struct name_pattern *pattern, const char *plain);
/* NULL unless it is the end of one path, or of one of the program's own. */
const char *pattern_only_longer_name(const struct name_pattern *pattern);
/* `name` must outlive it. */
void pattern_become(struct name_pattern *pattern, const char *name);

/* Whether the demangled name matches, in any of its forms. */
bool pattern_accepts(const struct name_pattern *pattern, const char *name);
/* The same, and remembers what helps an error message. */
bool pattern_try(struct name_pattern *pattern, const char *name);
bool pattern_list_try(pattern_list *patterns, const char *name);

/* Fails, with suggestions, if it has matched nothing. `advice` says how to see all names. */
int pattern_check(const struct name_pattern *pattern, const char *place, const char *advice,
		  struct error *err);
int pattern_list_check(const pattern_list *patterns, const char *place, const char *advice,
		       struct error *err);
/* Whether a name was seen that differs from it by a slip of the finger. */
bool is_nearly_matched(const struct name_pattern *pattern);
