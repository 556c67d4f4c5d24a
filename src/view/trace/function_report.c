/* A row for each function of a trace, as text, JSON or CSV. */
#include <math.h>
#include <string.h>

#include "view/objects.h"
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

static double percent_of(const struct function_row *row, uint64_t ns)
{
	return round(1e4 * (double)ns / (double)row->sampled_ns) / 100;
}

json_t *function_object_new(const struct function_row *row, bool counts_ticks)
{
	static const char *const keys[] = {"total_ns", "self_ns", NULL,	   "mean_ns",
					   "p50_ns",   "p99_ns",  "max_ns"};
	json_t *object =
		checked(json_pack("{ss ss so}", "type", "function", "name", row->name, "calls",
				  row->sampled_ns ? json_null() : json_count(row->calls)));

	for (enum report_column column = 0; column < BY_NAME; column++)
		if (keys[column])
			json_object_set_new(object, keys[column],
					    column > BY_CALLS && !row->durations.count
						    ? json_null()
						    : json_count(figure_of(row, column)));
	json_object_set_new(object, "unwound", json_count(row->unwound));
	json_object_set_new(object, "unfinished", json_count(row->unfinished));
	json_object_set_new(object, "unit", json_string(counts_ticks ? "ticks" : "ns"));
	if (row->sampled_ns)
		json_object_update_new(object,
				       json_pack("{sf sf}", "total_percent",
						 percent_of(row, row->total_ns), "self_percent",
						 percent_of(row, row->self_ns)));
	return object;
}

struct report {
	struct printer printer;
	bool counts_ticks;
};

static json_t *object_of_row(void *context, const void *row)
{
	return function_object_new(row, ((struct report *)context)->counts_ticks);
}

static void drop_type(json_t *row)
{
	json_object_del(row, "type");
}

static void print_share(struct printer *printer, const struct function_row *row, uint64_t ns)
{
	char percent[32];

	snprintf(percent, sizeof(percent), "%7.1f%%", percent_of(row, ns));
	print_duration(printer, ns, false);
	print_text(printer, percent);
}

static void print_text_row(void *context, const void *source)
{
	const struct function_row *row = source;
	struct report *report = context;
	struct printer *printer = &report->printer;
	char *name CLEANUP(free) = text_printable(row->name);

	for (enum report_column column = 0; column < (row->sampled_ns ? BY_CALLS : BY_NAME);
	     column++) {
		print_text(printer, "  ");
		if (row->sampled_ns)
			print_share(printer, row, figure_of(row, column));
		else if (column == BY_CALLS)
			print_number(printer, row->calls, DURATION_COLUMNS, ' ');
		else if (row->durations.count == 0)
			print_text(printer, "         -");
		else
			print_duration(printer, figure_of(row, column), report->counts_ticks);
	}
	print_text(printer, "  ");
	print_text(printer, name);
	print_text(printer, "\n");
}

void print_function_table(FILE *out, const function_table *table, enum format format,
			  bool counts_ticks)
{
	struct report report = {{.out = out}, counts_ticks};
	struct table_writer writer = {out,	     format,  print_text_row, drop_type,
				      object_of_row, &report, false};
	bool is_sampled = table->count > 0 && table->items->sampled_ns;

	table_write_header(&writer, &(struct function_row){.name = "", .sampled_ns = is_sampled});
	if (format == FORMAT_TEXT && is_sampled)
		fputs("          Total time           Self time  Function\n"
		      "  ==================  ==================  ====================\n",
		      out);
	else if (format == FORMAT_TEXT)
		fputs("  Total time   Self time       Calls        Mean         p50         p99         Max  Function\n"
		      "  ==========  ==========  ==========  ==========  ==========  ==========  ==========  ====================\n",
		      out);
	VEC_FOR (row, *table)
		table_write_row(&writer, row);
	printer_flush(&report.printer);
}
