#include "code/code_map.h"

#include <dwarf.h>
#include <string.h>
#include <unistd.h>

enum { X86_DWARF_STACK_POINTER = 7, ARM64_DWARF_STACK_POINTER = 31 };

void code_map_read(struct code_map *map, const struct elf_file *file, const char *path, int root_fd)
{
	*map = (struct code_map){.file = file, .unwind_rules = dwarf_getcfi_elf(file->elf)};
	symbol_table_read(&map->symbols, file, path, root_fd);
}

void code_map_free(struct code_map *map)
{
	symbol_table_free(&map->symbols);
	dwarf_cfi_end(map->unwind_rules);
}

enum frame_shape code_map_frame_at(const struct code_map *map, uint64_t address)
{
	bool is_x86 = map->file->header.e_machine == EM_X86_64;
	Dwarf_Frame *frame CLEANUP(free) = NULL;
	Dwarf_Op *rule;
	size_t length;

	if (dwarf_cfi_addrframe(map->unwind_rules, address, &frame) != 0 ||
	    dwarf_frame_cfa(frame, &rule, &length) != 0)
		return SHAPE_UNKNOWN;
	return length == 1 && rule->atom == DW_OP_bregx &&
			       rule->number == (is_x86 ? X86_DWARF_STACK_POINTER
						       : ARM64_DWARF_STACK_POINTER) &&
			       rule->number2 == (is_x86 ? sizeof(uint64_t) : 0)
		       ? SHAPE_BARE
		       : SHAPE_BUILT;
}

static bool read_words(const struct elf_file *file, uint64_t address, int32_t words[static 2])
{
	uint64_t offset;

	return elf_file_offset(file, address, PF_R, &offset) &&
	       pread(file->fd, words, 2 * sizeof(*words), (off_t)offset) == 2 * sizeof(*words);
}

/* libdw does not tell an entry's range. Every linker writes the index, and the entries, in 32-bit
 * distances. */
bool code_map_part_at(const struct code_map *map, uint64_t address, struct code_part *part)
{
	enum { INDEX_HEADER_BYTES = 12, ENTRY_RANGE_AT = 8, USUAL_ENCODINGS = 0x3b031b01 };
	GElf_Shdr index;
	int32_t words[2];
	int32_t found[2] = {0};

	if (!elf_next_section_named(map->file, NULL, ".eh_frame_hdr", &index) ||
	    index.sh_size < INDEX_HEADER_BYTES || !read_words(map->file, index.sh_addr, words) ||
	    words[0] != USUAL_ENCODINGS)
		return false;
	for (uint64_t low = 0, high = (index.sh_size - INDEX_HEADER_BYTES) / sizeof(words);
	     low < high;) {
		uint64_t middle = low + (high - low) / 2;

		if (!read_words(map->file,
				index.sh_addr + INDEX_HEADER_BYTES + middle * sizeof(words), words))
			return false;
		if (index.sh_addr + (uint64_t)(int64_t)words[0] <= address) {
			memcpy(found, words, sizeof(found));
			low = middle + 1;
		} else {
			high = middle;
		}
	}

	uint64_t range_at = index.sh_addr + (uint64_t)(int64_t)found[1] + ENTRY_RANGE_AT;

	part->start = index.sh_addr + (uint64_t)(int64_t)found[0];
	if (!found[1] || !read_words(map->file, range_at, words) ||
	    range_at + (uint64_t)(int64_t)words[0] != part->start)
		return false;
	part->end = part->start + (uint32_t)words[1];
	return address < part->end;
}
