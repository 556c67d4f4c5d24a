/*
 * The memory that rust_perf shares with the agent in every process of a launched command, or
 * with a running process and its children.
 *
 * Each thread owns a slot, and 64 bytes for each series that it has met. At first it adds to the
 * counts that all threads have in common, with locked instructions. Once it has used a series often
 * it gets counts of its own, octave by octave, and a hit then needs no atomic instruction.
 *
 * Blocks come from an arena, and are never freed: a slot passes to a later thread with its counts.
 * Blocks refer to each other by their offset from the start of the memory; 0 is none. The target's
 * cgroup pays for the pages, so rust_perf says how far the arena may grow.
 *
 * When the run is over, all but the first page is emptied, and no hit is waited for. So any word
 * there may turn to 0 at any moment, and a hit must then still stay in bounds and come to an end:
 * read a ref once, reduce an index before it is used, and keep no pointer here.
 *
 * The file is large and sparse. A process maps only its start, and a larger view as the arena
 * fills.
 *
 * The target can write anything here, so rust_perf checks whatever it reads.
 */
#pragma once

#include "core/bucket.h"
#include "core/keys.h"
#include "core/page_trust.h"
#include "core/polls.h"
#include "core/span_names.h"
#include "core/system_call_table.h"
#include "core/unknown_callers.h"

enum {
	MAX_AGENT_PROCESSES = 16384,
	MAX_AGENT_THREADS = 32768,
	SERIES_IN_A_PAGE = 512,
	SERIES_PAGES = (MAX_SERIES + SERIES_IN_A_PAGE - 1) / SERIES_IN_A_PAGE,
	SPANS_WITH_SPARE_COUNTERS = 1024,
	BLOCK_ALIGNMENT = 64,
	OWNED_WAYS = KEY_WAYS / 2,
	MAX_NOTICES = 64,
	/* rust_perf counts as stopped once it has left out five beats. */
	BEAT_PERIOD_MS = 50,
	LONGEST_SILENCE_MS = 5 * BEAT_PERIOD_MS,
	DEEP_TIERS = 3,
	FIRST_TIER_FRAMES = 4,
	/* Views are whole numbers of these. */
	VIEW_UNIT_BYTES = 1024 * 1024,
	LARGEST_SHARED_BYTES = 2047 * VIEW_UNIT_BYTES,
};

typedef uint32_t block_ref;

/* Those of one series: a thread's own, or the common ones. */
struct series_counts {
	block_ref octaves[OCTAVE_COUNT];
	/* An array like that one. */
	block_ref poll_octaves;
	struct allocation_counts allocated;
	struct counters counters;
};

/* What one thread has of one series. The span stack is used only in a span's unlabelled series. */
struct series_block {
	struct span_stack span_stack;
	uint64_t in_flight;
	uint32_t series;
	/* Its own `struct series_counts`. */
	block_ref counts;
	/* How often it has added to the common counts, since it last got a block of its own. */
	uint32_t common_uses;
	/* Arrays of frames, indexed by deep_slot. Each holds those that the one before cannot. */
	block_ref deep_frames[DEEP_TIERS];
};

_Static_assert(sizeof(struct series_block) == BLOCK_ALIGNMENT, "there may be millions");

SHARED uint32_t frames_in_tier(uint32_t tier)
{
	return FIRST_TIER_FRAMES << 3 * tier;
}

SHARED uint32_t tier_of_slot(uint64_t slot)
{
	static const uint8_t tiers[MAX_DEPTH] = {
		[FIRST_TIER_FRAMES...(FIRST_TIER_FRAMES << 3) - 1] = 1,
		[FIRST_TIER_FRAMES << 3 ... MAX_DEPTH - 1] = 2};

	return tiers[slot];
}

_Static_assert(DEEP_TIERS == 3 && FIRST_TIER_FRAMES << 6 == MAX_DEPTH, "the table above");

/* Refs to a thread's `struct series_block`, or to the common `struct series_counts`. */
struct series_page {
	block_ref series[SERIES_IN_A_PAGE];
};

struct thread_block {
	block_ref polls;
	block_ref result_addresses;
	block_ref pages[SERIES_PAGES];
};

struct thread_slot {
	/* The number of the process that has it, or 0. */
	uint32_t process;
	block_ref block;
	/* Only while recording. The capacity is set first, and once. */
	block_ref ring;
	uint32_t ring_capacity;
	/* How many threads have had it. */
	uint32_t owner_count;
	union {
		/* If its thread took it while ending, and so cannot give it back: a mark of its
		 * stack. */
		uint32_t left_by;
		/* In a running process: its thread's id. Whoever clears that frees the slot. */
		uint32_t tid;
	};
};

/* The first ways of a home bucket are for one thread, which so needs no locked instruction. */
struct owned_bucket {
	struct key_bucket keys;
	/* A thread's `owner_id`, or 0. */
	uint64_t owner;
};

/* A process that rust_perf cannot look up, being in another PID namespace. */
#define UNKNOWN_PID UINT32_MAX

