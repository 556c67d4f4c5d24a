/* Finds, by the address of a frame, the inlined functions of -f that a run knows from samples. */
#pragma once

#include "plan/functions.h"

struct function_range {
	uint64_t file_id;
	uint64_t start;
	uint64_t end;
	/* The highest end of all of its file up to here. */
	uint64_t reach;
	uint32_t rank;
	/* Its number in `ids`. */
	uint32_t function;
	/* Its calls are counted, so hooks tell when it is open. */
	bool is_hooked;
};

/* All zeros is an empty one. */
struct inlined_code {
	/* How many of the request's functions it has taken in. */
	size_t taken_count;
	/* As those of spans. */
	struct name_table ids;
	/* By file, and then by start. */
	VEC(struct function_range) ranges;
	/* What inlined_code_find has found last, innermost first. */
	VEC(const struct function_range *) found;
};

/* Takes in the request's new functions. */
void inlined_code_update(struct inlined_code *code, const struct function_request *request);
/* `address` is as the file is linked. */
void inlined_code_find(struct inlined_code *code, uint64_t file_id, uint64_t address);
/* The number in `ids` of one that it has taken in, or is about to. */
uint32_t inlined_code_number(struct inlined_code *code, const struct doubtful_function *function);
void inlined_code_free(struct inlined_code *code);
