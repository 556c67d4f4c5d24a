#include "process/unwinder.h"

#include <fcntl.h>
#include <inttypes.h>
#include <string.h>
#include <unistd.h>

#include "base/text.h"
#include "code/stack_walk.h"
#include "core/site.h"
#include "process/maps.h"
#include "process/proc.h"
#include "process/target_files.h"

enum { MAX_FRAMES = 128 };

struct code_mapping {
	struct binary *file;
	/* What to add to an address of the file. */
	uint64_t bias;
	uint64_t end;
};

struct mapped_process {
	pid_t pid;
	bool is_gone;
	VEC(struct code_mapping) mappings;
};

static void add_mapping(struct target *target, struct mapped_process *process, int root_fd,
			const struct mapped_file *mapped)
{
	int fd CLEANUP(close) = proc_open_mapped(process->pid, mapped);
	struct stat status;
	struct error ignored;
	uint64_t address;

	if (fstat(fd, &status) != 0)
		return;

	struct binary *file = binary_cache_find(&target->cache, &status)
				      ?: target_read_file(target, fcntl(fd, F_DUPFD_CLOEXEC, 0),
							  mapped->path, process->pid, &ignored);

	if (!file || !binary_begin_reading(file, fd, root_fd))
		return;
	if (elf_code_address(file->code.file, mapped->file_offset, &address))
		*VEC_ADD(process->mappings) =
			(struct code_mapping){file, mapped->start - address, mapped->end};
	else
		binary_end_reading(file);
}

static void drop_mappings(struct mapped_process *process)
{
	VEC_FOR (mapping, process->mappings)
		binary_end_reading(mapping->file);
	VEC_FREE(process->mappings);
}

static size_t index_of(const struct unwinder *unwinder, pid_t pid)
{
	return VEC_LOWER_BOUND(process, unwinder->processes, process->pid < pid);
}

bool unwinder_knows(const struct unwinder *unwinder, pid_t pid)
{
	size_t at = index_of(unwinder, pid);

	return at < unwinder->processes.count && unwinder->processes.items[at].pid == pid;
}

void unwinder_look_at(struct unwinder *unwinder, pid_t pid)
{
	mapped_file_list files CLEANUP_IN_PLACE(mapped_file_list_free) = {0};
	struct mapped_process now = {.pid = pid};
	int root_fd CLEANUP(close) = proc_open_root(pid);

	if (!unwinder_knows(unwinder, pid))
		VEC_INSERT(unwinder->processes, index_of(unwinder, pid))->pid = pid;
	proc_mapped_files(pid, &files);
	VEC_FOR (mapped, files)
		if (mapped->code.count)
			add_mapping(unwinder->target, &now, root_fd, mapped);

	struct mapped_process *process = &unwinder->processes.items[index_of(unwinder, pid)];
	/* A process that ended meanwhile has shown only a part, or nothing. */
	bool is_whole = now.mappings.count > 0 && proc_has_memory(pid);

	drop_mappings(is_whole ? process : &now);
	if (is_whole)
		*process = now;
}

static struct unwind_state state_of(const uint64_t *registers)
{
	struct unwind_state state = {.known = ALL_FRAME_REGISTERS};
#ifdef __aarch64__
	memcpy(state.registers, registers, sizeof(state.registers));
#else
	static const uint8_t in_dwarf_order[] = {
		X86_RAX, X86_RDX, X86_RCX, X86_RBX, X86_RSI, X86_RDI, X86_RBP, X86_RSP, X86_R8,
		X86_R9,	 X86_R10, X86_R11, X86_R12, X86_R13, X86_R14, X86_R15, X86_RIP};

	for (size_t i = 0; i < FRAME_REGISTERS; i++)
		state.registers[i] = registers[in_dwarf_order[i]];
#endif
	return state;
}

void unwinder_unwind(struct unwinder *unwinder, pid_t pid, const struct stack_copy *copy,
		     struct unwound_stack *stack)
{
	unwinder_look_at(unwinder, pid);

	const struct mapped_process *process = &unwinder->processes.items[index_of(unwinder, pid)];
	struct frame_rules *rules CLEANUP(free) = allocate(process->mappings.count, sizeof(*rules));
	code_ranges ranges = {0};
	packed_frames frames = {0};

	for (uint32_t i = 0; i < process->mappings.count; i++) {
		const struct code_mapping *mapping = &process->mappings.items[i];

		rules[i] = (struct frame_rules){.file = mapping->file->code.file,
						.path = mapping->file->path,
						.root_fd = mapping->file->code.root_fd};
		code_ranges_add(&ranges, (struct mapped_code){
						 mapping->bias + elf_lowest_address(rules[i].file),
						 mapping->end, mapping->bias, i + 1, &rules[i]});
	}
	stack->is_cut = !walk_stack(&ranges, state_of(copy->registers),
				    &(struct stack_memory){copy->address, copy->bytes, copy->size},
				    &frames) ||
			frames.count > MAX_FRAMES;
	for (size_t i = 0; i < frames.count && i < MAX_FRAMES; i++) {
		struct binary *file = process->mappings.items[frame_file(frames.items[i]) - 1].file;

		binary_begin_reading(file, -1, -1);
		*VEC_ADD(stack->frames) =
			(struct unwound_frame){file, frame_address(frames.items[i])};
	}
	for (size_t i = 0; i < process->mappings.count; i++)
		frame_rules_free(&rules[i]);
	VEC_FREE(ranges);
	VEC_FREE(frames);
}

void unwound_stack_describe(const struct unwound_stack *stack, string_list *texts)
{
	VEC_FOR (frame, stack->frames) {
		struct binary *file = frame->file;
		struct symbol *symbol = symbol_table_find(binary_symbols(file), frame->address);
		char *place CLEANUP(free) =
			format_string("%s+0x%" PRIx64, path_basename(file->path), frame->address);

		debug_info_describe(binary_debug_info(file), frame->address, true,
				    symbol ? symbol_name(symbol) : place, texts);
	}
}

void unwound_stack_free(struct unwound_stack *stack)
{
	VEC_FOR (frame, stack->frames)
		binary_end_reading(frame->file);
	VEC_FREE(stack->frames);
}

void unwinder_prune(struct unwinder *unwinder)
{
	for (size_t i = unwinder->processes.count; i-- > 0;) {
		struct mapped_process *process = &unwinder->processes.items[i];

		if (process->is_gone) {
			drop_mappings(process);
			VEC_REMOVE(unwinder->processes, i);
		} else {
			process->is_gone = !proc_is_alive(process->pid);
		}
	}
}

void unwinder_free(struct unwinder *unwinder)
{
	VEC_FOR (process, unwinder->processes)
		drop_mappings(process);
	VEC_FREE(unwinder->processes);
}
