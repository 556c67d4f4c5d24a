/*
 * A site jumps to its stub: a call would push onto the red zone. The stub steps over that zone,
 * stores the registers that the site names in the order of site.h, and calls the handler, which
 * finds its site behind the return address. Handlers save what they use themselves, which is no
 * vector register, and the macros tell the compiler that a site changes the flags.
 */
#include "agent/machine/stub.h"
#include "agent/runtime/text.h"
#include "agent/runtime/unwind_rules.h"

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

enum { FUNCTION_ALIGNMENT = 16, DWARF_RSP = 7, DWARF_RIP = 16, LEA_BYTES = 8, CALL_BYTES = 6 };

_Static_assert(offsetof(struct stub_end, resume_address) == 21, "DEFINE_SITE_HANDLER");
_Static_assert(LEA_BYTES + 5 * (LAST_SAVED_REGISTER + 1) + CALL_BYTES + sizeof(struct stub_end) <=
		       STUB_BYTES,
	       "a stub that stores every register");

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

void stub_write(unsigned char *stub, struct patched_site *patched)
{
	const unsigned char *resume = patched->address + PATCH_BYTES;
	unsigned char *at = put_bytes(stub, "\x48\x8d\xa4\x24\x08\xff\xff\xff",
				      LEA_BYTES); /* lea -248(%rsp), %rsp */

	at = put_stores(at, registers_named_by(patched));

	struct stub_end *end = (struct stub_end *)(at + CALL_BYTES);

	*end = (struct stub_end){{0}, patched, (uintptr_t)resume, patched->handler};
	at = put_relative(at, "\xff\x15",
			  end->code + offsetof(struct stub_end, handler)); /* call */
	at = put_bytes(at, "\x48\x8d\xa4\x24\xf8\x00\x00\x00", LEA_BYTES); /* lea 248(%rsp), %rsp */
	put_relative(at, "\xe9", resume);				   /* jmp */

	/* 248 takes two bytes as a LEB128. */
	const uint8_t moves[] = {
		CFA_ADVANCE | LEA_BYTES,	  CFA_OFFSET, 248, 1, CFA_ADVANCE_BY_BYTE,
		(uint8_t)(at - stub - LEA_BYTES), CFA_OFFSET, 0};

	write_unwind_rules(patched, stub,
			   &(struct stub_shape){DWARF_RSP, DWARF_RIP, moves, sizeof(moves)});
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
