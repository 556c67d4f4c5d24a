/* Reads a command line by tables, which also give the text of --help. */
#pragma once

#include <stdint.h>

#include "base/error.h"

/* What an option puts in its field. */
enum value_kind {
	/* Whatever `apply` does. */
	VALUE_OWN,
	VALUE_FLAG,
	VALUE_TEXT,
	/* Each use adds to a string_list, or to a pattern_list. */
	VALUE_TEXTS,
	VALUE_PATTERNS,
	/* An enum: the index of one of `choices`. */
	VALUE_CHOICE,
	/* A size_t or a long, from 1 up. */
	VALUE_COUNT,
	/* An int64_t of nanoseconds. A bare number is in seconds. */
	VALUE_SECONDS,
};

struct option_spec {
	/* Either may be 0. */
	char letter;
	const char *name;
	/* What --help calls its value; NULL if it takes none. */
	const char *value_name;
	/* NULL to leave it out of --help. */
	const char *help;
	int (*apply)(void *settings, const char *value, struct error *err);
	/* Of the field in the group's struct. With 0, `apply` gets the whole struct. */
	size_t offset;
	enum value_kind kind;
	/* Such as "text|json|csv". */
	const char *choices;
	/* For a count that has a limit. */
	long most;
	const char *remedy_for_more;
	/* Of two options with one name the first applies, unless the other claims the word after
	 * it. */
	bool (*claims)(char *const *argv, const char *value);
};

/* Endings for the spec of an option that only fills one field. */
#define SETS(what, type, field) .kind = what, .offset = offsetof(type, field)
#define SETS_FLAG(type, field) SETS(VALUE_FLAG, type, field)
#define SETS_TEXT(type, field) SETS(VALUE_TEXT, type, field)
#define SETS_CHOICE(type, field, names) SETS(VALUE_CHOICE, type, field), .choices = names
#define FORMAT_NAMES "text|json|csv"

/* The title of a group that --help leaves out. */
#define UNLISTED ""

/* Options that fill one struct. `specs` ends with an empty one. */
struct option_group {
	/* NULL to go on under the last one. */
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
	/* The first plain word begins the command too. */
	bool may_omit_dashes;

	/* Set by command_line_parse; these point into argv. */
	VEC(char *) words;
	/* With `takes_command`: what follows "--", or NULL if there is no such word. */
	char **after_dashes;
	bool has_shown_help;
	VEC(const struct option_spec *) given;
};

/* It also returns -1 once it has shown the help, with `is_help` in the error. */
int command_line_parse(struct command_line *line, int argc, char **argv, struct error *err);
void command_line_free(struct command_line *line);

/* An option that can have no effect is refused, and never passed over. */
struct refusal {
	bool applies;
	/* Long names, as in "by|where". */
	const char *options;
	/* What follows the option's name in the message. */
	const char *reason;
	const char *remedy;
};

/* Fails on the first that applies to an option which was given. They end with an empty one. */
int command_line_refuse(const struct command_line *line, const struct refusal *refusals,
			struct error *err);

/* Values. `option` is for messages. */
/* A number with a unit, such as 500ns or 1.5s. */
int parse_time(const char *option, const char *text, uint64_t *duration_ns, struct error *err);
/* With or without its sign, and not negative. */
int parse_percentage(const char *option, const char *text, double *percent, struct error *err);
int parse_positive(const char *option, const char *text, long *number, struct error *err);
/* `choices` is like "text|json|csv". Returns the index, or -1. */
int parse_choice(const char *option, const char *text, const char *choices, struct error *err);