/* Its number is its index plus one. */
struct process_slot {
	/* 0 while the slot is free. */
	uint32_t pid;
	uint32_t uses_keys;
};

/* Lies in a page that the kernel wipes in the child of a fork, however the fork is made. */
struct process_identity {
	/* Its slot's number; 0 until the first hit. */
	uint32_t number;
	uint32_t pid;
	/* Differs from that of the process that this one was forked from. */
	uint64_t generation;
	/* Held while code is changed. A child must not inherit it held. */
	uint32_t patch_lock;
	/* In place of the runtime's own, in a running process: a child must first ask if it counts.
	 */
	uint64_t known_state;
	/* As agent/runtime/known_pages.h has it. */
	uint64_t page_state;
};

enum clock_kind { CLOCK_BY_TICKS, CLOCK_BY_VDSO, CLOCK_BY_SYSCALL };

struct recording_settings {
	uint32_t has_calls;
	/* 1 with -F. */
	uint32_t needs_scope;
};

/* What an agent leaves untimed. It needs no system call to say so. */
enum notice_kind {
	NOTICE_NONE,
	NOTICE_BEING_WRITTEN,
	/* The text is a file's name. */
	NOTICE_FILE_UNSEEN,
	NOTICE_FILE_UNPATCHED,
	NOTICE_EXEC_WITHOUT_AGENT,
	NOTICE_EXEC_IN_SANDBOX,
	/* These have no text. */
	NOTICE_NO_MEMORY,
	NOTICE_NO_THREAD_ID,
	NOTICE_NO_THREAD_NAME,
	NOTICE_NO_STRINGS,
	NOTICE_TOO_MANY_THREADS,
	NOTICE_PATCHES_DROPPED,
	NOTICE_CONCURRENT_CHILD,
	NOTICE_NO_PROCESS_ID,
	NOTICE_THREAD_WITHOUT_CLOCK,
	NOTICE_NO_CLOCK,
	NOTICE_EXEC_UNSEEN,
	NOTICE_THREAD_POINTER_MOVED,
	NOTICE_KINDS,
};

struct notice {
	uint32_t kind;
	uint32_t pid;
	char text[248];
};

struct shared_memory {
	/* rust_perf's thread id. The kernel clears it, as a robust futex, when rust_perf dies. */
	uint32_t tracer;
	/* Raised after bits of `shed_spans` are set. A hit reads it in one word with `tracer`. */
	uint32_t sheddings;
	uint32_t clock;
	/* With 32 fractional bits. */
	uint64_t ns_per_tick;
	/* Of clock_gettime, from the start of the vDSO. */
	uint64_t vdso_offset;
	uint64_t file_bytes;
	struct hit_settings settings;
	struct recording_settings recording;
	uint32_t toggles_callgrind;
	/* The target was launched: see `thread_at_exec`. */
	uint32_t follows_execs;
	/* For running processes, which are patched one after another, and counted from one moment.
	 */
	uint32_t has_begun;
	/* A `struct call_tracking`, if calls are tracked. */
	block_ref tracking;
	/* How large the arena may grow. With 0, no block is made. */
	uint64_t room_bytes;

	/* A bit for each span that is no longer timed. */
	uint8_t shed_spans[MAX_SPANS / 8];

	struct span_names names;
	struct system_call_table system_calls;
	struct page_trust page_trust;

	/* Written by the agents. Slots at or past a `_used` index were never taken. */
	uint64_t bytes_used __attribute__((aligned(BLOCK_ALIGNMENT)));
	/* The part of that which is threads' own counts. */
	uint64_t own_counts_bytes;
	/* A block that was needed has found no room. */
	uint32_t has_run_out;
	uint32_t processes_used;
	uint32_t threads_used;
	uint32_t notices_lost;
	/* A launched thread with no agent that waits to be followed into another program, or 0. */
	uint32_t thread_at_exec;
	/* rust_perf raises the first while it runs. An agent copies it to the second if it stays.
	 */
	uint64_t beats;
	uint64_t last_beat;
	/* Those of threads that have no ring. */
	uint64_t lost_events;
	struct unknown_callers unknown_callers;
	struct notice notices[MAX_NOTICES];
	struct process_slot processes[MAX_AGENT_PROCESSES];
	struct thread_slot threads[MAX_AGENT_THREADS];
	block_ref common_pages[SERIES_PAGES];
	block_ref key_buckets[KEY_BUCKETS];
	/*
	 * For threads that found no room for a block. Shared, so written atomically. In a run
	 * without labels, the arena starts after those of the spans. As series_place orders them.
	 */
	struct counters spare_counters[3 * SPANS_WITH_SPARE_COUNTERS + MAX_LABELS];
	struct label_table labels;
} __attribute__((aligned(BLOCK_ALIGNMENT)));

_Static_assert(offsetof(struct shared_memory, shed_spans) <= 4096,
	       "the settings are never emptied");

SHARED size_t arena_start(bool is_labelled)
{
	return is_labelled
		       ? sizeof(struct shared_memory)
		       : offsetof(struct shared_memory, spare_counters[SPANS_WITH_SPARE_COUNTERS]);
}
