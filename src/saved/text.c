/*
 * Reads the histograms' text. A block is one span in one interval: an optional title, rows, the
 * cumulative `avg =` line, and the `interval:` line. Where that last one is missing, the block is
 * the difference between two cumulative lines. Lines of any other shape are passed over: a launched
 * program's own output lies between ours.
 *
 * BCC's funclatency prints the same blocks, but its `avg =` line covers one interval, and it prints
 * times only with -T.
 */
#include <ctype.h>
#include <limits.h>
#include <math.h>
#include <string.h>
#include <sys/param.h>

#include "base/clock.h"
#include "base/text.h"
#include "saved/reader.h"
#include "saved/spelling.h"
#include "stats/snapshot.h"

#define TRACING_LINE "Tracing function "
#define BUSY_TIME_LINE "A future's time is that inside its polls."
#define POLL_TIME_LINE "Each poll of a future counts as a call."
/* What a spreadsheet puts around and between the words of a line. */
#define FILLER " \t,;\""

/* A span's figures as of its last `avg =` line. */
struct cumulative {
	const char *span;
	const char *label;
	uint64_t count;
	double sum_ns;
	int64_t time_ns;
};

struct text_reader {
	struct saved_reader *base;
	char *untitled_span;
	bool has_time;
	int64_t time_ns;
	VEC(struct cumulative) cumulatives;
	bool has_heading;
	bool is_per_interval;
	/* It has `interval:` lines, which BCC's has not. */
	bool is_ours;
	bool interval_has_block;
	/* A time or a title has come, and no `interval:` line since. */
	bool is_mid_interval;
	bool has_titles;
	/* A cumulative count has risen by more than its interval's. With --top that is no loss. */
	bool has_skipped_calls;
	bool may_have_top;

	/* With no times, an idle interval leaves only one more blank line. */
	int blank_lines;
	int blank_lines_before_rows;
	/* Of the first block that had no time before it. */
	size_t untimed_line;
	bool is_spaced_as_printed;

	/* The block so far. It is `is_complete` once it has a count. */
	struct saved_row row;
	bool is_complete;
	bool has_gone_back;
	uint64_t row_unit_ns;
};

static bool accept_word(const char **at, const char *word)
{
	const char *rest = text_after(*at + strspn(*at, FILLER), word);

	if (rest)
		*at = rest;
	return rest != NULL;
}

static bool take_number(const char **at, double *number)
{
	char *end;

	*at += strspn(*at, FILLER);
	if (!isdigit((unsigned char)**at))
		return false;
	*number = strtod(*at, &end);
	*at = end;
	return *number < 9e18;
}

static bool take_unit(const char **at, uint64_t *unit_ns)
{
	for (enum time_unit unit = UNIT_NS; unit <= UNIT_MS; unit++) {
		if (accept_word(at, unit_of(unit)->word) ||
		    accept_word(at, unit_of(unit)->symbol)) {
			*unit_ns = unit_of(unit)->ns;
			return true;
		}
	}
	*unit_ns = NS_PER_SECOND;
	return accept_word(at, "secs") || accept_word(at, "s");
}

static bool take_duration(const char **at, double *duration_ns, uint64_t *unit_ns)
{
	if (!take_number(at, duration_ns) || !take_unit(at, unit_ns))
		return false;
	*duration_ns *= (double)*unit_ns;
	return true;
}

static bool is_at_end(const char *at)
{
	return !at[strspn(at, FILLER)];
}

static bool parse_time_line(const char *line, int64_t *time_ns)
{
	const char *at = line + strspn(line, FILLER "[");

	return take_time_of_day(&at, time_ns) && is_at_end(at + (*at == ']'));
}

/* Tracing 1 functions for "./app:step"... */
static bool is_bcc_heading(const char *at)
{
	double count;

	return accept_word(&at, "Tracing") && take_number(&at, &count) &&
	       accept_word(&at, "functions for");
}

/* usecs : count distribution */
static bool parse_rows_heading(const char *at, uint64_t *unit_ns)
{
	return take_unit(&at, unit_ns) && accept_word(&at, ": count");
}

bool is_saved_text(const char *line)
{
	int64_t time_ns;
	uint64_t unit_ns;

	return parse_time_line(line, &time_ns) || is_bcc_heading(line) ||
	       parse_rows_heading(line, &unit_ns) || accept_word(&line, TRACING_LINE);
}

