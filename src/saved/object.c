#include "saved/object.h"

#include <math.h>

#include "base/clock.h"
#include "saved/spelling.h"

/* Above any real count or time, and low enough to convert to an integer. */
#define MAX_NUMBER 9.3e18
#define MAX_SECONDS 1e9

static bool parse_plain_number(const char *text, double *number)
{
	char *end;

	*number = strtod(text, &end);
	return end != text && !*end;
}

/* NAN for a field that is missing or null. */
static bool read_value(const json_t *value, double *number)
{
	*number = json_is_number(value) ? json_number_value(value) : NAN;
	if (json_is_string(value) && !parse_plain_number(json_string_value(value), number))
		return false;
	return !value || json_is_null(value) || (*number >= 0 && *number < MAX_NUMBER);
}

static bool read_buckets(const json_t *buckets, struct saved_row *row)
{
	struct histogram *durations = &row->figures.durations;

	for (size_t i = 0; i < json_array_size(buckets); i++) {
		json_t *bucket = json_array_get(buckets, i);
		double lowest_ns;
		double highest_ns;
		double count;

		if (!read_value(json_array_get(bucket, 0), &lowest_ns) ||
		    !read_value(json_array_get(bucket, 1), &highest_ns) ||
		    !read_value(json_array_get(bucket, 2), &count) ||
		    !(lowest_ns <= highest_ns && count >= 0))
			return false;
		histogram_add_bucket(durations,
				     bucket_index((uint64_t)((lowest_ns + highest_ns) / 2)),
				     (uint64_t)count);
	}
	if (durations->buckets.count == 0)
		return json_is_array(buckets);

	double min_ns = row->statistics_ns[STAT_MIN];
	double max_ns = row->statistics_ns[STAT_MAX];
	uint32_t first = durations->buckets.items[0].index;
	uint32_t last = durations->buckets.items[durations->buckets.count - 1].index;

	durations->min_ns = isnan(min_ns) ? bucket_lowest_ns(first) : (uint64_t)min_ns;
	durations->max_ns = isnan(max_ns) ? bucket_highest_ns(last) : (uint64_t)max_ns;
	row->detail = BUCKETS_FINE;
	return true;
}

static bool read_field(const json_t *value, const struct field *field, struct saved_row *row)
{
	double number;

	switch (field->kind) {
	case FIELD_COUNT:
		if (!read_value(value, &number) || number != floor(number))
			return false;
		row->figures.count = (uint64_t)number;
		return true;
	case FIELD_COUNTER:
		if (!read_value(value, &number))
			return false;
		if (!isnan(number))
			figures_set(&row->figures, field->counter, (uint64_t)number);
		return true;
	case FIELD_SUM:
		return read_value(value, &row->sum_ns);
	case FIELD_STATISTIC:
		return read_value(value, &row->statistics_ns[field->statistic]);
	case FIELD_BUCKETS:
		return !value || json_is_null(value) || read_buckets(value, row);
	default:
		return true;
	}
}

/* Returns the name of the first field that is wrong, or NULL. */
static const char *read_fields(const json_t *object, struct saved_row *row)
{
	const char *time = json_string_value(json_object_get(object, "time"));
	const json_t *label = json_object_get(object, "label");

	if (!time || !parse_date_and_time(time, &row->time_ns))
		return "time";
	if (json_string_length(json_object_get(object, "span")) == 0)
		return "span";
	if (label && !json_is_null(label) && !json_is_string(label))
		return "label";
	if (!read_value(json_object_get(object, "seconds"), &row->seconds) ||
	    row->seconds > MAX_SECONDS)
		return "seconds";
	FIELDS_FOR (field)
		if (field->name && !read_field(json_object_get(object, field->name), field, row))
			return field->name;
	if (row->detail == BUCKETS_FINE && row->figures.durations.count != row->figures.count)
		return "count";
	return NULL;
}

int read_saved_object(struct saved_reader *reader, json_t *object)
{
	struct saved_row row = reader_blank_row(reader);
	const char *wrong = read_fields(object, &row);

	if (wrong) {
		const json_t *value = json_object_get(object, wrong);
		char *text CLEANUP(free) = value ? json_dumps(value, JSON_ENCODE_ANY) : NULL;

		figures_free(&row.figures);
		return reader_reject_line(
			reader, "cannot use %.60s as the %s%s", text ? text : "nothing", wrong,
			*wrong == 't' ? "; write it like 2026-01-02T16:23:31.004Z" : "");
	}

	struct saved_run *run = reader_run(reader, false);

	row.interval_ns = run->interval_ns;
	run->has_dates = true;
	run->has_milliseconds |= row.time_ns % NS_PER_SECOND != 0;
	row.span = reader_name(reader, json_string_value(json_object_get(object, "span")));
	row.label = reader_name(reader, json_string_value(json_object_get(object, "label")));
	if (!reader->options->take_object) {
		reader_add_row(reader, &row);
		return 0;
	}
	reader->options->take_object(reader->options->context, object, &row);
	reader->rows_handed_over++;
	figures_free(&row.figures);
	return 0;
}

void read_saved_interval(struct saved_reader *reader, const json_t *object)
{
	double seconds;

	if (read_value(json_object_get(object, "interval"), &seconds) && seconds >= 0.001 &&
	    seconds < MAX_SECONDS) {
		int64_t interval_ns = llround(seconds * 1e9);
		int64_t known_ns = reader_run(reader, false)->interval_ns;

		reader_run(reader, known_ns && known_ns != interval_ns)->interval_ns = interval_ns;
	}
}
