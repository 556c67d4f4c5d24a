#include "view/trace/trace_text.h"

#include "base/text.h"
#include "view/objects.h"

void escaped_names_add(struct escaped_names *escaped, uint32_t name)
{
	struct escaped_name *entry = VEC_REACH(escaped->known, name);

	entry->text = escaped->escape(name_text(escaped->names, name));
	entry->length = strlen(entry->text);
}

void escaped_names_free(struct escaped_names *escaped)
{
	VEC_FOR (entry, escaped->known)
		free(entry->text);
	VEC_FREE(escaped->known);
}

void print_duration(struct printer *printer, uint64_t duration, bool counts_ticks)
{
	static const char units[][3][4] = {{" us", " ms", "  s"}, {" kt", " Mt", " Gt"}};
	int unit = 0;

	for (; unit < 2 && duration >= 1000000; unit++)
		duration /= 1000;
	if (duration < 1000000) {
		print_thousandths(printer, duration, 3);
	} else {
		print_number(printer, duration / 1000, 7, ' ');
	}
	print_bytes(printer, units[counts_ticks][unit], 3);
}

char *markup_escaped(const char *text)
{
	char *printable CLEANUP(free) = text_printable(text);
	char *escaped = allocate(5 * strlen(printable) + 1, 1);
	char *to = escaped;

	for (const char *at = printable; *at; at++) {
		/* XML allows neither U+FFFE nor U+FFFF, which become U+FFFD. */
		if (text_after(at, "\xef\xbf\xbe") || text_after(at, "\xef\xbf\xbf")) {
			to = stpcpy(to, "\xef\xbf\xbd");
			at += 2;
		} else if (strchr("<>&\"'", *at)) {
			to += sprintf(to, "&#%d;", *at);
		} else {
			*to++ = *at;
		}
	}
	return escaped;
}

char *json_quoted(const char *text)
{
	json_t *string CLEANUP(json_decref) = json_from_bytes(text);

	return json_text(string);
}
