/*
 * A site jumps to its stub: a call would push onto the red zone. The stub steps over that zone,
 * stores the registers that the site names in the order of site.h, pushes the address to resume at
 * and its patched site, and calls the trampoline. Handlers save what they use themselves, which is
 * no vector register, and the macros tell the compiler that a site changes the flags.
 */
#include "agent/machine/stub.h"
#include "agent/runtime/text.h"

void site_trampoline(void);

/* The unwind rules skip the stub, so a backtrace from a signal handler reaches the program. */
/* clang-format off */
ASSEMBLY_FUNCTION("site_trampoline",
	"	.cfi_def_cfa_offset 8 + 16 + 15 * 8 + 128\n"
	"	.cfi_offset %rip, -(8 + 15 * 8 + 128)\n"
	"	.irp register, rdi, rsi\n"
	"	push %\\register\n"
	"	.cfi_adjust_cfa_offset 8\n"
	"	.cfi_rel_offset %\\register, 0\n"
	"	.endr\n"
	"	mov 24(%rsp), %rdi\n"
	"	lea 40(%rsp), %rsi\n"
	"	call *(%rdi)\n"
	"	.irp register, rsi, rdi\n"
	"	pop %\\register\n"
	"	.cfi_adjust_cfa_offset -8\n"
	"	.cfi_restore %\\register\n"
	"	.endr\n"
	"	ret\n");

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

enum {
	RESUME_AT = STUB_BYTES - 24,
	SITE_AT = STUB_BYTES - 16,
	TRAMPOLINE_AT = STUB_BYTES - 8,
	FUNCTION_ALIGNMENT = 16
};

static const unsigned char long_nop[PATCH_BYTES] = {0x0f, 0x1f, 0x44, 0x00, 0x00};

bool site_is_unpatched(const unsigned char *site)
{
	return bytes_equal(site, long_nop, PATCH_BYTES);
}

/* Writes an instruction that ends in a 32-bit distance to `destination`, and returns its end. */
static unsigned char *put_relative(unsigned char *at, const char *opcode,
				   const unsigned char *destination)
{
	unsigned char *end = at + text_length(opcode) + sizeof(int32_t);
	int32_t distance = (int32_t)(destination - end);

	return put_bytes(put_bytes(at, opcode, text_length(opcode)), &distance, sizeof(distance));
}

static uint32_t register_bit(const struct arg_spec *arg)
{
	return arg->kind == ARG_REGISTER && arg->base <= LAST_SAVED_REGISTER ? 1U << arg->base : 0;
}

static uint32_t registers_named_by(const struct patched_site *site)
{
	uint32_t bits = 0;

	for (; site; site = site->next) {
		const struct site_spec *spec = &site->spec;

		bits |= register_bit(&spec->key) | register_bit(&spec->label.arg) |
			register_bit(&spec->label.length);
		for (size_t i = 0; i < MAX_CONDITIONS; i++)
			bits |= register_bit(&spec->tested[i].arg) |
				register_bit(&spec->tested[i].length);
	}
	return bits;
}

/* mov %REGISTER, 8 * NUMBER(%rsp) */
static unsigned char *put_stores(unsigned char *at, uint32_t registers)
{
	static const uint8_t encodings[] = {15, 14, 13, 12, 5, 3, 11, 10, 9, 8, 0, 1, 2, 6, 7};

	for (size_t number = 0; number <= LAST_SAVED_REGISTER; number++) {
		uint8_t encoding = encodings[number];
		const uint8_t store[] = {encoding < 8 ? 0x48 : 0x4c, 0x89,
					 0x44 | (encoding & 7) << 3, 0x24, 8 * number};

		if (registers >> number & 1)
			at = put_bytes(at, store, sizeof(store));
	}
	return at;
}

void stub_write(unsigned char *stub, const struct patched_site *patched)
{
	const unsigned char *site = patched->address;
	const uintptr_t addresses[] = {(uintptr_t)site + PATCH_BYTES, (uintptr_t)patched,
				       (uintptr_t)site_trampoline};
	unsigned char *at = stub;

	at = put_bytes(at, "\x48\x8d\xa4\x24\x08\xff\xff\xff", 8); /* lea -248(%rsp), %rsp */
	at = put_stores(at, registers_named_by(patched));
	at = put_relative(at, "\xff\x35", stub + RESUME_AT);	   /* push */
	at = put_relative(at, "\xff\x35", stub + SITE_AT);	   /* push */
	at = put_relative(at, "\xff\x15", stub + TRAMPOLINE_AT);   /* call */
	at = put_bytes(at, "\x48\x8d\xa4\x24\x08\x01\x00\x00", 8); /* lea 264(%rsp), %rsp */
	put_relative(at, "\xe9", site + PATCH_BYTES);		   /* jmp */
	put_bytes(stub + RESUME_AT, addresses, sizeof(addresses));
}

/* In between it is a `test`, which takes any four bytes and changes only the flags. */
void site_write(unsigned char *site, const unsigned char *stub, int step)
{
	enum { TEST = 0xa9, JUMP = 0xe9 };
	int32_t distance = stub ? (int32_t)(stub - (site + PATCH_BYTES)) : 0;

	if (step == 1)
		put_bytes(site + 1, stub ? (const void *)&distance : long_nop + 1,
			  sizeof(distance));
	else
		*site = step == 0 ? TEST : stub ? JUMP : *long_nop;
}

static bool is_padding(const unsigned char *at)
{
	while (*at == 0x66 || *at == 0x2e)
		at++;
	return *at == 0xcc || bytes_equal(at, long_nop, 2);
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
	put_relative(at, "\xe9", destination);
}

bool site_is_redirected(const unsigned char *site, const unsigned char *stub)
{
	int32_t distance;

	put_bytes(&distance, site + 1, sizeof(distance));
	return site[0] == 0xe9 && site + PATCH_BYTES + distance == stub;
}
