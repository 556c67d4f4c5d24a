#include "process/remote/trampolines.h"

#include <string.h>

#include "code/stack_walk.h"
#include "core/machine.h"
#include "process/remote/cave.h"

enum { STACK_ALIGNMENT = 16 };

_Static_assert(offsetof(struct trampoline_frame, return_address) == 56 &&
		       offsetof(struct trampoline_frame, number) == 72 &&
		       offsetof(struct trampoline_frame, polled) == 136,
	       "the code below");
_Static_assert(offsetof(struct trampoline_frame, return_address) == TRAMPOLINE_RETURN_AT &&
		       offsetof(struct trampoline_frame, stack_pointer) == TRAMPOLINE_RETURN_AT + 8,
	       "the walk of a stack");

extern const unsigned char adding_trampoline[TRAMPOLINE_BYTES], awaiting_trampoline[],
	awaiting_and_adding_trampoline[];

/* clang-format off */
__asm__(".pushsection .rodata\n"
	".balign 4\n"
#ifdef __x86_64__
	/* A system call leaves the flags in %r11, and may change %rcx. */
	"adding_trampoline:\n"
	"	syscall\n"
	"0:	pop %rcx; jrcxz 2f\n"
	"	test %rax, %rax; jns 1f; xor %eax, %eax\n"
	"1:	add %rcx, %rax\n"
	"2:	push %r11; popf\n"
	"	pop %rdi; pop %rsi; pop %rdx; pop %r10; pop %r8; pop %r9; pop %rcx; pop %rsp; jmp *%rcx\n"
	"awaiting_trampoline:\n"
	"	syscall; pop %rcx; test %rax, %rax; cmovz %rcx, %rax; jle 2b\n"
	"	mov 64(%rsp), %rax; subq $2, 48(%rsp); jmp 2b\n"
	"awaiting_and_adding_trampoline:\n"
	"	syscall; test %rax, %rax; jle 0b\n"
	"	xor %eax, %eax; movzwl 142(%rsp), %ecx; test %ecx, 144(%rsp); jnz 0b\n"
	"	push %r11; popf; lea 80(%rsp), %rcx; mov (%rcx), %rax\n"
	"	mov 8(%rcx), %rdi; mov 16(%rcx), %rsi; mov 24(%rcx), %rdx\n"
	"	mov 32(%rcx), %r10; mov 40(%rcx), %r8; mov 48(%rcx), %r9; jmp adding_trampoline\n"
#else
	/* The way back takes x16 and x17: see leaves_scratch_registers. */
	"adding_trampoline:\n"
	"	svc 0\n"
	"0:	ldr x17, [sp]; cbz x17, 1f\n"
	"	bic x0, x0, x0, asr 63; add x0, x0, x17\n"
	"1:	ldr x17, [sp, 56]\n"
	"2:	ldp x1, x2, [sp, 16]; ldp x3, x4, [sp, 32]; ldr x5, [sp, 48]; ldp x16, x8, [sp, 64]\n"
	"	mov sp, x16; ret x17\n"
	"awaiting_trampoline:\n"
	"	svc 0; tbnz x0, 63, 1b; cbnz x0, 3f; ldr x0, [sp]; b 1b\n"
	"3:	ldr x0, [sp, 8]; ldr x17, [sp, 56]; sub x17, x17, 4; b 2b\n"
	"awaiting_and_adding_trampoline:\n"
	"	svc 0; tbnz x0, 63, 0b; cbz x0, 0b\n"
	"	mov x0, 0; ldrh w16, [sp, 142]; ldr x17, [sp, 144]; and x16, x16, x17; cbnz x16, 0b\n"
	"	ldp x8, x0, [sp, 80]; ldp x1, x2, [sp, 96]; ldp x3, x4, [sp, 112]; ldr x5, [sp, 128]\n"
	"	b adding_trampoline\n"
#endif
	".org adding_trampoline + 160\n"
	".popsection\n");
/* clang-format on */

_Static_assert(TRAMPOLINE_BYTES == 160, "the .org above");

static uint64_t address_of_trampoline(const struct remote *remote, enum trampoline_kind kind)
{
	const unsigned char *const starts[] = {adding_trampoline, awaiting_trampoline,
					       awaiting_and_adding_trampoline};

	return remote->trampolines + ((uintptr_t)starts[kind] - (uintptr_t)adding_trampoline);
}

/* On arm64: a return or a call soon follows, as in any wrapper, and neither keeps x16 and x17. */
static bool leaves_scratch_registers(const struct remote *remote, uint64_t address)
{
	uint32_t words[16] = {0};

	remote_read(remote, address, words, sizeof(words));
	for (size_t i = 0; i < COUNT_OF(words); i++)
		if (words[i] == 0xd65f03c0 || words[i] >> 26 == 0x25)
			return true;
	return false;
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
	if (IS_ARM64 && !leaves_scratch_registers(remote, address_of_call(values)))
		return false;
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

bool write_to_stack(pid_t tid, uint64_t address, const void *bytes, size_t size)
{
	return process_vm_writev(tid, &(struct iovec){(void *)bytes, size}, 1,
				 &(struct iovec){(void *)address, size}, 1, 0) == (ssize_t)size;
}

bool read_substitutes_argument(const struct remote *remote, const registers *values,
			       uint64_t *first)
{
	unsigned char code[TRAMPOLINE_BYTES];

	return remote_read(remote, ADDRESS_OF(*values) - SYSTEM_CALL_BYTES, code, sizeof(code)) &&
	       memcmp(code, adding_trampoline, sizeof(code)) == 0 &&
	       remote_read(remote,
			   STACK_POINTER_OF(*values) +
				   offsetof(struct trampoline_frame, next.arguments),
			   first, sizeof(*first));
}

bool substitute_make(struct substitute *substitute, struct remote *remote, pid_t tid,
		     registers *values, enum trampoline_kind kind, const struct system_call *call)
{
	if (kind == TRAMPOLINE_ADDS)
		substitute->frame.next = *call;
	if (!write_to_stack(tid, substitute->address, &substitute->frame, substitute->size) ||
	    !remote_write(remote, remote->trampolines, adding_trampoline, TRAMPOLINE_BYTES))
		return false;
	STACK_POINTER_OF(*values) = substitute->address;
	repeat_call(values, address_of_trampoline(remote, kind), call);
	return true;
}
