#include "view/objects.h"

#include <string.h>
#include <sys/param.h>

#include "base/clock.h"
#include "base/text.h"

json_t *json_count(uint64_t value)
{
	return json_integer((json_int_t)MIN(value, INT64_MAX));
}

static json_t *buckets_of(const struct histogram *histogram)
{
	json_t *buckets = checked(json_array());

	VEC_FOR (bucket, histogram->buckets)
		json_array_append_new(
			buckets, json_pack("[ooo]", json_count(bucket_lowest_ns(bucket->index)),
					   json_count(bucket_highest_ns(bucket->index)),
					   json_count(bucket->count)));
	return buckets;
}

json_t *json_counter(const struct figures *figures, int counter)
{
	return figures->is_known[counter] ? json_count(figures->counts[counter]) : json_null();
}

json_t *json_statistic(const struct histogram *durations, enum statistic statistic)
{
	return durations->count
		       ? json_count((uint64_t)MIN(statistic_ns(statistic, durations), 0x1p63))
		       : json_null();
}

/* NULL for a field that this form lacks. */
static json_t *value_of(const struct field *field, const struct snapshot *snapshot,
			const struct tally *tally, const json_t *own_fields)
{
	const struct figures *figures = &tally->figures;

	switch (field->kind) {
	case FIELD_COUNTER:
		return json_counter(figures, field->counter);
	case FIELD_COUNT:
		return json_count(figures->count);
	case FIELD_RATE:
		return json_real(tally_rate(tally, snapshot));
	case FIELD_SUM:
		return tally->is_instant ? json_null() : json_count(figures->durations.sum_ns);
	case FIELD_STATISTIC:
		return json_statistic(&figures->durations, field->statistic);
	case FIELD_BUCKETS:
		return buckets_of(&figures->durations);
	default:
		return json_incref(json_object_get(own_fields, field->name));
	}
}

json_t *interval_object_new(const char *type, const struct snapshot *snapshot,
			    const struct tally *tally, json_t *own_fields)
{
	json_t *object = checked(json_pack("{ss* ss sf ss ss? ss}", "type", type, "time",
					   utc_time_text(snapshot->end_wall_ns).text, "seconds",
					   (double)snapshot->length_ns / 1e9, "span", tally->span,
					   "label", tally->label, "engine",
					   tally->engine ? tally->engine->name : ""));

	FIELDS_FOR (field) {
		json_t *value = field->name ? value_of(field, snapshot, tally, own_fields) : NULL;

		if (value)
			json_object_set_new(object, field->name, value);
	}
	json_decref(own_fields);
	return object;
}

json_t *gap_object_new(const struct gap *gap)
{
	return checked(json_pack("{ss ss so ss? ss? ss}", "type", "gap", "time",
				 utc_time_text(gap->wall_ns).text, "pid",
				 gap->pid ? json_integer(gap->pid) : json_null(), "path", gap->path,
				 "span", gap->span, "reason", gap->reason));
}

char *json_text(const json_t *value)
{
	size_t flags = JSON_COMPACT | JSON_ENSURE_ASCII | JSON_ENCODE_ANY | JSON_REAL_PRECISION(15);
	char *text = checked(json_dumps(value, flags));

	/* Jansson leaves this one control byte as it is. */
	for (char *delete; (delete = strchr(text, 0x7f));) {
		char *raw CLEANUP(free) = text;

		*delete = '\0';
		text = format_string("%s\\u007F%s", raw, delete + 1);
	}
	return text;
}

void json_print_line(FILE *out, json_t *value)
{
	char *text CLEANUP(free) = json_text(value);

	fprintf(out, "%s\n", text);
	json_decref(value);
}

json_t *json_from_bytes(const char *text)
{
	char *valid CLEANUP(free) = text_valid(text, strlen(text));

	return json_string(valid);
}
