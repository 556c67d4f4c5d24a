#include "agent/machine/stub.h"
#include "agent/runtime/text.h"

/* clang-format off */
ASSEMBLY_FUNCTION("exec_thunks",
	"	.irp number, " EXEC_THUNK_NUMBERS "\n"
	"	.balign " TEXT_OF(EXEC_THUNK_BYTES) "\n"
	"	mov $\\number, %r11d\n"
	"	jmp 1f\n"
	"	.endr\n"
	"1:	.irp register, r11, rax, r9, r8, rcx, rdx, rsi, rdi, rdi\n"
	"	push %\\register\n"
	"	.cfi_adjust_cfa_offset 8\n"
	"	.endr\n"
	"	mov %r11d, %edi\n"
	"	lea 8(%rsp), %rsi\n"
	"	call before_exec\n"
	"	.irp register, rdi, rdi, rsi, rdx, rcx, r8, r9, rax, r11\n"
	"	pop %\\register\n"
	"	.cfi_adjust_cfa_offset -8\n"
	"	.endr\n"
	"	lea real_exec_functions(%rip), %r10\n"
	"	jmp *(%r10, %r11, 8)\n");
/* clang-format on */

uintptr_t saved_argument(const uintptr_t *saved, size_t index)
{
	/* rax, r11 and the return address lie between those of registers and those of the stack. */
	return saved[index < 6 ? index : index + 3];
}

enum { FUNCTION_ALIGNMENT = 16 };

/* In between it is a `test`, which takes any four bytes and changes only the flags. */
void write_no_op_step(unsigned char *site, const unsigned char *bytes, int step)
{
	enum { TEST = 0xa9 };

	if (step == 1)
		put_bytes(site + 1, bytes + 1, PATCH_BYTES - 1);
	else
		*site = step == 0 ? TEST : *bytes;
}

bool can_write_at_once(const unsigned char *place, size_t size)
{
	return (uintptr_t)place % sizeof(uint64_t) + size <= sizeof(uint64_t);
}

void write_code(unsigned char *place, const unsigned char *bytes, size_t size)
{
	size_t skipped = (uintptr_t)place % sizeof(uint64_t);
	uint64_t *whole = (uint64_t *)(place - skipped);
	uint64_t word = *whole;

	if (!can_write_at_once(place, size)) {
		put_bytes(place, bytes, size);
		return;
	}
	put_bytes((char *)&word + skipped, bytes, size);
	__atomic_store_n(whole, word, __ATOMIC_RELEASE);
}

void publish_code(unsigned char *start, size_t size)
{
}

static bool is_padding(const unsigned char *at)
{
	while (*at == 0x66 || *at == 0x2e)
		at++;
	return *at == 0xcc || bytes_equal(at, "\x0f\x1f", 2);
}

unsigned char *empty_function_body(unsigned char *function, const void *hook)
{
	unsigned char *body = function + (bytes_equal(function, "\xf3\x0f\x1e\xfa", 4) ? 4 : 0);
	/* Code that is not aligned may have the next function right behind it. */
	bool has_room = (uintptr_t)function % FUNCTION_ALIGNMENT == 0 && *body == 0xc3 &&
			is_padding(body + 1);

	return has_room && __builtin_labs((const unsigned char *)hook - body) < JUMP_REACH_BYTES
		       ? body
		       : NULL;
}

void write_jump(unsigned char *at, const void *destination)
{
	unsigned char jump[PATCH_BYTES] = {0xe9};

	aim_jump(false, jump + 1, (uintptr_t)at + 1, (uintptr_t)destination);
	write_code(at, jump, sizeof(jump));
}
