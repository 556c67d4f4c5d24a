/* The registers of a thread that ptrace has stopped, and all that differs in them by machine. */
#pragma once

#include <sys/user.h>

#include "process/remote/thread_samples.h"

typedef struct user_regs_struct registers;

#ifdef __x86_64__
#define ADDRESS_OF(values) (values).rip
#define STACK_POINTER_OF(values) (values).rsp
#define RESULT_OF(values) (values).rax
enum { SYSTEM_CALL_BYTES = 2 };
#else
#define ADDRESS_OF(values) (values).pc
#define STACK_POINTER_OF(values) (values).sp
#define RESULT_OF(values) (values).regs[0]
enum { SYSTEM_CALL_BYTES = 4 };
#endif

enum { RECOVERY_CODE_BYTES = 112 };

bool registers_read(pid_t tid, registers *values);
bool registers_write(pid_t tid, const registers *values);
uint64_t thread_pointer_of(pid_t tid, const registers *values);

/* What a stop would erase of a thread's call. Nothing, on x86-64. */
struct call_memo {
	struct thread_sample sample;
	/* How often it had begun to wait, or -1 if that does not matter. */
	long waits;
};

/* For the last moment before a stop. */
struct call_memo note_call(pid_t tid);

/*
 * Has a call that the stop made fail with EINTR begin again, unless a signal handler runs first.
 * Returns whether it changed the registers. One that cannot be mended is counted in `remote`.
 */
bool mend_interrupted_call(struct remote *remote, pid_t tid, registers *values,
			   const struct call_memo *memo, bool may_resume_sleep);

/* For registers that will be put back after other calls were made: what the kernel would do. */
void keep_sleep_resumable(const struct thread_sample *before, registers *values);
/* Aims them at a system call instruction. */
void prepare_call(registers *values, uint64_t address, long number,
		  const uint64_t arguments[static 6]);
/*
 * Writes code for `address`: a system call, and then what takes the thread back to `original`. That
 * runs only if we die meanwhile.
 */
void write_recovery_code(unsigned char code[static RECOVERY_CODE_BYTES], uint64_t address,
			 const registers *original);
/* Whether that code can do so from there, without the loss of a register. */
bool recovery_reaches(uint64_t address, const registers *original);

/* What a system call would destroy beside these registers. All zeros is nothing. */
struct vector_state {
	size_t size;
	unsigned char bytes[16384] __attribute__((aligned(16)));
};

/* False if it cannot be put back. */
bool vector_state_save(pid_t tid, struct vector_state *state);
void vector_state_restore(pid_t tid, struct vector_state *state);
