#include "process/remote/registers.h"

#include <elf.h>
#include <string.h>
#include <sys/ptrace.h>
#include <sys/syscall.h>
#include <sys/uio.h>

#include "code/instruction.h"
#include "core/machine.h"
#include "process/remote/signal_frames.h"

static bool transfer(enum __ptrace_request request, pid_t tid, long set, const void *bytes,
		     size_t size)
{
	struct iovec piece = {(void *)bytes, size};

	return ptrace(request, tid, set, &piece) == 0 && piece.iov_len == size;
}

bool registers_read(pid_t tid, registers *values)
{
	return transfer(PTRACE_GETREGSET, tid, NT_PRSTATUS, values, sizeof(*values));
}

bool registers_write(pid_t tid, const registers *values)
{
	return transfer(PTRACE_SETREGSET, tid, NT_PRSTATUS, values, sizeof(*values));
}

#ifdef __x86_64__

uint64_t thread_pointer_of(pid_t tid, const registers *values)
{
	return values->fs_base;
}

bool read_last_call(const struct remote *remote, const registers *values, struct system_call *call)
{
	*call = (struct system_call){
		(long)values->orig_rax,
		{values->rdi, values->rsi, values->rdx, values->r10, values->r8, values->r9}};
	return call->number >= 0;
}

enum call_state complete_last_call(pid_t tid, const registers *values, const struct call_memo *memo,
				   struct system_call *call)
{
	return CALL_IS_WHOLE;
}

bool find_copied_argument(const struct remote *remote, const registers *values, uint64_t *first)
{
	return false;
}

/* The kernel steps back to the instruction by itself, or fails the call for a signal's handler. */
void repeat_call(registers *values, uint64_t address, const struct system_call *call)
{
	prepare_call(values, address + SYSTEM_CALL_BYTES, call->number, call->arguments);
	values->orig_rax = (uint64_t)call->number;
	values->rax = (uint64_t)RESTART_NO_HANDLER;
}

uint64_t address_of_call(const registers *values)
{
	return values->rip - SYSTEM_CALL_BYTES;
}

void keep_sleep_resumable(const struct thread_sample *before, registers *values)
{
}

void prepare_call(registers *values, uint64_t address, long number,
		  const uint64_t arguments[static 6])
{
	values->rip = address;
	values->orig_rax = UINT64_MAX;
	values->rax = (uint64_t)number;
	values->rdi = arguments[0];
	values->rsi = arguments[1];
	values->rdx = arguments[2];
	values->r10 = arguments[3];
	values->r8 = arguments[4];
	values->r9 = arguments[5];
}

void write_recovery_code(unsigned char code[static RECOVERY_CODE_BYTES], uint64_t address,
			 const registers *original)
{
	long result = (long)original->rax;
	bool restarts =
		(long)original->orig_rax >= 0 && result <= RESTART_SYS && result >= RESTART_BLOCK;
	uint64_t next = original->rip - (restarts ? SYSTEM_CALL_BYTES : 0);
	uint64_t call = result == RESTART_BLOCK ? SYS_restart_syscall : original->orig_rax;
	/* Each by its number in an instruction. */
	const uint64_t loads[][2] = {{0, restarts ? call : original->rax},
				     {1, original->rcx},
				     {2, original->rdx},
				     {6, original->rsi},
				     {7, original->rdi},
				     {8, original->r8},
				     {9, original->r9},
				     {10, original->r10},
				     {11, original->r11}};
	unsigned char *at = mempcpy(code, "\x0f\x05", SYSTEM_CALL_BYTES);

	for (size_t i = 0; i < COUNT_OF(loads); i++) {
		*at++ = (unsigned char)(0x48 | loads[i][0] >> 3);
		*at++ = (unsigned char)(0xb8 | (loads[i][0] & 7));
		at = mempcpy(at, &loads[i][1], sizeof(uint64_t));
	}
	memcpy(mempcpy(at, "\xff\x25\0\0\0\0", 6), &next, sizeof(next));
}

bool recovery_reaches(uint64_t address, const registers *original)
{
	return true;
}

bool vector_state_save(pid_t tid, struct vector_state *state)
{
	return true;
}

void vector_state_restore(pid_t tid, struct vector_state *state)
{
}

