#include "process/unwinder.h"

#include <elfutils/libdwfl.h>
#include <fcntl.h>
#include <inttypes.h>
#include <string.h>
#include <unistd.h>

#include "base/text.h"
#include "code/code_map.h"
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

struct walk {
	const struct mapped_process *process;
	const struct stack_copy *copy;
	struct unwound_stack *stack;
	bool has_run_out;
	uint64_t registers[ARM64_PC + 1];
};

static int give_elf(Dwfl_Module *module, void **file, const char *name, Dwarf_Addr start,
		    char **path, Elf **elf)
{
	const struct elf_file *own = ((struct binary *)*file)->code.file;

	/* This takes another reference to it. */
	*elf = elf_begin(own->fd, ELF_C_READ, own->elf);
	return -1;
}

static int give_no_debug_file(Dwfl_Module *module, void **file, const char *name, Dwarf_Addr start,
			      const char *path, const char *link, GElf_Word checksum,
			      char **debug_path)
{
	return -1;
}

static pid_t give_thread(Dwfl *session, void *walk, void **thread)
{
	return TAKE_LEAVING(*thread, walk) ? 0 : 1;
}

static bool give_word(Dwfl *session, Dwarf_Addr address, Dwarf_Word *word, void *context)
{
	struct walk *walk = context;
	uint64_t offset = address - walk->copy->address;

	if (offset >= walk->copy->size || offset + sizeof(*word) > walk->copy->size) {
		walk->has_run_out = true;
		return false;
	}
	memcpy(word, walk->copy->bytes + offset, sizeof(*word));
	return true;
}

static bool give_registers(Dwfl_Thread *thread, void *context)
{
	const uint64_t *registers = ((const struct walk *)context)->registers;

#ifdef __aarch64__
	dwfl_thread_state_register_pc(thread, registers[ARM64_PC]);
	return dwfl_thread_state_registers(thread, 0, ARM64_SP + 1, registers);
#else
	static const uint8_t in_dwarf_order[] = {
		X86_RAX, X86_RDX, X86_RCX, X86_RBX, X86_RSI, X86_RDI, X86_RBP, X86_RSP, X86_R8,
		X86_R9,	 X86_R10, X86_R11, X86_R12, X86_R13, X86_R14, X86_R15, X86_RIP};
	Dwarf_Word words[COUNT_OF(in_dwarf_order)];

	for (size_t i = 0; i < COUNT_OF(words); i++)
		words[i] = registers[in_dwarf_order[i]];
	return dwfl_thread_state_registers(thread, 0, COUNT_OF(words), words);
#endif
}

static uint64_t start_of(const struct code_mapping *mapping)
{
	return mapping->bias + elf_lowest_address(mapping->file->code.file);
}

static const struct code_mapping *code_mapping_at(const struct mapped_process *process,
						  uint64_t address)
{
	VEC_FOR (mapping, process->mappings)
		if (address >= start_of(mapping) && address < mapping->end)
			return mapping;
	return NULL;
}

/* A scope in C ends in a function of no-ops and a return, which has no unwind table. */
static void leave_end_of_scope(struct walk *walk)
{
#ifdef __aarch64__
	static const char ending[] = "\x1f\x20\x03\xd5\xc0\x03\x5f\xd6";
	uint64_t *counter = &walk->registers[ARM64_PC];
	unsigned char code[12];
#else
	static const char ending[] = "\x0f\x1f\x44\x00\x00\xc3";
	uint64_t *counter = &walk->registers[X86_RIP];
	unsigned char code[17];
#endif
	const struct code_mapping *mapping = code_mapping_at(walk->process, *counter);

	if (!mapping)
		return;

	struct code_map map = {.file = mapping->file->code.file,
			       .unwind_rules = dwarf_getcfi_elf(mapping->file->code.file->elf)};
	uint64_t offset;

	bool is_end_of_scope =
		code_map_frame_at(&map, *counter - mapping->bias) == SHAPE_UNKNOWN &&
		elf_file_offset(map.file, *counter - mapping->bias, PF_X, &offset) &&
		pread(map.file->fd, code, sizeof(code), (off_t)offset) == sizeof(code) &&
		memmem(code, sizeof(code), ending, sizeof(ending) - 1);

	dwarf_cfi_end(map.unwind_rules);
	if (!is_end_of_scope)
		return;
#ifdef __aarch64__
	*counter = walk->registers[ARM64_X30];
#else
	give_word(NULL, walk->registers[X86_RSP], counter, walk);
	walk->registers[X86_RSP] += sizeof(*counter);
#endif
	--*counter;
}

