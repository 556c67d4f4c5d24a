/* A row for each function of a trace, as text, JSON or CSV. */
#include <string.h>

#include "view/csv_row.h"
#include "view/record.h"
#include "view/trace/trace_text.h"
#include "view/trace/trace_views.h"

static uint64_t figure_of(const struct function_row *row, enum report_column column)
{
	const struct histogram *durations = &row->durations;

	if (column <= BY_CALLS)
		return (const uint64_t[]){row->total_ns, row->self_ns, row->calls}[column];
	if (durations->count == 0 || column == BY_NAME)
		return 0;
	if (column == BY_MEAN)
		return durations->sum_ns / durations->count;
	return column == BY_MAX ? durations->max_ns
				: histogram_percentile_ns(durations, column == BY_P50 ? 500 : 990);
}

static int compare_rows(const void *left, const void *right, void *column)
{
	uint64_t a = figure_of(left, *(enum report_column *)column);
	uint64_t b = figure_of(right, *(enum report_column *)column);

	return a != b ? COMPARE(b, a)
		      : strcmp(((const struct function_row *)left)->name,
			       ((const struct function_row *)right)->name);
}

void sort_function_table(function_table *table, enum report_column column)
{
	if (table->count > 0)
		qsort_r(table->items, table->count, sizeof(*table->items), compare_rows, &column);
}

json_t *function_record_new(const struct function_row *row, bool counts_ticks)
{
	static const char *const keys[] = {"total_ns", "self_ns", NULL,	   "mean_ns",
					   "p50_ns",   "p99_ns",  "max_ns"};
	json_t *record = checked(json_pack("{ss ss so}", "type", "function", "name", row->name,
					   "calls", json_count(row->calls)));

	for (enum report_column column = 0; column < BY_NAME; column++)
		if (keys[column])
			json_object_set_new(record, keys[column],
					    column > BY_CALLS && !row->durations.count
						    ? json_null()
						    : json_count(figure_of(row, column)));
	json_object_set_new(record, "unwound", json_count(row->unwound));
	json_object_set_new(record, "unfinished", json_count(row->unfinished));
	json_object_set_new(record, "unit", json_string(counts_ticks ? "ticks" : "ns"));
	return record;
}

static void print_csv(FILE *out, const struct function_row *row, bool counts_ticks, bool is_header)
{
	json_t *record = function_record_new(row, counts_ticks);

	json_object_del(record, "type");
	csv_print_row(out, record, is_header);
}

static void print_text_row(struct printer *printer, const struct function_row *row,
			   bool counts_ticks)
{
	char *name CLEANUP(free) = text_printable(row->name);

	for (enum report_column column = 0; column < BY_NAME; column++) {
		print_text(printer, "  ");
		if (column == BY_CALLS)
			print_number(printer, row->calls, DURATION_COLUMNS, ' ');
		else if (row->durations.count == 0)
			print_text(printer, "         -");
		else
			print_duration(printer, figure_of(row, column), counts_ticks);
	}
	print_text(printer, "  ");
	print_text(printer, name);
	print_text(printer, "\n");
}

void print_function_table(FILE *out, const function_table *table, enum format format,
			  bool counts_ticks)
{
	struct printer printer = {.out = out};

	if (format == FORMAT_CSV)
		print_csv(out, &(struct function_row){.name = ""}, counts_ticks, true);
	if (format == FORMAT_TEXT)
		fputs("  Total time   Self time       Calls        Mean         p50         p99         Max  Function\n"
		      "  ==========  ==========  ==========  ==========  ==========  ==========  ==========  ====================\n",
		      out);
	VEC_FOR (row, *table) {
		if (format == FORMAT_JSON)
			json_print_line(out, function_record_new(row, counts_ticks));
		else if (format == FORMAT_CSV)
			print_csv(out, row, counts_ticks, false);
		else
			print_text_row(&printer, row, counts_ticks);
	}
	printer_flush(&printer);
}
