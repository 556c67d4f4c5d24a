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

/* The kernel's own results, which it turns into a new start of the call. Only x86-64 shows them. */
enum { RESTART_SYS = -512, RESTART_NO_HANDLER = -514, RESTART_BLOCK = -516 };

/* The call that a stopped thread is on its way out of, if any. Its first argument may be wrong. */
bool read_last_call(const struct remote *remote, const registers *values, struct system_call *call);
enum call_state { CALL_IS_WHOLE, CALL_WAS_SIGNALLED, CALL_IS_LOST };
/* Finds that argument too. */
enum call_state complete_last_call(pid_t tid, const registers *values, const struct call_memo *memo,
				   struct system_call *call);
/* The same for one that is lost, if the code before the call took it from a saved register. */
bool find_copied_argument(const struct remote *remote, const registers *values, uint64_t *first);
/* Has such a thread make a call, by the instruction at `address`, as soon as it goes on. */
void repeat_call(registers *values, uint64_t address, const struct system_call *call);
/* That address, afterwards. */
uint64_t address_of_call(const registers *values);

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
