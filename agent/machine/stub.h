/* The machine code between the program and the handlers of its hooks. */
#pragma once

#include "agent/runtime/runtime.h"

#ifdef __x86_64__
enum { LAST_WRITING_STEP = 2, HOOK_FRAME_BYTES = X86_HOOK_FRAME_BYTES };
#define DWARF_RETURN_COLUMN 16
#define FIRST_HOOKS_HANDLER NULL
/* From the stored registers to the program's stack pointer. */
#define STORED_REGISTERS_DEPTH HOOK_FRAME_BYTES
#else
enum { LAST_WRITING_STEP = 0, HOOK_FRAME_BYTES = ARM64_HOOK_FRAME_BYTES };
/* The link register may be live at a site, so the return address has a column of its own. */
#define DWARF_RETURN_COLUMN 96
#define FIRST_HOOKS_HANDLER site_trampoline
#define STORED_REGISTERS_DEPTH (272 + HOOK_FRAME_BYTES)
void site_trampoline(void);
#endif

SHARED const struct patched_site *site_of(const struct hook *hook)
{
	return (const struct patched_site *)hook;
}

SHARED uintptr_t stack_pointer_at_hook(const uint64_t *registers)
{
	return (uintptr_t)registers + STORED_REGISTERS_DEPTH;
}

SHARED uintptr_t return_address_at_entry(uintptr_t stack_pointer, const uint64_t *registers)
{
	return IS_ARM64 ? registers[LAST_SAVED_REGISTER] : *(const uintptr_t *)stack_pointer;
}

/* For the hook of a function's entry or exit. */
SHARED uintptr_t entry_stack_pointer(const struct hook *hook, const uint64_t *registers)
{
	return stack_pointer_at_hook(registers) + (uintptr_t)hook->pushed_bytes;
}

/* The same. One in a caller stands for the call that would return to it. */
SHARED uintptr_t return_address_of(const struct hook *hook, const uint64_t *registers)
{
	return hook->exit == EXIT_IN_CALLER
		       ? wanted_address(hook)
		       : return_address_at_entry(entry_stack_pointer(hook, registers), registers);
}

/* One step of changing a no-op of ours to a jump, or back. A thread may run it between any two. */
void write_no_op_step(unsigned char *site, const unsigned char *bytes, int step);
/* Whether write_code would replace one instruction with another safely under running threads. */
bool can_write_at_once(const unsigned char *place, size_t size);
void write_code(unsigned char *place, const unsigned char *bytes, size_t size);
/* Makes the processor see code that was written as data. */
void publish_code(unsigned char *start, size_t size);

/* Where a jump to `hook` can replace the body of a function that only returns, or NULL. */
unsigned char *empty_function_body(unsigned char *function, const void *hook);
void write_jump(unsigned char *at, const void *destination);

/*
 * Each of these calls before_exec with its own number and its arguments, and then goes on to that
 * one of `real_exec_functions`. They lie EXEC_THUNK_BYTES apart.
 */
#define EXEC_THUNK_BYTES 16
#define EXEC_THUNK_NUMBERS "0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15, 16"
void exec_thunks(void);
/* A variadic argument of such a call. */
uintptr_t saved_argument(const uintptr_t *saved, size_t index);

#define TEXT_OF(value) TEXT_OF_EXPANDED(value)
#define TEXT_OF_EXPANDED(value) #value

#define ASSEMBLY_FUNCTION(name, body)                                                       \
	__asm__(".text\n.balign 32\n.globl " name "\n.hidden " name "\n.type " name         \
		", %function\n" name ":\n.cfi_startproc\n" body ".cfi_endproc\n.size " name \
		", . - " name "\n")

/*
 * Defines the site_handler `name`, which runs `statement` with `hook` and `registers`. Those are
 * indexed as site.h numbers them, and hold at least the ones that the hook names.
 */
#ifdef __x86_64__
/* It lies on the stack above the return address, and so passes for an argument. */
struct stub_frame {
	/* The call before it ends in the distance to the hook. */
	const char *return_address;
	uint64_t registers[X86_RDI + 1];
};

SHARED const struct hook *hook_of_call(const char *return_address)
{
	uint32_t distance;

	__builtin_memcpy(&distance, return_address - sizeof(distance), sizeof(distance));
	return (const struct hook *)(return_address + distance);
}

/*
 * These rules skip the stub, so that any unwinder reaches the program from the handler. That
 * of %rip is hook_of_call's `address`, plus one: breg7 0; deref; dup; lit4; minus; deref_size 4;
 * plus; plus_uconst 8; deref; plus_uconst 1.
 */
#define HANDLER_UNWIND_RULES                                          \
	".cfi_def_cfa_offset 8 + 15 * 8 + 128\n"                      \
	".cfi_escape 0x16, 16, 14, 0x77, 0, 0x06, 0x12, 0x34, 0x1c, " \
	"0x94, 4, 0x22, 0x23, 8, 0x06, 0x23, 1\n"

#define DEFINE_SITE_HANDLER(name, statement)                                                   \
	KEEPS_REGISTERS __attribute__((used)) static void name##_body(struct stub_frame frame) \
	{                                                                                      \
		const struct hook *hook = hook_of_call(frame.return_address);                  \
		const uint64_t *registers = frame.registers;                                   \
		(void)hook, (void)registers;                                                   \
		statement;                                                                     \
	}                                                                                      \
	site_handler name;                                                                     \
	ASSEMBLY_FUNCTION(#name, HANDLER_UNWIND_RULES "call " #name "_body\nret\n")
#else
#define DEFINE_SITE_HANDLER(name, statement)                                        \
	static void name##_body(const struct hook *hook, const uint64_t *registers) \
	{                                                                           \
		statement;                                                          \
	}                                                                           \
	static site_handler *const name = (site_handler *)name##_body
#endif

_Static_assert(offsetof(struct hook, handler) == 0 && offsetof(struct hook, address) == 8,
	       "the stubs, and the handlers' unwind rules");
