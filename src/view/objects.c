#include "view/objects.h"

#include <string.h>
#include <sys/param.h>

#include "base/clock.h"
#include "base/text.h"
#include "stats/statistic.h"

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

const char *counter_name(enum counter counter)
{
	static const char *const counter_names[] = {
		[COUNT_IN_FLIGHT] = "in_flight", [COUNT_UNMATCHED] = "unmatched",
		[COUNT_ABANDONED] = "abandoned", [COUNT_FILTERED] = "filtered",
		[COUNT_DROPPED] = "dropped",	 [COUNT_UNREADABLE] = "unreadable",
	};

	return counter < COUNT_OF(counter_names) ? counter_names[counter] : NULL;
}

json_t *interval_object_new(const char *type, const struct snapshot *snapshot,
			    const struct tally *tally)
{
	const struct histogram *durations = &tally->durations;
	json_t *object = checked(json_pack(
		"{ss ss sf ss ss? ss so sf so}", "type", type, "time",
		utc_time_text(snapshot->end_wall_ns).text, "seconds",
		(double)snapshot->length_ns / 1e9, "span", tally->span, "label", tally->label,
		"engine", tally->engine ? tally->engine->name : "", "count",
		json_count(tally_count(tally)), "rate", tally_rate(tally, snapshot), "sum_ns",
		tally->is_instant ? json_null() : json_count(durations->sum_ns)));

	for (enum statistic statistic = STAT_MIN; statistic < STATISTIC_COUNT; statistic++) {
		char *key CLEANUP(free) = format_string("%s_ns", statistic_name(statistic));
		double value_ns = durations->count ? statistic_ns(statistic, durations) : 0;

		json_object_set_new(object, key,
				    durations->count ? json_count((uint64_t)MIN(value_ns, 0x1p63))
						     : json_null());
	}
	for (enum counter counter = 0; counter_name(counter); counter++)
		json_object_set_new(object, counter_name(counter),
				    json_count(tally->counts[counter]));
	json_object_set_new(object, "buckets", buckets_of(durations));
	json_object_set_new(object, "cut_short", json_count(tally->counts[COUNT_CUT_SHORT]));
	set_late_fields(object, tally);
	return object;
}

static void set_last(json_t *object, const char *key, bool is_known, uint64_t value)
{
	json_object_del(object, key);
	json_object_set_new(object, key, is_known ? json_count(value) : json_null());
}

void set_allocations(json_t *object, struct allocations allocations)
{
	set_last(object, "allocations", allocations.is_known, allocations.count);
	set_last(object, "allocated_bytes", allocations.is_known, allocations.bytes);
}

void set_polls(json_t *object, struct poll_figures polls)
{
	set_last(object, "busy_ns", polls.is_known, polls.busy_ns);
	set_last(object, "polls", polls.is_known, polls.count);
	set_last(object, "max_poll_ns", polls.count > 0, polls.longest_ns);
	set_last(object, "cancelled", polls.is_known, polls.cancelled);
}

void set_late_fields(json_t *object, const struct tally *tally)
{
	set_allocations(object, tally->allocations);
	set_polls(object, tally_polls(tally));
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
