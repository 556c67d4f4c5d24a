/*
 * What the runtime keeps for each thread, and how a hit finds it. A preloaded one has TLS. For an
 * injected one, the thread pointer is the key of a table.
 */
#pragma once

#include "agent/runtime/runtime.h"
#include "core/agent_tracking.h"

/* A generation that no process has. */
#define THREAD_HAS_LEFT UINT64_MAX

struct thread_ring {
	/* As the thread's own: the rest is valid while this is the process's. */
	uint64_t generation;
	struct ring *shared;
	uint64_t capacity;
	/* The head at which ring_make_room is due: the ring is full, or the name wants a look. */
	uint64_t limit;
	uint64_t first_head;
	uint64_t name[2];
	bool is_introduced;
	/* The writer was waited for in vain. */
	bool is_dropping;
};

enum { JUMP_MARKS = 32 };

/* Positions are addresses here. */
struct trace_state {
	/* Open calls of -F functions. Unwinding can leave it too high. */
	uint64_t scope_depth;
	/* The position of the open call of a -N function, or 0. */
	uintptr_t muted_below;
	/* That of a -F function that has made a tail call, or 0. */
	uintptr_t scope_ends_at;
	/* By their low bits: those at which a traced function has made one. */
	uint32_t jumps[JUMP_MARKS];
};

/* One pass through an allocator's entry. */
struct allocator_visit {
	/* Never followed: its library may have been unloaded. */
	const struct hook *hook;
	uintptr_t code_start;
	uintptr_t helpers_start;
	uintptr_t helpers_end;
	struct allocator_entry entry;
	struct allocator_request {
		uint64_t size;
		uintptr_t stack_pointer;
		uintptr_t return_address;
		/* Only for a reallocation. */
		uintptr_t old_block;
	} request;
};

/* Whether a child may run on the thread's storage: see agent/preload/vfork.h. */
enum sharing { NOT_SHARED, SHARED_IN_TURN, SHARED_AT_ONCE };

struct thread_state {
	/* Valid while `generation` is the process's. NULL if there was no room. */
	struct thread_block *block;
	uint64_t generation;
	struct thread_slot *slot;
	/* The slot's `owner_count`, and below that its index. No other thread ever has this. */
	uint64_t owner_id;
	/* 0 until it is asked for. */
	uint32_t tid;
	/* Under callgrind: how many of the spans are open. */
	uint32_t open_spans;
	/* It stands for all threads that found no memory for their own, and so gets no slot. */
	bool is_shared;
	uint8_t sharing;
	/* The last system call that it began is one from which a child returns too. */
	bool is_making_child;
	/* How many hooks have found `system_call_hit` set, in a row. */
	uint8_t nested_system_call_hits;
	/* The position of the hook that it is in, if that is beside a system call; or 0. */
	uint32_t system_call_hit;
	/* Of the child that has this state now, or 0. */
	uint32_t child_pid;
	/* Its latest tracked call that is still open. */
	struct call_key innermost;
	struct allocation_counts allocated;
	struct allocator_visit last_allocation;
	/* The entry that has called the last one, and may call more. Its hook is NULL for none. */
	struct allocator_visit calling_allocation;
	/* Where the last request came in, if it was passed on from there. Never followed. */
	const struct hook *first_allocator_entry;
	struct thread_ring ring;
	struct trace_state trace;
	/* By series, modulo its length. One word each, so a signal handler sees all or nothing. */
	struct series_block *recent_blocks[CACHED_BLOCKS];
};

/* 0 in the process itself. */
SHARED uint32_t pid_if_child(void)
{
	long pid = safe_syscall(SYS_getpid, 0, 0, 0, 0, 0);

	return pid > 0 && pid != runtime.identity->pid ? (uint32_t)pid : 0;
}

SHARED uintptr_t thread_pointer(void)
{
	return (uintptr_t)__builtin_thread_pointer();
}

#ifdef INJECTED

enum { THREAD_CHAINS = 4096 };

/* Never freed: libc gives a thread pointer to one thread after another. */
struct table_entry {
	uintptr_t thread_pointer;
	/* The id that libc had there. A mark is added while the thread is inside vfork. */
	uint32_t id;
	/* What it has put in its slot. */
	uint32_t slot_tid;
	struct table_entry *next;
	struct thread_state state;

	enum { CLOCK_IS_UNKNOWN, CLOCK_IS_ALLOWED, CLOCK_IS_CHANGING, CLOCK_IS_FORBIDDEN } clock;
	/* Inside vfork: how many times over, and what getpid gave before the first. */
	uint32_t vfork_depth;
	long parent_pid;
	/* The entry that serves each of the thread's children of vfork in turn. */
	struct table_entry *vfork_child;
	/* These two are of such an entry. The first is 0 in any other. */
	uint32_t vfork_pid;
	bool holds_calls;
};

extern struct table_entry *thread_chains[THREAD_CHAINS] __attribute__((visibility("hidden")));

SLOW_PATH struct thread_state *find_thread_in_table(void);
/* For `runtime.on_new_thread`: lets rust_perf see when the thread has ended. */
void put_id_in_slot(void);
uint32_t identify_forked_process(void);
uint32_t pid_for_slot(void);

SHARED struct table_entry **chain_of(uintptr_t pointer)
{
	return &thread_chains[(uint32_t)(pointer >> 12) * 0x9e3779b1U /
			      (UINT32_MAX / THREAD_CHAINS + 1)];
}

SHARED uint32_t id_in_libc(uintptr_t pointer)
{
	return LOAD_ONCE(*(const uint32_t *)(pointer + runtime.thread_offset));
}

SHARED struct thread_state *own_thread(void)
{
	uintptr_t pointer = thread_pointer();
	struct table_entry *entry = LOAD_ONCE(*chain_of(pointer));

	return LIKELY(entry && entry->thread_pointer == pointer && entry->id == id_in_libc(pointer))
		       ? &entry->state
		       : find_thread_in_table();
}

SHARED struct table_entry *entry_of_state(struct thread_state *thread)
{
	return (struct table_entry *)((char *)thread - offsetof(struct table_entry, state));
}

SHARED uint32_t pid_of_thread(struct thread_state *thread)
{
	return entry_of_state(thread)->vfork_pid ?: runtime.identity->pid;
}

#else

SHARED uint32_t pid_of_thread(struct thread_state *thread)
{
	return thread->child_pid ?: runtime.identity->pid;
}

SHARED struct thread_state *own_thread(void)
{
	return (struct thread_state *)(thread_pointer() + runtime.thread_offset);
}

#endif
