#include <math.h>
#include <sys/param.h>

#include "base/clock.h"
#include "base/output.h"
#include "cmd/commands.h"
#include "cmd/same_files.h"
#include "cmd/shared_options.h"
#include "saved/join.h"
#include "view/latency/matrix_table.h"

/* Windows are in step if their ends are at most this part of an interval apart. */
enum { STEP_TOLERANCE_PARTS = 10 };

struct matrix_options {
	struct view_options view;
	int64_t interval_ns;
	const char *output_path;
};

static const char usage[] =
	"Usage: rust_perf matrix [OPTIONS] FILE...\n"
	"\n"
	"Joins saved text, JSON or CSV output into throughput and latency matrices.\n"
	"Files of the same span are added up. \"-\" is standard input.\n";

static const char examples[] = "  rust_perf matrix loop.out add.out sub.out\n"
			       "  rust_perf matrix --stat p99 host1.json host2.json\n";

static const struct option_spec specs[] = {
	{'i', "interval", "SEC", "the files' interval, where they do not tell",
	 SETS(VALUE_SECONDS, struct matrix_options, interval_ns)},
	{'o', "output", "FILE", "write the tables there",
	 SETS_TEXT(struct matrix_options, output_path)},
	{0},
};

/* One file's own figure is the best there is. Several are merged by their buckets. */
static double merged_figure_ns(const struct joined_row *rows, size_t count,
			       enum statistic statistic, struct messages *messages)
{
	struct histogram merged CLEANUP_IN_PLACE(histogram_free) = {0};
	const struct joined_row *vaguest = NULL;
	size_t busy_count = 0;
	double extreme_ns = NAN;

	for (const struct joined_row *entry = rows; entry < rows + count; entry++) {
		double figure_ns = entry->row->statistics_ns[statistic];

		if (entry->row->figures.count == 0)
			continue;
		if (busy_count++ == 0 || isnan(figure_ns) ||
		    (statistic == STAT_MIN ? figure_ns < extreme_ns : figure_ns > extreme_ns))
			extreme_ns = figure_ns;
		if (!vaguest || entry->row->detail < vaguest->row->detail)
			vaguest = entry;
		histogram_merge(&merged, &entry->row->figures.durations);
	}
	if (!vaguest || isnan(vaguest->row->sum_ns))
		return NAN;
	if (!isnan(extreme_ns) &&
	    (busy_count == 1 || statistic == STAT_MIN || statistic == STAT_MAX))
		return extreme_ns;
	if (vaguest->row->detail == BUCKETS_NONE) {
		warn_user(messages,
			  "%s:%zu: no histogram to take %s from; save JSON or CSV for that",
			  vaguest->run->path, vaguest->row->line, statistic_name(statistic));
		return NAN;
	}
	if (vaguest->row->detail == BUCKETS_COARSE)
		warn_user(
			messages,
			"%s:%zu: text has only log2 rows, so this %s is rough; JSON and CSV give 1%%",
			vaguest->run->path, vaguest->row->line, statistic_name(statistic));
	return statistic_ns(statistic, &merged);
}

static struct matrix_cell merged_cell(const struct joined_row *rows, size_t count,
				      const struct view_options *view, struct messages *messages)
{
	uint64_t calls = 0;
	double sum_ns = 0;
	double rate = 0;

	for (const struct joined_row *entry = rows; entry < rows + count; entry++) {
		calls += entry->row->figures.count;
		sum_ns += entry->row->figures.count ? entry->row->sum_ns : 0;
		rate += (double)entry->row->figures.count / entry->seconds;
	}
	return matrix_cell_of(view, calls, (double)calls / rate, sum_ns,
			      view->statistic == STAT_MEAN
				      ? sum_ns / (double)calls
				      : merged_figure_ns(rows, count, view->statistic, messages));
}

struct filler {
	const struct joined *joined;
	const struct view_options *view;
	struct messages *messages;
	struct matrix *matrix;
};

static int add_slot(const struct filler *filler, const struct joined_row *rows, size_t count,
		    struct error *err)
{
	const struct joined_column *columns = filler->joined->columns.items;
	size_t column_count = filler->joined->columns.count;
	bool *has_span CLEANUP(free) = allocate(column_count, sizeof(bool));
	int64_t earliest_ns = INT64_MAX;

	for (size_t i = 0; i < count; i++) {
		has_span[columns[rows[i].column].span_order] = true;
		earliest_ns = MIN(earliest_ns, rows[i].local_ns);
	}
	/* A label that a file leaves out of an interval had no calls, which is no gap. */
	for (uint32_t column = 0; column < column_count; column++)
		if (has_span[columns[column].span_order])
			matrix_set(filler->matrix, column,
				   matrix_cell_of(filler->view, 0, 0, 0, 0));
	for (size_t first = 0, last = 0; first < count; first = last) {
		while (last < count && rows[last].column == rows[first].column)
			last++;
		matrix_set(filler->matrix, rows[first].column,
			   merged_cell(rows + first, last - first, filler->view, filler->messages));
	}
	return matrix_end_row(filler->matrix, earliest_ns, false, err);
}

