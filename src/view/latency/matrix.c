/* The matrices of a live run. */
#include <math.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/param.h>

#include "base/clock.h"
#include "view/latency/matrix_table.h"

/* Titles, headers and blank lines of two tables, and the cursor's own line. */
enum { FRAME_LINES = 8 };

enum pace {
	/* Both tables, redrawn in place on a terminal. */
	PACE_REDRAW,
	/* Throughput rows as they come, and the latency table at the end. */
	PACE_STREAM,
	/* Both at the end, because only then are the columns known. */
	PACE_AT_END,
};

struct matrix_view {
	struct view base;
	struct matrix *matrix;
	enum pace pace;
	size_t columns_in_header;
	int lines_drawn;
	unsigned messages_at_draw;
};

static bool screen_size(const struct view *view, struct winsize *size)
{
	return ioctl(view->out_fd, TIOCGWINSZ, size) == 0;
}

static void begin(struct view *base, const struct run_info *run)
{
	struct matrix_view *view = (struct matrix_view *)base;
	const char *terminal = getenv("TERM");
	struct winsize size;
	bool is_terminal = screen_size(base, &size);

	/* Redrawing would wipe out what a launched command prints. */
	if (is_terminal && size.ws_row > FRAME_LINES + 1 && !run->is_launched && terminal &&
	    strcmp(terminal, "dumb") != 0)
		view->pace = PACE_REDRAW;
	else if (is_terminal || (!run->is_labelled && !base->options->top))
		view->pace = PACE_STREAM;
	else
		view->pace = PACE_AT_END;
	print_tracing_line(stderr, run);
}

static void erase_drawing(struct matrix_view *view)
{
	/* After a message, the cursor is no longer where the drawing left it. */
	if (view->lines_drawn > 0 && view->messages_at_draw == view->base.messages->printed)
		fprintf(view->base.out, "\r\033[%dA\033[J", view->lines_drawn);
	view->lines_drawn = 0;
}

static int redraw(struct matrix_view *view, struct error *err)
{
	FILE *out = view->base.out;
	struct winsize size = {0};

	screen_size(&view->base, &size);

	int rows = MIN(MAX((size.ws_row - FRAME_LINES) / 2, 1), MATRIX_RECENT_ROWS);
	struct matrix_window window = {(size_t)rows, size.ws_col, true, true};

	erase_drawing(view);

	int first = matrix_print(view->matrix, MATRIX_THROUGHPUT, window, out, err);

	fputc('\n', out);

	int second = first < 0 ? -1 : matrix_print(view->matrix, MATRIX_LATENCY, window, out, err);

	view->lines_drawn = first + 1 + second;
	view->messages_at_draw = view->base.messages->printed;
	return second < 0 ? -1 : 0;
}

static int stream_row(struct matrix_view *view, struct error *err)
{
	size_t columns = matrix_column_count(view->matrix);
	struct matrix_window window = {
		.rows = 1,
		.has_title = view->columns_in_header == 0,
		.has_header = view->columns_in_header != columns,
	};

	view->columns_in_header = columns;
	return matrix_print(view->matrix, MATRIX_THROUGHPUT, window, view->base.out, err) < 0 ? -1
											      : 0;
}

static struct matrix_cell cell_of(const struct view_options *options, const struct tally *tally,
				  const struct snapshot *interval)
{
	const struct histogram *durations = &tally->figures.durations;

	return matrix_cell_of(options, tally->figures.count, (double)interval->length_ns / 1e9,
			      durations->count ? (double)durations->sum_ns : NAN,
			      statistic_ns(options->statistic, durations));
}

static int show_interval(struct view *base, const struct snapshot *interval,
			 const struct snapshot *total, struct error *err)
{
	struct matrix_view *view = (struct matrix_view *)base;
	int64_t local_ns = interval->end_wall_ns + local_offset_ns(interval->end_wall_ns);

	if (!view->matrix)
		view->matrix =
			matrix_new(base->options, base->run.interval_ns % NS_PER_SECOND, err);
	if (!view->matrix)
		return -1;
	VEC_FOR (entry, interval->tallies) {
		const struct tally *tally = *entry;

		/* A column's name is what scripts find it by. */
		if (*inlining_mark(tally))
			warn_user(
				base->messages,
				"~%s has inlined copies, whose counts rest on the compiler's debug information",
				tally->span);
		matrix_set(
			view->matrix,
			matrix_column(view->matrix, tally->span_index, tally->span, tally->label),
			cell_of(base->options, tally, interval));
	}
	if (matrix_end_row(view->matrix, local_ns, true, err) != 0)
		return -1;
	if (view->pace == PACE_AT_END)
		return 0;
	return view->pace == PACE_REDRAW ? redraw(view, err) : stream_row(view, err);
}

/* The tables have no room for it, and a user must not take them for complete. */
static void warn_of_lost_calls(struct messages *messages, const struct snapshot *total)
{
	unsigned long long dropped = 0;
	unsigned long long abandoned = 0;

	VEC_FOR (tally, total->tallies) {
		dropped += (*tally)->figures.counts[COUNT_DROPPED];
		abandoned += (*tally)->figures.counts[COUNT_ABANDONED];
	}
	if (dropped || abandoned)
		warn_user(messages, "not in the tables: %llu dropped and %llu abandoned calls",
			  dropped, abandoned);
}

static int end(struct view *base, const struct snapshot *total, struct error *err)
{
	struct matrix_view *view = (struct matrix_view *)base;
	struct matrix_window whole = {.has_title = true, .has_header = true};
	int result;

	if (!view->matrix)
		return 0;
	if (view->pace == PACE_STREAM) {
		fputc('\n', base->out);
		result = matrix_print(view->matrix, MATRIX_LATENCY, whole, base->out, err);
	} else {
		erase_drawing(view);
		result = matrix_print_all(view->matrix, base->out, err);
	}
	fflush(base->out);
	warn_of_lost_calls(base->messages, total);
	return result < 0 ? -1 : 0;
}

static void release(struct view *base)
{
	struct matrix_view *view = (struct matrix_view *)base;

	if (view->matrix)
		matrix_free(view->matrix);
}

const struct view_ops matrix_ops = {
	.size = sizeof(struct matrix_view),
	.begin = begin,
	.interval = show_interval,
	.end = end,
	.release = release,
};
