#include "view/top/top.h"

#include <math.h>
#include <string.h>
#include <sys/param.h>

#include "base/clock.h"
#include "base/text.h"
#include "view/top/panels.h"
#include "view/top/screen.h"

enum { ESCAPE = 27, FEWEST_LINES_FOR_DETAILS = 18, FRAME_LINES = 3 };

struct top {
	struct view base;
	const struct top_options *options;
	struct board board;
	/* The rows that pass the filter, sorted. */
	VEC(const struct board_row *) shown;
	enum board_column sorted_by;
	bool is_reversed;
	/* Until the user moves, the first row of the first interval is the chosen one. */
	uint32_t chosen_span;
	bool has_moved;
	size_t first_visible;
	char filter[64];
	bool is_typing;
	bool is_paused;
	bool shows_help;
	int64_t wall_ns;
};

static int compare_rows(const void *left, const void *right, void *context)
{
	const struct board_row *a = *(const struct board_row *const *)left;
	const struct board_row *b = *(const struct board_row *const *)right;
	const struct top *top = context;
	int order = top->sorted_by == COLUMN_NAME ? 0
						  : COMPARE(fmax(b->figures[top->sorted_by], -1),
							    fmax(a->figures[top->sorted_by], -1));

	return (order ? order : strverscmp(a->name, b->name)) * (top->is_reversed ? -1 : 1);
}

/* Returns the place of the chosen row. */
static size_t arrange(struct top *top)
{
	size_t chosen = 0;

	top->shown.count = 0;
	VEC_FOR (row, top->board.rows)
		if (row->name && strcasestr(row->name, top->filter))
			*VEC_ADD(top->shown) = row;
	if (top->shown.count == 0)
		return 0;
	qsort_r(top->shown.items, top->shown.count, sizeof(const struct board_row *), compare_rows,
		top);
	for (size_t i = 0; i < top->shown.count && (top->has_moved || top->board.moment_count > 1);
	     i++)
		if (top->shown.items[i]->span_index == top->chosen_span)
			chosen = i;
	top->chosen_span = top->shown.items[chosen]->span_index;
	if (top->options->chosen_span)
		*top->options->chosen_span = top->chosen_span;
	return chosen;
}

static void draw_frame(const struct top *top)
{
	const char *warning = top->base.messages->latest;
	char *title CLEANUP(free) = text_printable(top->options->title);
	char *filter CLEANUP(free) = text_printable(top->filter);
	uint64_t gap_count = top->base.messages->gap_count;
	char *gaps CLEANUP(free) =
		gap_count ? format_string("%s %s, ", grouped_digits(gap_count).text,
					  gap_count == 1 ? "gap" : "gaps")
			  : NULL;
	char *state CLEANUP(free) = format_string(
		" %s%zu spans, %s%s, cost ~%.2f%% of a core  %s", top->is_paused ? "PAUSED  " : "",
		top->board.rows.count, gaps ? gaps : "", top->base.run.engine,
		top->board.cost_ns_per_second / 1e7, local_time_text(top->wall_ns, false).text);
	char *footer CLEANUP(free) =
		top->is_typing || *filter
			? format_string("filter: %s%s", filter,
					top->is_typing ? "_" : "  (Escape drops it)")
			: text_printable(*warning ? warning
						  : "? help  q quit  / filter  s sort  p pause");
	int state_width = MIN((int)strlen(state), screen_columns());

	screen_put(0, 0, screen_columns() - state_width, INK_CHOSEN, title);
	screen_put(0, screen_columns() - state_width, state_width, INK_CHOSEN, state);
	screen_put(screen_rows() - 1, 0, screen_columns(),
		   *warning && !*filter && !top->is_typing ? INK_WARNING : INK_PLAIN, footer);
}

static int table_lines(const struct top *top)
{
	int all = MAX(screen_rows() - FRAME_LINES, 1);

	return screen_rows() < FEWEST_LINES_FOR_DETAILS
		       ? all
		       : MAX(MIN((int)top->shown.count + 1, all - MAX(all / 2, 12)), 1);
}

static void draw(struct top *top)
{
	screen_clear();

	size_t chosen = arrange(top);
	size_t lines = (size_t)table_lines(top);

	top->first_visible =
		MIN(MAX(top->first_visible + lines, chosen + 1), MAX(top->shown.count, lines)) -
		lines;
	top->first_visible = MIN(top->first_visible, chosen);
	if (top->shows_help) {
		draw_help(2);
	} else {
		draw_column_heads(1, &top->board, top->sorted_by, top->is_reversed);
		for (size_t i = top->first_visible;
		     i < MIN(top->first_visible + lines, top->shown.count); i++)
			draw_span_row(2 + (int)(i - top->first_visible), &top->board,
				      top->shown.items[i], i == chosen);
	}
	if (!top->shows_help && top->shown.count > 0 && screen_rows() >= FEWEST_LINES_FOR_DETAILS)
		draw_span_details(2 + (int)lines, MIN(screen_rows() - FRAME_LINES - (int)lines, 28),
				  &top->board, top->shown.items[chosen],
				  top->options->chosen_span ? "none since this span was chosen"
							    : "to see them, add --slow p99");
	draw_frame(top);
	screen_show();
}