static int print_joined(const struct joined *joined, const struct matrix_options *options,
			struct messages *messages, struct error *err)
{
	struct invoking_user user = invoking_user(false);
	struct matrix *matrix CLEANUP(matrix_free) =
		matrix_new(&options->view, joined->interval_ns % NS_PER_SECOND, err);
	struct filler filler = {joined, &options->view, messages, matrix};
	const struct joined_row *rows = joined->rows.items;

	if (!matrix)
		return -1;
	/* Added in order, so that the matrix numbers them as `joined` does. */
	VEC_FOR (column, joined->columns)
		matrix_column(matrix, column->span_order, column->span, column->label);
	for (size_t first = 0, last = 0; first < joined->rows.count; first = last) {
		while (last < joined->rows.count && rows[last].slot == rows[first].slot)
			last++;
		if (add_slot(&filler, rows + first, last - first, err) != 0)
			return -1;
	}

	struct output *output CLEANUP(output_free) = output_open(options->output_path, &user, err);

	if (!output)
		return -1;
	output_begin(output);
	return matrix_print_all(matrix, output->file, err) == 0 ? output_flush(output, err) : -1;
}

/* Two rows that are joined, and how far apart their intervals surely end. */
struct skew {
	const struct joined_row *early;
	const struct joined_row *late;
	int64_t apart_ns;
};

/* The time of a text with no milliseconds is cut down to its second. */
static int64_t latest_end_ns(const struct joined_row *entry)
{
	return entry->local_ns +
	       (entry->run->has_dates || entry->run->has_milliseconds ? 0 : NS_PER_SECOND);
}

static void warn_if_out_of_step(const struct joined *joined, struct messages *messages)
{
	struct skew worst = {0};
	struct skew slot = {0};

	VEC_FOR (entry, joined->rows) {
		/* A run's last interval ends when the run does. */
		if (entry->seconds * 1e9 < 0.9 * (double)joined->interval_ns)
			continue;
		if (!slot.early || slot.early->slot != entry->slot)
			slot.early = slot.late = entry;
		if (latest_end_ns(entry) < latest_end_ns(slot.early))
			slot.early = entry;
		if (entry->local_ns > slot.late->local_ns)
			slot.late = entry;
		slot.apart_ns = slot.late->local_ns - latest_end_ns(slot.early);
		if (slot.early->run != slot.late->run && slot.apart_ns > worst.apart_ns)
			worst = slot;
	}
	if (worst.early && worst.apart_ns > joined->interval_ns / STEP_TOLERANCE_PARTS)
		warn_user(
			messages,
			"the windows are out of step: those of %s end %s after those of %s, so a row joins different times; start the runs together, or use a longer -i",
			worst.late->run->path, duration_text((double)worst.apart_ns).text,
			worst.early->run->path);
}

int cmd_matrix(int argc, char **argv, struct error *err)
{
	struct matrix_options options = {0};
	const struct option_group groups[] = {
		{"Options", figure_option_specs, &options.view},
		{NULL, specs, &options},
		{0},
	};
	struct command_line line CLEANUP_IN_PLACE(command_line_free) = {
		.command = "rust_perf matrix",
		.usage = usage,
		.examples = examples,
		.groups = groups,
	};
	struct messages messages CLEANUP_IN_PLACE(messages_free) = {0};
	saved_run_list runs CLEANUP_IN_PLACE(saved_run_list_free) = {0};
	struct joined joined CLEANUP_IN_PLACE(joined_free) = {0};

	if (command_line_parse(&line, argc, argv, err) != 0)
		return -1;
	if (line.words.count == 0)
		return fail_usage_with(err, "name the saved output of one or more runs",
				       "no files");

	struct saved_options reading = {.keeps_buckets = options.view.statistic != STAT_MEAN,
					.interval_ns = options.interval_ns,
					.messages = &messages};

	if (check_not_inputs(options.output_path, line.words.items, line.words.count, err) != 0)
		return -1;
	VEC_FOR (path, line.words)
		if (saved_read(*path, &reading, &runs, err) != 0)
			return -1;
	if (saved_join(&runs, options.interval_ns, &joined, err) != 0)
		return -1;
	warn_if_out_of_step(&joined, &messages);
	warn_of_repeated_inputs(line.words.items, line.words.count, "so it counts twice",
				&messages);
	return print_joined(&joined, &options, &messages, err);
}
