/* Writes rows, which are JSON objects, in the form that --format asks for. */
#pragma once

#include <stdio.h>

#include "base/json.h"

enum format { FORMAT_TEXT, FORMAT_JSON, FORMAT_CSV };

/* Set all but the last field. */
struct table_writer {
	FILE *out;
	enum format format;
	/* Prints a row for people, from what its object was made of. */
	void (*print_text)(void *context, const void *source);
	/* May be NULL. Makes an object fit the columns of CSV. */
	void (*flatten)(json_t *row);
	json_t *(*object_new)(void *context, const void *source);
	void *context;
	bool has_header;
};

/* For a table that may have no rows: gives CSV its header from a sample. */
void table_write_header(struct table_writer *table, const void *sample);
void table_write_row(struct table_writer *table, const void *source);
/* For JSON and CSV alone. Takes the reference. */
void table_write_object(struct table_writer *table, json_t *row);
