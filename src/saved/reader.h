/* What the readers of the three forms share. */
#pragma once

#include "base/lines.h"
#include "saved/saved.h"

struct saved_reader {
	const char *path;
	const struct saved_options *options;
	struct lines lines;
	saved_run_list *runs;
	/* Runs before this index belong to other files. */
	size_t first_run;
	struct error *err;
	size_t rows_handed_over;
	bool has_gaps;
	bool is_partial;
};

/* Whether a line shows that the file is of this form. Reading starts at that line. */
bool is_saved_json(const char *line);
bool is_saved_csv(const char *line);
bool is_saved_text(const char *line);
int read_saved_json(struct saved_reader *reader);
int read_saved_csv(struct saved_reader *reader);
int read_saved_text(struct saved_reader *base);

/* The file's last run; a new one if it has none, or if `is_new` and the last one has rows. */
struct saved_run *reader_run(struct saved_reader *reader, bool is_new);
/* A row of the current line, with all figures unknown. */
struct saved_row reader_blank_row(const struct saved_reader *reader);
/* A copy of `name` that the current run owns, spelled as in JSON. NULL gives NULL. */
const char *reader_name(struct saved_reader *reader, const char *name);
/* Takes the row's histogram. */
void reader_add_row(struct saved_reader *reader, struct saved_row *row);

/* Warns once that lines are missing, if whole runs are wanted. `sign` is what shows that. */
void reader_note_missing(struct saved_reader *reader, const char *sign);

/*
 * Reports a line that cannot be read. A last line with no end is only cut off: that gives a warning
 * and 0. Anything else gives -1.
 */
int reader_reject_line(struct saved_reader *reader, const char *format, ...) PRINTF_LIKE(2);
