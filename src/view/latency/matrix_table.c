#include "view/latency/matrix_table.h"

#include <errno.h>
#include <math.h>
#include <string.h>
#include <sys/param.h>

#include "base/clock.h"
#include "base/files.h"
#include "base/name_table.h"
#include "base/text.h"

enum { COLUMN_WIDTH = 13 };

struct column {
	uint32_t order;
	char *span;
	char *label;
	/* Its place in a spooled row, which never changes. */
	uint32_t id;
	uint64_t calls;
	/* Set by lay_out. NULL for a column that is not shown. */
	char *heading;
};

/* A spooled row is this and then its cells. */
struct row_head {
	int64_t time_of_day_ns;
	uint32_t cell_count;
	uint32_t has_no_gaps;
};

struct matrix {
	const struct view_options *options;
	bool shows_milliseconds;
	VEC(struct column) columns;
	/* The row being made, by column id. */
	VEC(struct matrix_cell) cells;
	FILE *spool;
	size_t row_count;
	off_t recent_offsets[MATRIX_RECENT_ROWS];
};

static const struct matrix_cell gap = {0, NAN, NAN};

struct matrix *matrix_new(const struct view_options *options, bool shows_milliseconds,
			  struct error *err)
{
	FILE *spool = open_scratch_file(err);

	if (!spool)
		return NULL;

	struct matrix *matrix = NEW(struct matrix);

	matrix->options = options;
	matrix->shows_milliseconds = shows_milliseconds;
	matrix->spool = spool;
	return matrix;
}

void matrix_free(struct matrix *matrix)
{
	VEC_FOR (column, matrix->columns) {
		free(column->span);
		free(column->label);
		free(column->heading);
	}
	VEC_FREE(matrix->columns);
	VEC_FREE(matrix->cells);
	fclose(matrix->spool);
	free(matrix);
}

static int compare_column(const struct column *column, uint32_t order, const char *label)
{
	return column->order != order ? COMPARE(column->order, order)
				      : compare_labels(column->label, label);
}

uint32_t matrix_column(struct matrix *matrix, uint32_t order, const char *span, const char *label)
{
	size_t at =
		VEC_LOWER_BOUND(known, matrix->columns, compare_column(known, order, label) < 0);

	if (at == matrix->columns.count ||
	    compare_column(&matrix->columns.items[at], order, label)) {
		*VEC_INSERT(matrix->columns, at) = (struct column){
			.order = order,
			.span = copy_string(span),
			.label = label ? copy_string(label) : NULL,
			.id = (uint32_t)matrix->cells.count,
		};
		*VEC_ADD(matrix->cells) = gap;
	}
	return matrix->columns.items[at].id;
}

size_t matrix_column_count(const struct matrix *matrix)
{
	return matrix->columns.count;
}

struct matrix_cell matrix_cell_of(const struct view_options *options, uint64_t count,
				  double seconds, double sum_ns, double latency_ns)
{
	double divisor = options->rate_is_busy ? sum_ns / 1e9 : seconds;

	if (count == 0)
		return (struct matrix_cell){0, 0, NAN};
	return (struct matrix_cell){count, divisor > 0 ? (double)count / divisor : NAN, latency_ns};
}

void matrix_set(struct matrix *matrix, uint32_t column, struct matrix_cell cell)
{
	matrix->cells.items[column] = cell;
}

static int fail_to_spool(struct error *err)
{
	return fail_with(err, "free some space there, or set TMPDIR to another directory",
			 "cannot keep the matrix in a temporary file: %s", strerror(errno));
}

int matrix_end_row(struct matrix *matrix, int64_t time_of_day_ns, bool has_no_gaps,
		   struct error *err)
{
	struct row_head head = {time_of_day_ns, (uint32_t)matrix->cells.count, has_no_gaps};

	fseeko(matrix->spool, 0, SEEK_END);
	matrix->recent_offsets[matrix->row_count++ % MATRIX_RECENT_ROWS] = ftello(matrix->spool);
	fwrite(&head, sizeof(head), 1, matrix->spool);
	VEC_FOR (column, matrix->columns)
		column->calls += matrix->cells.items[column->id].count;
	VEC_FOR (cell, matrix->cells) {
		fwrite(cell, sizeof(*cell), 1, matrix->spool);
		*cell = gap;
	}
	return fflush(matrix->spool) == 0 ? 0 : fail_to_spool(err);
}

static const char *bare_name(const char *span)
{
	const char *colon = strchr(span, ':');

	return colon ? colon + 1 : span;
}

static char *heading_of(const struct column *column, bool shows_provider)
{
	const char *name = shows_provider ? column->span : bare_name(column->span);
	char *raw CLEANUP(free) = column->label ? format_string("fn_%s[%s]", name, column->label)
						: format_string("fn_%s", name);

	return text_printable(raw);
}

/* With --top, a span's labels compete with each other, and unlabelled spans do too. */
static uint64_t contest_of(const struct column *column)
{
	return column->label ? column->order + 1ULL : 0;
}

static int compare_standing(const void *left, const void *right)
{
	const struct column *a = *(const struct column *const *)left;
	const struct column *b = *(const struct column *const *)right;

	if (contest_of(a) != contest_of(b))
		return COMPARE(contest_of(a), contest_of(b));
	return a->calls != b->calls ? COMPARE(b->calls, a->calls) : COMPARE(a, b);
}

/* The unlabelled column of a span whose calls all had labels. */
static bool is_unused(const struct matrix *matrix, const struct column *column)
{
	return !column->label && column->calls == 0 &&
	       ((column > matrix->columns.items && column[-1].order == column->order) ||
		(column < VEC_LAST(matrix->columns) && column[1].order == column->order));
}

