/* What the hit path needs of the processor and the kernel, without libc. */
#pragma once

#include "core/portable.h"

#ifdef __x86_64__

/* A hook is called with the stack in any alignment, and the vDSO wants the usual one. */
#define ALIGNS_STACK __attribute__((noinline, force_align_arg_pointer))
#ifdef __clang__
/* Such a function of clang's loses its own arguments' registers, and those of a tail call. */
#define KEEPS_REGISTERS __attribute__((no_caller_saved_registers, disable_tail_calls))
#define SLOW_PATH ALIGNS_STACK
#else
#define KEEPS_REGISTERS __attribute__((no_caller_saved_registers))
#define SLOW_PATH KEEPS_REGISTERS ALIGNS_STACK
#endif
#define RELOCATION_OF_CALL R_X86_64_JUMP_SLOT
#define RELOCATION_OF_ADDRESS R_X86_64_GLOB_DAT

#define DWARF_STACK_POINTER 7
#define DWARF_FRAME_POINTER 6
#define LAST_SAVED_REGISTER X86_RDI
#define FIRST_ARGUMENTS X86_RDI, X86_RSI, X86_RDX
#define FUNCTION_ARGUMENTS FIRST_ARGUMENTS, X86_RCX, X86_R8
#define SYSTEM_CALL_ARGUMENTS FIRST_ARGUMENTS, X86_R10, X86_R8
#define SYSCALL_NUMBER_REGISTER X86_RAX
#define SYSCALL_RESULT_REGISTER X86_RAX
#define SECCOMP_ARCHITECTURE AUDIT_ARCH_X86_64
#define IS_ARM64 false
#define PATCH_BYTES 5
#define JUMP_REACH_BYTES 0x7f000000L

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

SHARED bool swap_on_this_thread(uint64_t *place, uint64_t expected, uint64_t wanted)
{
	bool is_swapped;

	__asm__ volatile("cmpxchgq %3, %1"
			 : "=@ccz"(is_swapped), "+m"(*place), "+a"(expected)
			 : "r"(wanted)
			 : "memory");
	return is_swapped;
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

#define READ_VECTOR_REGISTER(number, to) __asm__ volatile("movq %%xmm" #number ", %0" : "=r"(to))
#define RESULT_REGISTERS X86_RAX, X86_RDX
#define NATIVE_MACHINE EM_X86_64

/* The kernel's name for the clock that read_ticks reads. */
#define TICK_CLOCK_SOURCE "tsc"
#define VDSO_CLOCK_SYMBOL "__vdso_clock_gettime"

#elif defined(__aarch64__)

/* The trampoline saves all registers. */
#define KEEPS_REGISTERS
#define ALIGNS_STACK
#define SLOW_PATH __attribute__((noinline))
#define RELOCATION_OF_CALL R_AARCH64_JUMP_SLOT
#define RELOCATION_OF_ADDRESS R_AARCH64_GLOB_DAT
#define DWARF_STACK_POINTER 31
#define DWARF_FRAME_POINTER 29
#define LAST_SAVED_REGISTER ARM64_X30
#define FIRST_ARGUMENTS 0, 1, 2
#define FUNCTION_ARGUMENTS FIRST_ARGUMENTS, 3, 4
#define SYSTEM_CALL_ARGUMENTS FUNCTION_ARGUMENTS
#define SYSCALL_NUMBER_REGISTER 8
#define SYSCALL_RESULT_REGISTER 0
#define SECCOMP_ARCHITECTURE AUDIT_ARCH_AARCH64
#define IS_ARM64 true
#define PATCH_BYTES 4
#define JUMP_REACH_BYTES 0x7f00000L

SHARED long raw_syscall(long number, long a, long b, long c, long d, long e)
{
	register long x8 __asm__("x8") = number;
	register long x0 __asm__("x0") = a;
	register long x1 __asm__("x1") = b;
	register long x2 __asm__("x2") = c;
	register long x3 __asm__("x3") = d;
	register long x4 __asm__("x4") = e;
	register long x5 __asm__("x5") = 0;

	__asm__ volatile("svc 0"
			 : "+r"(x0)
			 : "r"(x8), "r"(x1), "r"(x2), "r"(x3), "r"(x4), "r"(x5)
			 : "memory");
	return x0;
}

SHARED uint32_t branch_between(const void *from, const void *to)
{
	return 0x14000000 | (((uintptr_t)to - (uintptr_t)from) >> 2 & 0x3ffffff);
}

/* Only an atomic add is safe from a signal handler here. */
SHARED uint64_t fetch_add_on_this_thread(uint64_t *place, uint64_t amount)
{
	return __atomic_fetch_add(place, amount, __ATOMIC_RELAXED);
}

SHARED void add_on_this_thread(uint64_t *place, uint64_t amount)
{
	__atomic_fetch_add(place, amount, __ATOMIC_RELEASE);
}

SHARED bool swap_on_this_thread(uint64_t *place, uint64_t expected, uint64_t wanted)
{
	return compare_and_swap(place, expected, wanted);
}

SHARED void ask_valgrind(uint64_t code)
{
	uint64_t request[6] = {code};
	register uint64_t result __asm__("x3") = 0;
	register uint64_t *address __asm__("x4") = request;

	__asm__ volatile(
		"ror x12, x12, 3; ror x12, x12, 13; ror x12, x12, 51; ror x12, x12, 61; orr x10, x10, x10"
		: "+r"(result)
		: "r"(address)
		: "cc", "memory");
}

SHARED void prefetch_for_writing(const void *place)
{
	__builtin_prefetch(place, 1);
}

SHARED uint64_t read_ticks(void)
{
	uint64_t ticks;

	__asm__ volatile("mrs %0, cntvct_el0" : "=r"(ticks));
	return ticks;
}

#define READ_VECTOR_REGISTER(number, to) \
	__asm__ volatile(".arch_extension fp\nfmov %0, d" #number : "=r"(to))
#define RESULT_REGISTERS 0, 1
#define NATIVE_MACHINE EM_AARCH64

#define TICK_CLOCK_SOURCE "arch_sys_counter"
#define VDSO_CLOCK_SYMBOL "__kernel_clock_gettime"

#endif
