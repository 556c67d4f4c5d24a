#include "engine/sampler/blocked_stack.h"

#include <errno.h>
#include <string.h>
#include <sys/uio.h>

#include "base/files.h"
#include "process/proc.h"

static uint64_t cut_last_number(char *line)
{
	char *space = strrchr(line, ' ');

	if (!space)
		return 0;
	*space = '\0';
	return strtoull(space + 1, NULL, 16);
}

ssize_t read_stack_memory(pid_t tid, uint64_t address, char room[BLOCKED_STACK_BYTES])
{
	return process_vm_readv(tid, &(struct iovec){room, BLOCKED_STACK_BYTES}, 1,
				&(struct iovec){(void *)address, BLOCKED_STACK_BYTES}, 1, 0);
}

int read_blocked_stack(pid_t tid, char room[BLOCKED_STACK_BYTES], struct unwind_state *state,
		       struct stack_memory *stack)
{
	/* "running", or a line that ends in the stack pointer and the program counter. */
	char line[256];

	if (read_small_file(proc_path(tid, "syscall").text, line, sizeof(line)) < 0)
		return errno;
	*state = (struct unwind_state){.known = UINT64_C(1) << FRAME_SP | UINT64_C(1) << FRAME_PC};
	state->registers[FRAME_PC] = cut_last_number(line);
	state->registers[FRAME_SP] = cut_last_number(line);
	if (!state->registers[FRAME_SP])
		return EAGAIN;

	uint64_t address = state->registers[FRAME_SP];
	ssize_t size = read_stack_memory(tid, address, room);

	*stack = (struct stack_memory){address, room, (size_t)size};
	return size < 0 ? errno : 0;
}
