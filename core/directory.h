/*
 * The list, in a process, of what all instances of rust_perf have placed there.
 *
 * Each has a runtime, and counts of its own. The first to want a place patches it, and
 * the hooks of others there become guests of its hook.
 */
#pragma once

#include "core/patch_file.h"

/* It lies in a memfd of this name, with eight more characters that tell the build. */
#define DIRECTORY_PREFIX "rust_perf-"

enum { MAX_INSTANCES = 8, MAX_AREAS = 2048, UNLOADING_COUNTS = 251, PRELOADED_INSTANCE = 0 };

/* Addresses in a runtime. */
struct instance_handlers {
	/* It chooses the hook's own handler. */
	void (*on_first_hit)(void);
	void (*on_idle_site)(void);
	/* These two run a hook, and then its guests. */
	void (*on_shared_no_op)(void);
	void (*on_shared_site)(void);
	/* The handler of an area's first hook. */
	void (*first_hooks_handler)(void);
	/* That of a guest: `void run_hook(struct hook *hook, const uint64_t *registers)`. */
	void (*run_hook)(void);
};

struct instance_entry {
	/* Where its runtime lies, or 0. */
	uint64_t image;
	uint64_t code_bytes;
	/* Where its counts do. */
	uint64_t shared;
	/* It has counts, or had them until its rust_perf died. */
	uint32_t is_taken;
	/* Its runtime is a library that the program has loaded, and so stays. */
	uint32_t is_preloaded;
	struct instance_handlers handlers;
};

enum area_state {
	AREA_NONE,
	AREA_FREE,
	AREA_PATCHED,
	/* The code no longer leads to it, but a thread may be inside. */
	AREA_DRAINING,
};

/* Code that has these bytes for as long as a file's patches are in. */
struct patch_mark {
	uint64_t address;
	uint8_t bytes[MAX_EDIT_BYTES];
	uint8_t size;
} __attribute__((packed));

/* An area holds the stubs of some patches of one object, and then their hooks. */
struct area_entry {
	uint64_t start;
	uint64_t bias;
	uint64_t inode;
	/* Its `struct patch_file`, up to the end of the rows. */
	uint64_t tables;
	struct patch_mark patch_mark;
	uint8_t state;
	uint32_t stub_bytes;
	uint32_t whole_bytes;
	/* Of its owner's table of hooks, to which the object is up to date. 0 once that has left.
	 */
	uint32_t version;
	uint8_t owner;
	/* Some of its hooks may have. */
	uint8_t has_guests;
} __attribute__((aligned(64)));

SHARED bool area_may_run(const struct area_entry *entry)
{
	return entry->state == AREA_PATCHED || entry->state == AREA_DRAINING;
}

/* A preloaded runtime takes the odd entries, and rust_perf the even ones, so they need no lock. */
enum area_maker { BY_RUST_PERF, BY_RUNTIME, AREA_MAKERS };

/* The functions that unwinders ask for the rules at an address. */
enum detour_kind { DETOUR_FIND_OBJECT, DETOUR_ITERATE_PHDR, DETOUR_KINDS };

/* A thunk jumps to the runtime. Its trampoline runs what the detour has displaced, if anything. */
enum { THUNK_BYTES = 64, THUNK_TRAMPOLINE_OFFSET = 40 };

/* A change of one byte, which leads the callers of such a function to a thunk. */
struct detour {
	/* Of the pointer or instruction that is changed. 0 if there is no detour. */
	uint64_t address;
	/* Its `size` bytes, without the detour and with it. */
	uint64_t before;
	uint64_t after;
	uint64_t thunk;
	/* Where the callers would have gone on. */
	uint64_t destination;
	uint8_t size;
	uint8_t displaced_bytes;
	bool is_thunk_written;
};

enum unwinder { UNWINDER_LIBGCC, UNWINDER_LIBUNWIND, UNWINDER_LLVM_LIBUNWIND, KNOWN_UNWINDERS };

struct directory {
	struct instance_entry instances[MAX_INSTANCES];
	struct detour detours[DETOUR_KINDS];
	/* What unwinders that are linked into the executable pass to dl_iterate_phdr, or 0. */
	uint64_t unwinder_callbacks[KNOWN_UNWINDERS];
	/* By maker: it has never taken an entry from here on. */
	uint32_t area_ends[AREA_MAKERS];
	/* A rust_perf may write to any area that it has found, so the runtime must free none. */
	bool is_being_changed;
	/* For rust_perf's areas: the preloaded runtime has seen the object go. */
	bool is_unloaded[MAX_AREAS];
	/* How many objects it has seen go, by a hash of their bias. The next may lie just there. */
	uint32_t unloadings[UNLOADING_COUNTS];
	struct area_entry areas[MAX_AREAS];
};

SHARED uint32_t *unloadings_at(struct directory *directory, uint64_t bias)
{
	return &directory->unloadings[bias / X86_PAGE_BYTES % UNLOADING_COUNTS];
}

SHARED uint32_t area_count(const struct directory *directory)
{
	uint32_t ours = LOAD_ONCE(directory->area_ends[BY_RUST_PERF]);
	uint32_t its = LOAD_ONCE(directory->area_ends[BY_RUNTIME]);

	ours = ours > its ? ours : its;
	return ours < MAX_AREAS ? ours : MAX_AREAS;
}

#define FOR_EACH_AREA(entry, directory)                  \
	for (__auto_type entry = &(directory)->areas[0]; \
	     entry < (directory)->areas + area_count(directory); entry++)

/* Behind the directory, the runtime keeps the rules that it has made for stubs. */
enum { RULE_RING_BYTES = 192 * 1024 };

/* The path of an unwinder's library has one of these in it. */
#define LIBUNWIND_NAME "/libunwind"
#define LIBGCC_NAME "/libgcc_s"