static void end_block(struct text_reader *reader)
{
	struct saved_row *row = &reader->row;

	if (reader->is_complete) {
		/* BCC reads its rows and its count a moment apart. */
		if (row->figures.durations.count != row->figures.count && !reader->is_per_interval)
			row->detail = BUCKETS_NONE;
		row->time_ns = reader->time_ns;
		reader_add_row(reader->base, row);
	} else if (row->figures.durations.count > 0 && reader->is_ours) {
		reader_note_missing(reader->base, "a histogram has no figures under it");
	}
	figures_free(&row->figures);
	*row = reader_blank_row(reader->base);
	reader->is_complete = false;
}

static const char *printed_name(struct text_reader *reader, const char *printed)
{
	char *name CLEANUP(free) = text_from_printable(printed);

	return reader_name(reader->base, name);
}

/* BCC prints no block for an interval with no calls. */
static void add_idle_row(struct text_reader *reader)
{
	struct saved_row row = reader_blank_row(reader->base);

	row.span = printed_name(reader, reader->untitled_span);
	row.time_ns = reader->time_ns;
	reader_add_row(reader->base, &row);
}

static void end_interval(struct text_reader *reader)
{
	end_block(reader);
	if (reader->is_per_interval && reader->has_time && !reader->interval_has_block)
		add_idle_row(reader);
	reader->interval_has_block = true;
}

/* Without times, intervals are counted from midnight. */
static void count_untimed_interval(struct text_reader *reader)
{
	struct saved_run *run = reader_run(reader->base, false);

	run->interval_ns = reader->base->options->interval_ns;
	reader->time_ns = MIN(reader->time_ns + run->interval_ns, INT64_MAX / 4);
}

static void add_untimed_idle_rows(struct text_reader *reader, int count)
{
	if (reader->has_time || !reader->is_per_interval || !reader->is_spaced_as_printed)
		return;
	for (; count > 0; count--) {
		count_untimed_interval(reader);
		add_idle_row(reader);
	}
}

static void check_run_is_whole(struct text_reader *reader)
{
	if (reader->is_ours && reader->is_mid_interval)
		reader_note_missing(reader->base, "a run ends in the middle of an interval");
	if (reader->has_skipped_calls && !reader->may_have_top)
		reader_note_missing(reader->base, "its intervals do not add up to its counts");
	reader->is_mid_interval = reader->has_skipped_calls = reader->may_have_top = false;
}

static void begin_run(struct text_reader *reader, bool is_per_interval)
{
	check_run_is_whole(reader);
	end_interval(reader);
	reader->has_heading = true;
	reader->is_per_interval = is_per_interval;
	reader->has_time = false;
	reader->time_ns = 0;
	/* No blank line follows a heading, as one does each block. */
	reader->blank_lines = 1;
	VEC_FREE(reader->cumulatives);
	reader_run(reader->base, true);
}

static void name_run(struct text_reader *reader, const char *names)
{
	const char *end = strstr(names, " functions");
	char *span = copy_bytes(names, end ? (size_t)(end - names) : strcspn(names, " "));
	char *dot = strchr(span, '.');

	if (dot)
		*dot = ':';
	free(reader->untitled_span);
	reader->untitled_span = span;
}

static int fail_untimed(const struct text_reader *reader, const char *remedy)
{
	return fail_with(reader->base->err, remedy, "%s:%zu: no line with a time comes before it",
			 reader->base->path, reader->untimed_line);
}

/* A file that starts in the middle of an interval, as from tail, is read from the next one. */
static void forget_untimed_blocks(struct text_reader *reader)
{
	struct saved_run *run = reader_run(reader->base, false);

	VEC_FOR (row, run->rows)
		figures_free(&row->figures);
	run->rows.count = 0;
	run->interval_ns = 0;
	reader->untimed_line = 0;
	VEC_FREE(reader->cumulatives);
}

