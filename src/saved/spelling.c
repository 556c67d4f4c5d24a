#include "saved/spelling.h"

#include <ctype.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "base/clock.h"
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
	static const char *const spacers[] = {" ", "'", "\xe2\x80\xaf", "\xe2\x80\x99", "\xa0"};
	char bare[MAX_NUMBER_LENGTH + 1] = "";
	char plain[MAX_NUMBER_LENGTH + 1] = "";
	size_t length = 0;
	char *end;

	while (*text) {
		const char *rest = NULL;

		for (size_t i = 0; !rest && i < sizeof(spacers) / sizeof(*spacers); i++)
			rest = text_after(text, spacers[i]);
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

/* Takes 1 to `most` digits, and returns how many. */
static int take_digits(const char **at, int most, int *value)
{
	int count = 0;

	for (*value = 0; count < most && isdigit((unsigned char)**at); count++)
		*value = *value * 10 + *(*at)++ - '0';
	return count;
}

static bool take_one_of(const char **at, const char *characters)
{
	bool is_there = **at && strchr(characters, **at);

	*at += is_there;
	return is_there;
}

bool take_time_of_day(const char **at, int64_t *time_ns)
{
	int hour;
	int minute;
	int second;
	int fraction = 0;

	if (!take_digits(at, 2, &hour) || !take_one_of(at, ":") ||
	    take_digits(at, 2, &minute) != 2 || !take_one_of(at, ":") ||
	    take_digits(at, 2, &second) != 2)
		return false;
	if (**at && isdigit((unsigned char)(*at)[1]) && take_one_of(at, ".,"))
		for (int digits = take_digits(at, 9, &fraction); digits < 9; digits++)
			fraction *= 10;
	if (hour <= 12 && (text_accept(at, "PM") || text_accept(at, "pm")))
		hour = hour % 12 + 12;
	else if (hour <= 12 && (text_accept(at, "AM") || text_accept(at, "am")))
		hour %= 12;
	*time_ns = ((hour * 60 + minute) * 60 + second) * NS_PER_SECOND + fraction;
	return hour < 24 && minute < 60 && second < 60;
}

static bool take_date(const char **at, int64_t *midnight_ns)
{
	int first;
	int second;
	int third;
	int first_digits = take_digits(at, 4, &first);
	char separator = **at;

	if (!first_digits || !take_one_of(at, "-/.") || !take_digits(at, 2, &second) ||
	    !take_one_of(at, "-/.") || !take_digits(at, 4, &third))
		return false;

	struct tm date = {.tm_year = first - 1900, .tm_mon = second - 1, .tm_mday = third};

	if (first_digits != 4) {
		bool is_day_first = separator == '.' || first > 12;

		if (!is_day_first && second <= 12 && first != second)
			return false;
		date.tm_year = third < 100 ? third + 100 : third - 1900;
		date.tm_mon = (is_day_first ? second : first) - 1;
		date.tm_mday = is_day_first ? first : second;
	}

	struct tm given = date;

	if (date.tm_year < 70 || date.tm_year > 300)
		return false;
	*midnight_ns = timegm(&date) * NS_PER_SECOND;
	return date.tm_mon == given.tm_mon && date.tm_mday == given.tm_mday;
}

static bool parse_zone(const char *at, int64_t *offset_ns)
{
	int hours = 0;
	int minutes = 0;

	(void)(text_accept(&at, "Z") || text_accept(&at, "z") || text_accept(&at, "UTC"));

	bool is_west = text_accept(&at, "-");

	if (is_west || text_accept(&at, "+")) {
		if (!take_digits(&at, 2, &hours))
			return false;
		take_one_of(&at, ":");
		take_digits(&at, 2, &minutes);
	}
	*offset_ns = (is_west ? -60 : 60) * (hours * NS_PER_SECOND * 60 + minutes * NS_PER_SECOND);
	return !at[strspn(at, " ")];
}

bool parse_date_and_time(const char *text, int64_t *wall_ns)
{
	const char *at = text + strspn(text, " '");
	int64_t midnight_ns;
	int64_t time_ns;
	int64_t offset_ns;

	if (!take_date(&at, &midnight_ns))
		return false;
	at += strspn(at, "Tt ,");
	if (!take_time_of_day(&at, &time_ns) || !parse_zone(at, &offset_ns))
		return false;
	*wall_ns = midnight_ns + time_ns - offset_ns;
	return true;
}
