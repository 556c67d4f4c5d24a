/* What the kernel engine's programs and their loader agree on. */
#pragma once

#include "core/bucket.h"
#include "core/cgroup_place.h"
#include "core/frames.h"
#include "core/span_names.h"

enum {
	/* Counters and histograms have one copy for each CPU, up to this many. */
	MAX_SHARDS = 8,
	MAX_KERNEL_SPANS = 4096,
	MAX_SITE_SPECS = 16384,
	MAX_SPAN_STACKS = 262144,
	MAX_NESTED_SPAN_STACKS = 16384,
	MAX_OCTAVES = 262144,
	SPAN_STACK_SLOTS = 8192,
	OCTAVE_MAP_SLOTS = 1024,
	/* The kernel's PID_MAX_LIMIT. */
	PID_LIMIT = 4 * 1024 * 1024,
	SPAN_EVENT_BYTES = 32 * 1024 * 1024,
	MAX_PROBED_FILES = 4096,
	MAX_HOLDS = 1024,
};

/* A uprobe's cookie is the index of its site_spec, and these flags. */
#define COOKIE_FOLLOWED_ONLY (1ULL << 32)
/* It counts only once the process's main thread has left. */
#define COOKIE_DEPUTY (1ULL << 33)

struct kernel_settings {
	struct hit_settings hit;
	/* The inode of rust_perf's PID namespace; 0 for the initial one. */
	uint32_t pid_namespace;
	uint32_t page_bytes;
	bool follows_children;
	bool follows_cgroup;
	/* Report execs of processes that are not followed: they may be later matches. */
	bool reports_every_exec;
	bool has_probes;
	bool has_futures;
	bool has_functions;
	bool has_keys;
	bool finds_slow_calls;
	/* For -n NAME, padded with zeros. Such a program is followed from its first instruction. */
	uint64_t name[NAME_WORDS];
};

union octave_key {
	struct {
		uint32_t series;
		uint16_t octave;
		uint8_t shard;
		bool is_set;
	};
	uint64_t word;
};

struct owned_octave {
	union octave_key key;
	struct octave octave;
};

struct sharded_counters {
	struct counters shards[MAX_SHARDS];
};

enum process_change {
	PROCESS_FORKED,
	PROCESS_EXECED,
	PROCESS_EXITED,
	/* The main thread, or another after it. The process lives on. */
	PROCESS_LOST_THREAD,
	PROCESS_COPIED_CODE,
	PROCESS_JOINED_CGROUP,
	PROCESS_LEFT_CGROUP,
};

struct process_event {
	uint32_t change;
	uint32_t pid;
	union {
		uint32_t parent_pid;
		/* That ended the process, or 0. */
		uint32_t signal;
		uint32_t lost_tid;
	};
};

/* The exec of a followed process, which may be gone before rust_perf can look at it. */
struct exec_event {
	struct process_event event;
	bool has_the_name;
	bool has_new_leader;
	uint64_t real_inode;
	char path[256];
};

struct join_event {
	struct process_event event;
	uint32_t is_followed;
	uint64_t real_inode;
};

struct copied_range {
	uint64_t real_inode;
	uint64_t file_offset;
	uint64_t size_bytes;
};

/* A process has put a copy in the place of probed code. */
struct copy_event {
	struct process_event event;
	struct copied_range range;
};

/* The same for the keeper, while the thread is held. */
struct code_copy {
	struct copied_range range;
	uint64_t address;
	/* Where the copy lies until the system call is made, or 0. */
	uint64_t source;
	/* A multiple of HOLD_STATES. */
	uint64_t ticket;
	uint32_t tid;
	int file_fd;
};

enum hold_state { HOLD_SPINS, HOLD_IS_STOPPED, HOLD_IS_OVER, HOLD_FOUND_NO_COPY, HOLD_STATES };

SHARED uint64_t hold_index(uint64_t ticket)
{
	return ticket / HOLD_STATES % MAX_HOLDS;
}

/* Beside the roles of sites. */
enum { THREAD_ENDED = ROLE_COUNT };

struct span_event {
	struct frame frame;
	uint64_t time_ns;
	uint32_t role;
	/* As `frame.thread` numbers threads. */
	uint32_t thread;
	uint32_t pid;
	uint32_t tid;
	char comm[COMM_BYTES];
};
