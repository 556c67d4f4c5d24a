/* Reads a command line by tables, which also give the text of --help. */
#pragma once

#include <stdint.h>

#include "base/error.h"

struct option_spec {
	/* Either may be 0. */
	char letter;
	const char *name;
	/* What --help calls its value; NULL if it takes none. */
	const char *value_name;
	const char *help;
	int (*apply)(void *settings, const char *value, struct error *err);
};

/* Options that fill one struct. `specs` ends with an empty one. */
struct option_group {
	const char *title;
	const struct option_spec *specs;
	void *settings;
};

struct command_line {
	/* As the user would type it: "rust_perf list". */
	const char *command;
	const char *usage;
	const char *examples;
	/* Ends with an empty one. */
	const struct option_group *groups;
	/* What follows "--" is a command, and not more words. */
	bool takes_command;

	/* Set by command_line_parse; these point into argv. */
	VEC(char *) words;
	/* With `takes_command`: what follows "--", or NULL if there is no such word. */
	char **after_dashes;
	bool has_shown_help;
};

int command_line_parse(struct command_line *line, int argc, char **argv, struct error *err);
void command_line_free(struct command_line *line);

/* Values. `option` is for messages. */
int parse_seconds(const char *option, const char *text, int64_t *duration_ns, struct error *err);
int parse_positive(const char *option, const char *text, long *number, struct error *err);
/* `choices` is like "text|json|csv". Returns the index, or -1. */
int parse_choice(const char *option, const char *text, const char *choices, struct error *err);
