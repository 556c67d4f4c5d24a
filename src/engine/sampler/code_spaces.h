/* The code that each sampled process has mapped, and the files that it comes from. */
#pragma once

#include <sys/stat.h>

#include "process/maps.h"
#include "stats/sample.h"

/* All zeros is an empty one. */
struct code_spaces {
	/* Sorted by pid. */
	VEC(struct code_space {
		pid_t pid;
		code_ranges ranges;
		bool has_jit;
		/* The numbers that stand for its perf map, or 0 until a frame needs one. */
		uint32_t jit_files[JIT_FILES];
		/* Code that has no names in samples up to a time: see `open_mapped`. */
		VEC(struct doubted_code {
			struct mapped_code range;
			int64_t until_ns;
		}) doubted;
		/* Once it has departed. */
		int64_t until_ns;
		unsigned idle_rounds;
	}) processes;
	/* If they are wanted: the programs that have ended in the last seconds, oldest first. */
	bool keeps_departed;
	VEC(struct code_space) departed;
	/* By number, less one. NULL once it is retired. */
	VEC(struct sampled_file *) files;
	/* A number by a hash of the file's identity. */
	struct int_map numbers;
};

void code_spaces_map(struct code_spaces *spaces, pid_t pid, const struct mapping *mapping,
		     int64_t mapped_ns);
/* For a process that runs already. */
void code_spaces_read(struct code_spaces *spaces, pid_t pid);
void code_spaces_fork(struct code_spaces *spaces, pid_t parent, pid_t child);
/* At its exec or its end. */
void code_spaces_forget(struct code_spaces *spaces, pid_t pid, int64_t time_ns);

/* Appends the frames, which end in FRAME_CUT_SHORT if it returns false. */
bool code_spaces_walk(struct code_spaces *spaces, pid_t pid, int64_t time_ns,
		      const struct unwind_state *state, const struct stack_memory *stack,
		      packed_frames *frames);
/* Adds frames to the batch, and news of the files that none has had before. */
void code_spaces_publish(struct code_spaces *spaces, const packed_frames *frames,
			 struct sample_batch *batch);

/* Retires the files that no process has had mapped at this call and the two before. */
void code_spaces_prune(struct code_spaces *spaces, struct sample_batch *batch);
void code_spaces_free(struct code_spaces *spaces);
