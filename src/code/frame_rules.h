/*
 * Steps from a frame to its caller, by a file's unwind tables. libdw finds the rule of an address
 * once; it is then kept as a short program, since a sampler meets the same addresses again.
 */
#pragma once

#include <elfutils/libdw.h>

#include "base/int_map.h"
#include "code/debug_frame.h"
#include "code/frame_layout.h"

/* As DWARF numbers them, but for arm64's program counter. */
#ifdef __aarch64__
enum { FRAME_FP = 29, FRAME_RETURN = 30, FRAME_SP, FRAME_PC, FRAME_REGISTERS };
#else
enum { FRAME_FP = 6, FRAME_SP, FRAME_RETURN = 16, FRAME_PC = 16, FRAME_REGISTERS };
#endif

#define ALL_FRAME_REGISTERS ((UINT64_C(1) << FRAME_REGISTERS) - 1)

struct unwind_state {
	uint64_t registers[FRAME_REGISTERS];
	/* A bit for each. */
	uint64_t known;
	/* Else the program counter is where the thread was stopped. */
	bool is_at_return_address;
};

/* A copy of a thread's stack, from its stack pointer up. */
struct stack_memory {
	uint64_t address;
	const char *bytes;
	size_t size;
};

/* Set the first three, which must outlive it, and the rest to zero. */
struct frame_rules {
	const struct elf_file *file;
	/* As for debug_frame_read. */
	const char *path;
	int root_fd;
	/* These are read on first use. */
	bool has_table;
	bool has_debug_frame;
	/* Go's code always does, and switches stacks in ways that its table does not tell. */
	bool keeps_frame_pointers;
	Dwarf_CFI *table;
	struct debug_frame debug_frame;
	unwind_table functions;
	/* Where each address's program begins, plus one. */
	struct int_map programs;
	VEC(struct rule_step) steps;
	/* For code with no rule. Each map gives an index, plus one. */
	struct int_map layout_indexes;
	VEC(struct frame_layout) layouts;
	struct int_map reach_indexes;
	VEC(struct call_reach) reaches;
};

enum frame_step { STEPPED_TO_CALLER, STEP_IS_AT_ROOT, STEP_HAS_NO_RULE, STEP_HAS_FAILED };

/* `address` is the frame's, as the file is linked. `state` changes only with a step. */
enum frame_step frame_rules_step(struct frame_rules *rules, uint64_t address,
				 const struct stack_memory *stack, struct unwind_state *state);
/* Whether a table covers the address. */
bool frame_rules_cover(struct frame_rules *rules, uint64_t address);

/* What frame_layout_ahead or frame_layout_behind finds at a program counter. */
struct frame_layout frame_rules_layout(struct frame_rules *rules, uint64_t counter,
				       bool is_return_address, bool looks_behind);
/*
 * Whether the code at `callee` can have been given that return address. `callee` is 0 for the code
 * of any other file.
 */
bool frame_rules_can_return(struct frame_rules *rules, uint64_t return_address, uint64_t callee);

/* Where the function that holds the address begins, or 0. It needs no symbol. */
uint64_t frame_rules_function_at(struct frame_rules *rules, uint64_t address);
void frame_rules_free(struct frame_rules *rules);

/* False if the word is not in the copy. */
bool stack_memory_read(const struct stack_memory *stack, uint64_t address, uint64_t *word);
