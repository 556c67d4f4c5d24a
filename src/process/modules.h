/*
 * The programs, libraries and JIT code that a target's processes have mapped. Each is opened once,
 * however many processes map it and whoever unwinds their stacks, and frames name it by its number.
 *
 * The sampler's thread opens modules and unwinds by them. Only the main thread names their code
 * and closes them, so that the reading of debug information holds up no sample.
 */
#pragma once

#include <pthread.h>

#include "code/function_starts.h"
#include "code/name_owners.h"
#include "code/references.h"
#include "code/stack_walk.h"
#include "code/statics.h"
#include "process/injected_code.h"
#include "process/perf_map.h"

/* The main thread's part of a module. See process/module_names.h. */
struct module_names {
	/* The target's own entry, if its cache has the file. NULL until it is needed. */
	struct binary *binary;
	bool is_read;
	struct frame_rules rules;
	struct function_starts starts;
	/* Read when a task has to be named without debug information. */
	struct code_map map;
	struct references references;
	struct statics statics;
};

struct module {
	uint32_t number;
	/* Empty for a JIT's code, and for our own in a running process. */
	char *path;
	ino_t inode;
	/* As it was when it was opened. */
	struct stat status;
	/* Where its debug files are looked for, or -1. */
	int root_fd;
	/* Why it cannot be read, as an errno. ESTALE is for a file that was overwritten. */
	int cause;
	/* Only what the process had loaded of it could be read. */
	bool is_from_memory;
	bool is_agent;

	/* Under the table's lock. The names have another handle, as libelf is not thread-safe. */
	struct elf_file *elf;
	struct frame_rules rules;
	struct stub_map stubs;

	struct module_names names;
	/* For a JIT's code, in place of a file. It is read once in each round that needs it. */
	struct perf_map *jit;
	uint64_t jit_bias;
	uint64_t jit_round;

	_Atomic unsigned holders;
	/* When a holder last let go. */
	int64_t idle_since_ns;
};

/* Set `cache`, and the rest to zero. */
struct module_table {
	const binary_list *cache;
	pthread_mutex_t lock;
	/* By number. It never moves, so a look-up needs no lock. */
	struct module *_Atomic *slots;
	uint32_t last_number;
	/* By a hash of a file's identity. A file that is opened again gets its old number. */
	struct int_map numbers;

	struct name_owners owners;
	struct name_table jit_names;
	uint64_t jit_round;
};

/* NULL if it was closed, and for a number that is no module's. */
static inline struct module *module_at(const struct module_table *table, uint32_t number)
{
	return number && number < FIRST_JIT_FILE ? table->slots[number] : NULL;
}

/*
 * The module_open functions need the lock, and the caller must hold the module before it unlocks.
 * They give NULL if no number is left.
 *
 * NULL too for code that is no file's. If the file may have changed just after the mapping was
 * made, `*doubt_ns` becomes the time from which a process that still runs proves that it has not.
 */
struct module *module_open(struct module_table *table, pid_t pid, const struct mapping *mapping,
			   int64_t mapped_ns, int64_t *doubt_ns);
/* Stands for a file whose contents are unknown. */
struct module *module_open_stale(struct module_table *table, pid_t pid,
				 const struct mapping *mapping);
/* Takes `jit`. `bias` is what to add to the address of a frame. */
struct module *module_open_jit(struct module_table *table, struct perf_map *jit, uint64_t bias);
/* NULL too if it cannot be read. */
struct module *module_open_runtime(struct module_table *table, pid_t pid,
				   const struct injected_runtime *runtime);
/* It may take the rows. */
struct module *module_open_stubs(struct module_table *table, struct stub_map *stubs);

bool module_was_overwritten(const struct module *module);
void module_forget_names(struct module *module);

/* Keeps a module open, if there is one of that number. `holds` is a set of numbers. */
void modules_hold(struct module_table *table, struct int_map *holds, uint32_t number);
void modules_release(struct module_table *table, struct int_map *holds);
/* Closes those that nobody has held for a while. All frames up to `named_ns` have been named. */
void modules_prune(struct module_table *table, int64_t named_ns);
void module_table_free(struct module_table *table);
