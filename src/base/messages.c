#include "base/messages.h"

#include <stdarg.h>
#include <stdio.h>

#include "base/text.h"

enum { WARNINGS_OF_ONE_KIND = 3 };

static void print_line(const char *prefix, const char *text)
{
	char *printable CLEANUP(free) = text_printable(text);

	fprintf(stderr, "%s%s\n", prefix, printable);
}

__attribute__((format(printf, 2, 0))) static void print_message(struct messages *messages,
								const char *format, va_list args)
{
	char text[2048];

	if (messages->is_quiet) {
		vsnprintf(messages->latest, sizeof(messages->latest), format, args);
		return;
	}
	vsnprintf(text, sizeof(text), format, args);
	print_line("rust_perf: ", text);
	messages->printed++;
}

void warn_user(struct messages *messages, const char *format, ...)
{
	unsigned earlier = 0;
	va_list args;

	VEC_FOR (warned, messages->warned)
		earlier += *warned == format;
	if (earlier < WARNINGS_OF_ONE_KIND)
		*VEC_ADD(messages->warned) = format;
	else if (!messages->is_verbose)
		return;
	va_start(args, format);
	print_message(messages, format, args);
	va_end(args);
}

void explain(struct messages *messages, const char *format, ...)
{
	va_list args;

	if (!messages->is_verbose)
		return;
	va_start(args, format);
	print_message(messages, format, args);
	va_end(args);
}

void show_error(const struct error *err)
{
	print_line("rust_perf: ", err->cause);
	if (err->remedy[0])
		print_line("  ", err->remedy);
}

void messages_free(struct messages *messages)
{
	VEC_FREE(messages->warned);
}
