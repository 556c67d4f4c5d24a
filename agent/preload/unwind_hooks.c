#include "agent/preload/unwind_hooks.h"

#include <unwind.h>

#include "agent/runtime/runtime.h"

typedef void jumper(void *buffer, int value);

/* longjmp, _longjmp and siglongjmp are one function. */
static jumper *real_longjmp;
static jumper *real_checked_longjmp;
static void (*real_set_ip)(struct _Unwind_Context *context, _Unwind_Ptr address);
static _Unwind_Word (*get_cfa)(struct _Unwind_Context *context);

/* glibc hides it with a guard of the thread's, and on x86-64 with a rotation too. */
static uintptr_t stack_pointer_in(const uintptr_t *jump_buffer)
{
#ifdef __x86_64__
	uintptr_t hidden = jump_buffer[6];

	__asm__("ror $17, %0; xor %%fs:0x30, %0" : "+r"(hidden) : : "cc");
	return hidden;
#else
	/* The frame pointer lies in the open, and a little above. */
	return jump_buffer[10];
#endif
}

/* A personality routine calls this just before it resumes in a landing pad. */
static void hooked_set_ip(struct _Unwind_Context *context, _Unwind_Ptr address)
{
	if (get_cfa)
		trace_unwinding(get_cfa(context));
	real_set_ip(context, address);
}

static void hooked_longjmp(void *buffer, int value)
{
	trace_unwinding(stack_pointer_in(buffer));
	real_longjmp(buffer, value);
}

static void hooked_checked_longjmp(void *buffer, int value)
{
	trace_unwinding(stack_pointer_in(buffer));
	real_checked_longjmp(buffer, value);
}

struct import_hook choose_unwind_hook(const char *name)
{
	static const struct named_hook hooks[] = {
		{"longjmp", {hooked_longjmp, &real_longjmp}},
		{"_longjmp", {hooked_longjmp, &real_longjmp}},
		{"siglongjmp", {hooked_longjmp, &real_longjmp}},
		{"__longjmp_chk", {hooked_checked_longjmp, &real_checked_longjmp}},
		{"_Unwind_SetIP", {hooked_set_ip, &real_set_ip}},
		{0},
	};
	struct import_hook hook = find_hook(hooks, name);

	if (hook.function == hooked_set_ip)
		get_cfa = find_definition("_Unwind_GetCFA", NULL).address;
	return hook;
}
