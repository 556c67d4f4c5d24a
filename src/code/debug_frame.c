#include "code/debug_frame.h"

#include <string.h>

#include "elf/debug_file.h"

/* A function that the linker dropped keeps its entry, at 0, from where it may cover real code. */
static void list_functions(unwind_table *functions, struct debug_bytes table,
			   const struct elf_file *file)
{
	struct sections sections CLEANUP_IN_PLACE(sections_free);
	Elf_Data data = {.d_buf = table.at, .d_size = table.size};
	Dwarf_CFI_Entry entry;

	sections_read(&sections, file);
	for (Dwarf_Off at = 0, next;
	     dwarf_next_cfi(file->header.e_ident, &data, false, at, &next, &entry) == 0;
	     at = next) {
		uint64_t start_and_size[2];

		if (dwarf_cfi_cie_p(&entry) ||
		    entry.fde.end - entry.fde.start < (ptrdiff_t)sizeof(start_and_size))
			continue;
		memcpy(start_and_size, entry.fde.start, sizeof(start_and_size));

		const struct section *home = section_at(&sections, *start_and_size);

		if (home && home->is_code)
			VEC_ADD(*functions)->part = (struct code_part){
				*start_and_size, *start_and_size + start_and_size[1]};
		else
			memset(table.at + (entry.fde.start - table.at), 0, sizeof(start_and_size));
	}
	unwind_table_settle(functions, &sections);
}

static bool read_table(struct debug_frame *frames, const struct elf_file *file)
{
	struct debug_bytes *table = &frames->sections.of[DEBUG_FRAME];

	if (!elf_is_native(file) || !debug_section_read(file, ".debug_frame", table))
		table->size = 0;
	return table->size > 0;
}

void debug_frame_read(struct debug_frame *frames, const struct elf_file *file, const char *path,
		      int root_fd)
{
	struct elf_file *separate CLEANUP(elf_file_free) =
		read_table(frames, file) || !path ? NULL : debug_file_open(file, path, root_fd);

	if (separate)
		read_table(frames, separate);
	if (frames->sections.of[DEBUG_FRAME].size == 0)
		return;
	list_functions(&frames->functions, frames->sections.of[DEBUG_FRAME], file);
	dwarf_view_open(&frames->view, &frames->sections, file->header.e_machine, false);
	frames->table = dwarf_getcfi(frames->view.dwarf);
}

void debug_frame_free(struct debug_frame *frames)
{
	dwarf_view_free(&frames->view);
	debug_sections_free(&frames->sections);
	VEC_FREE(frames->functions);
}
