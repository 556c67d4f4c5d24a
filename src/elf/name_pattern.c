#include "elf/name_pattern.h"

#include <fnmatch.h>
#include <string.h>

#include "elf/code_origin.h"
#include "elf/demangle.h"

enum { MAX_SUGGESTED_BYTES = 200 };

int pattern_list_add(pattern_list *patterns, const char *option, const char *text,
		     struct error *err)
{
	struct name_pattern pattern = {.text = text, .stem = name_stem(text)};

	if (!*text)
		return fail_usage_with(err,
				       "give a function's name, a glob or a regular expression",
				       "%s is empty", option);
	if (strpbrk(text, "^$|\\") || strstr(text, ".*") || strstr(text, ".+"))
		pattern.kind = PATTERN_REGEX;
	else if (strpbrk(text, "*?["))
		pattern.kind = PATTERN_GLOB;

	int cause = pattern.kind == PATTERN_REGEX
			    ? regcomp(&pattern.regex, text, REG_EXTENDED | REG_NOSUB)
			    : 0;

	/* The name of one, such as operator|(V*), need not be a valid expression. */
	if (cause != 0 && strstr(text, "operator")) {
		pattern.kind = PATTERN_NAME;
	} else if (cause != 0) {
		char reason[128];

		regerror(cause, &pattern.regex, reason, sizeof(reason));
		return fail_usage_with(err, "correct it, or write a glob such as 'vm::*'",
				       "%s \"%s\" is not a regular expression: %s", option, text,
				       reason);
	}
	pattern.respelt = without_type_brackets(text);
	*VEC_ADD(*patterns) = pattern;
	return 0;
}

void pattern_list_free(pattern_list *patterns)
{
	VEC_FOR (pattern, *patterns) {
		if (pattern->kind == PATTERN_REGEX)
			regfree(&pattern->regex);
		string_list_free(&pattern->near_names);
		name_table_free(&pattern->longer_names);
		free(pattern->respelt);
	}
	VEC_FREE(*patterns);
}

static bool matches(const struct name_pattern *pattern, const char *name)
{
	if (strcmp(pattern->text, name) == 0 || text_compare_optional(pattern->respelt, name) == 0)
		return true;
	if (pattern->is_literal)
		return false;
	if (pattern->kind == PATTERN_REGEX)
		return regexec(&pattern->regex, name, 0, NULL, 0) == 0;
	return pattern->kind == PATTERN_GLOB && fnmatch(pattern->text, name, 0) == 0;
}

static const char *last_part(const char *path)
{
	const char *colon = strrchr(path, ':');

	return colon ? colon + 1 : path;
}

/* A path is no slip for a name of C's. */
static bool is_really_near(const struct name_pattern *pattern, const char *plain, size_t distance)
{
	enum { LETTERS_FOR_A_SLIP = 4, SHORTEST_PART = 4 };
	const char *typed = last_part(pattern->text);

	if (strstr(pattern->text, "::") && !strstr(plain, "::") && distance > 0)
		return false;
	return distance <= 1 + (strlen(typed) - !!*typed) / LETTERS_FOR_A_SLIP ||
	       (strlen(typed) >= SHORTEST_PART && strlen(last_part(plain)) < 2 * strlen(typed) &&
		strcasestr(last_part(plain), typed));
}

bool pattern_is_suffix_of(const struct name_pattern *pattern, const char *plain)
{
	size_t length = unqualified_length(plain);
	size_t own = strlen(pattern->text);

	return pattern->kind == PATTERN_NAME && length >= own + 2 &&
	       memcmp(plain + length - own - 2, "::", 2) == 0 &&
	       memcmp(plain + length - own, pattern->text, own) == 0;
}

static void note_if_longer(struct name_pattern *pattern, const char *plain)
{
	if (!pattern_is_suffix_of(pattern, plain))
		return;

	char *name CLEANUP(free) = copy_bytes(plain, unqualified_length(plain));

	name_table_add(&pattern->longer_names, name);
}

const char *pattern_only_longer_name(const struct name_pattern *pattern)
{
	const string_list *names = &pattern->longer_names.texts;
	const char *own = NULL;
	size_t own_count = 0;

	VEC_FOR (name, *names) {
		own = name_is_standard(*name) ? own : *name;
		own_count += !name_is_standard(*name);
	}
	return names->count == 1 ? *names->items : own_count == 1 ? own : NULL;
}

void pattern_become(struct name_pattern *pattern, const char *name)
{
	pattern->text = name;
	name_table_free(&pattern->longer_names);
	pattern->longer_names = (struct name_table){0};
}

/* A name that ends as the pattern does goes first, and a misspelling of its last part after. */
static void offer(struct name_pattern *pattern, const char *plain)
{
	struct suggestion suggestion = {.typed = last_part(pattern->text)};
	string_list *names = &pattern->near_names;
	size_t at = 0;

	if (strlen(plain) <= MAX_SUGGESTED_BYTES)
		suggestion_offer(&suggestion, last_part(plain));
	if (!suggestion.nearest || !is_really_near(pattern, plain, suggestion.distance))
		return;

	size_t distance = suggestion.distance + !text_ends_with(plain, pattern->text);

	for (; at < names->count && pattern->distances[at] <= distance; at++)
		if (strcmp(names->items[at], plain) == 0)
			return;
	memmove(&pattern->distances[at + 1], &pattern->distances[at],
		(names->count - at) * sizeof(size_t));
	pattern->distances[at] = distance;
	*VEC_INSERT(*names, at) = copy_string(plain);
	if (names->count > MAX_SUGGESTIONS)
		free(names->items[--names->count]);
}

