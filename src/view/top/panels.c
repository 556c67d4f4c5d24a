#include "view/top/panels.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <sys/param.h>

#include "base/text.h"
#include "view/top/screen.h"

enum {
	FIGURE_WIDTH = 7,
	AXIS_WIDTH = 8,
	BAR_WIDTH = 12,
	HEAT_COLUMN = AXIS_WIDTH + BAR_WIDTH + FIGURE_WIDTH + 2,
	LABEL_WIDTH = 30
};

struct cell {
	char text[32];
};

/* Three digits and a unit. */
static struct cell short_figure(double value, const char *const *units, int unit_count)
{
	struct cell cell = {"-"};
	int unit = 0;

	for (; value >= 999.5 && unit + 1 < unit_count; unit++)
		value /= 1000;
	if (!isnan(value))
		snprintf(cell.text, sizeof(cell.text), value < 999.5 ? "%.3g%s" : "%.0f%s",
			 value > 0 && value < 0.01 ? 0.01 : value, units[unit]);
	return cell;
}

static struct cell short_time(double ns)
{
	return short_figure(ns, (const char *const[]){"ns", "us", "ms", "s"}, 4);
}

static struct cell short_count(double count)
{
	return short_figure(count, (const char *const[]){"", "k", "M", "G"}, 4);
}

static int spark_width(const struct board *board)
{
	return MIN(MAX((screen_columns() - FIGURE_WIDTH * (int)board_column_count(board)) / 3, 0),
		   HISTORY / 4);
}

static int name_width(const struct board *board)
{
	return MAX(screen_columns() - spark_width(board) - 1 -
			   FIGURE_WIDTH * ((int)board_column_count(board) - 1),
		   10);
}

static int column_of(const struct board *board, enum board_column column)
{
	return name_width(board) + FIGURE_WIDTH * ((int)column - 1);
}

void draw_column_heads(int line, const struct board *board, enum board_column sorted_by,
		       bool is_reversed)
{
	static const char *const heads[] = {"SPAN", "RATE", "MEAN", "P50",   "P99",
					    "MAX",  "OPEN", "TIME", "ALLOC", "BYTES"};

	for (enum board_column column = 0; column < board_column_count(board); column++) {
		char head[16];

		snprintf(head, sizeof(head), "%s%s",
			 column != sorted_by ? "" : &"v\0^"[2 * (is_reversed != !column)],
			 heads[column]);
		screen_put(line, column ? column_of(board, column) : 0,
			   column ? -FIGURE_WIDTH : name_width(board), INK_HEADING, head);
	}
	screen_put(line, column_of(board, board_column_count(board)) + 1, -spark_width(board),
		   INK_HEADING, "P99 PAST");
}

static void draw_sparkline(int line, const struct board *board, const struct board_row *row)
{
	int width = spark_width(board);
	const struct moment *moment;
	double highest = 0;

	for (int age = 0; age < width && (moment = board_moment(board, row, (size_t)age)); age++)
		highest = fmax(highest, moment->p99_ns);
	for (int age = 0; age < width && (moment = board_moment(board, row, (size_t)age)); age++)
		screen_put(line, column_of(board, board_column_count(board)) + width - age, 1,
			   INK_CHART, screen_bar(moment->p99_ns / highest));
}

/* The end of a long name says the most. */
static const char *ending_that_fits(const char *name, int width)
{
	for (size_t columns = text_columns(name);
	     *name && (columns > (size_t)width || (*name & 0xc0) == 0x80); name++)
		columns -= (*name & 0xc0) != 0x80;
	return name;
}

void draw_span_row(int line, const struct board *board, const struct board_row *row, bool is_chosen)
{
	enum ink ink = is_chosen ? INK_CHOSEN : INK_PLAIN;
	bool is_cut = text_columns(row->name) > (size_t)name_width(board);

	screen_put(line, 0, 1, ink, "<");
	screen_put(line, is_cut, name_width(board) - is_cut, ink,
		   ending_that_fits(row->name, name_width(board) - is_cut));
	for (enum board_column column = COLUMN_RATE; column < board_column_count(board); column++) {
		double figure = row->figures[column];
		struct cell cell = column >= COLUMN_MEAN && column <= COLUMN_MAX
					   ? short_time(figure)
					   : short_count(figure);

		if (column == COLUMN_SHARE && !isnan(figure))
			snprintf(cell.text, sizeof(cell.text), figure < 99.95 ? "%.1f%%" : "%.0f%%",
				 figure);

		char *text CLEANUP(free) = format_string(
			"%s%s", column == COLUMN_RATE && row->has_inlined_calls ? "~" : "",
			cell.text);

		screen_put(line, column_of(board, column), -FIGURE_WIDTH, ink, text);
	}
	draw_sparkline(line, board, row);
}

/* The rows that the histogram and the heat map share. Each covers `step` powers of two. */
struct latency_axis {
	int lowest;
	int step;
};

static struct latency_axis axis_of(const struct board *board, const struct board_row *row,
				   int height, int width)
{
	const struct moment *moment;
	int lowest = POWERS;
	int highest = 0;

	for (size_t age = 0;
	     age < (size_t)MAX(width, 1) && (moment = board_moment(board, row, age)); age++) {
		for (int power = 0; power < POWERS; power++) {
			lowest = moment->counts[power] ? MIN(lowest, power) : lowest;
			highest = moment->counts[power] ? MAX(highest, power) : highest;
		}
	}
	if (lowest > highest)
		return (struct latency_axis){0, 0};

	int step = (highest - lowest) / height + 1;

	return (struct latency_axis){MAX(lowest - (height * step - (highest - lowest + 1)) / 2, 0),
				     step};
}

