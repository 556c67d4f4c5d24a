#include "session/span_presence.h"

#include <string.h>

#include "code/system_calls.h"
#include "code/unwind_table.h"
#include "plan/span_code.h"

enum { ENTRY_BYTES = 64 };

struct stack_file {
	/* 0 if it cannot be read. */
	uint64_t id;
	bool is_libc;
	/* Where threads begin. */
	VEC(struct code_part) roots;
};

static bool note_clone(void *file, const char *name, const GElf_Sym *symbol)
{
	if (strcmp(name, "__clone") == 0 || strcmp(name, "__clone3") == 0)
		*VEC_ADD(((struct stack_file *)file)->roots) =
			(struct code_part){symbol->st_value, symbol->st_value + symbol->st_size};
	return true;
}

static void read_file(struct stack_file *file, const struct elf_file *elf, const char *path)
{
	char *interpreter CLEANUP(free) = elf_interpreter(elf);

	file->id = code_file_id(elf);
	file->is_libc = is_c_library(path);
	*VEC_ADD(file->roots) =
		(struct code_part){elf->header.e_entry, elf->header.e_entry + ENTRY_BYTES};
	if (!interpreter && elf_is_executable(elf))
		elf_each_symbol(elf, note_clone, file);
}

/* It lasts until the next call. */
static const struct stack_file *file_of(struct span_presence *presence, packed_frame frame)
{
	struct module *module = module_at(presence->modules, frame_file(frame));
	struct stack_file *file = VEC_REACH(presence->files, module ? module->number : 0);

	if (!file->id && module && module_binary(presence->modules, module))
		read_file(file, module->names.binary->code.file, module->path);
	return file;
}

uint64_t file_id_of_frame(struct span_presence *presence, packed_frame frame)
{
	return file_of(presence, frame)->id;
}

/*
 * As opposed to a stack that is cut short, and to a coroutine's, which may run for the call. That
 * has one frame of libc at most, where a thread has clone and its caller.
 */
static bool is_whole_thread(struct span_presence *presence, const packed_frame *frames,
			    size_t count)
{
	if (count < 2)
		return false;

	const struct stack_file *root = file_of(presence, frames[count - 1]);

	VEC_FOR (part, root->roots)
		if (frame_address(frames[count - 1]) - part->start < part->end - part->start)
			return true;
	return root->is_libc && frame_file(frames[count - 2]) == frame_file(frames[count - 1]);
}

enum presence span_presence_in(struct span_presence *presence, uint32_t span,
			       const packed_frame *frames, size_t count)
{
	const struct span *own =
		span < presence->spans->spans.count ? &presence->spans->spans.items[span] : NULL;
	bool has_unread_file = false;

	if (!own || !span_is_scoped(own))
		return SPAN_IS_PRESENT;
	for (size_t i = 0; i < count; i++) {
		uint64_t file_id = file_id_of_frame(presence, frames[i]);

		if (span_code_holds(own, file_id, frame_address(frames[i])))
			return SPAN_IS_PRESENT;
		has_unread_file |=
			!file_id && frames[i] != FRAME_IN_KERNEL && frames[i] != FRAME_IN_AGENT;
	}
	return !has_unread_file && is_whole_thread(presence, frames, count) ? SPAN_IS_ABSENT
									    : SPAN_IS_UNSEEN;
}

void span_presence_free(struct span_presence *presence)
{
	VEC_FOR (file, presence->files)
		VEC_FREE(file->roots);
	VEC_FREE(presence->files);
}
