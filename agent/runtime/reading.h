/* Reads what a hit cannot reach by a plain load: memory that may be unmapped, and more. */
#pragma once

#include "agent/runtime/known_pages.h"

enum { SMALLEST_PAGE_BYTES = 4096 };

SHARED uint64_t bytes_left_in_page(uint64_t address)
{
	return SMALLEST_PAGE_BYTES - address % SMALLEST_PAGE_BYTES;
}

/* A thread's id still works when the main thread has left. */
SHARED long id_for_reading(struct thread_state *thread)
{
	uint32_t tid = thread_id(thread);

	return tid < MADE_UP_TIDS ? tid : runtime.identity->pid;
}

/* Both go through the kernel, so that a bad address is no crash. They return the bytes read. */
long read_by_kernel(long own_id, void *to, uint32_t size, uint64_t address);
long read_own_memory(struct thread_state *thread, void *to, uint32_t size, uint64_t address);
/* Tells that a sandbox has cost a value, which is a gap. Returns SANDBOX_REFUSAL. */
long refuse_values(void);

/* The same for a value. A frame of its own would take too much of the stack. */
SHARED long read_untrusted(struct thread_state *thread, void *to, uint32_t size, uint64_t address)
{
	uint32_t mark = begin_learning_page(thread, address);
	long done = read_by_kernel(id_for_reading(thread), to, size, address);

	end_learning_page(mark, address, done > 0);
	return done == SANDBOX_REFUSAL ? refuse_values() : done;
}

/* As hit_read_string. */
SHARED long read_untrusted_string(struct thread_state *thread, char *to, uint64_t address)
{
	const long most = MAX_LABEL_BYTES + 1;
	long readable = read_untrusted(thread, to, most, address);
	long length = 0;

	while (length < readable && to[length])
		length++;
	for (long rest = length; rest < readable; rest++)
		to[rest] = '\0';
	return length < readable || length == most ? length : -1;
}

/* 0 if it is not known. */
uintptr_t address_of_errno(void);

/* The agent leaves them alone, so they still hold what the program has put there. */
uint64_t read_vector_register(uint32_t number);

/* As hit_read_string, for a descriptor's file, or a path from there unless that is 0. All sockets
 * have one, and all pipes. */
long name_own_file(struct thread_state *thread, int descriptor, uint64_t path, char *to);
