#include "view/table.h"

#include "view/csv_row.h"
#include "view/objects.h"

static json_t *flattened(const struct table_writer *table, json_t *row)
{
	if (table->flatten)
		table->flatten(row);
	return row;
}

void table_write_header(struct table_writer *table, const void *sample)
{
	if (table->format == FORMAT_CSV)
		csv_print_row(table->out,
			      flattened(table, table->object_new(table->context, sample)), true);
	table->has_header = true;
}

void table_write_object(struct table_writer *table, json_t *row)
{
	if (table->format == FORMAT_JSON) {
		json_print_line(table->out, row);
		return;
	}
	flattened(table, row);
	if (!table->has_header)
		csv_print_row(table->out, json_incref(row), true);
	table->has_header = true;
	csv_print_row(table->out, row, false);
}

void table_write_row(struct table_writer *table, const void *source)
{
	if (table->format == FORMAT_TEXT)
		table->print_text(table->context, source);
	else
		table_write_object(table, table->object_new(table->context, source));
}
