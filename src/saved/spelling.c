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

enum { MAX_NUMBER_LENGTH = 63 };

/* The place of the decimal mark in `text`, or NULL if its marks all part thousands. */
static const char *find_decimal_mark(const char *text, bool is_whole, bool prefers_comma)
{
	const char *point = strrchr(text, '.');
	const char *comma = strrchr(text, ',');

	if (point && comma)
		return point > comma ? point : comma;

	const char *mark = point ? point : comma;

	if (!mark || strchr(text, *mark) != mark)
		return NULL;

	bool could_part_thousands = strspn(mark + 1, DIGITS) == 3 && !mark[4] && *text != '0' &&
				    mark > text && mark - text <= 3;
	bool is_usual_mark = mark == comma ? prefers_comma : !(is_whole && prefers_comma);

	if (!could_part_thousands)
		return mark;
	return is_usual_mark && (!is_whole || strcmp(mark + 1, "000") == 0) ? mark : NULL;
}

bool parse_spelled_number(const char *text, bool is_whole, bool prefers_decimal_comma,
			  double *number)
{
	static const char *const spacers[] = {" ",    "'", "\xe2\x80\xaf", "\xe2\x80\x99",
					      "\xa0", NULL};
	char bare[MAX_NUMBER_LENGTH + 1] = "";
	char plain[MAX_NUMBER_LENGTH + 1] = "";
	size_t length = 0;
	char *end;

	while (*text) {
		const char *rest = text_after_any(text, spacers);

		if (!rest && (length == MAX_NUMBER_LENGTH || !strchr(DIGITS ".,eE+-", *text)))
			return false;
		if (!rest)
			bare[length++] = *text;
		text = rest ? rest : text + 1;
	}

	const char *decimal_mark = find_decimal_mark(bare, is_whole, prefers_decimal_comma);

	length = 0;
	for (const char *at = bare; *at; at++) {
		if (at == decimal_mark)
			plain[length++] = '.';
		else if (*at != '.' && *at != ',')
			plain[length++] = *at;
		else if (strspn(at + 1, DIGITS) != 3)
			return false;
	}
	*number = strtod(plain, &end);
	return end != plain && !*end && isfinite(*number);
}

bool take_time_of_day(const char **at, int64_t *time_ns)
{
	struct tm time = {0};
	const char *end = strptime(*at, "%T", &time);
	int64_t fraction_ns = 0;

	if (!end)
		return false;
	if ((*end == '.' || *end == ',') && isdigit((unsigned char)end[1]))
		for (int64_t unit_ns = NS_PER_SECOND; isdigit((unsigned char)*++end);)
			fraction_ns += (*end - '0') * (unit_ns /= 10);

	const char *after_half = time.tm_hour <= 12 ? strptime(end, " %p", &(struct tm){0}) : NULL;

	if (after_half)
		time.tm_hour = time.tm_hour % 12 +
			       (tolower((unsigned char)after_half[-2]) == 'p' ? 12 : 0);
	*at = after_half ?: end;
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
