/* Finds the entries of the allocators in a file, for --allocations. */
#pragma once

#include "base/messages.h"
#include "code/code_map.h"
#include "notes.h"

/* That of their sites, which have no name. */
#define ALLOCATOR_PROVIDER "allocator"

struct allocator_findings {
	/* A program has an allocator that is not patched, so any count may be too low. */
	bool is_any_hidden;
};

/* One file, as the search for functions has it open. */
struct allocator_search {
	struct allocator_findings *findings;
	struct messages *messages;
	const struct elf_file *file;
	const char *path;
	symbol_table *symbols;
	/* Opened if it is needed. */
	struct code_map *map;
	/* So its allocator must be found. */
	bool may_have_spans;
};

void add_allocator_sites(const struct allocator_search *search, struct site_list *list);
void report_hidden_allocator(struct allocator_findings *findings, struct messages *messages,
			     const char *path, const char *reason);