static int begin_interval(struct text_reader *reader, int64_t time_of_day_ns, const char *line)
{
	int64_t time_ns = time_of_day_ns;

	end_interval(reader);
	if (reader->untimed_line && reader->has_heading)
		return fail_untimed(reader, "mend or remove that block");
	if (reader->untimed_line)
		forget_untimed_blocks(reader);
	reader->interval_has_block = false;
	/* Idle labels get no block. */
	reader->is_mid_interval |= !reader->has_titles;
	if (reader->has_time) {
		time_ns += reader->time_ns / NS_PER_DAY * NS_PER_DAY;
		if (reader->time_ns - time_ns > NS_PER_DAY / 2)
			time_ns += NS_PER_DAY;
		if (time_ns < reader->time_ns)
			return reader_reject_line(
				reader->base,
				"the time goes back; give each run a file of its own");
	}
	reader->has_time = true;
	reader->time_ns = time_ns;
	reader_run(reader->base, false)->has_milliseconds |= strchr(line, '.') != NULL;
	return 0;
}

/* span = provider:name, label = "text" */
static void read_title(struct text_reader *reader, const char *at)
{
	static const char label_mark[] = " label = \"";
	const char *label = strstr(at, label_mark);
	const char *label_end = strrchr(at, '"');
	char *span CLEANUP(free) = copy_bytes(at, strcspn(at, FILLER));

	end_block(reader);
	reader->row.span = printed_name(reader, span);
	if (label && label_end >= (label += strlen(label_mark))) {
		char *text CLEANUP(free) = copy_bytes(label, (size_t)(label_end - label));

		reader->row.label = printed_name(reader, text);
	}
	reader->is_mid_interval = reader->has_titles = true;
	reader->may_have_top |= text_compare_optional(reader->row.label, LABEL_OTHER) == 0;
}

static void read_histogram_row(struct text_reader *reader, const char *at)
{
	struct histogram *durations = &reader->row.figures.durations;
	double lowest;
	double highest;
	double count;

	if (!take_number(&at, &lowest) || !accept_word(&at, "->") || !take_number(&at, &highest) ||
	    !accept_word(&at, ":") || !take_number(&at, &count) || !accept_word(&at, "|"))
		return;

	double middle_ns = (lowest + highest + 1) / 2 * (double)reader->row_unit_ns;

	if (count > 0 && middle_ns < 9e18) {
		/* BCC prints rows for each function and process, and one avg line for all. */
		if (durations->count == 0 || (uint64_t)middle_ns < durations->min_ns)
			durations->min_ns = (uint64_t)middle_ns;
		durations->max_ns = MAX(durations->max_ns, (uint64_t)middle_ns);
		histogram_add_bucket(durations, bucket_index((uint64_t)middle_ns), (uint64_t)count);
		reader->row.detail = BUCKETS_COARSE;
	}
}

static void complete_block(struct text_reader *reader)
{
	if (!reader->row.span)
		reader->row.span = printed_name(reader, reader->untitled_span);
	reader->row.line = reader->base->lines.number;
	if (!reader->has_time && !reader->is_complete) {
		reader->untimed_line = reader->untimed_line ?: reader->row.line;
		add_untimed_idle_rows(reader, reader->blank_lines_before_rows - 2);
		count_untimed_interval(reader);
	}
	reader->blank_lines_before_rows = 0;
	reader->is_complete = true;
	reader->interval_has_block = true;
}

static struct cumulative *cumulative_of(struct text_reader *reader)
{
	const struct saved_row *row = &reader->row;
	size_t at = VEC_LOWER_BOUND(known, reader->cumulatives,
				    known->span != row->span
					    ? (uintptr_t)known->span < (uintptr_t)row->span
					    : (uintptr_t)known->label < (uintptr_t)row->label);

	if (at == reader->cumulatives.count || reader->cumulatives.items[at].span != row->span ||
	    reader->cumulatives.items[at].label != row->label)
		*VEC_INSERT(reader->cumulatives, at) =
			(struct cumulative){row->span, row->label, 0, 0, -1};
	return &reader->cumulatives.items[at];
}

/* The rows always cover one interval. So they add up to the count, or to its rise. */
static bool counts_one_interval(const struct saved_row *row, const struct cumulative *before,
				double count)
{
	double in_rows = (double)row->figures.durations.count;

	return in_rows > 0 && fabs(count - in_rows) < fabs(count - (double)before->count - in_rows);
}

