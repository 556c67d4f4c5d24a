/* The unwind table in .debug_frame, which code has that was built with none for exceptions. */
#pragma once

#include "code/unwind_table.h"
#include "elf/debug_sections.h"

/* All zeros is one with no table. */
struct debug_frame {
	Dwarf_CFI *table;
	unwind_table functions;
	struct debug_sections sections;
	struct dwarf_view view;
};

/* From the file, or else from its debug file. `path` may be NULL, to look for none. */
void debug_frame_read(struct debug_frame *frames, const struct elf_file *file, const char *path,
		      int root_fd);
void debug_frame_free(struct debug_frame *frames);
