#include "elf/name_forms.h"

#include <ctype.h>
#include <string.h>

#include "base/name_table.h"
#include "base/text.h"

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

static bool is_operator_at(const char *name, const char *at)
{
	return text_after(at, "operator") && (at == name || !ends_a_word(at[-1])) &&
	       !ends_a_word(at[strlen("operator")]);
}

const char *closing_bracket(const char *opening)
{
	const char *at = opening;

	for (size_t depth = 0; *(at += strcspn(at, "<>")); at++) {
		if (*at == '<')
			depth++;
		else if (at[-1] != '-' && --depth == 0)
			break;
	}
	return at;
}

/* The demangler puts a space between `operator<` and its arguments. */
static size_t operator_length(const char *at)
{
	const char *sign = at + strlen("operator");

	return (size_t)(sign - at) + (*sign == '<' ? strspn(sign, "<=>") : strcspn(sign, "<:@"));
}

char *short_name(const char *name)
{
	char *brief = copy_string(name);
	char *to = brief;
	const char *operator_end = NULL;

	for (const char *at = name; *at;) {
		if (*at == 'o' && is_operator_at(name, at)) {
			to = mempcpy(to, at, operator_length(at));
			at += operator_length(at);
			operator_end = at += text_after(at, " <") != NULL;
			continue;
		}
		if (*at != '<' && *at != '[' && (*at != ':' || at[1] != ':' || at[2] != '<')) {
			*to++ = *at++;
			continue;
		}

		bool follows_word =
			at > name && (ends_a_word(at[-1]) || at[-1] == ']' || at == operator_end);

		if (*at == '[' && (at == name || follows_word) && !text_after(at, "[abi:")) {
			to = stpcpy(to, at);
			break;
		}
		if ((*at == '<' && follows_word) || (*at == ':' && !text_after(at, "::<impl "))) {
			at = closing_bracket(strchr(at, '<'));
			at += *at != '\0';
		} else {
			*to++ = *at++;
		}
	}
	*to = '\0';
	return brief;
}

char *trait_form(const char *brief)
{
	const char *block = *brief == '<' ? brief : strstr(brief, "<impl ");
	const char *end = block ? closing_bracket(block) : "";
	const char *middle =
		*end ? memmem(block, (size_t)(end - block), block == brief ? " as " : " for ", 4)
		     : NULL;

	if (!middle)
		return NULL;

	const char *trait = block == brief ? middle + strlen(" as ") : block + strlen("<impl ");

	return format_string("%.*s%s", (int)((block == brief ? end : middle) - trait), trait,
			     end + 1);
}

const char *trait_mark(const char *opening)
{
	const char *end = closing_bracket(opening);

	for (const char *at = opening + 1; at < end;
	     at = (*at == '<' ? closing_bracket(at) : at) + 1)
		if (text_after(at, " as "))
			return at;
	return NULL;
}

char *without_type_brackets(const char *name)
{
	const char *end = *name == '<' ? closing_bracket(name) : "";

	if (!text_after(end, ">::") || trait_mark(name) ||
	    name[1 + strcspn(name + 1, ": <>()[&*")] != ':')
		return NULL;
	return format_string("%.*s%s", (int)(end - name - 1), name + 1, end + 1);
}

char *without_abi_tags(const char *name)
{
	char *text = strstr(name, "[abi:") ? copy_string(name) : NULL;

	for (char *tag = text, *end;
	     tag && (tag = strstr(tag, "[abi:")) && (end = strchr(tag, ']'));)
		memmove(tag, end + 1, strlen(end + 1) + 1);
	return text;
}

/* Without what may follow the parameters of a method. */
static size_t length_before_qualifiers(const char *name, size_t length)
{
	static const char *const from_the_last[] = {" &&", " &", " restrict", " volatile",
						    " const"};

	for (size_t i = 0; i < COUNT_OF(from_the_last); i++) {
		size_t size = strlen(from_the_last[i]);

		if (length > size && memcmp(name + length - size, from_the_last[i], size) == 0)
			length -= size;
	}
	return length;
}

size_t unqualified_length(const char *name)
{
	size_t length = *name ? 1 + strcspn(name + 1, "@") : 0;
	size_t end = length_before_qualifiers(name, length);
	size_t depth = 0;

	for (size_t at = end; at > 0 && name[end - 1] == ')'; at--) {
		depth += (name[at - 1] == ')') - (name[at - 1] == '(');
		if (depth == 0)
			return at > 1 && !(at > 8 && is_operator_at(name, name + at - 9)) ? at - 1
											  : length;
	}
	return length;
}

const char *part_suffix(const char *name)
{
	return strstr(name, PART_MARK) ?: "";
}

uint64_t name_stem(const char *name)
{
	const char *colon = strrchr(name, ':');
	bool is_simple = !strpbrk(colon ?: name, "<>") && !strstr(name, "operator");
	char *brief CLEANUP(free) = is_simple ? NULL : short_name(name);
	const char *last = brief ?: colon && colon > name && colon[-1] == ':' ? colon + 1 : name;

	for (const char *next; !is_operator_at(last, last) && (next = strstr(last, "::"));)
		last = next + 2;

	/* 0 and 1 are left to the callers. */
	return bytes_hash(last, *last == '{' ? 1 : strcspn(last, "<[ .")) | 2;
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

char *with_closures_as(const char *name, bool are_numbered)
{
	const char *from = are_numbered ? "{{closure}}" : "{closure#";
	char *text = strstr(name, from) ? allocate(strlen(name) + strlen(name) / 4 + 1, 1) : NULL;

	for (char *to = text; text && *name;) {
		const char *rest = text_after(name, from);

		if (rest && !are_numbered) {
			rest += strspn(rest, "0123456789");
			rest += *rest == '}';
		}
		if (rest)
			to = stpcpy(to, are_numbered ? "{closure#0}" : "{{closure}}");
		else
			*to++ = *name;
		name = rest ?: name + 1;
	}
	return text;
}
