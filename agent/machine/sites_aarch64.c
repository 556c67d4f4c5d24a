/*
 * A site branches to its stub, which frees two registers and calls the trampoline with its patched
 * site. The trampoline saves the integer registers in the order of site.h, and the flags.
 */
#include "agent/machine/stub.h"

#include "agent/runtime/text.h"
#include "agent/runtime/unwind_rules.h"

void site_trampoline(void);

/* The link register may be live at a site, so the return address has a column of its own. */
#define RETURN_COLUMN 96

_Static_assert(offsetof(struct patched_site, handler) == 0, "site_trampoline");

/* The unwind rules skip the stub, which keeps the address to resume at behind its call. */
/* clang-format off */
ASSEMBLY_FUNCTION("site_trampoline",
	"	.cfi_return_column " TEXT_OF(RETURN_COLUMN) "\n"
	"	.cfi_def_cfa_offset 16\n	.cfi_offset x16, -16\n	.cfi_offset x30, -8\n"
	/* expression: breg30 8 */
	"	.cfi_escape 0x10, " TEXT_OF(RETURN_COLUMN) ", 2, 0x8e, 8\n"
	"	sub sp, sp, 272\n"
	"	.cfi_adjust_cfa_offset 272\n"
	"	.irp n, 0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15, 17, 18, 19, 20, 21, 22, 23, 24, 25, 26, 27, 28, 29\n"
	"	str x\\n, [sp, 8 * \\n]\n"
	"	.endr\n"
	"	ldp x0, x1, [sp, 272]\n"
	"	str x0, [sp, 8 * 16]\n"
	"	str x1, [sp, 8 * 30]\n"
	"	mrs x0, nzcv\n"
	"	stp x0, x30, [sp, 256]\n"
	"	.cfi_remember_state\n"
	/* expression: breg31 264; deref; plus_uconst 8 */
	"	.cfi_escape 0x10, " TEXT_OF(RETURN_COLUMN) ", 6, 0x8f, 0x88, 2, 0x06, 0x23, 8\n"
	"	mov x0, x16\n"
	"	mov x1, sp\n"
	"	ldr x2, [x0]\n"
	"	blr x2\n"
	"	ldp x0, x30, [sp, 256]\n"
	"	.cfi_restore_state\n"
	"	msr nzcv, x0\n"
	"	.irp n, 0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15, 17, 18\n"
	"	ldr x\\n, [sp, 8 * \\n]\n"
	"	.endr\n"
	"	add sp, sp, 272\n"
	"	.cfi_adjust_cfa_offset -272\n"
	"	ret\n");

ASSEMBLY_FUNCTION("exec_thunks",
	"	.irp number, " EXEC_THUNK_NUMBERS "\n"
	"	.balign " TEXT_OF(EXEC_THUNK_BYTES) "\n"
	"	mov x17, \\number\n"
	"	b 1f\n"
	"	.endr\n"
	"1:	stp x17, x30, [sp, -80]!\n"
	"	.cfi_def_cfa_offset 80\n	.cfi_offset x30, -72\n"
	"	.irp n, 0, 1, 2, 3, 4, 5, 6, 7\n	str x\\n, [sp, 16 + 8 * \\n]\n	.endr\n"
	"	mov x0, x17\n"
	"	add x1, sp, 16\n"
	"	bl before_exec\n"
	"	.irp n, 0, 1, 2, 3, 4, 5, 6, 7\n	ldr x\\n, [sp, 16 + 8 * \\n]\n	.endr\n"
	"	ldp x17, x30, [sp], 80\n"
	"	.cfi_def_cfa_offset 0\n	.cfi_restore x30\n"
	"	adrp x16, real_exec_functions\n"
	"	add x16, x16, :lo12:real_exec_functions\n"
	"	ldr x16, [x16, x17, lsl 3]\n"
	"	br x16\n");
/* clang-format on */

uintptr_t saved_argument(const uintptr_t *saved, size_t index)
{
	return saved[index];
}

#define NOP 0xd503201fU
#define RETURN 0xd65f03c0U
#define BRANCH_TARGET 0xd503245fU

enum { RETURN_AT = 20, RESUME_AT = 24, SITE_AT = 32, TRAMPOLINE_AT = 40, DWARF_SP = 31 };

static uint32_t load_literal(uint32_t number, uint32_t distance)
{
	return 0x58000000 | distance / 4 << 5 | number;
}

bool site_is_unpatched(const unsigned char *site)
{
	return *(const uint32_t *)site == NOP;
}

void stub_write(unsigned char *stub, struct patched_site *patched)
{
	const unsigned char *site = patched->address;
	const uintptr_t addresses[] = {(uintptr_t)site + PATCH_BYTES, (uintptr_t)patched,
				       (uintptr_t)site_trampoline};
	const uint32_t code[] = {
		0xa9bf7bf0, /* stp x16, x30, [sp, -16]! */
		load_literal(16, SITE_AT - 4),
		load_literal(30, TRAMPOLINE_AT - 8),
		0xd63f03c0, /* blr x30 */
		0xa8c17bf0, /* ldp x16, x30, [sp], 16 */
		branch_between(stub + RETURN_AT, site + PATCH_BYTES),
	};
	static const uint8_t moves[] = {CFA_ADVANCE | 4,
					CFA_OFFSET,
					16,
					CFA_SAVED_AT | 16,
					2,
					CFA_SAVED_AT | 30,
					1,
					CFA_ADVANCE | 16,
					CFA_OFFSET,
					0,
					CFA_RESTORE | 16,
					CFA_RESTORE | 30};

	put_bytes(stub, code, sizeof(code));
	put_bytes(stub + RESUME_AT, addresses, sizeof(addresses));
	write_unwind_rules(patched, stub,
			   &(struct stub_shape){DWARF_SP, RETURN_COLUMN, moves, sizeof(moves)});
	__builtin___clear_cache((char *)stub, (char *)stub + sizeof(code));
}

void site_write(unsigned char *site, const unsigned char *stub, int step)
{
	__atomic_store_n((uint32_t *)site, stub ? branch_between(site, stub) : NOP,
			 __ATOMIC_RELEASE);
	__builtin___clear_cache((char *)site, (char *)site + PATCH_BYTES);
}

unsigned char *empty_function_body(unsigned char *function, const void *hook)
{
	unsigned char *body = function + (*(uint32_t *)function == BRANCH_TARGET ? PATCH_BYTES : 0);

	return *(uint32_t *)body == RETURN &&
			       __builtin_labs((const unsigned char *)hook - body) < JUMP_REACH_BYTES
		       ? body
		       : NULL;
}

void write_jump(unsigned char *at, const void *destination)
{
	site_write(at, destination, 0);
}

bool site_is_redirected(const unsigned char *site, const unsigned char *stub)
{
	return *(const uint32_t *)site == branch_between(site, stub);
}