static double count_in(const struct moment *moment, struct latency_axis axis, int level)
{
	double count = 0;

	for (int power = axis.lowest + level * axis.step;
	     moment && power < MIN(axis.lowest + (level + 1) * axis.step, POWERS); power++)
		count += moment->counts[power];
	return count;
}

static void draw_latency(int top, int height, int heat_width, const struct board *board,
			 const struct board_row *row)
{
	struct latency_axis axis = axis_of(board, row, height, heat_width);
	double fullest = 1;
	double hottest = 1;

	for (int level = 0; level < height; level++) {
		fullest = fmax(fullest, count_in(board_moment(board, row, 0), axis, level));
		for (int age = 0; age < heat_width; age++)
			hottest = fmax(hottest, count_in(board_moment(board, row, (size_t)age),
							 axis, level));
	}
	for (int level = 0; level < height && axis.step; level++) {
		int line = top + height - 1 - level;
		double count = count_in(board_moment(board, row, 0), axis, level);

		screen_put(line, 0, 1 - AXIS_WIDTH, INK_PLAIN,
			   short_time(ldexp(1, axis.lowest + level * axis.step)).text);
		for (int i = 0; i < (int)ceil(BAR_WIDTH * count / fullest); i++)
			screen_put(line, AXIS_WIDTH + i, 1, INK_CHART, screen_bar(0.87));
		screen_put(line, AXIS_WIDTH + BAR_WIDTH, -FIGURE_WIDTH, INK_PLAIN,
			   count > 0 ? short_count(count).text : "");
		screen_put(line, HEAT_COLUMN - 1, 1, INK_PLAIN, "|");
		for (int age = 0; age < heat_width; age++)
			screen_put(
				line, HEAT_COLUMN + heat_width - 1 - age, 1, INK_CHART,
				screen_shade(log1p(count_in(board_moment(board, row, (size_t)age),
							    axis, level)) /
					     log1p(hottest)));
	}
	if (!axis.step)
		screen_put(top, 0, HEAT_COLUMN, INK_PLAIN, "no timed calls lately");
}

static void draw_labels(int top, int height, int column, const struct board_row *row)
{
	int width = screen_columns() - column - 2 * FIGURE_WIDTH;

	screen_put(top, column, width, INK_HEADING, "LABEL");
	screen_put(top, column + width, -2 * FIGURE_WIDTH, INK_HEADING, "RATE    P99");
	for (int i = 0; i < height && (size_t)i < row->labels.count; i++) {
		screen_put(top + 1 + i, column, width, INK_PLAIN, row->labels.items[i].text);
		screen_put(top + 1 + i, column + width, -FIGURE_WIDTH, INK_PLAIN,
			   short_count(row->labels.items[i].rate).text);
		screen_put(top + 1 + i, column + width + FIGURE_WIDTH, -FIGURE_WIDTH, INK_PLAIN,
			   short_time(row->labels.items[i].p99_ns).text);
	}
}

void draw_span_details(int line, int height, const struct board *board, const struct board_row *row,
		       const char *slow_note)
{
	int slow_lines = MIN(height / 4, KEPT_SLOW_CALLS);
	int chart_lines = height - slow_lines - 3;
	int label_width = row->labels.count ? MAX(LABEL_WIDTH, screen_columns() / 3) : 0;
	int heat_width = MIN(screen_columns() - HEAT_COLUMN - label_width - 1, HISTORY);
	char *title CLEANUP(free) =
		row->lost ? format_string(" %s (%" PRIu64 " abandoned or dropped so far)",
					  row->name, row->lost)
			  : format_string(" %s", row->name);

	screen_put(line, 0, screen_columns(), INK_CHOSEN, title);
	screen_put(line + 1, 0, HEAT_COLUMN, INK_HEADING, "   FROM HISTOGRAM     CALLS");
	screen_put(line + 1, HEAT_COLUMN, MAX(heat_width, 0), INK_HEADING, "HEAT MAP, TO NOW");
	draw_latency(line + 2, chart_lines, heat_width, board, row);
	if (label_width && heat_width > 0)
		draw_labels(line + 1, chart_lines, screen_columns() - label_width, row);
	line += 2 + chart_lines;
	screen_put(line, 0, screen_columns(), INK_HEADING, "SLOW CALLS");
	for (int i = 0; i < slow_lines && (size_t)i < MAX(row->slow_calls.count, 1); i++)
		screen_put(line + 1 + i, 0, screen_columns(), INK_PLAIN,
			   row->slow_calls.count ? row->slow_calls.items[i] : slow_note);
}

void draw_help(int line)
{
	static const char *const lines[] = {
		"Keys",
		"  up, down, k, j      choose a span; also Page Up, Page Down, Home and End",
		"  left, right, s      sort by another column",
		"  r                   reverse the order",
		"  /                   filter by name; Enter keeps the filter, Escape drops it",
		"  p, space            pause and resume the screen; the tracing goes on",
		"  ?                   show and hide this help",
		"  q                   quit",
		"",
		"Columns, for the last interval",
		"  RATE                calls a second; ~ if it rests on inlined copies",
		"  MEAN P50 P99 MAX    how long they took",
		"  OPEN                calls in flight at its end",
		"  TIME                time in the span, as a share of one thread's",
		"  ALLOC BYTES         with --allocations: those of a mean call",
		"  P99 PAST            the P99 of the intervals before, up to now",
		"",
		"The cost is an estimate from the rates. `rust_perf doctor` measures a pair.",
	};

	for (int i = 0; i < (int)COUNT_OF(lines); i++)
		screen_put(line + i, 0, screen_columns(),
			   *lines[i] == ' ' ? INK_PLAIN : INK_HEADING, lines[i]);
}
