/* Reads what a hit cannot reach by a plain load: memory that may be unmapped, and more. */
#pragma once

#include "agent/runtime/thread.h"

enum { SMALLEST_PAGE_BYTES = 4096 };

/* Through the kernel, so that a bad address is an error and not a crash. Returns the bytes read. */
long read_own_memory(struct thread_state *thread, void *to, uint32_t size, uint64_t address);
/* The same for a value, whose loss to a sandbox is a gap. */
long read_untrusted(struct thread_state *thread, void *to, uint32_t size, uint64_t address);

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

/* As hit_read_string, for the name of a descriptor's file. All sockets have one, and all pipes. */
long name_own_file(int descriptor, char *to);
