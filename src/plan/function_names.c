#include "plan/function_names.h"

#include <string.h>

#include "base/text.h"
#include "elf/demangle.h"

char *instance_name(const struct symbol *symbol, const char *name)
{
	const char *hash = legacy_hash(symbol->raw);
	const char *suffix = *hash ? "" : copy_suffix(symbol->raw);
	char *text CLEANUP(free) =
		format_string("%.*s%s%.17s%s", (int)(strlen(name) - strlen(part_suffix(name))),
			      name, *hash ? "::" : "", hash, suffix);

	return text_valid(text, strlen(text));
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
	if (!strpbrk(text, "(@<.") && !strstr(text, "::h"))
		return false;

	char *whole CLEANUP(free) = demangle_with_parameters(symbol->raw);
	char *instance CLEANUP(free) = instance_name(symbol, symbol_name(symbol));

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
	       text_compare_optional(text_after(name, other), "64") == 0 ||
	       text_compare_optional(text_after(other, name), "64") == 0 ||
	       strstr(name, ".localalias") || strstr(other, ".localalias");
}
