/* Turns a copy of a thread's registers and stack into frames, by the unwind tables of its files. */
#pragma once

#include <stdint.h>
#include <sys/types.h>

#include "code/frame_rules.h"
#include "process/target.h"

enum { MAX_UNWOUND_FRAMES = 128 };

struct stack_copy {
	/* As `struct pt_regs` has them. */
	const uint64_t *registers;
	uint64_t address;
	const char *bytes;
	size_t size;
};

struct unwind_state stack_copy_registers(const struct stack_copy *copy);

/* Frames are named later, and only if they are shown, since that takes much longer. */
struct unwound_stack {
	VEC(struct unwound_frame {
		/* NULL for a JIT's code, which may have a name instead. */
		struct binary *file;
		/* As the file is linked. */
		uint64_t address;
		/* Where its function begins, or 0. */
		uint64_t function;
		char *jit_name;
	}) frames;
	bool is_cut;
	/* The process may have run another program at that time. */
	bool is_doubtful;
};

/* Set `target`, whose cache holds the files, and the rest to zero. */
struct unwinder {
	struct target *target;
	/* Sorted by pid, and then oldest first. */
	VEC(struct code_view) views;
	/* By number, less one. NULL where one was let go. */
	VEC(struct viewed_file *) files;
};

/* Reads what the process has mapped, so that it can be unwound even after its exec or its end. */
void unwinder_look_at(struct unwinder *unwinder, pid_t pid);
/* The same, unless it has looked just now. */
void unwinder_look_again(struct unwinder *unwinder, pid_t pid);
bool unwinder_knows(const struct unwinder *unwinder, pid_t pid);

void unwinder_unwind(struct unwinder *unwinder, pid_t pid, const struct stack_copy *copy,
		     int64_t copied_ns, struct unwound_stack *stack);
/* Appends "function (file:line)" for each frame, and for the calls inlined in it. */
void unwound_stack_describe(const struct unwound_stack *stack, string_list *texts);
void unwound_stack_free(struct unwound_stack *stack);

/* Lets go of the processes and programs that have been gone since the last call, and of their
 * files. */
void unwinder_prune(struct unwinder *unwinder);
void unwinder_free(struct unwinder *unwinder);
