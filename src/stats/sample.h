/* What the sampler finds: where threads were, on the CPU and off it. */
#pragma once

#include "code/stack_walk.h"

enum thread_state {
	STATE_RUNNING,
	/* It was preempted. */
	STATE_WAITING,
	STATE_BLOCKED,
	/* No sample, but word that the thread has ended. */
	STATE_GONE,
};

/* "running", "waiting" or "blocked". */
const char *state_name(enum thread_state state);
/* The frame that stands for the time of a state off the CPU: "[preempted]" or "[blocked]". */
const char *state_frame_name(enum thread_state state);

/* A stack, and the time that it stands for: one sampling period on the CPU, or one wait off it. */
struct sample {
	uint64_t start_ns;
	uint64_t end_ns;
	uint32_t pid;
	uint32_t tid;
	/* Its part of the batch's frames, innermost first. */
	uint32_t first_frame;
	uint16_t frame_count;
	uint8_t state;
	char thread_name[17];
	/* If the frames are only those of an earlier sample, its time. Else 0. */
	uint64_t guessed_from_ns;
};

struct sample_batch {
	/* Each thread's are in the order of time. */
	VEC(struct sample) samples;
	packed_frames frames;
};

/* Since the start. */
struct sample_counts {
	uint64_t taken;
	/* Of those. */
	uint64_t cut_short;
	uint64_t lost;
	/* The time that they stand for, and once it has stopped, the CPU time that was used. */
	uint64_t sampled_ns;
	uint64_t cpu_ns;
	/* The kernel's notes of switches, threads and files. */
	uint64_t lost_notes;
	uint64_t throttlings;
};

void sample_batch_free(struct sample_batch *batch);
