/* The options that the subcommands on recordings share. */
#pragma once

#include "base/pager.h"
#include "cmd/options.h"
#include "trace/trace.h"

/* -F, -N, -D and -t, for a struct filter_rules. */
extern const struct option_spec filter_option_specs[];
/* -o and --no-pager, for a struct paging. */
extern const struct option_spec paging_option_specs[];
/* --exe, --load-address and --tsc-hz, for a struct trace_options. */
extern const struct option_spec foreign_option_specs[];
/* --short and --crates, for the same. */
extern const struct option_spec name_option_specs[];

/* For a string_list. */
int add_source_directory(void *directories, const char *value, struct error *err);
#define SOURCE_DIRECTORY_OPTION(type, field)                                           \
	{                                                                              \
		0, "source-dir", "DIR",                                                \
			"look there first for sources that have moved; repeatable",    \
			.apply = add_source_directory, .offset = offsetof(type, field) \
	}

/* For a view that has the full name on hover. */
void shorten_only_labels(struct trace_options *options);

/* One run of a subcommand that views a trace. All zeros is a new one. */
struct viewing {
	struct command_line line;
	struct filter_rules rules;
	struct paging paging;
	struct trace_options options;
	struct messages messages;
	/* Those of the subcommand alone. `specs` may be NULL. */
	struct option_group own_options;
	/* It has no --no-pager. */
	bool is_unpaged;
	/* It has no options for other tools' recordings. */
	bool takes_only_samples;
	struct trace *trace;
	struct paged_output output;
};

/* `line` needs its texts. */
int viewing_parse(struct viewing *viewing, int argc, char **argv, struct error *err);
/* Fails on an option that does not suit that input, or an output that would replace it. */
int viewing_check_input(const struct viewing *viewing, const char *path, struct error *err);
/* Opens the file that the words from `first_word` on name, or the default one. */
int viewing_open(struct viewing *viewing, size_t first_word, struct error *err);
/* Opens the output. For a view that prints as it reads, progress shows only if the output does not.
 */
FILE *viewing_begin_output(struct viewing *viewing, struct error *err);
void viewing_free(struct viewing *viewing);
