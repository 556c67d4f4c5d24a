#include "code/code_map.h"

#include <dwarf.h>
#include <string.h>
#include <sys/param.h>
#include <unistd.h>

#define UNKNOWN_SLOT UINT64_MAX

enum { X86_DWARF_STACK_POINTER = 7, ARM64_DWARF_STACK_POINTER = 31 };

void code_map_open(struct code_map *map, const struct elf_file *file, const symbol_table *symbols)
{
	*map = (struct code_map){
		.file = file, .symbols = symbols, .unwind_rules = dwarf_getcfi_elf(file->elf)};
	sections_read(&map->sections, file);
	unwind_table_read(&map->unwind_entries, &map->sections);
}

void code_map_free(struct code_map *map)
{
	sections_free(&map->sections);
	VEC_FREE(map->unwind_entries);
	dwarf_cfi_end(TAKE(map->unwind_rules));
	int_map_free(&map->outlined);
	VEC_FREE(map->outlines);
	int_map_free(&map->relocated_slots);
}

static uint64_t rule_of(uint64_t base_register, uint64_t offset)
{
	return offset << 8 | (base_register + 2);
}

uint64_t code_map_frame_rule(const struct code_map *map, uint64_t address)
{
	Dwarf_Frame *frame CLEANUP(free) = NULL;
	Dwarf_Op *rule;
	size_t length;

	if (dwarf_cfi_addrframe(map->unwind_rules, address, &frame) != 0 ||
	    dwarf_frame_cfa(frame, &rule, &length) != 0)
		return 0;
	return length == 1 && rule->atom == DW_OP_bregx ? rule_of(rule->number, rule->number2) : 1;
}

enum frame_shape code_map_frame_at(const struct code_map *map, uint64_t address)
{
	uint64_t rule = code_map_frame_rule(map, address);
	uint64_t at_entry = map->file->header.e_machine == EM_X86_64
				    ? rule_of(X86_DWARF_STACK_POINTER, sizeof(uint64_t))
				    : rule_of(ARM64_DWARF_STACK_POINTER, 0);

	if (!rule)
		return SHAPE_UNKNOWN;
	return rule == at_entry ? SHAPE_BARE : SHAPE_BUILT;
}

static bool is_table_of_addresses(const struct section *section)
{
	return section &&
	       (strcmp(section->name, ".got") == 0 || strcmp(section->name, "__rseq_cs") == 0);
}

static void read_relocations(struct code_map *map, const struct section *section)
{
	uint64_t relative =
		map->file->header.e_machine == EM_X86_64 ? R_X86_64_RELATIVE : R_AARCH64_RELATIVE;

	for (struct cursor at = data_at(&map->sections, section->start); !at.has_failed;) {
		uint64_t slot = cursor_unsigned(&at, 8);
		uint64_t kind = cursor_unsigned(&at, 8);
		uint64_t addend = cursor_unsigned(&at, 8);

		if (is_table_of_addresses(section_at(&map->sections, slot)))
			*int_map_place(&map->relocated_slots, slot) =
				kind == relative && addend ? addend : UNKNOWN_SLOT;
	}
}

uint64_t code_map_fixed_slot(struct code_map *map, uint64_t slot)
{
	if (!is_table_of_addresses(section_at(&map->sections, slot)))
		return 0;
	VEC_FOR (section, map->sections.list)
		if (!map->has_read_slots && section->type == SHT_RELA)
			read_relocations(map, section);
	map->has_read_slots = true;

	/* Packed relocations, and files that are not moved, keep it in the slot itself. */
	struct cursor in_place = data_at(&map->sections, slot);
	uint64_t value = int_map_get(&map->relocated_slots, slot) ?: cursor_unsigned(&in_place, 8);

	return value == UNKNOWN_SLOT ? 0 : value;
}

bool code_map_read(const struct code_map *map, struct code_part part, struct listing *listing)
{
	const struct section *section = section_at(&map->sections, part.start);
	size_t size = part.end - part.start;

	listing->part = part;
	listing->bytes.count = listing->code.count = 0;
	if (!section || !section->is_code || size == 0 || size > section->end - part.start ||
	    pread(map->file->fd, VEC_RESERVE(listing->bytes, size), size,
		  (off_t)(section->file_offset + part.start - section->start)) != (ssize_t)size)
		return false;
	listing->bytes.count = size;
	return true;
}

/* Decoding is most of the cost of planning, so it is done once. The outlines end with a 0. */
static const instruction_outline *outlines_of(struct code_map *map, struct code_part part,
					      const unsigned char *bytes)
{
	size_t size = part.end - part.start;
	uint64_t *first = int_map_place(&map->outlined, part.start * MAX_FUNCTION_BYTES + size);

	if (!*first) {
		instruction_outline outline = 1;

		*first = map->outlines.count + 1;
		for (size_t done = 0; done < size && outline; done += outline_length(outline))
			*VEC_PUSH(map->outlines) = outline = outline_instruction(
				map->file->header.e_machine, bytes + done, size - done);
		*VEC_PUSH(map->outlines) = 0;
	}
	return &map->outlines.items[*first - 1];
}

static bool append_instructions(struct code_map *map, struct code_part part,
				struct listing *listing)
{
	uint64_t at = part.start;

	if (part.start == part.end)
		return true;
	for (const instruction_outline *outline =
		     outlines_of(map, part, listing_bytes(listing, at));
	     *outline && at + outline_length(*outline) <= part.end;
	     at += outline_length(*outline++))
		decode_instruction(map->file->header.e_machine, *outline,
				   listing_bytes(listing, at), at, VEC_PUSH(listing->code));
	return at == part.end;
}

const char *code_map_decode_padded(struct code_map *map, struct code_part part, uint64_t end,
				   struct listing *listing)
{
	struct code_part padding = {part.end, MAX(end, part.end)};

	listing->bytes.count = listing->code.count = 0;
	if (part.end == part.start || part.end - part.start >= MAX_FUNCTION_BYTES)
		return "its size is unknown, or over 16 MB";
	if (!code_map_read(map, (struct code_part){part.start, padding.end}, listing))
		return "it lies outside the file's code";
	return append_instructions(map, part, listing) && append_instructions(map, padding, listing)
		       ? NULL
		       : "it holds bytes that are no instruction";
}

const char *code_map_decode(struct code_map *map, struct code_part part, struct listing *listing)
{
	return code_map_decode_padded(map, part, part.end, listing);
}

void listing_free(struct listing *listing)
{
	VEC_FREE(listing->bytes);
	VEC_FREE(listing->code);
}

struct instruction *listing_find(const struct listing *listing, uint64_t address)
{
	size_t at = VEC_LOWER_BOUND(instruction, listing->code, instruction->address < address);

	return at < listing->code.count && listing->code.items[at].address == address
		       ? &listing->code.items[at]
		       : NULL;
}
