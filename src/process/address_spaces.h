/*
 * The code that each process has mapped, or had in the last seconds, by which its stacks are
 * unwound. The sampler hears of each change. Others look at /proc now and then.
 */
#pragma once

#include "process/modules.h"

/* One program of one process. An exec ends it, and so does a dlclose that a look finds. */
struct address_space {
	pid_t pid;
	code_ranges ranges;
	bool has_jit;
	/* Made while the process lived, for the first of `jit_modules`. May be NULL. */
	struct perf_map *perf_map;
	/* The numbers that stand for its perf map, or 0 until a frame needs one. */
	uint32_t jit_modules[JIT_FILES];
	/* Code that has no names in stacks up to a time: see module_open. */
	VEC(struct doubted_code {
		struct mapped_code range;
		int64_t until_ns;
	}) doubted;
	/* Of the last search for our own code. 0 if anonymous code has been mapped since. */
	int64_t searched_ns;
	/* Some rust_perf has attached to it. */
	bool has_injected_code;
	/* When it was first seen, last looked at, and found to have ended. */
	int64_t since_ns;
	int64_t looked_ns;
	int64_t until_ns;
};

/* Set the first two, and the rest to zero. One thread at a time may use it. */
struct address_spaces {
	struct module_table *modules;
	/* Nobody tells it of a process's end. */
	bool is_polled;
	/* Sorted by pid. */
	VEC(struct address_space) current;
	/* Oldest first. */
	VEC(struct address_space) ended;
	struct int_map holds;
	int64_t pruned_ns;
	/* Searches have used up their share of the time until then. */
	int64_t search_debt_ns;
};

/* What the kernel tells of a process. The last is for its exec too. */
void address_spaces_map(struct address_spaces *spaces, pid_t pid, const struct mapping *mapping,
			int64_t mapped_ns);
void address_spaces_fork(struct address_spaces *spaces, pid_t parent, pid_t child);
void address_spaces_end(struct address_spaces *spaces, pid_t pid, int64_t time_ns);

/* Reads what the process has mapped, so that it can be unwound even after its exec or its end. */
void address_spaces_look(struct address_spaces *spaces, pid_t pid);
/* The time of the last look, or 0. */
int64_t address_spaces_looked_ns(const struct address_spaces *spaces, pid_t pid);

/* One thread's registers and stack, at one time. */
struct stack_copy {
	pid_t pid;
	int64_t time_ns;
	struct unwind_state state;
	struct stack_memory memory;
};

/* Appends the frames, innermost first. They end in FRAME_CUT_SHORT if it returns false. */
bool address_spaces_unwind(struct address_spaces *spaces, const struct stack_copy *copy,
			   packed_frames *frames);
/*
 * The same into an empty list, where looks may have missed the code of that time. Returns whether
 * the process is known to have run the same program ever since.
 */
bool address_spaces_guess(struct address_spaces *spaces, const struct stack_copy *copy,
			  packed_frames *frames);

/* Drops the spaces that ended some seconds ago, and lets go of their modules. Main thread only. */
void address_spaces_prune(struct address_spaces *spaces);
void address_spaces_free(struct address_spaces *spaces);
