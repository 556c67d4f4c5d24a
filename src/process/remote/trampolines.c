#include "process/remote/trampolines.h"

#include <string.h>

#include "process/remote/cave.h"

enum { RED_ZONE_BYTES = 128, STACK_ALIGNMENT = 16 };

_Static_assert(offsetof(struct trampoline_frame, return_address) == 56 &&
		       offsetof(struct trampoline_frame, number) == 72,
	       "the code below");

extern const unsigned char adding_trampoline[TRAMPOLINE_BYTES], awaiting_trampoline[];

/* clang-format off */
__asm__(".pushsection .rodata\n"
	".balign 4\n"
#ifdef __x86_64__
	/* A system call leaves the flags in %r11, and may change %rcx. */
	"adding_trampoline:\n"
	"	syscall; pop %rcx; jrcxz 2f\n"
	"	test %rax, %rax; jns 1f; xor %eax, %eax\n"
	"1:	add %rcx, %rax\n"
	"2:	push %r11; popf\n"
	"	pop %rdi; pop %rsi; pop %rdx; pop %r10; pop %r8; pop %r9; pop %rcx; pop %rsp; jmp *%rcx\n"
	"awaiting_trampoline:\n"
	"	syscall; pop %rcx; test %rax, %rax; cmovz %rcx, %rax; jle 2b\n"
	"	mov 64(%rsp), %rax; subq $2, 48(%rsp); jmp 2b\n"
#else
	/* The way back takes x16 and x17, which no call of a function keeps either. */
	"adding_trampoline:\n"
	"	svc 0; ldr x17, [sp]; cbz x17, 1f\n"
	"	bic x0, x0, x0, asr 63; add x0, x0, x17\n"
	"1:	ldr x17, [sp, 56]\n"
	"2:	ldp x1, x2, [sp, 16]; ldp x3, x4, [sp, 32]; ldr x5, [sp, 48]; ldp x16, x8, [sp, 64]\n"
	"	mov sp, x16; ret x17\n"
	"awaiting_trampoline:\n"
	"	svc 0; tbnz x0, 63, 1b; cbnz x0, 3f; ldr x0, [sp]; b 1b\n"
	"3:	ldr x0, [sp, 8]; ldr x17, [sp, 56]; sub x17, x17, 4; b 2b\n"
#endif
	".org adding_trampoline + 96\n"
	".popsection\n");
/* clang-format on */

_Static_assert(TRAMPOLINE_BYTES == 96, "the .org above");

static uint64_t address_of_trampoline(const struct remote *remote, enum trampoline_kind kind)
{
	return remote->trampolines + (kind == TRAMPOLINE_AWAITS
					      ? (uint64_t)(awaiting_trampoline - adding_trampoline)
					      : 0);
}

bool substitute_begin(struct substitute *substitute, struct remote *remote, const registers *values,
		      const struct system_call *own, size_t piece_count)
{
	struct trampoline_frame *frame = &substitute->frame;

	remote->trampolines =
		remote->trampolines ?: find_room_for_trampolines(remote, adding_trampoline);
	if (!remote->trampolines || piece_count > MOST_PIECES)
		return false;
	substitute->size =
		offsetof(struct trampoline_frame, pieces) + piece_count * sizeof(*frame->pieces);
	/* The pieces only become fewer, so the frame can stay where it is. */
	if (address_of_call(values) == address_of_trampoline(remote, TRAMPOLINE_ADDS)) {
		substitute->address = STACK_POINTER_OF(*values);
		return remote_read(remote, substitute->address, frame,
				   offsetof(struct trampoline_frame, pieces));
	}
	*frame = (struct trampoline_frame){
		.return_address = address_of_call(values) + SYSTEM_CALL_BYTES,
		.stack_pointer = STACK_POINTER_OF(*values),
		.number = own->number,
	};
	memcpy(frame->arguments, own->arguments, sizeof(frame->arguments));
	substitute->address = (frame->stack_pointer - RED_ZONE_BYTES - substitute->size) &
			      -(uint64_t)STACK_ALIGNMENT;
	return true;
}

bool substitute_make(const struct substitute *substitute, struct remote *remote, pid_t tid,
		     registers *values, enum trampoline_kind kind, const struct system_call *call)
{
	/* Unlike remote_write, this fails on a stack's guard page. */
	if (process_vm_writev(tid, &(struct iovec){(void *)&substitute->frame, substitute->size}, 1,
			      &(struct iovec){(void *)substitute->address, substitute->size}, 1,
			      0) != (ssize_t)substitute->size ||
	    !remote_write(remote, remote->trampolines, adding_trampoline, TRAMPOLINE_BYTES))
		return false;
	STACK_POINTER_OF(*values) = substitute->address;
	repeat_call(values, address_of_trampoline(remote, kind), call);
	return true;
}
