#include "saved/reader.h"

#include <math.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include "base/clock.h"
#include "base/text.h"

static const struct {
	bool (*recognizes)(const char *line);
	int (*read)(struct saved_reader *reader);
} forms[] = {
	{is_saved_json, read_saved_json},
	{is_saved_csv, read_saved_csv},
	{is_saved_text, read_saved_text},
};

struct saved_run *reader_run(struct saved_reader *reader, bool is_new)
{
	saved_run_list *runs = reader->runs;

	if (runs->count == reader->first_run || (is_new && runs->items[runs->count - 1].rows.count))
		VEC_ADD(*runs)->path = reader->path;
	return &runs->items[runs->count - 1];
}

struct saved_row reader_blank_row(const struct saved_reader *reader)
{
	struct saved_row row = {.line = reader->lines.number, .seconds = NAN, .sum_ns = NAN};

	for (int i = 0; i < STATISTIC_COUNT; i++)
		row.statistics_ns[i] = NAN;
	return row;
}

const char *reader_name(struct saved_reader *reader, const char *name)
{
	struct name_table *names = &reader_run(reader, false)->names;

	return name ? name_text(names, name_table_add(names, name)) : NULL;
}

void reader_add_row(struct saved_reader *reader, struct saved_row *row)
{
	struct saved_run *run = reader_run(reader, false);

	if (!reader->options->keeps_buckets)
		figures_free(&row->figures);
	*VEC_ADD(run->rows) = *row;
	row->figures.durations = (struct histogram){0};
}

void reader_note_missing(struct saved_reader *reader, const char *sign)
{
	if (reader->options->wants_whole_runs && !TAKE_LEAVING(reader->is_partial, true))
		warn_of_partial_input(reader->options->messages,
				      "%s is cut off, or has lost lines: %s", reader->path, sign);
}

int reader_reject_line(struct saved_reader *reader, const char *format, ...)
{
	char reason[512];
	va_list args;

	if (reader->lines.is_unended) {
		reader->is_partial = true;
		warn_of_partial_input(reader->options->messages,
				      "%s is cut off in line %zu; using what is whole",
				      reader->path, reader->lines.number);
		return 0;
	}
	va_start(args, format);
	vsnprintf(reason, sizeof(reason), format, args);
	va_end(args);
	return fail_with(reader->err,
			 "mend or remove that line, or use the file as rust_perf wrote it",
			 "%s:%zu: %s", reader->path, reader->lines.number, reason);
}

static int compare_steps(const void *a, const void *b)
{
	return COMPARE(*(const int64_t *)a, *(const int64_t *)b);
}

/* The usual step between times. The last one is left out, as that interval may be partial. */
static int64_t infer_interval(const struct saved_run *run)
{
	VEC(int64_t) steps CLEANUP_VEC = {0};
	int64_t interval_ns = 0;

	for (size_t i = 1; i < run->rows.count; i++) {
		int64_t step_ns =
			llabs(run->rows.items[i].time_ns - run->rows.items[i - 1].time_ns);

		if (step_ns > 0)
			*VEC_ADD(steps) = step_ns;
	}
	if (steps.count > 1) {
		steps.count--;
		VEC_SORT(steps, compare_steps);
		interval_ns = steps.items[(steps.count - 1) / 2];
	} else if (steps.count == 1) {
		interval_ns = steps.items[0];
	}

	/* One step may be partial or span a gap. The first row's own length is better then. */
	double first_ns = run->rows.count ? run->rows.items[0].seconds * 1e9 : NAN;
	double grain_ns = (double)(run->has_milliseconds ? NS_PER_MS : NS_PER_SECOND);

	if (steps.count == 1 && fabs(first_ns - (double)interval_ns) > 0.1 * first_ns)
		interval_ns = (int64_t)(round(first_ns / grain_ns) * grain_ns);
	return interval_ns;
}

static int read_by_form(struct saved_reader *reader)
{
	bool is_matrix = false;
	size_t header_line = 0;

	for (const char *line; (line = lines_next(&reader->lines));) {
		is_matrix |= text_after(line, "Throughput matrix") != NULL;
		if (!header_line && strstr(line, "sum_ns"))
			header_line = reader->lines.number;
		for (size_t i = 0; i < COUNT_OF(forms); i++)
			if (forms[i].recognizes(line))
				return forms[i].read(reader);
	}
	if (header_line)
		return fail_with(reader->err, "keep the columns time, span and count",
				 "%s:%zu: the header lacks a column that is needed", reader->path,
				 header_line);
	if (is_matrix)
		return fail_with(reader->err,
				 "save the run without --matrix, or with --format json",
				 "cannot read %s: it is a matrix already", reader->path);
	return 0;
}

int saved_read(const char *path, const struct saved_options *options, saved_run_list *runs,
	       struct error *err)
{
	struct saved_reader reader = {.path = options->title ?: path,
				      .options = options,
				      .runs = runs,
				      .first_run = runs->count,
				      .err = err};
	int result = (options->take_object ? lines_stream_if_json : lines_read)(&reader.lines, path,
										err);
	size_t row_count = 0;

	if (result == 0)
		result = read_by_form(&reader);
	if (lines_check_end(&reader.lines, path, err) != 0)
		result = -1;
	lines_free(&reader.lines);
	for (size_t i = reader.first_run; i < runs->count; i++) {
		struct saved_run *run = &runs->items[i];

		row_count += run->rows.count;
		if (!run->interval_ns)
			run->interval_ns = infer_interval(run);
	}
	if (result == 0 && reader.has_gaps)
		warn_user(
			options->messages,
			"%s has gaps, where something was not timed; its \"gap\" objects say what",
			reader.path);
	if (result == 0 && row_count + reader.rows_handed_over == 0)
		return fail_with(
			err,
			"give the text, JSON or CSV output of a run such as rust_perf -n NAME -b SPAN -i 1, in UTF-8",
			"cannot read %s: it has no intervals", path);
	return result;
}

int saved_check_timed_alike(const saved_run_list *runs, const struct saved_run **first,
			    struct error *err)
{
	VEC_FOR (run, *runs) {
		if (!run->timed)
			continue;
		*first = *first ?: run;
		if (strcmp((*first)->timed, run->timed) != 0)
			return fail_with(
				err, "make all runs with one --time",
				"the runs are of different kinds: %s has --time %s, and %s has --time %s",
				(*first)->path, (*first)->timed, run->path, run->timed);
	}
	return 0;
}

void saved_run_list_free(saved_run_list *runs)
{
	VEC_FOR (run, *runs) {
		VEC_FOR (row, run->rows)
			figures_free(&row->figures);
		VEC_FREE(run->rows);
		name_table_free(&run->names);
		free(run->timed);
	}
	VEC_FREE(*runs);
}