/* Only one that has a `<` looks into generic arguments, which Rust's legacy mangling leaves out. */
static bool matches_some_form(const struct name_pattern *pattern, const char *name)
{
	if (!strchr(name, '<') || strchr(pattern->text, '<')) {
		if (matches(pattern, name))
			return true;
		if (!strchr(name, '<'))
			return false;
	}

	char *brief CLEANUP(free) = short_name(name);
	bool has_block = strchr(brief, '<');
	char *plain CLEANUP(free) = has_block ? plain_name(brief) : NULL;
	char *by_trait CLEANUP(free) = has_block ? trait_form(brief) : NULL;

	return matches(pattern, brief) || (plain && matches(pattern, plain)) ||
	       (by_trait && matches(pattern, by_trait));
}

static bool matches_any_mangling(const struct name_pattern *pattern, const char *name)
{
	char *other CLEANUP(free) =
		strchr(name, '{') ? with_closures_as(name, true) ?: with_closures_as(name, false)
				  : NULL;
	char *untagged CLEANUP(free) = without_abi_tags(name);

	return matches_some_form(pattern, name) || (other && matches_some_form(pattern, other)) ||
	       (untagged && matches_some_form(pattern, untagged));
}

static bool matches_with_or_without_place(const struct name_pattern *pattern, const char *name)
{
	/* A span with a label, "vm:eval[add]", also goes by "vm:eval". */
	const char *rest = text_after(name, pattern->text);
	size_t length = unqualified_length(name);
	char *unqualified CLEANUP(free) = name[length] ? copy_bytes(name, length) : NULL;

	if ((rest && (!*rest || *rest == '[')) ||
	    (unqualified && matches_any_mangling(pattern, unqualified)))
		return true;
	/* A glob for names does not look into their parameters and files. */
	return (!unqualified || strpbrk(pattern->text, "(@")) &&
	       matches_any_mangling(pattern, name);
}

static bool is_left_out(const struct name_pattern *pattern, const char *name)
{
	if (!pattern->left_out || is_name(pattern))
		return false;

	char *unqualified CLEANUP(free) = copy_bytes(name, unqualified_length(name));
	char *brief CLEANUP(free) = short_name(unqualified);

	return name_table_find(pattern->left_out, brief) != NO_NAME;
}

bool pattern_accepts(const struct name_pattern *pattern, const char *name)
{
	return matches_with_or_without_place(pattern, name) && !is_left_out(pattern, name);
}

bool pattern_try(struct name_pattern *pattern, const char *name)
{
	bool is_match = pattern_accepts(pattern, name);

	pattern->has_matched |= is_match;
	if (!pattern->has_matched) {
		char *plain CLEANUP(free) = plain_name(name);

		offer(pattern, plain);
		note_if_longer(pattern, plain);
	}
	return is_match;
}

bool pattern_list_try(pattern_list *patterns, const char *name)
{
	bool is_match = false;

	VEC_FOR (pattern, *patterns)
		is_match |= pattern_try(pattern, name);
	return is_match;
}

int pattern_check(const struct name_pattern *pattern, const char *place, const char *advice,
		  struct error *err)
{
	char *names CLEANUP(free) = NULL;

	if (pattern->has_matched)
		return 0;
	VEC_FOR (name, pattern->near_names) {
		if (pattern->longer_names.texts.count > 1 && names &&
		    !pattern_is_suffix_of(pattern, *name))
			continue;

		char *before CLEANUP(free) = names;

		names = format_string("%s%s\"%s\"", before ? before : "", before ? " or " : "",
				      *name);
	}
	if (pattern->longer_names.texts.count > 1)
		fail(err, "no function matches \"%s\" alone in %s: the names of %zu end so",
		     pattern->text, place, pattern->longer_names.texts.count);
	else
		fail(err, "no function matches \"%s\" in %s", pattern->text, place);
	return names ? remedy(err, "did you mean %s? %s", names, advice)
		     : remedy(err, "%s", advice);
}

int pattern_list_check(const pattern_list *patterns, const char *place, const char *advice,
		       struct error *err)
{
	VEC_FOR (pattern, *patterns)
		if (pattern_check(pattern, place, advice, err) != 0)
			return -1;
	return 0;
}

bool is_nearly_matched(const struct name_pattern *pattern)
{
	enum { SHORTEST_TELLING_NAME = 6, SLIP = 2 };

	return pattern->near_names.count > 0 && *pattern->distances <= SLIP &&
	       strlen(pattern->text) >= SHORTEST_TELLING_NAME &&
	       strlen(*pattern->near_names.items) <= strlen(pattern->text) + SLIP &&
	       strlen(*pattern->near_names.items) + SLIP >= strlen(pattern->text);
}
