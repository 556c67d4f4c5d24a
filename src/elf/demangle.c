#include "elf/demangle.h"

#include <ctype.h>
#include <string.h>

/* Debian has it in a directory of its own, and Fedora does not. */
#if __has_include(<libiberty/demangle.h>)
#include <libiberty/demangle.h>
#else
#include <demangle.h>
#endif

#include "base/memory.h"
#include "base/text.h"

/* The demanglers recurse, and back-references let a short symbol stand for gigabytes. */
enum { MAX_SYMBOL_BYTES = 16384, MAX_NAME_BYTES = 65536 };

struct piece_list {
	char text[MAX_NAME_BYTES + 1];
	size_t length;
	void *escape[5];
};

static void add_piece(const char *piece, size_t length, void *context)
{
	struct piece_list *pieces = context;

	if (length > MAX_NAME_BYTES - pieces->length)
		__builtin_longjmp(pieces->escape, 1);
	memcpy(pieces->text + pieces->length, piece, length);
	pieces->length += length;
}

static char *demangle_with(int (*demangler)(const char *, int, demangle_callbackref, void *),
			   const char *symbol, int options)
{
	struct piece_list pieces;

	pieces.length = 0;
	if (__builtin_setjmp(pieces.escape) || !demangler(symbol, options, add_piece, &pieces))
		return NULL;
	return copy_bytes(pieces.text, pieces.length);
}

static char *demangle_as(const char *symbol, int options)
{
	char *bare CLEANUP(free) = copy_string(symbol);
	char *suffix = strstr(bare, ".llvm.");

	if (suffix && suffix != bare)
		*suffix = '\0';
	if (bare[0] != '_' || strlen(bare) > MAX_SYMBOL_BYTES)
		return TAKE(bare);

	char *name = demangle_with(rust_demangle_callback, bare, options);

	if (!name && bare[1] == 'Z')
		name = demangle_with(cplus_demangle_v3_callback, bare, options);
	return name ? name : TAKE(bare);
}

char *demangle(const char *symbol)
{
	return demangle_as(symbol, 0);
}

char *demangle_with_parameters(const char *symbol)
{
	return demangle_as(symbol, DMGL_PARAMS | DMGL_ANSI);
}

static bool ends_a_word(char letter)
{
	return isalnum((unsigned char)letter) || letter == '_' || letter == '}';
}

/* `block` begins with "<impl ". */
static const char *type_of_impl(const char *block)
{
	const char *type = strstr(block, " for ");

	return type ? type + strlen(" for ") : block + strlen("<impl ");
}

char *plain_name(const char *name)
{
	char *plain = copy_string(name);
	char *to = plain;
	/* The depth from which text is left out, or 0. */
	size_t hidden_from = 0;
	size_t depth = 0;

	for (const char *at = name; *at; at++) {
		size_t ordinary = strcspn(at, "<>: o");

		if (ordinary) {
			to = mempcpy(to, at, hidden_from ? 0 : ordinary);
			at += ordinary - 1;
			continue;
		}

		bool follows_word = at > name && ends_a_word(at[-1]);

		if (depth == 0 && text_after(at, "operator") && !follows_word &&
		    ispunct((unsigned char)at[8]) && at[8] != '_') {
			to = stpcpy(to, at);
			break;
		}
		if (text_after(at, "::<") && !text_after(at, "::<impl ") && !hidden_from) {
			at += 2;
			hidden_from = ++depth;
		} else if (*at == '<') {
			depth++;
			if (!hidden_from && follows_word)
				hidden_from = depth;
			else if (!hidden_from && text_after(at, "<impl ")) {
				to = plain;
				at = type_of_impl(at) - 1;
			}
		} else if (*at == '>' && depth > 0 && at[-1] != '-') {
			if (hidden_from == depth--)
				hidden_from = 0;
		} else if (!hidden_from && depth > 0 && text_after(at, " as ")) {
			hidden_from = depth;
		} else if (!hidden_from) {
			*to++ = *at;
		}
	}
	*to = '\0';
	return plain;
}

char *short_name(const char *name)
{
	return text_ends_with(name, "]") ? copy_string(name) : plain_name(name);
}

const char *without_reference(const char *plain)
{
	plain += strspn(plain, "&*");
	return text_after(plain, "mut ") ?: text_after(plain, "const ") ?: text_after(plain, "dyn ") ?: plain;
}

char *closure_owner(const char *name)
{
	const char *last = strrchr(name, ':');

	if (!last || last == name || !text_ends_with(last, "}") ||
	    (!text_after(last - 1, "::{{closure}}") && !text_after(last - 1, "::{closure#")))
		return NULL;
	return copy_bytes(name, (size_t)(last - 1 - name));
}
