#include "saved/spelling.h"

#include <ctype.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#include "base/clock.h"
#include "base/memory.h"
#include "base/text.h"

#define DIGITS "0123456789"

/* Whether the mark comes between a start such as 1 or 123,456 and three digits with no exponent. */
static bool parts_thousands(const char *text, const char *mark)
{
	size_t first_group = strspn(text, DIGITS);

	return first_group >= 1 && first_group <= 3 && *text != '0' && text[first_group] == *mark &&
	       strspn(mark + 1, DIGITS) == 3 && toupper((unsigned char)mark[4]) != 'E';
}

/* NAN if it is no number with this decimal mark. */
static double number_with_mark(const char *text, char decimal_mark)
{
	/* The last three are a narrow space, a curly apostrophe and Latin-1's no-break space. */
	static const char *const spacers[] = {" ", "'", "\u202f", "\u2019", "\xa0", NULL};
	char *plain CLEANUP(free) = allocate(strlen(text) + 1, 1);
	char *end = plain;

	for (const char *at = text; *at;) {
		const char *rest = text_after_any(at, spacers);

		if (*at == decimal_mark)
			*end++ = '.';
		else if (strchr(DIGITS "eE+-", *at))
			*end++ = *at;
		else if (!rest && !(strchr(".,", *at) && parts_thousands(text, at)))
			return NAN;
		at = rest ?: at + 1;
	}

	double number = strtod(plain, &end);

	return end != plain && !*end ? number : NAN;
}

bool parse_spelled_number(const char *text, bool is_whole, bool prefers_decimal_comma,
			  double *number)
{
	bool expects_comma = prefers_decimal_comma && (is_whole || strchr(text, ','));

	*number = number_with_mark(text, expects_comma ? ',' : '.');
	/* So a count of 1.234 is 1234. fmax passes over a NAN. */
	if (isnan(*number) || (is_whole && *number != floor(*number)))
		*number = fmax(*number, number_with_mark(text, expects_comma ? '.' : ','));
	return isfinite(*number);
}

bool take_time_of_day(const char **at, int64_t *time_ns)
{
	struct tm time = {0};
	const char *end = strptime(*at, "%r", &time) ?: strptime(*at, "%T", &time);
	int64_t fraction_ns = 0;

	if (!end)
		return false;
	if ((*end == '.' || *end == ',') && isdigit((unsigned char)end[1]))
		for (int64_t unit_ns = NS_PER_SECOND; isdigit((unsigned char)*++end);)
			fraction_ns += (*end - '0') * (unit_ns /= 10);
	*at = end;
	*time_ns = ((time.tm_hour * 60 + time.tm_min) * 60 + time.tm_sec) * NS_PER_SECOND +
		   fraction_ns;
	return true;
}

/* False unless all the forms that fit give the same day. */
static bool take_date(const char **at, int64_t *midnight_ns)
{
	static const char *const forms[] = {
		"%Y-%m-%d", "%Y/%m/%d", "%Y.%m.%d", "%d.%m.%Y", "%d.%m.%y", "%d/%m/%Y", "%d/%m/%y",
		"%m/%d/%Y", "%m/%d/%y", "%d-%m-%Y", "%d-%m-%y", "%m-%d-%Y", "%m-%d-%y",
	};
	const char *start = *at;

	for (size_t i = 0; i < COUNT_OF(forms); i++) {
		struct tm date = {0};
		const char *end = strptime(start, forms[i], &date);
		int day = date.tm_mday;

		if (!end || isdigit((unsigned char)*end) || date.tm_year < 70 || date.tm_year > 300)
			continue;

		int64_t found_ns = timegm(&date) * NS_PER_SECOND;

		if (date.tm_mday != day || (*at != start && found_ns != *midnight_ns))
			return false;
		*at = end;
		*midnight_ns = found_ns;
	}
	return *at != start;
}

bool parse_date_and_time(const char *text, int64_t *wall_ns)
{
	const char *at = text + strspn(text, " '");
	struct tm zone = {0};
	int64_t midnight_ns = 0;
	int64_t time_ns;

	if (!take_date(&at, &midnight_ns))
		return false;
	at += strspn(at, "Tt ,");
	if (!take_time_of_day(&at, &time_ns))
		return false;
	(void)(text_accept(&at, "z") || text_accept(&at, "UTC"));
	at = strptime(at, "%z", &zone) ?: at;
	*wall_ns = midnight_ns + time_ns - zone.tm_gmtoff * NS_PER_SECOND;
	return !at[strspn(at, " ")];
}
