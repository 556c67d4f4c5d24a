#include "run/asked_functions.h"

#include <string.h>

#include "elf/code_origin.h"
#include "elf/demangle.h"

/* A new string. A symbol's hash may change with the build, and the IR has no places. */
static char *for_all_namesakes(const char *text)
{
	enum { HASH_DIGITS = 16 };
	char *name = mangling_of(text) == NOT_MANGLED ? copy_string(text) : demangle(text);
	char *last = strrchr(name, ':');

	if (last && last > name && text_after(last - 1, "::h") &&
	    strspn(last + 2, "0123456789abcdef") == HASH_DIGITS)
		last[-1] = '\0';
	*strchrnul(name, '@') = '\0';
	return name;
}

void asked_functions_add(struct asked_functions *asked, const char *text)
{
	char *name = *VEC_ADD(asked->texts) = for_all_namesakes(text);

	pattern_list_add(&asked->patterns, "-f", name, &(struct error){0});
}

void asked_functions_free(struct asked_functions *asked)
{
	pattern_list_free(&asked->patterns);
	string_list_free(&asked->texts);
}

struct function_names function_names_of(const char *symbol, bool is_async_body)
{
	char *own = demangle(symbol);
	char *owner = is_async_body ? closure_owner(own) : NULL;

	return (struct function_names){own, owner, name_stem(own), owner ? name_stem(owner) : 0};
}

void function_names_free(struct function_names *names)
{
	free(names->own);
	free(names->owner);
}

static enum asking asking_of_name(const struct name_pattern *pattern, const char *name,
				  uint64_t stem)
{
	if (pattern->kind == PATTERN_NAME && stem != pattern->stem)
		return NOT_ASKED;
	if (pattern_accepts(pattern, name)) {
		/* A name such as <[T] as app::Job>::go only looks like a glob. */
		struct name_pattern literal = *pattern;

		literal.is_literal = true;
		return pattern_accepts(&literal, name) ? ASKED_BY_NAME : ASKED_BY_GLOB;
	}

	char *plain CLEANUP(free) = pattern->kind == PATTERN_NAME ? plain_name(name) : NULL;

	if (!plain || !pattern_is_suffix_of(pattern, plain))
		return NOT_ASKED;
	return name_is_standard(plain) ? ASKED_BY_STANDARD_SUFFIX : ASKED_BY_SUFFIX;
}

enum asking asking_of(const struct name_pattern *pattern, const struct function_names *names)
{
	return (names->owner ? asking_of_name(pattern, names->owner, names->owner_stem) : NOT_ASKED)
		       ?: asking_of_name(pattern, names->own, names->stem);
}
