/* Reads what --format csv writes, also after a spreadsheet has saved it in its own way. */
#include <ctype.h>
#include <string.h>

#include "base/text.h"
#include "saved/object.h"
#include "saved/spelling.h"

struct header {
	char separator;
	string_list names;
};

/* Of one run, which says in the rows of its last interval how many rows it has. */
struct row_counts {
	double found;
	double written;
};

/* Returns false if a quote is left open. */
static bool split_cells(const char *line, char separator, string_list *cells)
{
	char *cell CLEANUP(free) = allocate(strlen(line) + 1, 1);
	bool is_in_quotes = false;

	for (const char *at = line;; at++) {
		size_t length = 0;
		size_t kept = 0;

		for (at += strspn(at, " "); *at && (is_in_quotes || *at != separator); at++) {
			bool is_doubled = is_in_quotes && at[0] == '"' && at[1] == '"';

			if (*at == '"' && !is_doubled && (is_in_quotes || length == 0))
				is_in_quotes = !is_in_quotes;
			else
				cell[length++] = *(at += is_doubled);
			if (is_in_quotes || *at != ' ')
				kept = length;
		}
		*VEC_ADD(*cells) = copy_bytes(cell, kept);
		if (!*at)
			return !is_in_quotes;
	}
}

static bool has_column(const struct header *header, const char *name)
{
	VEC_FOR (column, header->names)
		if (strcmp(*column, name) == 0)
			return true;
	return false;
}

static void header_free(struct header *header)
{
	string_list_free(&header->names);
}

/* "Sum NS" is sum_ns. */
static void normalize_name(char *name)
{
	const char *trimmed = text_trim(name);

	memmove(name, trimmed, strlen(trimmed) + 1);
	for (; *name; name++)
		*name = (char)(*name == ' ' || *name == '-' ? '_' : tolower((unsigned char)*name));
}

static bool parse_header(const char *line, struct header *header)
{
	if (!strcasestr(line, "span") || !strcasestr(line, "count"))
		return false;
	for (const char *separator = ",;\t|"; *separator; separator++) {
		struct header tried = {*separator, {0}};

		split_cells(line, *separator, &tried.names);
		VEC_FOR (name, tried.names)
			normalize_name(*name);
		if (has_column(&tried, "time") && has_column(&tried, "span") &&
		    has_column(&tried, "count")) {
			header_free(header);
			*header = tried;
			return true;
		}
		header_free(&tried);
	}
	return false;
}

bool is_saved_csv(const char *line)
{
	struct header header CLEANUP_IN_PLACE(header_free) = {0};

	return parse_header(line, &header);
}

static json_t *text_value(const char *text)
{
	char *valid CLEANUP(free) = text_from_printable(text);

	return json_string(valid);
}

/* A cell that does not parse stays a string, and is then refused by its field's name. */
static json_t *cell_value(const char *name, const char *cell, char separator)
{
	bool is_real = strcmp(name, "seconds") == 0 || strcmp(name, "interval") == 0;
	json_t *value = NULL;
	double number;

	if (!*cell)
		return json_null();
	if (strcmp(name, "span") == 0 || strcmp(name, "label") == 0)
		return text_value(cell + (*cell == '\''));
	if (strcmp(name, "buckets") == 0)
		value = json_loads(cell, 0, NULL);
	else if (parse_spelled_number(cell, !is_real, separator != ',', &number))
		value = json_real(number);
	return value ? value : text_value(cell);
}

static int read_row(struct saved_reader *reader, const struct header *header,
		    struct row_counts *rows, const char *line)
{
	string_list cells CLEANUP_IN_PLACE(string_list_free) = {0};
	json_t *object CLEANUP(json_decref) = checked(json_object());
	bool is_closed = split_cells(line, header->separator, &cells);
	size_t filled = 0;

	for (size_t i = 0; i < cells.count; i++) {
		const char *name = i < header->names.count ? header->names.items[i] : NULL;

		filled += *cells.items[i] != '\0';
		if (!name && *cells.items[i])
			return reader_reject_line(reader, "it has more cells than the header");
		if (name && *name && json_object_get(object, name))
			return reader_reject_line(reader, "two columns are named %s", name);
		if (name)
			json_object_set_new(object, name,
					    cell_value(name, cells.items[i], header->separator));
	}

	/* Blank rows, notes and a row of totals have no span, and no time either. */
	bool has_span = json_is_string(json_object_get(object, "span"));
	const char *time = json_string_value(json_object_get(object, "time"));

	if (filled == 0 || (!has_span && !(time && isdigit((unsigned char)*time))))
		return 0;
	if (!is_closed || (reader->lines.is_unended && cells.count < header->names.count))
		return reader_reject_line(reader, "a quote is not closed");
	rows->found++;
	rows->written = json_number_value(json_object_get(object, "rows_in_run")) ?: rows->written;
	/* The last cell of an unended line may have lost digits. */
	if (!reader->lines.is_unended || !reader_run(reader, false)->interval_ns)
		read_saved_interval(reader, object);
	return read_saved_object(reader, object);
}

static void end_run(struct saved_reader *reader, bool is_counted, struct row_counts *rows)
{
	if (is_counted && !rows->written)
		reader_note_missing(reader, "a run has no last interval");
	else if (is_counted && rows->found < rows->written)
		reader_note_missing(reader, "a run has fewer rows than its rows_in_run");
	*rows = (struct row_counts){0};
}

int read_saved_csv(struct saved_reader *reader)
{
	struct header header CLEANUP_IN_PLACE(header_free) = {0};
	struct row_counts rows = {0};
	bool is_counted = false;

	for (const char *line = reader->lines.current; line; line = lines_next(&reader->lines)) {
		if (parse_header(line, &header)) {
			end_run(reader, is_counted, &rows);
			is_counted = has_column(&header, "rows_in_run");
			reader_run(reader, true);
		} else if (!text_after(line, "rust_perf: ") && *line != '#' &&
			   read_row(reader, &header, &rows, line) != 0) {
			return -1;
		}
	}
	end_run(reader, is_counted, &rows);
	return 0;
}