/* The provider is shown only where the name alone would not tell two spans apart. */
static void lay_out(struct matrix *matrix)
{
	struct name_table names CLEANUP_IN_PLACE(name_table_free) = {0};
	uint32_t *spans_of_name CLEANUP(free) = allocate(matrix->columns.count, sizeof(uint32_t));
	VEC(struct column *) ranked CLEANUP_VEC = {0};
	size_t top = matrix->options->top ? matrix->options->top : SIZE_MAX;

	VEC_FOR (column, matrix->columns) {
		if (column == matrix->columns.items || column[-1].order != column->order)
			spans_of_name[name_table_add(&names, bare_name(column->span))]++;
		*VEC_ADD(ranked) = column;
	}
	VEC_SORT(ranked, compare_standing);
	for (size_t i = 0, leader = 0; i < ranked.count; i++) {
		struct column *column = ranked.items[i];
		bool has_namesake =
			spans_of_name[name_table_add(&names, bare_name(column->span))] > 1;

		if (contest_of(column) != contest_of(ranked.items[leader]))
			leader = i;
		free(TAKE(column->heading));
		if (i - leader < top && !is_unused(matrix, column))
			column->heading = heading_of(column, has_namesake);
	}
}

/* Whole numbers from 10 up, and three significant digits below. */
static void format_value(char *text, size_t size, double value)
{
	if (isnan(value)) {
		snprintf(text, size, "-");
	} else if (value >= 10 || value <= 0) {
		/* 33 calls in 0.1 s must not come out as 329. */
		snprintf(text, size, "%.0f", floor(value * (1 + 1e-12)));
	} else {
		int length =
			snprintf(text, size, "%.*f", MIN(2 - (int)floor(log10(value)), 20), value);

		while (text[length - 1] == '0')
			length--;
		text[length - (text[length - 1] == '.')] = '\0';
	}
}

/* A line whose padding is written only when more text follows. */
struct line {
	FILE *out;
	size_t room;
	size_t padding;
};

static void put_cell(struct line *line, const char *text, size_t width)
{
	size_t columns = text_columns(text);

	if (line->padding >= line->room)
		return;
	line->room -= line->padding;
	fprintf(line->out, "%*s%.*s", (int)line->padding, "",
		(int)text_fitting_length(text, line->room), text);
	line->room -= MIN(columns, line->room);
	line->padding = columns < width ? width - columns : 1;
}

static size_t width_of(const struct column *column)
{
	return MAX(COLUMN_WIDTH, text_columns(column->heading) + 2);
}

static void print_header(const struct matrix *matrix, struct line line)
{
	put_cell(&line, "", COLUMN_WIDTH);
	VEC_FOR (column, matrix->columns)
		if (column->heading)
			put_cell(&line, column->heading, width_of(column));
	fputc('\n', line.out);
}

static bool print_next_row(const struct matrix *matrix, enum matrix_kind kind, struct line line)
{
	struct matrix_cell *cells CLEANUP(free) = allocate(matrix->cells.count, sizeof(*cells));
	double unit_ns = (double)unit_of(matrix->options->unit)->ns;
	struct row_head head;

	if (fread(&head, sizeof(head), 1, matrix->spool) != 1 ||
	    head.cell_count > matrix->cells.count ||
	    fread(cells, sizeof(*cells), head.cell_count, matrix->spool) != head.cell_count)
		return false;
	put_cell(&line, time_of_day_text(head.time_of_day_ns, matrix->shows_milliseconds).text,
		 COLUMN_WIDTH);
	VEC_FOR (column, matrix->columns) {
		struct matrix_cell cell = column->id < head.cell_count ? cells[column->id] : gap;
		char text[320];

		if (!column->heading)
			continue;
		if (head.has_no_gaps && cell.count == 0)
			cell.rate = 0;
		format_value(text, sizeof(text),
			     kind == MATRIX_THROUGHPUT ? cell.rate : cell.latency_ns / unit_ns);
		put_cell(&line, text, width_of(column));
	}
	fputc('\n', line.out);
	return true;
}

static void print_title(const struct view_options *options, enum matrix_kind kind, FILE *out)
{
	if (kind == MATRIX_THROUGHPUT)
		fputs("Throughput matrix (RPS)\n\n", out);
	else
		fprintf(out, "Latency matrix (%s)\n\n", unit_of(options->unit)->symbol);
}

int matrix_print(struct matrix *matrix, enum matrix_kind kind, struct matrix_window window,
		 FILE *out, struct error *err)
{
	struct line line = {out, window.columns ? window.columns : SIZE_MAX, 0};
	size_t rows = window.rows ? MIN(window.rows, matrix->row_count) : matrix->row_count;
	size_t first = matrix->row_count - rows;

	if (window.has_title)
		print_title(matrix->options, kind, out);
	if (window.has_header) {
		lay_out(matrix);
		print_header(matrix, line);
	}
	fseeko(matrix->spool, first ? matrix->recent_offsets[first % MATRIX_RECENT_ROWS] : 0,
	       SEEK_SET);
	for (size_t i = 0; i < rows; i++)
		if (!print_next_row(matrix, kind, line))
			return fail_to_spool(err);
	return (int)MIN(rows, MATRIX_RECENT_ROWS) + 2 * window.has_title + window.has_header;
}

int matrix_print_all(struct matrix *matrix, FILE *out, struct error *err)
{
	struct matrix_window whole = {.has_title = true, .has_header = true};

	if (matrix_print(matrix, MATRIX_THROUGHPUT, whole, out, err) < 0)
		return -1;
	fputc('\n', out);
	return matrix_print(matrix, MATRIX_LATENCY, whole, out, err) < 0 ? -1 : 0;
}
