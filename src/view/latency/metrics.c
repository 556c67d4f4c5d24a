#include "view/latency/metrics.h"

#include <inttypes.h>

#include "base/clock.h"
#include "base/printer.h"
#include "base/text.h"

#define DURATION "rust_perf_span_duration_seconds"

struct seconds_text {
	char text[40];
};

void metric_buckets_set_usual(struct metric_buckets *buckets)
{
	buckets->count = 0;
	for (uint64_t us = 1; us < 1000; us *= 2)
		buckets->limits_ns[buckets->count++] = us * NS_PER_US;
	for (uint64_t ms = 1; ms < 100000; ms *= 2)
		buckets->limits_ns[buckets->count++] = ms * NS_PER_MS;
}

/* Exact, and with no zeros at the end, so that every host spells a limit alike. */
static struct seconds_text seconds_text(uint64_t ns)
{
	struct seconds_text seconds;
	int length = snprintf(seconds.text, sizeof(seconds.text), "%" PRIu64 ".%09" PRIu64,
			      ns / NS_PER_SECOND, ns % NS_PER_SECOND);

	while (seconds.text[length - 1] == '0')
		length--;
	seconds.text[length - (seconds.text[length - 1] == '.')] = '\0';
	return seconds;
}

static void print_label(FILE *out, const char *start, const char *bytes, size_t length)
{
	char *raw CLEANUP(free) = copy_bytes(bytes, length);
	char *printable CLEANUP(free) = text_printable(raw);

	fputs(start, out);
	for (const char *at = printable; *at; at++) {
		if (*at == '"' || *at == '\\')
			fputc('\\', out);
		fputc(*at, out);
	}
	fputc('"', out);
}

/* A new string, with the opening brace and not the closing one. */
static char *labels_of(const struct tally *tally)
{
	const char *colon = strchrnul(tally->span, ':');
	/* To Prometheus an empty label is the same as none. */
	const char *label = tally->label && !*tally->label ? "(empty)" : tally->label;
	char *text = NULL;
	size_t size;
	FILE *out = checked(open_memstream(&text, &size));

	if (text_compare_optional(tally->label, "(empty)") == 0)
		label = "\\x28empty)";
	print_label(out, "{provider=\"", tally->span, (size_t)(colon - tally->span));
	print_label(out, ",span=\"", colon + !!*colon, strlen(colon + !!*colon));
	if (label)
		print_label(out, ",label=\"", label, strlen(label));
	fclose(out);
	return checked(text);
}

static void print_sample(struct printer *printer, const char *name, const char *labels,
			 const char *more_labels, uint64_t value)
{
	print_text(printer, name);
	print_text(printer, labels);
	print_text(printer, more_labels);
	print_text(printer, "} ");
	print_number(printer, value, 0, ' ');
	print_text(printer, "\n");
}

static void print_seconds(struct printer *printer, const char *name, const char *labels,
			  uint64_t ns)
{
	print_text(printer, name);
	print_text(printer, labels);
	print_text(printer, "} ");
	print_text(printer, seconds_text(ns).text);
	print_text(printer, "\n");
}

static void print_heading(struct printer *printer, const char *name, const char *type,
			  const char *help)
{
	printer_flush(printer);
	fprintf(printer->out, "# HELP %s %s\n# TYPE %s %s\n", name, help, name, type);
}

static void print_histogram(struct printer *printer, const struct histogram *durations,
			    const char *labels, const struct metric_buckets *buckets,
			    const string_list *limits)
{
	uint64_t count = 0;
	size_t at = 0;

	for (size_t i = 0; i < buckets->count; i++) {
		for (;
		     at < durations->buckets.count &&
		     bucket_middle_ns(durations->buckets.items[at].index) <= buckets->limits_ns[i];
		     at++)
			count += durations->buckets.items[at].count;
		print_sample(printer, DURATION "_bucket", labels, limits->items[i], count);
	}
	print_sample(printer, DURATION "_bucket", labels, ",le=\"+Inf\"", durations->count);
	print_seconds(printer, DURATION "_sum", labels, durations->sum_ns);
	print_sample(printer, DURATION "_count", labels, "", durations->count);
}

static bool has_metric(const struct tally *tally, const struct field *field)
{
	if (field->scope == OF_FUTURES)
		return tally->is_polled;
	return tally->figures.is_known[field->counter] &&
	       (field->scope == OF_ALL_SPANS || tally->is_instant == (field->scope == OF_INSTANTS));
}

/* An optional one gets its heading only with a sample. */
static void print_counter(struct printer *printer, const struct field *field,
			  const struct snapshot *total, const string_list *labels)
{
	const char *type = field->rule == ADDS_UP ? "counter" : "gauge";
	bool is_time = strstr(field->metric, "_seconds") != NULL;
	bool has_heading = !field->is_optional;

	if (has_heading)
		print_heading(printer, field->metric, type, field->help);
	for (size_t i = 0; i < labels->count; i++) {
		const struct tally *tally = total->tallies.items[i];
		uint64_t value = tally->figures.counts[field->counter];

		if (!has_metric(tally, field))
			continue;
		if (!TAKE_LEAVING(has_heading, true))
			print_heading(printer, field->metric, type, field->help);
		if (is_time)
			print_seconds(printer, field->metric, labels->items[i], value);
		else
			print_sample(printer, field->metric, labels->items[i], "", value);
	}
}

void print_metrics(FILE *out, const struct snapshot *total, const struct metric_buckets *buckets,
		   size_t process_count, uint64_t gap_count)
{
	string_list labels CLEANUP_IN_PLACE(string_list_free) = {0};
	string_list limits CLEANUP_IN_PLACE(string_list_free) = {0};
	struct printer printer = {.out = out};

	VEC_FOR (tally, total->tallies)
		*VEC_ADD(labels) = labels_of(*tally);
	for (size_t i = 0; i < buckets->count; i++)
		*VEC_ADD(limits) =
			format_string(",le=\"%s\"", seconds_text(buckets->limits_ns[i]).text);
	print_heading(&printer, "rust_perf_attached_processes", "gauge",
		      "Processes of the target that have something to time.");
	fprintf(out, "rust_perf_attached_processes %zu\n", process_count);
	print_heading(
		&printer, "rust_perf_gaps_total", "counter",
		"Processes, files and spans that were asked for and not timed, or timed late.");
	fprintf(out, "rust_perf_gaps_total %" PRIu64 "\n", gap_count);
	print_heading(&printer, DURATION, "histogram", "How long the spans took.");
	for (size_t i = 0; i < labels.count; i++)
		if (!total->tallies.items[i]->is_instant)
			print_histogram(&printer, &total->tallies.items[i]->figures.durations,
					labels.items[i], buckets, &limits);
	for (int counter = 0; counter < ALL_COUNTERS; counter++)
		FIELDS_FOR (field)
			if (field->metric && field->counter == counter)
				print_counter(&printer, field, total, &labels);
	printer_flush(&printer);
}
