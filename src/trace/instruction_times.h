/* The time of sampled functions, by their instructions. */
#pragma once

#include "elf/source_frames.h"
#include "trace/line_times.h"
#include "trace/sampled_objects.h"

/* A function of a file, or a cold part of one. Others may be inlined in it. */
struct decoded_code {
	struct sampled_object *object;
	struct listing listing;
	/* One for each instruction. */
	struct instruction_facts {
		source_frames frames;
		bool is_branch_target;
	} * facts;
};

struct timed_instruction {
	const struct instruction *decoded;
	bool is_branch_target;
	/* The function's own line that led to it, or NULL and 0. */
	const char *file;
	uint32_t line;
	/* The function that this line has inlined here, or NULL. */
	const char *inlined;
	/* Its own time includes that of inlined code, which has no other instructions. */
	struct code_time time;
};

/* Those instructions of one piece of code that belong to a function. */
struct instruction_block {
	const struct decoded_code *code;
	/* The function into which they are inlined, or NULL. */
	const char *host;
	VEC(struct timed_instruction) instructions;
	/* The sum of their totals. */
	uint64_t weight_ns;
};

struct function_instructions {
	/* The heaviest first. */
	VEC(struct instruction_block) blocks;
	/* Why some or all of them are left out, or NULL. */
	char *obstacle;
};

/* All zeros is an empty one. */
struct instruction_times {
	/* In the order of the functions of the line times. */
	VEC(struct function_instructions) functions;
	VEC(struct decoded_code *) codes;
};

/* `lines` and `objects` must outlive it. It has only code in which a function was sampled. */
int instruction_times_of(struct instruction_times *times, const struct line_times *lines,
			 struct sampled_objects *objects, struct error *err);
void instruction_times_free(struct instruction_times *times);
