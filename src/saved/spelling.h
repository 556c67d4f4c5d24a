/* Numbers and times as spreadsheets and people spell them. What is ambiguous is refused. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

/* Takes thousands separators, a decimal comma and an exponent. */
bool parse_spelled_number(const char *text, bool is_whole, bool prefers_decimal_comma,
			  double *number);

/* 16:23:31, 16:23:31.004 or 4:23:31 PM, as nanoseconds since midnight. Moves `*at` past it. */
bool take_time_of_day(const char **at, int64_t *time_ns);

/* ISO 8601, or another order of the date if only one reading fits. Without a zone it is UTC. */
bool parse_date_and_time(const char *text, int64_t *wall_ns);
