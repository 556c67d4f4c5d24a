/*
 * Makes system calls only where the program's seccomp filters would let it live. It keeps a copy
 * of each filter that the program installs, and runs them first.
 */
#pragma once

#include <linux/filter.h>
#include <sys/syscall.h>

#include "core/portable.h"

/* What a call that was not made returns. No system call does. */
enum { SANDBOX_REFUSAL = -4095 };

/* Returns a negative errno, and leaves the program's alone. */
long safe_syscall(long number, long a, long b, long c, long d, long e);
bool sandbox_spares(long number, long a, long b, long c, long d, long e);

/* No call is made between these two. `installed` is NULL if nothing was. */
void sandbox_begin_change(void);
void sandbox_end_change(const struct sock_fprog *installed);
/* For one that is about to be installed: room for its copy, or NULL; and then that copy. */
struct sock_filter *sandbox_room_for_filter(uint32_t length);
void sandbox_add_filter(const struct sock_filter *copy);
/* In a running process: waits for other threads' calls that were checked before a change. */
void sandbox_await_calls(void);
/* For filters that were there before us, in memory that stays. It may be repeated. */
void sandbox_adopt(const struct sock_filter *steps, const uint32_t *starts, uint32_t count);
/* For filters that we have no copy of. */
void sandbox_forbid_all(void);
/* How many were installed since this program began. */
uint32_t sandbox_filter_count(void);

SHARED bool is_mapping(long result)
{
	return (unsigned long)result < (unsigned long)SANDBOX_REFUSAL;
}

/* NULL on failure. */
void *safe_mmap(uintptr_t wish, size_t size, int protection, int flags, int fd);
bool safe_mprotect(uintptr_t address, size_t size, int protection);
void safe_munmap(const void *address, size_t size);
void safe_close(long fd);
