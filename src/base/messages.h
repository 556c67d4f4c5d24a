/* Messages to the user on standard error, apart from results, and the log of gaps. */
#pragma once

#include <sys/types.h>

#include "base/error.h"
#include "base/int_map.h"

/* Where a gap is. Each field is 0 if it is not known. */
struct gap_place {
	pid_t pid;
	const char *path;
	const char *span;
};

/* Something that was asked for and is not being timed. */
struct gap {
	int64_t wall_ns;
	pid_t pid;
	char *path;
	char *span;
	char *reason;
};

typedef VEC(struct gap) gap_list;

/* A warning whose figures change as the run goes on. */
struct running_warning {
	const char *format;
	uint32_t subject;
	char *text;
	/* What was last printed of it, or NULL. */
	char *printed_text;
};

struct messages {
	/* The command has --verbose, and it was given. */
	bool can_be_verbose;
	bool is_verbose;
	bool is_quiet;
	/* While quiet: the last one, for a view that has the screen. */
	char latest[256];
	/* How many were printed, for views that redraw the screen. */
	unsigned printed;
	/* How many warnings each format string has given. */
	struct int_map warned;
	/* The first different ones, without gaps, for a page to repeat. */
	string_list warnings;
	bool has_more_warnings;
	/* Those of warn_with_figures, which are not among the above. */
	VEC(struct running_warning) running;
	/* Some file that was read holds only a part of its run. */
	bool has_partial_input;
	/* For the run to pass on to its outputs, and then to empty. */
	gap_list new_gaps;
	uint64_t gap_count;
	/* Hashes of the gaps so far, with and without their processes. */
	struct int_map known_gaps;
};

/* Prints the first few warnings of each format, then that it stops, and the rest when verbose. */
void warn_user(struct messages *messages, const char *format, ...) PRINTF_LIKE(2);
/* The same for an input that is cut off, or has lost some of its data. */
void warn_of_partial_input(struct messages *messages, const char *format, ...) PRINTF_LIKE(2);
/*
 * Prints the first warning of a format and a subject, such as a span. A later one replaces its
 * text, for repeat_changed_warnings and the outputs. Advice goes after the text's last semicolon.
 */
void warn_with_figures(struct messages *messages, uint32_t subject, const char *format, ...)
	PRINTF_LIKE(3);
/* For one that has turned out to be wrong: `text` replaces it. Does nothing if it was not given. */
void correct_warning(struct messages *messages, uint32_t subject, const char *format,
		     const char *text);
/* At the end of a run, prints those whose figures have changed since they were printed. */
void repeat_changed_warnings(struct messages *messages);
/*
 * Logs a gap once for each format and place, and warns of it once for all processes. The reason
 * is a sentence that stands alone. Does nothing if `messages` is NULL.
 */
void report_gap(struct messages *messages, struct gap_place place, const char *format, ...)
	PRINTF_LIKE(3);
/* Prints only when verbose. */
void explain(struct messages *messages, const char *format, ...) PRINTF_LIKE(2);
void show_error(const struct error *err);

void gap_list_free(gap_list *gaps);
void messages_free(struct messages *messages);
