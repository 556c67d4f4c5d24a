/* What the hit path needs of the processor and the kernel, without libc. */
#pragma once

#include "portable.h"

#define LIKELY(condition) __builtin_expect(!!(condition), 1)

#ifdef __x86_64__

#define KEEPS_REGISTERS __attribute__((no_caller_saved_registers))
/* mcount is called with the stack in any alignment, and the vDSO wants the usual one. */
#define SLOW_PATH KEEPS_REGISTERS __attribute__((noinline, force_align_arg_pointer))
#define RELOCATION_OF_CALL R_X86_64_JUMP_SLOT
#define RELOCATION_OF_ADDRESS R_X86_64_GLOB_DAT

/* Returns a negative errno, and leaves the program's errno alone. */
SHARED long raw_syscall(long number, long a, long b, long c, long d, long e)
{
	register long fourth __asm__("r10") = d;
	register long fifth __asm__("r8") = e;
	register long sixth __asm__("r9") = 0;

	__asm__ volatile("syscall"
			 : "+a"(number)
			 : "D"(a), "S"(b), "d"(c), "r"(fourth), "r"(fifth), "r"(sixth)
			 : "rcx", "r11", "memory");
	return number;
}

SHARED uint64_t read_ticks(void)
{
	return __builtin_ia32_rdtsc();
}

/* One instruction, which a signal handler cannot come between. Other threads could. */
SHARED void add_on_this_thread(uint64_t *place, uint64_t amount)
{
	__asm__ volatile("addq %1, %0" : "+m"(*place) : "er"(amount) : "cc");
}

SHARED uint64_t fetch_add_on_this_thread(uint64_t *place, uint64_t amount)
{
	__asm__ volatile("xaddq %0, %1" : "+r"(amount), "+m"(*place) : : "cc");
	return amount;
}

/* valgrind takes these instructions, which do nothing, for a request. */
SHARED void ask_valgrind(uint64_t code)
{
	uint64_t request[6] = {code};
	uint64_t result = 0;

	__asm__ volatile(
		"rol $3, %%rdi; rol $13, %%rdi; rol $61, %%rdi; rol $51, %%rdi; xchg %%rbx, %%rbx"
		: "+d"(result)
		: "a"(request)
		: "cc", "memory");
}

SHARED void prefetch_for_writing(const void *place)
{
	__asm__("prefetchw %0" : : "m"(*(const char *)place));
}

/* The kernel's name for the clock that read_ticks reads. */
#define TICK_CLOCK_SOURCE "tsc"
#define VDSO_CLOCK_SYMBOL "__vdso_clock_gettime"

#elif defined(__aarch64__)

SHARED uint64_t read_ticks(void)
{
	uint64_t ticks;

	__asm__ volatile("mrs %0, cntvct_el0" : "=r"(ticks));
	return ticks;
}

#define TICK_CLOCK_SOURCE "arch_sys_counter"
#define VDSO_CLOCK_SYMBOL "__kernel_clock_gettime"

#endif
