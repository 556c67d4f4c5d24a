/*
 * A site branches to its stub, which frees two registers and calls the trampoline with its patched
 * site. The trampoline saves the integer registers in the order of site.h, and the flags.
 */
#include "agent/machine/stub.h"

#include <string.h>

void site_trampoline(void);

/* clang-format off */
ASSEMBLY_FUNCTION("site_trampoline",
	"	.cfi_undefined x30\n"
	"	sub sp, sp, 272\n"
	"	.irp n, 0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15, 17, 18, 19, 20, 21, 22, 23, 24, 25, 26, 27, 28, 29\n"
	"	str x\\n, [sp, 8 * \\n]\n"
	"	.endr\n"
	"	ldp x0, x1, [sp, 272]\n"
	"	str x0, [sp, 8 * 16]\n"
	"	str x1, [sp, 8 * 30]\n"
	"	mrs x0, nzcv\n"
	"	stp x0, x30, [sp, 256]\n"
	"	mov x0, x16\n"
	"	mov x1, sp\n"
	"	ldr x2, [x0]\n"
	"	blr x2\n"
	"	ldp x0, x30, [sp, 256]\n"
	"	msr nzcv, x0\n"
	"	.irp n, 0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15, 17, 18\n"
	"	ldr x\\n, [sp, 8 * \\n]\n"
	"	.endr\n"
	"	add sp, sp, 272\n"
	"	ret\n");
/* clang-format on */

enum { RETURN_AT = 20, SITE_AT = 32, TRAMPOLINE_AT = 40 };

static uint32_t load_literal(uint32_t number, uint32_t distance)
{
	return 0x58000000 | distance / 4 << 5 | number;
}

bool site_is_unpatched(const unsigned char *site)
{
	return memcmp(site, "\x1f\x20\x03\xd5", PATCH_BYTES) == 0;
}

void stub_write(unsigned char *stub, const unsigned char *site, const struct patched_site *patched)
{
	const uintptr_t addresses[] = {(uintptr_t)patched, (uintptr_t)site_trampoline};
	const uint32_t code[] = {
		0xa9bf7bf0, /* stp x16, x30, [sp, -16]! */
		load_literal(16, SITE_AT - 4),
		load_literal(30, TRAMPOLINE_AT - 8),
		0xd63f03c0, /* blr x30 */
		0xa8c17bf0, /* ldp x16, x30, [sp], 16 */
		branch_between(stub + RETURN_AT, site + PATCH_BYTES),
	};

	memcpy(stub, code, sizeof(code));
	memcpy(stub + SITE_AT, addresses, sizeof(addresses));
	__builtin___clear_cache((char *)stub, (char *)stub + sizeof(code));
}

void site_redirect(unsigned char *site, const unsigned char *stub)
{
	__atomic_store_n((uint32_t *)site, branch_between(site, stub), __ATOMIC_RELEASE);
	__builtin___clear_cache((char *)site, (char *)site + PATCH_BYTES);
}

bool site_is_redirected(const unsigned char *site, const unsigned char *stub)
{
	return *(const uint32_t *)site == branch_between(site, stub);
}
