#include "process/remote/signal_frames.h"

#include <sys/uio.h>

/* A word that every frame has, and how many words before it the registers lie. */
#ifdef __x86_64__
/* The segments of 64-bit code. */
#define MARK 0x002b000000000033U
enum { ADDRESS_AT = 2, STACK_POINTER_AT = 3, RESULT_AT = 5 };
#else
/* The head of the floating-point registers. */
#define MARK 0x0000021046508001U
enum { ADDRESS_AT = 3, STACK_POINTER_AT = 4, RESULT_AT = 35 };
#endif

/* A handler is taken to use no more stack than this. */
enum { SCANNED_WORDS = 8192, MOST_STACKS = 4 };

/* Returns the stack pointer of a frame that leads to another stack, or 0. */
static uint64_t scan_stack(pid_t tid, uint64_t start, struct signal_frames *frames)
{
	static uint64_t words[SCANNED_WORDS];
	ssize_t size = process_vm_readv(tid, &(struct iovec){words, sizeof(words)}, 1,
					&(struct iovec){(void *)start, sizeof(words)}, 1, 0);
	uint64_t elsewhere = 0;

	for (ssize_t i = RESULT_AT; i < size / (ssize_t)sizeof(*words); i++) {
		if (words[i] != MARK || frames->count == COUNT_OF(frames->items))
			continue;
		frames->items[frames->count++] = (struct signal_frame){
			words[i - ADDRESS_AT], start + (size_t)(i - ADDRESS_AT) * sizeof(*words),
			words[i - RESULT_AT]};
		if (words[i - STACK_POINTER_AT] - start >= (size_t)size)
			elsewhere = words[i - STACK_POINTER_AT];
	}
	return elsewhere;
}

void find_signal_frames(pid_t tid, uint64_t stack_pointer, struct signal_frames *frames)
{
	frames->count = 0;
	for (int stacks = 0; stack_pointer && stacks < MOST_STACKS; stacks++)
		stack_pointer = scan_stack(tid, stack_pointer & -sizeof(uint64_t), frames);
}
