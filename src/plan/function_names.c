#include "plan/function_names.h"

#include <string.h>

#include "base/text.h"
#include "elf/demangle.h"

#define PART_MARK ".part."

static char *name_before(const char *raw_symbol, const char *end)
{
	char *bare CLEANUP(free) = copy_bytes(raw_symbol, (size_t)(end - raw_symbol));
	char *name CLEANUP(free) = demangle(bare);

	return text_valid(name, strlen(name));
}

static const char *end_of_function(const char *raw_symbol)
{
	static const char *const marks[] = {".constprop.", ".isra.", ".lto_priv.", PART_MARK};
	const char *end = raw_symbol + strlen(raw_symbol);

	for (size_t i = 0; *raw_symbol && i < COUNT_OF(marks); i++) {
		const char *mark = strstr(raw_symbol + 1, marks[i]);

		end = mark && mark < end ? mark : end;
	}
	return end;
}

char *function_name(const char *raw_symbol)
{
	const char *end = end_of_function(raw_symbol);
	char *name CLEANUP(free) = name_before(raw_symbol, end);
	char *part CLEANUP(free) = strstr(end, PART_MARK) ? format_string("%s%s", name, end) : NULL;

	return part ? text_valid(part, strlen(part)) : TAKE(name);
}

char *function_of_part(const char *raw_symbol)
{
	return strstr(raw_symbol, PART_MARK) ? name_before(raw_symbol, end_of_function(raw_symbol))
					     : NULL;
}

char *instance_name(struct symbol *symbol)
{
	enum { HASH_DIGITS = 16 };
	const char *hash = NULL;

	for (const char *at = symbol->raw;
	     text_after(symbol->raw, "_ZN") && (at = strstr(at, "17h")); at++)
		if (strspn(at + 3, "0123456789abcdef") == HASH_DIGITS)
			hash = at + 2;
	return format_string("%s%s%.17s", symbol_name(symbol), hash ? "::" : "", hash ? hash : "");
}

/* A default version, @@V2, also goes by @V2. */
static bool is_name_and_version(const char *text, const char *name, const char *version)
{
	const char *rest = text_after(text, name);

	return rest &&
	       (!*rest || (version && (strcmp(rest, version) == 0 ||
				       (version[1] == '@' && strcmp(rest, version + 1) == 0))));
}

bool is_spelt_as(struct symbol *symbol, const char *text)
{
	if (is_name_and_version(text, symbol->raw, symbol->version))
		return true;
	if (!strpbrk(text, "(@") && !strstr(text, "::h"))
		return false;

	char *whole CLEANUP(free) = demangle_with_parameters(symbol->raw);
	char *instance CLEANUP(free) = instance_name(symbol);

	return is_name_and_version(text, whole, symbol->version) ||
	       is_name_and_version(text, instance, symbol->version);
}

bool is_alias(const char *name, const char *other)
{
	/* As in __new_memcpy_ifunc. */
	if (text_after(name, "__") && strstr(name, other))
		return true;
	name += strspn(name, "_");
	other += strspn(other, "_");
	return text_ends_with(name, other) || text_ends_with(other, name) ||
	       strstr(name, ".localalias") || strstr(other, ".localalias");
}