#else

#define SYSTEM_CALL 0xd4000001U
#define BRANCH_TYPE_BITS 0xc00U

enum {
	SET_SVE = 0x405,
	SET_STREAMING_SVE = 0x40b,
	HAS_SVE_REGISTERS = 1,
	SIGNAL_FRAME_REACH_BYTES = 16384
};

uint64_t thread_pointer_of(pid_t tid, const registers *values)
{
	uint64_t pointer = 0;

	transfer(PTRACE_GETREGSET, tid, NT_ARM_TLS, &pointer, sizeof(pointer));
	return pointer;
}

/* Its result is then the work of that signal. */
static bool has_just_left_handler(pid_t tid, const registers *values)
{
	signal_frames frames = {0};
	bool has_left = false;

	find_signal_frames(tid, values->sp - SIGNAL_FRAME_REACH_BYTES / 2, &frames);
	VEC_FOR (frame, frames)
		has_left |= frame->kept_at < values->sp && frame->address == values->pc &&
			    frame->result == values->regs[0];
	VEC_FREE(frames);
	return has_left;
}

bool read_last_call(const struct remote *remote, const registers *values, struct system_call *call)
{
	uint32_t instruction = 0;

	call->number = (long)values->regs[8];
	memcpy(call->arguments, values->regs, sizeof(call->arguments));
	return remote_read(remote, values->pc - SYSTEM_CALL_BYTES, &instruction,
			   sizeof(instruction)) &&
	       instruction == SYSTEM_CALL;
}

static bool has_noted_first_argument(const registers *values, const struct call_memo *memo)
{
	const struct system_call *noted = &memo->sample.call;
	struct call_form form = form_of_call(noted);

	if (noted->number != (long)values->regs[8] || memo->sample.address != values->pc ||
	    memo->sample.stack_pointer != values->sp)
		return false;
	/* The noted call may be one whose time-out we had shortened. */
	for (size_t i = 1; i < COUNT_OF(noted->arguments); i++)
		if (noted->arguments[i] != values->regs[i] && i != form.time_out_at)
			return false;
	/* A loop may make these calls on one socket after another, with all else the same. */
	return form.time_out < TIME_OUT_OF_RECEIVING ||
	       is_noted_call(memo, noted->number, values->pc);
}

/*
 * The result has replaced the first argument. /proc shows that again if the thread is said to be in
 * a call, but newer kernels overwrite it at that moment.
 */
enum call_state complete_last_call(pid_t tid, const registers *values, const struct call_memo *memo,
				   struct system_call *call)
{
	if (has_just_left_handler(tid, values))
		return CALL_WAS_SIGNALLED;
	transfer(PTRACE_SETREGSET, tid, NT_ARM_SYSTEM_CALL, &(int){(int)call->number}, sizeof(int));

	struct system_call shown = sample_call(tid).call;

	transfer(PTRACE_SETREGSET, tid, NT_ARM_SYSTEM_CALL, &(int){-1}, sizeof(int));
	if (shown.number == call->number && shown.arguments[0] != values->regs[0])
		call->arguments[0] = shown.arguments[0];
	else if (has_noted_first_argument(values, memo))
		call->arguments[0] = memo->sample.call.arguments[0];
	else
		return CALL_IS_LOST;
	return CALL_IS_WHOLE;
}

static bool jumps_into(const uint32_t *words, size_t count, size_t first, size_t last)
{
	instruction_outline outlines[2];
	struct instruction jump;

	for (size_t i = 0; i < count; i++) {
		outline_code(EM_AARCH64, (const unsigned char *)&words[i], sizeof(*words),
			     outlines);
		decode_code(EM_AARCH64, outlines, (const unsigned char *)&words[i],
			    i * sizeof(*words), &jump);
		if (jump.flow == FLOW_JUMP && jump.target / sizeof(*words) - first <= last - first)
			return true;
	}
	return false;
}

