/*
 * The memory that rust_perf shares with the agent in every process of a launched command.
 *
 * Each thread owns a slot, and counts in blocks of its own, so a hit needs no lock and no atomic
 * instruction. Blocks come from an arena, and are never freed: a slot passes to a later thread with
 * its counts. Blocks refer to each other by their offset from the start of the memory; 0 is none.
 *
 * The target can write anything here, so rust_perf checks whatever it reads.
 */
#pragma once

#include "core/bucket.h"
#include "core/keys.h"
#include "core/site.h"

enum {
	MAX_AGENT_PROCESSES = 16384,
	MAX_AGENT_THREADS = 32768,
	SERIES_IN_A_PAGE = 128,
	BLOCK_ALIGNMENT = 64,
	/* Pages that nothing touches take no memory. */
	SHARED_BYTES = 512 * 1024 * 1024,
};

typedef uint32_t block_ref;

/* One thread's counts for one series. The span stack is used only in a span's unlabelled series. */
struct series_block {
	struct span_stack span_stack;
	block_ref deep_frames;
	block_ref octaves[OCTAVE_COUNT];
	struct counters counters;
};

struct series_page {
	block_ref series[SERIES_IN_A_PAGE];
};

struct thread_block {
	block_ref pages[MAX_SERIES / SERIES_IN_A_PAGE];
};

struct thread_slot {
	/* The number of the process that has it, or 0. */
	uint32_t process;
	block_ref block;
};

/* A process that rust_perf cannot look up, being in another PID namespace. */
#define UNKNOWN_PID UINT32_MAX

/* Its number is its index plus one. */
struct process_slot {
	/* 0 while the slot is free. */
	uint32_t pid;
	uint32_t uses_keys;
};

enum clock_kind { CLOCK_BY_TICKS, CLOCK_BY_VDSO, CLOCK_BY_SYSCALL };

struct recording_settings {
	uint32_t has_calls;
	/* 1 with -F. */
	uint32_t needs_scope;
};

struct shared_memory {
	/* rust_perf's thread id. The kernel clears it, as a robust futex, when rust_perf dies. */
	uint32_t tracer;
	uint32_t clock;
	/* With 32 fractional bits. */
	uint64_t ns_per_tick;
	/* Of clock_gettime, from the start of the vDSO. */
	uint64_t vdso_offset;
	uint64_t pid_namespace;
	struct hit_settings settings;
	struct recording_settings recording;
	uint32_t toggles_callgrind;

	/* Written by the agents. Slots at or past a `_used` index were never taken. */
	uint64_t bytes_used __attribute__((aligned(BLOCK_ALIGNMENT)));
	uint32_t processes_used;
	uint32_t threads_used;
	uint32_t sites_not_patched;
	struct process_slot processes[MAX_AGENT_PROCESSES];
	struct thread_slot threads[MAX_AGENT_THREADS];
	/* For threads that found no room for a block. Shared, so written atomically. */
	struct counters spare_counters[MAX_SERIES];
	struct label_table labels;
	struct key_bucket key_buckets[KEY_BUCKETS] __attribute__((aligned(BLOCK_ALIGNMENT)));
};
