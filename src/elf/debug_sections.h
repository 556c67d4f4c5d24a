/* A file's DWARF sections, unpacked, and libdw's handle on a choice of them. */
#pragma once

#include <elfutils/libdw.h>

#include "elf/elf_file.h"

enum debug_section {
	DEBUG_INFO,
	DEBUG_ABBREV,
	DEBUG_STR,
	DEBUG_STR_OFFSETS,
	DEBUG_RNGLISTS,
	DEBUG_RANGES,
	DEBUG_ADDR,
	DEBUG_LINE,
	DEBUG_LINE_STR,
	/* These three are read only for the sake of values. */
	DEBUG_LOC,
	DEBUG_LOCLISTS,
	DEBUG_TYPES,
	/* Those who unwind read it alone, and others do not. */
	DEBUG_FRAME,
	DEBUG_SECTIONS,
};

struct debug_bytes {
	unsigned char *at;
	size_t size;
};

struct debug_sections {
	struct debug_bytes of[DEBUG_SECTIONS];
};

/* All zeros is one with nothing in it. */
struct dwarf_view {
	Elf *elf;
	Dwarf *dwarf;
	struct view_image *image;
};

bool has_debug_info(const struct elf_file *file);

/*
 * Appends the section, such as ".debug_frame", whether it is plain or packed by zlib or zstd. The
 * caller frees `bytes->at`. False if it is damaged; one that is missing is empty.
 */
bool debug_section_read(const struct elf_file *file, const char *name, struct debug_bytes *bytes);
/* `is_split` is for a .dwo or .dwp file. */
bool debug_sections_read(struct debug_sections *sections, const struct elf_file *file,
			 bool is_split, bool has_values);
void debug_sections_free(struct debug_sections *sections);

/* What lies from `offset` on, but at most `size` bytes. */
struct debug_bytes debug_bytes_part(struct debug_bytes whole, uint64_t offset, uint64_t size);

/*
 * libdw sees only these bytes, which must outlive the view, and so opens no file by a path that the
 * target chose. Only rules for frames depend on `machine`. False if libdw refuses them.
 */
bool dwarf_view_open(struct dwarf_view *view, const struct debug_sections *sections,
		     uint16_t machine, bool is_split);
void dwarf_view_free(struct dwarf_view *view);
