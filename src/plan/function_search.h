/* The search of one file for the functions of -f, which functions.c and unseen_calls.c share. */
#pragma once

#include "code/code_map.h"
#include "plan/functions.h"

struct search {
	struct function_request *request;
	const struct elf_file *file;
	const char *path;
	bool is_executable;
	symbol_table symbols;
	struct namesakes namesakes;
	struct code_part go_code;
	/* Opened at the first match. */
	struct code_map map;
	struct site_list *list;
	/* The spans that have sites here. */
	struct name_table spans;
	/* By a hash of what a timed function's instances go by: its span's number, plus one. */
	struct int_map timed;
	struct int_map timed_stems;
	/* By the start of each function that was looked at: whether it has sites, and why. */
	struct int_map verdicts;
	/* The `async fn`s that were asked for by name, and by their bodies' starts those plus one.
	 */
	struct name_table async_functions;
	struct int_map async_bodies;
};

struct code_map *map_of(struct search *search);
bool is_asked_for_by_name(const struct search *search, const char *name);
/* A function that works, and also has an `async` block, is timed as any other. */
bool does_work(struct search *search, const char *plain);
