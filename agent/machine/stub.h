/* The machine code between the program and the handlers of its sites and calls. */
#pragma once

#include <unwind.h>

#include "agent/runtime/runtime.h"

enum { STUB_BYTES = 64 };

/* Whether these are the untouched bytes that our macros leave for us. */
bool site_is_unpatched(const unsigned char *site);

/* Writes at `stub` the code that calls the handler of `patched site` and returns to after `site`.
 */
void stub_write(unsigned char *stub, const unsigned char *site, const struct patched_site *patched);
/* Makes `site`, which must be writable, jump to `stub`. */
void site_redirect(unsigned char *site, const unsigned char *stub);
bool site_is_redirected(const unsigned char *site, const unsigned char *stub);

/* Writes a stub that calls on_return, and then jumps to `*return_address`. */
void return_stub_write(unsigned char *stub, const uintptr_t *return_address);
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
