/* The kernel engine's memory. Hash maps allocate an entry when it is first needed. */
#pragma once

#include <linux/bpf.h>

#include <bpf/bpf_helpers.h>

#include "core/hooks.h"
#include "core/kernel_abi.h"

/* Headers before Linux 5.11 lack it. */
enum { MAP_TYPE_TASK_STORAGE = 29 };

#define ARRAY_MAP(value_type, entries, flags)     \
	struct {                                  \
		__uint(type, BPF_MAP_TYPE_ARRAY); \
		__uint(map_flags, flags);         \
		__uint(max_entries, entries);     \
		__type(key, uint32_t);            \
		__type(value, value_type);        \
	}

#define HASH_MAP(key_type, value_type, entries)       \
	struct {                                      \
		__uint(type, BPF_MAP_TYPE_HASH);      \
		__uint(map_flags, BPF_F_NO_PREALLOC); \
		__uint(max_entries, entries);         \
		__type(key, key_type);                \
		__type(value, value_type);            \
	}

/* Span stacks with these span numbers only mark that there is something to clean up at exit. */
enum { THREAD_HAS_SPAN_STACKS = MAX_SPANS, PROCESS_HAS_KEYS };

struct span_stack_key {
	uint32_t tid;
	uint32_t span;
};

/* A cache line each, since they belong to different threads. */
struct owned_span_stack {
	uint64_t owner;
	struct span_stack span_stack;
} __attribute__((aligned(64)));

ARRAY_MAP(struct site_spec, MAX_SITE_SPECS, 0) site_specs SEC(".maps");
/* The loader gives it its size. */
ARRAY_MAP(struct sharded_counters, 1, 0) counters SEC(".maps");
ARRAY_MAP(struct key_bucket, KEY_BUCKETS, 0) key_buckets SEC(".maps");
ARRAY_MAP(struct label_table, 1, BPF_F_MMAPABLE) labels SEC(".maps");
/*
 * The verifier inlines an array's look-up, and a hash's is a call. So a span stack or an octave
 * claims the slot that its key leads to, and goes into the hash only if another has that. A map
 * that can be mapped starts on a page.
 */
ARRAY_MAP(struct owned_span_stack, SPAN_STACK_SLOTS, BPF_F_MMAPABLE) span_stack_slots SEC(".maps");
ARRAY_MAP(struct owned_octave, OCTAVE_MAP_SLOTS, 0) octave_slots SEC(".maps");
HASH_MAP(struct span_stack_key, struct span_stack, MAX_SPAN_STACKS) span_stacks SEC(".maps");
HASH_MAP(struct span_stack_key, struct deep_frames, MAX_NESTED_SPAN_STACKS)
nested_span_stacks SEC(".maps");
HASH_MAP(union octave_key, struct owned_octave, MAX_OCTAVES) octaves SEC(".maps");

#define TASK_MAP(value_type)                          \
	struct {                                      \
		__uint(type, MAP_TYPE_TASK_STORAGE);  \
		__uint(map_flags, BPF_F_NO_PREALLOC); \
		__type(key, int);                     \
		__type(value, value_type);            \
	}

TASK_MAP(struct poll_stack) poll_stacks SEC(".maps");
TASK_MAP(struct result_addresses) result_addresses SEC(".maps");
/* The stack is too small for one. */
TASK_MAP(struct label) working_labels SEC(".maps");

struct {
	__uint(type, BPF_MAP_TYPE_RINGBUF);
	__uint(max_entries, 1024 * 1024);
} process_events SEC(".maps");

/* The loader makes it larger for a recording. */
struct {
	__uint(type, BPF_MAP_TYPE_RINGBUF);
	__uint(max_entries, 64 * 1024);
} span_events SEC(".maps");

/* Read-only once loaded, so that the verifier prunes what is off. */
const volatile struct kernel_settings config;

/* Hits count only while this is set, so that all sites begin and end at one moment. */
bool is_live;
/* What a time namespace adds to the kernel's clock for rust_perf. */
int64_t clock_offset_ns;
uint32_t span_count;
struct span_names span_names;
uint32_t lost_process_events;
uint64_t lost_span_events;
/* A bit for each process id, as rust_perf sees them. */
uint64_t followed[PID_LIMIT / 64];

static const struct deep_frames zeros;

SHARED void *map_entry(void *map, const void *key, bool create)
{
	void *entry = bpf_map_lookup_elem(map, key);

	if (entry || !create)
		return entry;
	bpf_map_update_elem(map, key, &zeros, BPF_NOEXIST);
	return bpf_map_lookup_elem(map, key);
}
