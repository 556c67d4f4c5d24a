#include "elf/demangle.h"

#include <ctype.h>
#include <string.h>
#include <unistr.h>

/* Debian has it in a directory of its own, and Fedora does not. */
#if __has_include(<libiberty/demangle.h>)
#include <libiberty/demangle.h>
#else
#include <demangle.h>
#endif

#include "base/name_table.h"
#include "base/text.h"
#include "elf/rust_v0.h"

/* The demanglers recurse, and back-references let a short symbol stand for gigabytes. */
enum { MAX_SYMBOL_BYTES = 16384, MAX_NAME_BYTES = 65536 };
/* libiberty's own limit is 1024, which templates pass. This takes less than 2 MiB of stack. */
enum { MAX_CPLUSPLUS_BYTES = 8192 };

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

static const char *const renamings[] = {".lto_priv.", ".llvm.", ".__uniq.", NULL};
static const char *const specialisations[] = {".constprop.",   ".isra.",   PART_MARK, ".localalias",
					      ".specialized.", ".argprom", NULL};

const char *legacy_hash(const char *symbol)
{
	enum { DIGITS = 16 };

	for (const char *at = symbol; text_after(symbol, "_ZN") && (at = strstr(at, "17h")); at++)
		if (strspn(at + 3, "0123456789abcdef") == DIGITS && at[3 + DIGITS] == 'E')
			return at + 2;
	return "";
}

enum mangling mangling_of(const char *symbol)
{
	if (text_after(symbol, "_Z"))
		return *legacy_hash(symbol) ? RUST_LEGACY : CPLUSPLUS;
	return text_after(symbol, "_R") && symbol[2] && strchr("NIMXY", symbol[2]) ? RUST_V0
										   : NOT_MANGLED;
}

static bool is_number_after_dot(const char *dot)
{
	size_t digits = strspn(dot + 1, "0123456789");

	return digits > 0 && (!dot[1 + digits] || dot[1 + digits] == '.');
}

/* Go's names are full of dots, and legacy Rust's have them before the hash. */
const char *copy_suffix(const char *symbol)
{
	const char *hash = legacy_hash(symbol);
	const char *dot = strchrnul(*hash ? hash : symbol + (*symbol != '\0'), '.');
	const char *cold = text_after(dot, ".cold");

	return *dot && (is_number_after_dot(dot) || (cold && (!*cold || *cold == '.')) ||
			text_after_any(dot, renamings) || text_after_any(dot, specialisations))
		       ? dot
		       : dot + strlen(dot);
}

char *renaming_suffix(const char *symbol)
{
	const char *suffix = copy_suffix(symbol);
	size_t length = *suffix ? 1 + strcspn(suffix + 1, ".") : 0;

	if (text_after_any(suffix, renamings))
		return copy_bytes(suffix, length + 1 + strcspn(suffix + length + 1, "."));
	return copy_bytes(suffix, *suffix && is_number_after_dot(suffix) ? length : 0);
}

/* Of a letter beyond ASCII, written as `$uf6$` or, with other marks, `:0f6:`. 0 if there is none.
 */
static uint32_t escaped_letter(const char *at, const char *opening, const char **closing)
{
	const char *digits = text_after(at, opening);
	size_t count = digits ? strspn(digits, "0123456789abcdef") : 0;

	if (!count || count > 5 || digits[count] != *opening)
		return 0;
	*closing = digits + count;

	uint32_t letter = (uint32_t)strtoul(digits, NULL, 16);

	return letter >= 0xa0 && (letter < 0xd800 || letter > 0xdfff) ? letter : 0;
}

/* libiberty gives up on the rest of a part at such a letter, so those pass through in disguise. */
static char *demangle_legacy(const char *symbol, int options)
{
	char *disguised CLEANUP(free) = copy_string(symbol);
	const char *closing;
	bool has_any = false;

	/* Whole escapes are passed, or `$LT$u128$GT$` would have a letter. */
	for (char *at = disguised, *end; (at = strchr(at, '$')) && (end = strchr(at + 1, '$'));
	     at = end + 1) {
		if (escaped_letter(at, "$u", &closing)) {
			*at = *end = ':';
			at[1] = '0';
			has_any = true;
		}
	}

	char *name = demangle_with(rust_demangle_callback, disguised, options);
	char *to = name;

	if (!name || !has_any)
		return name;
	for (const char *at = name; *at; at++) {
		/* rustc puts an underscore before a part that begins with an escape. */
		bool is_padded = *at == '_' && (to == name || to[-1] == ':');
		uint32_t letter = escaped_letter(at + is_padded, ":0", &closing);

		if (letter) {
			to += u8_uctomb((uint8_t *)to, letter, closing - at + 1);
			at = closing;
		} else {
			*to++ = *at;
		}
	}
	*to = '\0';
	return name;
}

static char *demangle_cplusplus(const char *symbol, int options)
{
	return strlen(symbol) <= MAX_CPLUSPLUS_BYTES
		       ? demangle_with(cplus_demangle_v3_callback, symbol,
				       options | DMGL_NO_RECURSE_LIMIT)
		       : NULL;
}

static char *demangle_as(const char *symbol, int options)
{
	if (*symbol != '_' || strlen(symbol) > MAX_SYMBOL_BYTES)
		return copy_string(symbol);

	enum mangling mangling = mangling_of(symbol);
	char *name = mangling == CPLUSPLUS ? NULL
		     : mangling == RUST_LEGACY
			     ? demangle_legacy(symbol, options)
			     : demangle_with(rust_demangle_callback, symbol, options);

	/* Rust's demangler refuses a hash that does not look random. */
	if (!name && symbol[1] == 'Z')
		name = demangle_cplusplus(symbol, options);
	return name ?: copy_string(symbol);
}

