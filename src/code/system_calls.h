/* Finds the system calls in a file's code by which it may enter a sandbox, vfork or exec. */
#pragma once

#include "code/branch_targets.h"

enum system_call_kind {
	/* prctl or seccomp, or the call in a function like libc's syscall(). */
	CALL_MAY_RESTRICT,
	/* Its number was not found. Most of these are some other call. */
	CALL_IS_UNKNOWN,
	/* vfork, or a clone that may be one. */
	CALL_MAY_VFORK,
	CALL_IS_EXEC,
};

typedef VEC(struct system_call_site {
	/* The instruction before it, or 0 if the call can also be reached by a jump. */
	uint64_t previous;
	uint64_t next;
	enum system_call_kind kind;
}) system_calls;

/*
 * Where such a call lies in code that has neither a symbol nor an entry in the unwind table, as in
 * a stripped program of musl's, that code becomes a region.
 */
void find_system_calls(struct branch_targets *branch_targets, const char *path,
		       system_calls *calls);
/* Whether that would find any. It reads no symbols, which takes long for a large file. */
bool has_system_calls(const struct elf_file *file, const char *path);

/* `is_cancellable` if libc cancels a thread that it finds in the function of that call. */
typedef void system_call_visitor(void *context, const struct listing *listing,
				 const struct instruction *call, bool is_cancellable);

/* The same search, for all calls. */
void visit_system_calls(struct branch_targets *branch_targets, system_call_visitor *visit,
			void *context);
bool is_system_call(const unsigned char *bytes);
bool is_jumped_to(const struct listing *listing, uint64_t address);
/* Where its straight run of code begins. */
uint64_t function_around_call(const struct listing *listing, const struct instruction *call);

/* It has every call, but makes these only for a program that asks, through the usual functions. */
bool is_c_library(const char *path);

enum call_sign {
	SIGN_OF_SECCOMP = 1,
	SIGN_OF_SET_TSC = 2,
	SIGN_OF_VFORK = 4,
	/* It may lock all its memory, or limit its address space. */
	SIGN_OF_THRIFT = 8,
	/* Those that call for guards. */
	SIGNS_OF_RESTRICTION = 15,
	SIGN_OF_CANCELLING = 16,
	SIGN_OF_GREEN_THREADS = 32,
	/* It sets up its first thread as glibc and musl do. */
	SIGN_OF_LIBC = 64,
	SIGN_OF_EXEC = 128,
};

/* The sum of what the file is seen to ask for, itself or through libc. This is a quick look. */
unsigned find_call_signs(const struct elf_file *file);