static int take_frame(Dwfl_Frame *state, void *context)
{
	struct walk *walk = context;
	Dwarf_Addr address;
	bool is_exact;

	if (!dwfl_frame_pc(state, &address, &is_exact) || walk->stack->frames.count == MAX_FRAMES)
		return DWARF_CB_ABORT;

	struct unwound_frame *frame = VEC_ADD(walk->stack->frames);

	/* A return address may lie in the next line, or the next function. */
	frame->address = address - !is_exact;

	const struct code_mapping *mapping = code_mapping_at(walk->process, frame->address);

	if (mapping) {
		*frame = (struct unwound_frame){mapping->file, frame->address - mapping->bias};
		binary_begin_reading(frame->file, -1, -1);
	}
	return frame->file ? DWARF_CB_OK : DWARF_CB_ABORT;
}

void unwinder_unwind(struct unwinder *unwinder, pid_t pid, const struct stack_copy *copy,
		     struct unwound_stack *stack)
{
	static const Dwfl_Callbacks file_callbacks = {.find_elf = give_elf,
						      .find_debuginfo = give_no_debug_file};
	static const Dwfl_Thread_Callbacks thread_callbacks = {
		.next_thread = give_thread,
		.memory_read = give_word,
		.set_initial_registers = give_registers,
	};

	unwinder_look_at(unwinder, pid);

	struct walk walk = {.process = &unwinder->processes.items[index_of(unwinder, pid)],
			    .copy = copy,
			    .stack = stack};
	Dwfl *session = checked(dwfl_begin(&file_callbacks));

	memcpy(walk.registers, copy->registers, sizeof(walk.registers));
	leave_end_of_scope(&walk);
	VEC_FOR (mapping, walk.process->mappings) {
		Dwfl_Module *module = dwfl_report_module(session, mapping->file->path,
							 start_of(mapping), mapping->end);
		void **file;

		if (module && dwfl_module_info(module, &file, NULL, NULL, NULL, NULL, NULL, NULL))
			*file = mapping->file;
	}
	stack->is_cut =
		dwfl_report_end(session, NULL, NULL) != 0 || walk.process->mappings.count == 0 ||
		!dwfl_attach_state(session, walk.process->mappings.items->file->code.file->elf, 1,
				   &thread_callbacks, &walk) ||
		dwfl_getthread_frames(session, 1, take_frame, &walk) != 0 || walk.has_run_out;
	dwfl_end(session);
}

void unwound_stack_describe(const struct unwound_stack *stack, string_list *texts)
{
	VEC_FOR (frame, stack->frames) {
		struct binary *file = frame->file;
		struct symbol *symbol =
			file ? symbol_table_find(binary_symbols(file), frame->address) : NULL;
		char *place CLEANUP(free) = format_string(
			"%s+0x%" PRIx64, file ? path_basename(file->path) : "???", frame->address);

		debug_info_describe(file ? binary_debug_info(file) : &(struct debug_info){0},
				    frame->address, symbol ? symbol_name(symbol) : place, texts);
	}
}

void unwound_stack_free(struct unwound_stack *stack)
{
	VEC_FOR (frame, stack->frames)
		if (frame->file)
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