static void move_choice(struct top *top, long distance)
{
	long place = (long)arrange(top) + distance;

	top->has_moved = true;
	if (top->shown.count > 0)
		top->chosen_span = top->shown.items[MIN(MAX(place, 0), (long)top->shown.count - 1)]
					   ->span_index;
}

static void type_key(struct top *top, int key)
{
	size_t length = strlen(top->filter);

	if (key == SCREEN_ERASE && length > 0)
		top->filter[text_whole_length(top->filter, length - 1)] = '\0';
	else if (key >= ' ' && key <= 0xff && length + 1 < sizeof(top->filter))
		memcpy(top->filter + length, (char[]){(char)key, '\0'}, 2);
	top->is_typing = key != '\n' && key != '\r';
}

static void obey_key(struct top *top, int key)
{
	const long moves[][2] = {
		{SCREEN_UP, -1},
		{'k', -1},
		{SCREEN_DOWN, 1},
		{'j', 1},
		{SCREEN_PAGE_UP, -table_lines(top)},
		{SCREEN_PAGE_DOWN, table_lines(top)},
		{SCREEN_HOME, -MAX_SPANS},
		{SCREEN_END, MAX_SPANS},
	};

	for (size_t i = 0; i < COUNT_OF(moves); i++)
		if (key == moves[i][0])
			move_choice(top, moves[i][1]);
	if (key == 's' || key == SCREEN_RIGHT || key == SCREEN_LEFT)
		top->sorted_by = (top->sorted_by +
				  (key == SCREEN_LEFT ? board_column_count(&top->board) - 1 : 1)) %
				 board_column_count(&top->board);
	top->is_reversed ^= key == 'r';
	top->is_paused ^= key == 'p' || key == ' ';
	top->is_typing = key == '/';
	top->shows_help = (key == '?' || key == 'h') && !top->shows_help;
}

static bool take_input(struct view *base)
{
	struct top *top = (struct top *)base;
	bool has_changed = false;

	for (int key; (key = screen_read_key()) != KEY_NONE; has_changed = true) {
		if (key == SCREEN_GONE || (key == 'q' && !top->is_typing))
			return false;
		if (key == SCREEN_OTHER)
			continue;
		*base->messages->latest = '\0';
		if (key == ESCAPE) {
			*top->filter = '\0';
			top->is_typing = top->shows_help = false;
		} else {
			(top->is_typing ? type_key : obey_key)(top, key);
		}
	}
	if (has_changed)
		draw(top);
	return true;
}

static void begin(struct view *base, const struct run_info *run)
{
	struct top *top = (struct top *)base;

	for (uint32_t i = 0; i < run->span_count; i++)
		board_add_span(&top->board, run->span_indexes[i], run->spans[i]);
	top->board.has_allocations = run->counts_allocations;
	top->wall_ns = run->start_wall_ns;
	base->messages->is_quiet = true;
	base->input_fd = screen_open();
}

static int show_interval(struct view *base, const struct snapshot *interval,
			 const struct snapshot *total, struct error *err)
{
	struct top *top = (struct top *)base;

	if (top->is_paused)
		return 0;
	top->wall_ns = interval->end_wall_ns;
	board_add_interval(&top->board, interval, total);
	draw(top);
	return 0;
}

static void show_calls(struct view *base, const struct call_reports *calls)
{
	struct top *top = (struct top *)base;

	if (top->is_paused)
		return;
	board_add_calls(&top->board, calls);
	draw(top);
}

static int end(struct view *base, const struct snapshot *total, struct error *err)
{
	screen_close();
	base->messages->is_quiet = false;
	return 0;
}

static void release(struct view *base)
{
	struct top *top = (struct top *)base;

	screen_close();
	board_free(&top->board);
	VEC_FREE(top->shown);
}

struct view *top_view_new(const struct top_options *options)
{
	static const struct view_ops ops = {
		.begin = begin,
		.interval = show_interval,
		.calls = show_calls,
		.take_input = take_input,
		.end = end,
		.release = release,
	};
	struct top *top = NEW(struct top);

	top->base.ops = &ops;
	top->options = options;
	top->sorted_by = COLUMN_SHARE;
	return &top->base;
}