/* avg = 10 msecs, total: 332 msecs, count: 33 */
static int read_cumulative_line(struct text_reader *reader, const char *at)
{
	struct saved_row *row = &reader->row;
	uint64_t unit_ns = 1;
	double mean_ns;
	double sum_ns;
	double count;

	if (reader->is_complete)
		end_block(reader);
	if (!take_duration(&at, &mean_ns, &unit_ns) || !accept_word(&at, "total:") ||
	    !take_duration(&at, &sum_ns, &unit_ns) || !accept_word(&at, "count:") ||
	    !take_number(&at, &count) || !is_at_end(at))
		return reader_reject_line(reader->base,
					  "expected avg = N msecs, total: N msecs, count: N");

	/* A count that lost its last digits no longer fits the mean and the total. */
	bool fits =
		(mean_ns + 2 * (double)unit_ns) * count >= sum_ns && (mean_ns > 0 || count == 0);

	if (reader->base->lines.is_unended && !fits)
		return reader_reject_line(reader->base, "the count is cut off");
	reader->is_spaced_as_printed = reader->blank_lines == 1;
	complete_block(reader);

	struct cumulative *before = cumulative_of(reader);

	/* With --top, a span may be left out of the first intervals. */
	reader->may_have_top |=
		before->time_ns < 0 && !row->label &&
		reader_run(reader->base, false)->rows.count > 0 &&
		reader_run(reader->base, false)->rows.items->time_ns != reader->time_ns;
	reader->is_per_interval |= !reader->is_ours && counts_one_interval(row, before, count);
	if (reader->is_per_interval) {
		row->figures.count = (uint64_t)count;
		row->sum_ns = sum_ns > 0 ? sum_ns : NAN;
		return 0;
	}
	row->figures.count = (uint64_t)count - before->count;
	row->sum_ns = sum_ns > before->sum_ns ? sum_ns - before->sum_ns : NAN;
	reader->has_gone_back = (uint64_t)count < before->count;
	row->step_ns = before->time_ns < 0 ? 0 : reader->time_ns - before->time_ns;
	/* The file starts in the middle of a run: only the rows tell this interval's count. */
	if (before->time_ns < 0 && row->figures.durations.count > 0 &&
	    row->figures.durations.count < row->figures.count) {
		row->sum_ns *= (double)row->figures.durations.count / (double)row->figures.count;
		row->figures.count = row->figures.durations.count;
	}
	*before = (struct cumulative){row->span, row->label, (uint64_t)count, sum_ns,
				      reader->time_ns};
	return 0;
}

static bool take_figures(const char *at, struct saved_row *row)
{
	static const enum statistic shown[] = {STAT_MEAN, STAT_P50, STAT_P90, STAT_P99, STAT_MAX};
	uint64_t unit_ns;

	for (size_t i = 0; i < COUNT_OF(shown); i++)
		if (accept_word(&at, statistic_name(shown[i])) &&
		    !take_duration(&at, &row->statistics_ns[shown[i]], &unit_ns))
			return false;
	return is_at_end(at);
}

/* interval: count 33, 33.0/s, avg 10.06 ms, p50 ... */
static int read_interval_line(struct text_reader *reader, const char *at)
{
	struct saved_row row = reader->row;
	double count;
	double rate;

	if (!take_number(&at, &count) || !take_number(&at, &rate) || !accept_word(&at, "/s") ||
	    !take_figures(at, &row))
		return reader_reject_line(reader->base,
					  "expected interval: count N, RATE/s, avg TIME, ...");
	reader->has_skipped_calls |= reader->is_complete && (uint64_t)count < row.figures.count;
	row.figures.count = (uint64_t)count;
	row.seconds = rate > 0 ? count / rate : NAN;
	row.rate_error = rate < 1 ? rate * 0.005 : 0.05;
	row.step_ns = 0;
	if (!isnan(row.statistics_ns[STAT_MEAN]))
		row.sum_ns = row.statistics_ns[STAT_MEAN] * count;
	reader->row = row;
	reader->has_gone_back = false;
	reader->is_ours = true;
	reader->is_mid_interval = false;
	complete_block(reader);
	end_block(reader);
	return 0;
}

