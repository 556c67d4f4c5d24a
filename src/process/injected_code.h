/*
 * Finds the stubs and runtimes that any rust_perf has placed in a running process, by what lies in
 * that process alone. It takes the right to ptrace it.
 */
#pragma once

#include "code/stack_walk.h"
#include "process/maps.h"

struct injected_code {
	/* It has a directory, and so may get other stubs with no new mapping. */
	bool has_directory;
	/* Each begins with its ELF header. */
	VEC(struct injected_runtime {
		uint64_t start;
		uint64_t end;
		/* The same for all runtimes of one build. */
		uint64_t build;
	}) runtimes;
	VEC(struct injected_stubs {
		uint64_t start;
		uint64_t end;
		struct stub_map map;
	}) stubs;
	size_t row_count;
};

/* Fills an empty one. All that it finds lies in anonymous code. */
void injected_code_read(struct injected_code *code, pid_t pid, const mapping_list *mappings);
void injected_code_free(struct injected_code *code);
