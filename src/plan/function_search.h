/* The search of one file for the functions of -f, which several modules share. */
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
		/* Else it is only a start or an end. */
		bool is_timed;
	}) instances;
	struct name_table spans;
	VEC(struct pattern_match {
		uint32_t pattern;
		uint32_t instance;
	}) matches;
	/* By a hash of what a timed function's instances go by: its span's number, plus one. */
	struct int_map timed;
	struct int_map timed_stems;
	/* The `async fn`s that were asked for, and by their bodies' starts those plus one.
	 */
	struct name_table async_functions;
	struct int_map async_bodies;
	/* The starts of those bodies, and of `async` blocks. */
	struct int_map polled_closures;

	/* The inlined functions that have matched. Each unit has its own. */
	VEC(struct inlined_origin {
		struct debug_unit *unit;
		/* Its first copy. */
		Dwarf_Die call;
		char *name;
		VEC(uint32_t) patterns;
		/* NO_NAME if it gives way to its body. */
		uint32_t span;
		bool is_polled;
	}) origins;
	/* Those of libraries, which a pattern for everything leaves out. */
	VEC(struct foreign_origin {
		uint64_t stem;
		struct debug_unit *unit;
		Dwarf_Die call;
	}) foreign_origins;
	VEC(struct found_copy {
		/* The start of the function around it, or 0. */
		uint64_t function;
		Dwarf_Die entry;
		struct debug_unit *unit;
		uint32_t origin;
		entry_ranges ranges;
	}) copies;
	/* By the numbers of `spans`. */
	VEC(struct inlined_span {
		const char *doubt;
		bool has_code;
		bool has_call_or_loop;
		bool is_polled;
		/* It was asked for by its name, and by no mere glob. */
		bool is_named;
	}) inlined_spans;
};

bool is_asked_for_by_name(const struct search *search, const char *name);
bool is_searched(const struct search *search, size_t pattern);
/* A new string. A method that is asked for without its trait keeps that name, if it is enough. */
char *span_of_symbol(struct search *search, const struct name_pattern *pattern,
		     struct symbol *symbol, const char *name);
/* The span that times real calls of the function, or NULL. */
const char *span_timing(const struct search *search, const char *function);
