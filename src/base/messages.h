/* Messages to the user on standard error, apart from results. */
#pragma once

#include "base/error.h"

struct messages {
	bool is_verbose;
	bool is_quiet;
	/* While quiet: the last one, for a view that has the screen. */
	char latest[256];
	/* How many were printed, for views that redraw the screen. */
	unsigned printed;
	/* The format strings of the warnings given so far. */
	VEC(const char *) warned;
};

/* Prints the first few warnings of each format, and the later ones only when verbose. */
void warn_user(struct messages *messages, const char *format, ...) PRINTF_LIKE(2);
/* Prints only when verbose. */
void explain(struct messages *messages, const char *format, ...) PRINTF_LIKE(2);
void show_error(const struct error *err);
void messages_free(struct messages *messages);
