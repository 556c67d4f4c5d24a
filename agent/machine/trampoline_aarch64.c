#include "agent/machine/stub.h"

/*
 * A stub calls this with its hook in x16. It saves the integer registers in the order of site.h,
 * the hook and the flags. Its unwind rules skip the stub: the return address is the hook's, plus
 * one. It passes for a signal frame, so that libgcc can tell a leaf function from its caller.
 */
/* clang-format off */
ASSEMBLY_FUNCTION("site_trampoline",
	"	.cfi_signal_frame\n"
	"	.cfi_return_column " TEXT_OF(DWARF_RETURN_COLUMN) "\n"
	"	.cfi_def_cfa_offset 16\n	.cfi_offset x16, -16\n	.cfi_offset x30, -8\n"
	/* val_expression: breg16 8; deref; plus_uconst 1 */
	"	.cfi_escape 0x16, " TEXT_OF(DWARF_RETURN_COLUMN) ", 5, 0x80, 8, 0x06, 0x23, 1\n"
	"	sub sp, sp, 272\n"
	"	.cfi_adjust_cfa_offset 272\n"
	"	.irp n, 0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15, 17, 18, 19, 20, 21, 22, 23, 24, 25, 26, 27, 28, 29\n"
	"	str x\\n, [sp, 8 * \\n]\n"
	"	.endr\n"
	"	ldp x0, x1, [sp, 272]\n"
	"	str x0, [sp, 8 * 16]\n"
	"	stp x1, x16, [sp, 8 * 30]\n"
	"	mrs x0, nzcv\n"
	"	stp x0, x30, [sp, 256]\n"
	"	.cfi_remember_state\n"
	/* val_expression: breg31 248; deref; plus_uconst 8; deref; plus_uconst 1 */
	"	.cfi_escape 0x16, " TEXT_OF(DWARF_RETURN_COLUMN) ", 9, 0x8f, 0xf8, 1, 0x06, 0x23, 8, 0x06, 0x23, 1\n"
	"	mov x0, x16\n"
	"	mov x1, sp\n"
	"	ldr x2, [x0]\n"
	"	blr x2\n"
	"	ldp x0, x30, [sp, 256]\n"
	"	ldr x16, [sp, 8 * 31]\n"
	"	.cfi_restore_state\n"
	"	msr nzcv, x0\n"
	"	.irp n, 0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15, 17, 18\n"
	"	ldr x\\n, [sp, 8 * \\n]\n"
	"	.endr\n"
	"	add sp, sp, 272\n"
	"	.cfi_adjust_cfa_offset -272\n"
	"	ret\n");
/* clang-format on */
