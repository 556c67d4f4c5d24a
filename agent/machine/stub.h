/* The machine code between the program and the handlers of its sites and calls. */
#pragma once

#include <unwind.h>

#include "agent/runtime/runtime.h"

#ifdef __x86_64__
enum { STUB_BYTES = 128, SITE_WRITING_STEPS = 3 };
#else
enum { STUB_BYTES = 64, SITE_WRITING_STEPS = 1 };
#endif

/* Whether these are the untouched bytes that our macros leave for us. */
bool site_is_unpatched(const unsigned char *site);

/*
 * Writes at `stub` the code that calls the site's handler, and then goes on after the site. Fills
 * in the site's `unwind_rules`.
 */
void stub_write(unsigned char *stub, struct patched_site *patched);
/*
 * One step of making `site` jump to `stub`, or with NULL of putting it back. A thread may run it
 * between any two.
 */
void site_write(unsigned char *site, const unsigned char *stub, int step);
bool site_is_redirected(const unsigned char *site, const unsigned char *stub);

/* Where a jump to `hook` can replace the body of a function that only returns, or NULL. */
unsigned char *empty_function_body(unsigned char *function, const void *hook);
void write_jump(unsigned char *at, const void *destination);

/*
 * Each of these calls before_exec with its own number and its arguments, and then goes on to that
 * one of `real_exec_functions`. They lie EXEC_THUNK_BYTES apart.
 */
#define EXEC_THUNK_BYTES 16
#define EXEC_THUNK_NUMBERS "0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14"
void exec_thunks(void);
/* A variadic argument of such a call. */
uintptr_t saved_argument(const uintptr_t *saved, size_t index);

/* Writes a stub that calls on_return, and then jumps to `*return_address`. */
void return_stub_write(unsigned char *stub, const uintptr_t *return_address, uint8_t frame_offset);
/* on_mcount behind a quick test for calls outside -F. */
void gate_to_mcount(void);
void hooked_dlopen(void);
void hooked_dlsym(void);

bool has_shadow_stack(void);
/* After a longjmp to this buffer, or a landing in this frame, the calls below that place are gone.
 */
uintptr_t position_after_jump(const void *jump_buffer);
uintptr_t position_after_landing(struct _Unwind_Context *context);

#define TEXT_OF(value) TEXT_OF_EXPANDED(value)
#define TEXT_OF_EXPANDED(value) #value

#define ASSEMBLY_FUNCTION(name, body)                                                       \
	__asm__(".text\n.balign 32\n.globl " name "\n.hidden " name "\n.type " name         \
		", %function\n" name ":\n.cfi_startproc\n" body ".cfi_endproc\n.size " name \
		", . - " name "\n")

/*
 * Defines the site_handler `name`, which runs `statement` with `site` and `registers`. Those are
 * indexed as site.h numbers them, and hold at least the ones that the site names.
 */
#ifdef __x86_64__
/* What lies behind the call in a stub. */
struct stub_end {
	unsigned char code[13];
	struct patched_site *site;
	uintptr_t resume_address;
	site_handler *handler;
} __attribute__((packed));

/* It lies on the stack above the return address, and so passes for an argument. */
struct stub_frame {
	const struct stub_end *return_address;
	uint64_t registers[X86_RDI + 1];
};

/* Its unwind rule skips the stub, so that any unwinder reaches the program from the handler. */
#define DEFINE_SITE_HANDLER(name, statement)                                                   \
	KEEPS_REGISTERS __attribute__((used)) static void name##_body(struct stub_frame frame) \
	{                                                                                      \
		struct patched_site *site = frame.return_address->site;                        \
		const uint64_t *registers = frame.registers;                                   \
		statement;                                                                     \
	}                                                                                      \
	site_handler name;                                                                     \
	/* expression %rip: breg7 0; deref; plus_uconst of resume_address */                   \
	ASSEMBLY_FUNCTION(#name, ".cfi_def_cfa_offset 8 + 15 * 8 + 128\n"                      \
				 ".cfi_escape 0x10, 16, 5, 0x77, 0, 0x06, 0x23, 21\n"          \
				 "call " #name "_body\nret\n")
#else
#define DEFINE_SITE_HANDLER(name, statement)                                          \
	static void name##_body(struct patched_site *site, const uint64_t *registers) \
	{                                                                             \
		statement;                                                            \
	}                                                                             \
	static site_handler *const name = (site_handler *)name##_body
#endif
