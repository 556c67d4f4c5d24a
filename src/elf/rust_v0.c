/*
 * The grammar is in the rustc book, under "v0 Symbol Format". A path is written from the inside
 * out, so a method's block comes first: M for one of a type, and X for one of a trait, each with
 * its number and its module. Y stands for a method that the trait itself provides.
 */
#include "elf/rust_v0.h"

#include <ctype.h>
#include <string.h>
#include <sys/param.h>

#include "base/name_table.h"
#include "base/text.h"
#include "core/portable.h"
#include "elf/name_forms.h"

static const char *outermost_item(const char *symbol)
{
	const char *at = symbol + strlen("_R");

	while (*at == 'I' || (*at == 'N' && at[1]))
		at += *at == 'I' ? 1 : 2;
	return at;
}

static const char *after_disambiguator(const char *at)
{
	return *at == 's' && strchr(at, '_') ? strchr(at, '_') + 1 : at;
}

/* A new string, or NULL if the block lies in another block or a closure. */
static char *module_of(const char *block)
{
	const char *at = after_disambiguator(block + 1);
	char *module CLEANUP(free) = NULL;
	size_t names = 1;

	for (; at[0] == 'N' && islower((unsigned char)at[1]); at += 2)
		names++;
	if (*at++ != 'C')
		return NULL;
	for (; names > 0; names--) {
		char *name;

		at = after_disambiguator(at);

		size_t length = isdigit((unsigned char)*at) ? strtoul(at, &name, 10) : 0;

		if (!length || strnlen(name += *name == '_', length) < length)
			return NULL;
		free(TAKE_LEAVING(module, format_string("%s%s%.*s", module ?: "",
							module ? "::" : "", (int)length, name)));
		at = name + length;
	}
	return TAKE(module);
}

uint64_t v0_impl_block(const char *symbol)
{
	const char *block = outermost_item(symbol);

	if (*block != 'M' && *block != 'X')
		return 0;

	char *module CLEANUP(free) = module_of(block);
	char *text CLEANUP(free) = format_string(
		"%.*s%s", (int)(after_disambiguator(block + 1) - block), block, module ?: "");

	return name_hash(text);
}

/* Past a disambiguator or a back-reference, or `at` if there is none. */
static const char *after_number(const char *at)
{
	enum { MOST_DIGITS = 11 };
	const char *end = at + 1;

	if (*at != 's' && *at != 'B')
		return at;
	while (end <= at + MOST_DIGITS && isalnum((unsigned char)*end))
		end++;
	return *end == '_' ? end + 1 : at;
}

struct v0_hashes v0_hashes_of(const char *symbol)
{
	const char *end = strchrnul(symbol, '.');
	struct v0_hashes hashes = {0};

	for (const char *at = symbol; at < end;) {
		bool is_crate = *at == 'C';
		const char *number = at + is_crate;
		const char *digits = after_number(number);
		char *name;
		size_t length = isdigit((unsigned char)*digits) ? strtoul(digits, &name, 10) : 0;
		bool has_name = length && length <= (size_t)(end - name);

		at = has_name ? name + length : MAX(digits, at + 1);
		/* A crate at the very end is the one that made the copy. */
		if (is_crate && at == end)
			break;
		if (has_name && !is_crate)
			hashes.of_names = hash_mix(hashes.of_names, bytes_hash(name, length));
		for (const char *digit = number; *number == 's' && digit < digits; digit++)
			hashes.of_disambiguators =
				hash_mix(hashes.of_disambiguators, (uint8_t)*digit);
		if (is_crate && !hashes.of_crate)
			hashes.of_crate = hashes.of_disambiguators;
	}
	return hashes;
}

/* Past references, and into slices and tuples. */
static const char *path_in(const char *type)
{
	for (const char *before = NULL; type != before;) {
		before = type;
		type = without_reference(type + strspn(type, "[("));
	}
	return type;
}

static bool lies_in(const char *type, const char *module)
{
	const char *rest = text_after(text_after(path_in(type), module) ?: "", "::");

	return rest && rest[strcspn(rest, ":<>,;])")] != ':';
}

static bool is_of_std(const char *path)
{
	return text_after(path, "core::") || text_after(path, "alloc::") ||
	       text_after(path, "std::");
}

/* `app::Job<u8>` and the type become `app::Job<TYPE, u8>`. */
static char *provided_method(const char *type, const char *trait, const char *rest)
{
	const char *arguments = strchrnul(trait, '<');

	return format_string("%.*s<%s%s%s%s", (int)(arguments - trait), trait, type,
			     *arguments ? ", " : ">", arguments + (*arguments != '\0'), rest);
}

char *v0_as_legacy(const char *symbol, const char *name)
{
	const char *block = outermost_item(symbol);
	const char *end = closing_bracket(name);

	if (!*end)
		return copy_string(name);

	const char *mark = trait_mark(name);
	const char *rest = end + 1;
	char *type CLEANUP(free) = copy_bytes(name + 1, (size_t)((mark ?: end) - name - 1));
	char *trait CLEANUP(free) = mark ? copy_bytes(mark + 4, (size_t)(end - mark - 4)) : NULL;
	char *module CLEANUP(free) = *block == 'M' || *block == 'X' ? module_of(block) : NULL;
	const char *path = without_reference(type);

	if (*block == 'Y' && trait)
		return provided_method(type, trait, rest);
	/* The standard library knows no type of another crate, so its block is for any type. */
	if (module && trait && is_of_std(module) && !is_of_std(path) &&
	    path[strcspn(path, ":<([")] == ':')
		free(TAKE_LEAVING(type,
				  format_string("%.*sT<%s>", (int)(path - type), type, path)));
	if (module && !lies_in(type, module) && !(trait && lies_in(trait, module)))
		return format_string("%s::<impl %s%s%s>%s", module, trait ?: "",
				     trait ? " for " : "", type, rest);
	return trait ? format_string("<%s as %s>%s", type, trait, rest)
		     : without_type_brackets(name) ?: copy_string(name);
}
