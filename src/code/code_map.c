#include "code/code_map.h"

#include <dwarf.h>
#include <string.h>
#include <sys/param.h>
#include <unistd.h>

#define UNKNOWN_SLOT UINT64_MAX

enum { READ_AHEAD_BYTES = 8192, LEAST_KEPT_BYTES = 64 };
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
	checked_code_free(&map->checked);
	VEC_FREE(map->unwind_entries);
	dwarf_cfi_end(TAKE(map->unwind_rules));
	int_map_free(&map->outlined);
	VEC_FREE(map->outlines);
	VEC_FREE(map->recent_bytes);
	int_map_free(&map->relocated_slots);
}

const struct checked_code *code_map_checked(struct code_map *map)
{
	if (!TAKE_LEAVING(map->has_read_checked, true))
		checked_code_read(&map->checked, map->file);
	return &map->checked;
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
	for (struct cursor at = data_at(&map->sections, section->start); !at.has_failed;) {
		struct relocation next = cursor_relocation(&at, map->file);

		if (is_table_of_addresses(section_at(&map->sections, next.address)))
			*int_map_place(&map->relocated_slots, next.address) =
				next.own_target ?: UNKNOWN_SLOT;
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

static bool read_ahead(struct code_map *map, struct code_part part)
{
	const struct section *section = section_at(&map->sections, part.start);

	map->recent.end = map->recent.start;
	if (!section || !section->is_code || part.end > section->end)
		return false;

	size_t size = MIN(part.end - part.start + READ_AHEAD_BYTES, section->end - part.start);
	ssize_t got = pread(map->file->fd, VEC_RESERVE(map->recent_bytes, size), size,
			    (off_t)(section->file_offset + part.start - section->start));

	map->recent = (struct code_part){part.start, part.start + (size_t)MAX(got, 0)};
	return part.end <= map->recent.end;
}

bool code_map_read(struct code_map *map, struct code_part part, struct listing *listing)
{
	size_t size = part.end - part.start;

	listing->part = part;
	listing->bytes.count = listing->code.count = 0;
	if (part.end <= part.start ||
	    ((part.start < map->recent.start || part.end > map->recent.end) &&
	     !read_ahead(map, part)))
		return false;
	memcpy(VEC_RESERVE(listing->bytes, size + DECODING_SLACK),
	       map->recent_bytes.items + (part.start - map->recent.start), size);
	listing->bytes.count = size;
	return true;
}

union outlined_part {
	struct {
		uint64_t first : 36;
		uint64_t count : 26;
		uint64_t is_whole : 1;
		uint64_t is_known : 1;
	};
	uint64_t word;
};

/* A part is looked at several times, and outlined once unless it is small. */
static union outlined_part outline_part(struct code_map *map, struct code_part part,
					const unsigned char *bytes)
{
	size_t size = part.end - part.start;
	uint64_t key = part.start * MAX_FUNCTION_BYTES + size;
	bool is_kept = size >= LEAST_KEPT_BYTES;
	uint64_t known = is_kept ? int_map_get(&map->outlined, key) : 0;

	if (known)
		return (union outlined_part){.word = known};

	instruction_outline *outlines = VEC_RESERVE(map->outlines, size + 1);
	size_t count = 0;
	size_t covered = 0;

	outline_code(map->file->header.e_machine, bytes, size, outlines);
	while (outlines[count])
		covered += outline_length(outlines[count++]);

	union outlined_part outlined = {{map->outlines.count, count, covered == size, true}};

	if (is_kept) {
		map->outlines.count += count + 1;
		*int_map_place(&map->outlined, key) = outlined.word;
	}
	return outlined;
}

static bool append_instructions(struct code_map *map, struct code_part part,
				struct listing *listing)
{
	if (part.start == part.end)
		return true;

	const unsigned char *bytes = listing_bytes(listing, part.start);
	union outlined_part outlined = outline_part(map, part, bytes);

	decode_code(map->file->header.e_machine, &map->outlines.items[outlined.first], bytes,
		    part.start, VEC_RESERVE(listing->code, outlined.count));
	listing->code.count += outlined.count;
	return outlined.is_whole;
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
