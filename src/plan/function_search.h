/* The search of one file for the functions of -f, which functions.c and unseen_calls.c share. */
#pragma once

#include "plan/functions.h"

struct search {
	struct function_request *request;
	struct messages *messages;
	struct hooked_file *file;
	const char *path;
	bool is_executable;
	symbol_table *symbols;
	struct namesakes *namesakes;
	struct code_part go_code;
	/* The functions that have matched, and the names of their spans. */
	VEC(struct instance {
		uint64_t start;
		/* NULL if it has none. */
		struct symbol *symbol;
		uint32_t span;
	}) instances;
	struct name_table spans;
	VEC(struct pattern_match {
		uint32_t pattern;
		uint32_t instance;
	}) matches;
	/* By a hash of what a timed function's instances go by: its span's number, plus one. */
	struct int_map timed;
	struct int_map timed_stems;
	/* The `async fn`s that were asked for by name, and by their bodies' starts those plus one.
	 */
	struct name_table async_functions;
	struct int_map async_bodies;
};

bool is_asked_for_by_name(const struct search *search, const char *name);
/* A function that works, and also has an `async` block, is timed as any other. */
bool does_work(struct search *search, const char *plain);
