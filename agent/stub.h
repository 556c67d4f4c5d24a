/* The machine code between the program and the handlers of its sites and calls. */
#pragma once

#include "runtime.h"

enum { STUB_BYTES = 64, PATCH_BYTES = 5 };

/* How far a site can jump. */
#define JUMP_REACH_BYTES 0x7f000000L

/* Whether these are the untouched bytes that our macros leave for us. */
bool site_is_unpatched(const unsigned char *site);

/* Writes at `stub` the code that calls the handler of `record` and returns to after `site`. */
void stub_write(unsigned char *stub, const unsigned char *site, const struct patched_site *record);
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
/* The stack pointer that a longjmp to this buffer will restore. */
uintptr_t stack_pointer_of_jump(const void *jump_buffer);
