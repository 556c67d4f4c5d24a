#include "code/code_map.h"

#include <dwarf.h>
#include <string.h>
#include <sys/param.h>
#include <unistd.h>

#include "base/parallel.h"

#define UNKNOWN_SLOT UINT64_MAX

enum { READ_AHEAD_BYTES = 8192 };
enum { X86_DWARF_STACK_POINTER = 7, ARM64_DWARF_STACK_POINTER = 31 };

void code_map_open(struct code_map *map, const struct elf_file *file, const symbol_table *symbols)
{
	*map = (struct code_map){
		.file = file, .symbols = symbols, .unwind_rules = dwarf_getcfi_elf(file->elf)};
	sections_read(&map->sections, file);
	unwind_table_read(&map->unwind_entries, &map->sections);
}

/* Frees what each thread has of its own. */
static void free_buffers(struct code_map *map)
{
	dwarf_cfi_end(TAKE(map->unwind_rules));
	VEC_FREE(map->outlines);
	VEC_FREE(map->recent_bytes);
}

void code_map_free(struct code_map *map)
{
	free_buffers(map);
	sections_free(&map->sections);
	checked_code_free(&map->checked);
	VEC_FREE(map->unwind_entries);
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

struct frame_address code_map_frame_address(const struct code_map *map, uint64_t address)
{
	uint64_t rule = code_map_frame_rule(map, address);

	return (struct frame_address){rule > 1, (rule & 0xff) - 2, (int64_t)rule >> 8};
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

static void read_slots(struct code_map *map)
{
	if (TAKE_LEAVING(map->has_read_slots, true))
		return;
	VEC_FOR (section, map->sections.list)
		if (section->type == SHT_RELA)
			read_relocations(map, section);
}

uint64_t code_map_fixed_slot(struct code_map *map, uint64_t slot)
{
	if (!is_table_of_addresses(section_at(&map->sections, slot)))
		return 0;
	read_slots(map);

	/* Packed relocations, and files that are not moved, keep it in the slot itself. */
	struct cursor in_place = data_at(&map->sections, slot);
	uint64_t value = int_map_get(&map->relocated_slots, slot) ?: cursor_unsigned(&in_place, 8);

	return value == UNKNOWN_SLOT ? 0 : value;
}

struct spreading {
	struct code_map maps[MAX_WORKERS];
	code_work *work;
	void *context;
};

static void work_on_own_map(void *context, size_t worker, size_t piece)
{
	struct spreading *spreading = context;

	spreading->work(spreading->context, &spreading->maps[worker], piece);
}

void code_map_spread(struct code_map *map, size_t piece_count, code_work *work, void *context)
{
	struct spreading spreading = {.work = work, .context = context};
	size_t worker_count = count_workers(piece_count);

	if (worker_count == 1) {
		for (size_t piece = 0; piece < piece_count; piece++)
			work(context, map, piece);
		return;
	}
	code_map_checked(map);
	read_slots(map);
	for (size_t i = 0; i < worker_count; i++)
		spreading.maps[i] = (struct code_map){map->file,
						      map->symbols,
						      map->sections,
						      map->unwind_entries,
						      dwarf_getcfi_elf(map->file->elf),
						      .relocated_slots = map->relocated_slots,
						      .has_read_slots = true,
						      .has_read_checked = true,
						      .checked = map->checked};
	run_in_parallel(worker_count, piece_count, work_on_own_map, &spreading);
	for (size_t i = 0; i < worker_count; i++)
		free_buffers(&spreading.maps[i]);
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

const char *code_map_decode(struct code_map *map, struct code_part part, struct listing *listing)
{
	listing->bytes.count = listing->code.count = 0;
	if (part.end == part.start || part.end - part.start >= MAX_FUNCTION_BYTES)
		return "its size is unknown, or over 16 MB";
	return code_map_read(map, part, listing) ? decode_listing(map, listing)
						 : "it lies outside the file's code";
}

const char *decode_listing(struct code_map *map, struct listing *listing)
{
	int machine = map->file->header.e_machine;
	struct code_part part = listing->part;
	size_t size = listing->bytes.count;
	instruction_outline *outlines = VEC_RESERVE(map->outlines, size + 1);
	size_t count = outline_code(machine, listing->bytes.items, size, outlines);

	decode_code(machine, outlines, listing->bytes.items, part.start,
		    VEC_RESERVE(listing->code, count));
	listing->code.count = count;
	return count > 0 && VEC_LAST(listing->code)->address + VEC_LAST(listing->code)->length ==
				       part.end
		       ? NULL
		       : "it holds bytes that are no instruction";
}

void listing_free(struct listing *listing)
{
	VEC_FREE(listing->bytes);
	VEC_FREE(listing->code);
}
