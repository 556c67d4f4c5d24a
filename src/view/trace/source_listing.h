/* A sampled function's lines beside their source, as the terminal and pages show them. */
#pragma once

#include "trace/line_times.h"
#include "trace/sampled_objects.h"
#include "view/source_file.h"

struct source_options {
	/* Where sources that have moved are looked for. */
	string_list directories;
	/* No source is read. */
	bool is_left_out;
};

static inline void source_options_free(struct source_options *options)
{
	string_list_free(&options->directories);
}

/* The files that a recording names. Each is read once. */
struct recorded_files {
	const struct line_times *times;
	const struct source_options *options;
	struct sampled_objects objects;
	struct name_table source_paths;
	VEC(struct source_file *) sources;
	size_t source_bytes;
};

/* `times` and `options` must outlive it. */
void recorded_files_begin(struct recorded_files *files, const struct line_times *times,
			  const struct source_options *options);
void recorded_files_free(struct recorded_files *files);

/* The lines that a function has in one file. */
struct source_listing {
	/* As it was recorded. NULL for the code that has no line. */
	const char *path;
	/* NULL unless it can be shown. */
	const struct source_file *source;
	/* It was modified after the program was built, or sampled. */
	bool is_source_newer;
	/* Why there is no source, or why it may be wrong, with the remedy. Else NULL. */
	char *caution;
	const struct timed_line *lines;
	size_t line_count;
	uint64_t weight_ns;
	/* The heaviest lines, and the source around them. */
	VEC(struct source_row {
		uint32_t number;
		/* Printable, and without the indentation that all rows have. */
		char *text;
		/* NULL if it has none. */
		const struct code_time *time;
		bool follows_gap;
	}) rows;
};

struct function_listing {
	/* The heaviest first. */
	VEC(struct source_listing) files;
	/* How many lines with time are in no row. */
	size_t left_out_count;
};

void function_listing_make(struct function_listing *listing, struct recorded_files *files,
			   const struct timed_function *function);
void function_listing_free(struct function_listing *listing);

/* A line of one of its files, as it stands there, or NULL. */
const char *function_listing_source(const struct function_listing *listing, const char *path,
				    uint32_t number);

#define HOW_TO_GET_LINES \
	"build it with -g, or with debug = 1 in Cargo's profile, or give sample --debug-dir, and sample again"