/* allocations: 66 of 2112 bytes; ... */
static int read_allocations_line(struct text_reader *reader, const char *at)
{
	double count;
	double bytes;

	if (reader->is_complete && take_number(&at, &count) && accept_word(&at, "of") &&
	    take_number(&at, &bytes) && accept_word(&at, "bytes")) {
		figures_set(&reader->row.figures, COUNT_ALLOCATIONS, (uint64_t)count);
		figures_set(&reader->row.figures, COUNT_ALLOCATED_BYTES, (uint64_t)bytes);
	}
	return 0;
}

/* With --top, a cumulative count can fall; the interval line after it then settles the block. */
static int check_count_rose(struct text_reader *reader)
{
	if (!reader->has_gone_back)
		return 0;
	reader->has_gone_back = false;
	return fail_with(reader->base->err, "give each run a file of its own",
			 "%s:%zu: the cumulative count goes down", reader->base->path,
			 reader->row.line);
}

static void begin_rows(struct text_reader *reader)
{
	if (reader->is_complete)
		end_block(reader);
	if (reader->row.figures.durations.count == 0)
		reader->blank_lines_before_rows = reader->blank_lines;
}

static int read_line(struct text_reader *reader, const char *line)
{
	const char *at = line;
	uint64_t unit_ns;
	int64_t time_ns;

	if (accept_word(&at, "interval: count"))
		return read_interval_line(reader, at);
	if (accept_word(&at, "allocations:"))
		return read_allocations_line(reader, at);
	if (check_count_rose(reader) != 0)
		return -1;
	if (parse_time_line(line, &time_ns))
		return begin_interval(reader, time_ns, line);
	if (accept_word(&at, "avg ="))
		return read_cumulative_line(reader, at);
	if (accept_word(&at, "span = ")) {
		read_title(reader, at);
	} else if (accept_word(&at, BUSY_TIME_LINE) || accept_word(&at, POLL_TIME_LINE)) {
		free(TAKE_LEAVING(reader_run(reader->base, false)->timed,
				  copy_string(strstr(line, BUSY_TIME_LINE) ? "busy" : "poll")));
	} else if (accept_word(&at, "Detaching...")) {
		end_interval(reader);
		add_untimed_idle_rows(reader, reader->blank_lines - 1);
	} else if (parse_rows_heading(line, &unit_ns)) {
		reader->row_unit_ns = unit_ns;
		begin_rows(reader);
	} else if (!reader->is_complete) {
		read_histogram_row(reader, line);
	}
	return 0;
}

/* Takes the lines that bear on the count of blank ones, and hands on the rest. */
static int read_spaced_line(struct text_reader *reader, const char *line)
{
	const char *at = line;
	bool is_ours = accept_word(&at, TRACING_LINE);
	int result = 0;

	if (is_ours || is_bcc_heading(line)) {
		result = check_count_rose(reader);
		begin_run(reader, !is_ours);
		if (is_ours)
			name_run(reader, at);
	} else if (accept_word(&at, "Function =")) {
		/* It has a blank line of its own. */
		reader->blank_lines -= reader->blank_lines > 0;
	} else if (accept_word(&at, "^C"), is_at_end(at)) {
		reader->blank_lines += reader->blank_lines < INT_MAX;
	} else {
		result = read_line(reader, line);
		reader->blank_lines = 0;
	}
	reader->is_mid_interval |= reader->base->lines.is_unended;
	return result;
}

/* Without a "Tracing function" line, add.out holds the span add. */
static char *span_named_by_file(const char *path)
{
	const char *name = path_basename(path);
	const char *dot = strrchr(name, '.');

	return copy_bytes(name, dot && dot != name ? (size_t)(dot - name) : strlen(name));
}

int read_saved_text(struct saved_reader *base)
{
	struct text_reader reader = {
		.base = base,
		.untitled_span = span_named_by_file(base->path),
		.row = reader_blank_row(base),
	};
	int result = 0;

	for (const char *line = base->lines.current; line && result == 0;
	     line = lines_next(&base->lines))
		result = read_spaced_line(&reader, line);
	if (result == 0)
		result = check_count_rose(&reader);
	if (result == 0 && reader.untimed_line && !base->options->interval_ns)
		result = fail_untimed(
			&reader,
			"tell rust_perf matrix the interval with -i SEC, or run funclatency with -T");
	if (result == 0)
		check_run_is_whole(&reader);
	end_block(&reader);
	free(reader.untitled_span);
	VEC_FREE(reader.cumulatives);
	return result;
}