/* As in glibc's wrappers: mov x0, x19; then only moves to x1 to x8; then svc. */
bool find_copied_argument(const struct remote *remote, const registers *values, uint64_t *first)
{
	enum { CALL_AT = 64, FIRST_SAVED = 19, LAST_SAVED = 28, LAST_SET = 8 };
	uint32_t words[2 * CALL_AT];

	if (!remote_read(remote, values->pc - (CALL_AT + 1) * sizeof(*words), words, sizeof(words)))
		return false;
	for (size_t at = CALL_AT; at-- > 0;) {
		bool is_copy = (words[at] & 0x7fe0ffe0) == 0x2a0003e0;
		bool is_constant = (words[at] & 0x7f800000) == 0x52800000;
		unsigned to = words[at] & 31;
		unsigned from = words[at] >> 16 & 31;

		if (!(is_copy || is_constant) || to > LAST_SET)
			return false;
		if (to != 0)
			continue;
		if (!is_copy || from < FIRST_SAVED || from > LAST_SAVED ||
		    jumps_into(words, COUNT_OF(words), at + 1, CALL_AT + 1))
			return false;
		*first = words[at] >> 31 ? values->regs[from] : (uint32_t)values->regs[from];
		return true;
	}
	return false;
}

void repeat_call(registers *values, uint64_t address, const struct system_call *call)
{
	prepare_call(values, address, call->number, call->arguments);
}

uint64_t address_of_call(const registers *values)
{
	return values->pc;
}

void keep_sleep_resumable(const struct thread_sample *before, registers *values)
{
	if (!before->is_running && is_timed_sleep(&before->call) &&
	    values->pc + SYSTEM_CALL_BYTES == before->address &&
	    (long)values->regs[8] == before->call.number &&
	    memcmp(values->regs, before->call.arguments, 4 * sizeof(uint64_t)) == 0)
		values->regs[8] = SYS_restart_syscall;
}

void prepare_call(registers *values, uint64_t address, long number,
		  const uint64_t arguments[static 6])
{
	values->pc = address;
	values->pstate &= ~(uint64_t)BRANCH_TYPE_BITS;
	values->regs[8] = (uint64_t)number;
	memcpy(values->regs, arguments, 6 * sizeof(uint64_t));
}

bool recovery_reaches(uint64_t address, const registers *original)
{
	return labs((long)(original->pc - address)) < JUMP_REACH_BYTES;
}

/* From afar it goes through x17, which is free except between a few instructions. */
void write_recovery_code(unsigned char code[static RECOVERY_CODE_BYTES], uint64_t address,
			 const registers *original)
{
	enum { LOADS = 8, WORDS = LOADS + 2, SCRATCH = 17 };
	static const uint32_t numbers[LOADS] = {0, 1, 2, 3, 4, 5, 8, SCRATCH};
	bool is_near = recovery_reaches(address, original);
	struct {
		uint32_t words[WORDS];
		uint64_t values[LOADS];
	} made = {.words = {SYSTEM_CALL}};

	for (uint32_t i = 0; i < LOADS; i++) {
		made.words[1 + i] = 0x58000000 | (WORDS - 1 + i) << 5 | numbers[i];
		made.values[i] = numbers[i] == SCRATCH && !is_near ? original->pc
								   : original->regs[numbers[i]];
	}
	made.words[WORDS - 1] =
		is_near ? branch_between((void *)(address + sizeof(made.words) - sizeof(uint32_t)),
					 (void *)original->pc)
			: 0xd65f0000 | SCRATCH << 5;
	memcpy(code, &made, sizeof(made));
}

/* Returns how many bytes it read, or 0 unless the set is in use. */
static size_t read_scalable(pid_t tid, long set, struct vector_state *state)
{
	enum { FLAGS_AT = 12 };
	struct iovec piece = {state->bytes, sizeof(state->bytes)};

	return ptrace(PTRACE_GETREGSET, tid, set, &piece) == 0 &&
			       (state->bytes[FLAGS_AT] & HAS_SVE_REGISTERS)
		       ? piece.iov_len
		       : 0;
}

/* A system call drops the scalable part of the vectors, and ends streaming mode. */
bool vector_state_save(pid_t tid, struct vector_state *state)
{
	if (read_scalable(tid, SET_STREAMING_SVE, state))
		return false;
	state->size = read_scalable(tid, SET_SVE, state);
	return true;
}

void vector_state_restore(pid_t tid, struct vector_state *state)
{
	if (state->size)
		transfer(PTRACE_SETREGSET, tid, SET_SVE, state->bytes, state->size);
}

#endif
