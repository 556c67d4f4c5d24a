#include "base/messages.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include "base/clock.h"
#include "base/name_table.h"
#include "base/text.h"

enum { WARNINGS_OF_ONE_KIND = 3, MAX_KEPT_WARNINGS = 50, MAX_REMEMBERED_GAPS = 1 << 16 };

struct message {
	char text[2048];
};

#define MESSAGE_OF_ARGUMENTS(format)                                   \
	({                                                             \
		struct message made;                                   \
		va_list args;                                          \
		va_start(args, format);                                \
		vsnprintf(made.text, sizeof(made.text), format, args); \
		va_end(args);                                          \
		made;                                                  \
	})

static void print_line(const char *prefix, const char *text)
{
	char *printable CLEANUP(free) = text_printable(text);

	fprintf(stderr, "%s%s\n", prefix, printable);
}

static void print_message(struct messages *messages, const char *text)
{
	if (messages->is_quiet) {
		*stpncpy(messages->latest, text, sizeof(messages->latest) - 1) = '\0';
		return;
	}
	print_line("rust_perf: ", text);
	messages->printed++;
}

static void print_warning(struct messages *messages, const char *format, const char *text)
{
	uint64_t count =
		messages->is_quiet ? 0 : ++*int_map_place(&messages->warned, (uintptr_t)format);

	if (count <= WARNINGS_OF_ONE_KIND || messages->is_verbose) {
		print_message(messages, text);
	} else if (count == WARNINGS_OF_ONE_KIND + 1) {
		char *last CLEANUP(free) =
			format_string("%s (further warnings like this are not shown%s)", text,
				      messages->can_be_verbose ? " without --verbose" : "");

		print_message(messages, last);
	}
}

static void give_warning(struct messages *messages, const char *format, const char *text)
{
	print_warning(messages, format, text);
	VEC_FOR (known, messages->warnings)
		if (strcmp(*known, text) == 0)
			return;
	if (messages->warnings.count < MAX_KEPT_WARNINGS)
		*VEC_ADD(messages->warnings) = copy_string(text);
	else
		messages->has_more_warnings = true;
}

void warn_user(struct messages *messages, const char *format, ...)
{
	struct message message = MESSAGE_OF_ARGUMENTS(format);

	give_warning(messages, format, message.text);
}

void warn_of_partial_input(struct messages *messages, const char *format, ...)
{
	struct message message = MESSAGE_OF_ARGUMENTS(format);

	messages->has_partial_input = true;
	give_warning(messages, format, message.text);
}

static struct running_warning *find_running(const struct messages *messages, uint32_t subject,
					    const char *format)
{
	VEC_FOR (warning, messages->running)
		if (warning->subject == subject && warning->format == format)
			return warning;
	return NULL;
}

static void replace_text(struct messages *messages, struct running_warning *warning,
			 const char *text)
{
	if (messages->is_quiet &&
	    strncmp(messages->latest, warning->text, sizeof(messages->latest) - 1) == 0)
		print_message(messages, text);
	free(TAKE_LEAVING(warning->text, copy_string(text)));
}

void warn_with_figures(struct messages *messages, uint32_t subject, const char *format, ...)
{
	struct message message = MESSAGE_OF_ARGUMENTS(format);
	struct running_warning *known = find_running(messages, subject, format);
	unsigned printed = messages->printed;

	if (known) {
		replace_text(messages, known, message.text);
		return;
	}
	print_warning(messages, format, message.text);
	*VEC_ADD(messages->running) = (struct running_warning){
		format, subject, copy_string(message.text),
		messages->printed != printed ? copy_string(message.text) : NULL};
}

void correct_warning(struct messages *messages, uint32_t subject, const char *format,
		     const char *text)
{
	struct running_warning *known = find_running(messages, subject, format);

	if (known)
		replace_text(messages, known, text);
}

void repeat_changed_warnings(struct messages *messages)
{
	VEC_FOR (warning, messages->running) {
		const char *text = warning->text;
		const char *advice = strrchr(text, ';') ?: text + strlen(text);

		/* Either a screen had the terminal, or there were too many of its kind. */
		if (!warning->printed_text) {
			print_warning(messages, warning->format, text);
		} else if (strcmp(warning->printed_text, text) != 0) {
			char *line CLEANUP(free) =
				format_string("at the end: %.*s", (int)(advice - text), text);

			print_message(messages, line);
		}
	}
}

/* Returns whether it is the first time. */
static bool remember_gap(struct messages *messages, const char *format, struct gap_place place,
			 bool is_of_any_process)
{
	char *key CLEANUP(free) = format_string(
		"%p %d %s %s", (const void *)format, is_of_any_process ? -1 : place.pid,
		place.path ? place.path : "", place.span ? place.span : "");

	return (*int_map_place(&messages->known_gaps, name_hash(key)))++ == 0;
}

static char *valid_copy(const char *text)
{
	return text ? text_valid(text, strlen(text)) : NULL;
}

void report_gap(struct messages *messages, struct gap_place place, const char *format, ...)
{
	if (!messages)
		return;
	/* A daemon meets new processes without end. */
	if (messages->known_gaps.count >= MAX_REMEMBERED_GAPS)
		int_map_free(&messages->known_gaps);
	if (!remember_gap(messages, format, place, false))
		return;

	struct message message = MESSAGE_OF_ARGUMENTS(format);

	if (remember_gap(messages, format, place, true) || messages->is_verbose)
		print_warning(messages, format, message.text);
	messages->gap_count++;
	if (messages->new_gaps.count < MAX_REMEMBERED_GAPS)
		*VEC_ADD(messages->new_gaps) =
			(struct gap){wall_clock_ns(), place.pid, valid_copy(place.path),
				     valid_copy(place.span), valid_copy(message.text)};
}

void explain(struct messages *messages, const char *format, ...)
{
	if (!messages->is_verbose)
		return;

	struct message message = MESSAGE_OF_ARGUMENTS(format);

	print_message(messages, message.text);
}

void show_error(const struct error *err)
{
	print_line("rust_perf: ", err->cause);
	if (err->remedy[0])
		print_line("  ", err->remedy);
}

void gap_list_free(gap_list *gaps)
{
	VEC_FOR (gap, *gaps) {
		free(gap->path);
		free(gap->span);
		free(gap->reason);
	}
	VEC_FREE(*gaps);
}

void messages_free(struct messages *messages)
{
	int_map_free(&messages->warned);
	string_list_free(&messages->warnings);
	VEC_FOR (warning, messages->running) {
		free(warning->text);
		free(warning->printed_text);
	}
	VEC_FREE(messages->running);
	int_map_free(&messages->known_gaps);
	gap_list_free(&messages->new_gaps);
}
