/* The lines of a page's sampled functions, which web/lines.js shows on a click. */
#include "view/objects.h"
#include "view/page/page.h"

/* The lighter functions are left out past so many rows, and a row's source past so many columns. */
enum { MAX_SOURCE_ROWS = 20000, MAX_SOURCE_COLUMNS = 160 };

/* [number, source, total, self, off the CPU], with no figures if it has no time. */
static json_t *row_array_new(const struct source_row *row)
{
	const struct code_time *time = row->time;
	json_t *array = checked(json_pack("[I s%]", (json_int_t)row->number, row->text,
					  text_fitting_length(row->text, MAX_SOURCE_COLUMNS)));

	if (time) {
		json_array_append_new(array, json_count(time->total_ns));
		json_array_append_new(array, json_count(time->self_ns));
		json_array_append_new(array,
				      json_count(time->total_ns - time->state_ns[STATE_RUNNING]));
	}
	return array;
}

static json_t *file_object_new(const struct source_listing *file)
{
	const char *path = file->source ? file->source->path : file->path;
	json_t *rows = checked(json_array());

	VEC_FOR (row, file->rows) {
		if (row->follows_gap)
			json_array_append_new(rows, json_null());
		json_array_append_new(rows, row_array_new(row));
	}
	return json_pack("{so ss? so}", "path", path ? json_from_bytes(path) : json_null(),
			 "caution", file->caution, "rows", rows);
}

/* Takes its rows off `*rows_left`. */
static json_t *function_lines_new(struct recorded_files *files,
				  const struct timed_function *function, int64_t *rows_left)
{
	struct function_listing listing CLEANUP_IN_PLACE(function_listing_free) = {0};
	/* As a flame graph spells it. */
	char *printable CLEANUP(free) = text_printable(function->name);
	json_t *sources = checked(json_array());

	if (function_has_lines(function))
		function_listing_make(&listing, files, function);
	VEC_FOR (file, listing.files) {
		if (file->rows.count > 0)
			json_array_append_new(sources, file_object_new(file));
		*rows_left -= (int64_t)file->rows.count;
	}
	--*rows_left;
	return json_pack("{ss so so so so}", "name", printable, "total_ns",
			 json_count(function->time.total_ns), "self_ns",
			 json_count(function->time.self_ns), "left_out",
			 json_count(listing.left_out_count), "files", sources);
}

void page_add_lines(struct page *page, const struct line_times *times,
		    const struct source_options *options)
{
	struct recorded_files files CLEANUP_IN_PLACE(recorded_files_free);
	json_t *tables = json_object_get(page->data, "tables");
	json_t *functions = checked(json_array());
	int64_t rows_left = MAX_SOURCE_ROWS;
	size_t count = 0;

	page->has_lines = true;
	recorded_files_begin(&files, times, options);
	for (; count < times->functions.count && rows_left > 0; count++)
		json_array_append_new(
			functions,
			function_lines_new(&files, &times->functions.items[count], &rows_left));
	json_object_set_new(json_array_get(tables, json_array_size(tables) - 1), "lines",
			    json_pack("{so so sb ss}", "figure", json_count(page->figure_count - 1),
				      "functions", functions, "is_partial",
				      count < times->functions.count, "remedy", HOW_TO_GET_LINES));
}