/* As in `Tn`: clang 18 and later write how a template's parameter is declared, or constrained. */
static const char *next_declaration(const char *at)
{
	while ((at = strpbrk(at, "TQ")) && *at == 'T' && !(at[1] && strchr("nptky", at[1])))
		at++;
	return at;
}

/*
 * libiberty before gcc 14 cannot read those. Only a function's own template arguments have them, so
 * its name is whole if the list is closed there.
 */
static char *demangle_in_part(const char *symbol)
{
	enum { MOST_CUTS = 16, MOST_LEVELS = 4 };
	const char *at = symbol;

	for (int cut = 0; cut < MOST_CUTS && (at = next_declaration(at + 1)); cut++) {
		for (int levels = 1; levels <= MOST_LEVELS; levels++) {
			char *closed CLEANUP(free) = format_string("%.*s%.*s", (int)(at - symbol),
								   symbol, levels, "EEEE");
			char *name CLEANUP(free) = demangle_cplusplus(closed, 0);

			if (name && text_ends_with(name, ">")) {
				int kept = (int)strlen(name) - (text_ends_with(name, " >") ? 2 : 1);

				return format_string("%.*s%s...>", kept, name,
						     name[kept - 1] == '<' ? "" : ", ");
			}
		}
	}
	return NULL;
}

char *demangle(const char *symbol)
{
	const char *suffix = copy_suffix(symbol);
	const char *part = part_suffix(suffix);
	char *bare CLEANUP(free) = copy_bytes(symbol, (size_t)(suffix - symbol));
	char *name CLEANUP(free) = demangle_as(bare, 0);

	if (text_after(name, "_Z") && strlen(bare) <= MAX_SYMBOL_BYTES)
		free(TAKE_LEAVING(name, demangle_in_part(bare) ?: copy_string(bare)));
	if (*name == '<' && mangling_of(bare) == RUST_V0)
		free(TAKE_LEAVING(name, v0_as_legacy(bare, name)));
	if (!*part)
		return TAKE(name);
	return format_string(
		"%s%.*s", name,
		(int)(strlen(PART_MARK) + strspn(part + strlen(PART_MARK), "0123456789")), part);
}

char *demangle_with_parameters(const char *symbol)
{
	return demangle_as(symbol, DMGL_PARAMS | DMGL_ANSI);
}

char *parameters_of(const char *symbol)
{
	if (mangling_of(symbol) != CPLUSPLUS)
		return NULL;

	char *bare CLEANUP(free) = copy_bytes(symbol, (size_t)(copy_suffix(symbol) - symbol));
	char *whole CLEANUP(free) = demangle_with_parameters(bare);

	return strchr(whole, ')') ? copy_string(whole + unqualified_length(whole)) : NULL;
}

/* Steps past a name such as "3app", and returns its length. 0 if there is none before `end`. */
static size_t skip_source_name(const char **at, const char *end)
{
	char *name;
	size_t length = **at >= '1' && **at <= '9' ? strtoul(*at, &name, 10) : 0;

	if (!length || name > end || length > (size_t)(end - name))
		return 0;
	*at = name + length;
	return length;
}

uint64_t symbol_beginning(const char *symbol)
{
	if (text_after(symbol, "_R") && mangling_of(symbol) == RUST_V0)
		return v0_hashes_of(symbol).of_names;
	if (!text_after(symbol, "_Z"))
		return bytes_hash(symbol, strcspn(symbol, "."));

	/* The names that come before any template argument, parameter or hash. */
	const char *at = symbol + strlen("_Z") + strspn(symbol + strlen("_Z"), "ZNKVRO");
	const char *own_hash = legacy_hash(symbol);
	const char *end = *own_hash ? own_hash - strlen("17") : at + strlen(at);
	uint64_t hash = 0;

	while (at < end && (!hash || symbol[2] == 'N')) {
		at += *at == 'L' ? 1 : text_after(at, "St") ? 2 : 0;

		size_t length = skip_source_name(&at, end);

		if (!length)
			break;
		hash = hash * 31 + bytes_hash(at - length, length);
	}
	return hash;
}

/* No mark tells a static one from any other. */
static bool may_be_static_operator(const char *symbol)
{
	const char *at = text_after(symbol, "_ZN");
	const char *end = symbol + strlen(symbol);

	while (at && skip_source_name(&at, end))
		continue;
	return islower((unsigned char)*(at ?: symbol + strlen("_Z")));
}

bool is_unique_in_program(const char *symbol)
{
	/* An L before a name marks it as static. */
	for (const char *at = symbol; (at = strchr(at, 'L')); at++)
		if (at[1] >= '1' && at[1] <= '9')
			return false;
	/* clang numbers the lambdas and unnamed types of each file from $_0 on. */
	return mangling_of(symbol) == CPLUSPLUS && !strstr(symbol, "_GLOBAL__N_") &&
	       !strstr(symbol, "$_") && !may_be_static_operator(symbol);
}

/* Legacy mangling writes an `impl` as the source has it, and only drop glue has a real type. */
uint64_t impl_block_of(const char *symbol, const char *name)
{
	if (mangling_of(symbol) == RUST_V0)
		return v0_impl_block(symbol);
	return mangling_of(symbol) == RUST_LEGACY && !text_ends_with(name, ">") ? name_hash(name)
										: 0;
}
