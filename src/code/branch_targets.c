/*
 * A patch writes a jump over several instructions, so no thread may arrive at any but the first.
 * A region's own jumps are seen when it is laid out. This file finds all the other ways in, by one
 * pass over the whole file:
 *
 * - symbols, and the starts of regions;
 * - jumps and calls from other regions, and addresses that an instruction computes;
 * - addresses that lie in data or in relocations, and tables of distances;
 * - landing pads, and the sequences that the kernel restarts.
 *
 * It is safe because it errs one way only. Any word that could be such an address counts as one,
 * and in code that cannot be decoded so do any bytes that could be a jump. A false branch target
 * costs a patch some room, and nothing else.
 */
#include "code/branch_targets.h"

#include <string.h>
#include <sys/param.h>

#include "code/exits.h"
#include "code/references.h"

enum {
	MAX_CODE_BYTES = 1 << 30,
	MAX_PADDING_BYTES = 4096,
	MOST_ZEROS = 64,
	FUNCTION_ALIGNMENT = 16,
	MAX_TABLE_ENTRIES = 1 << 16,
	CHUNK_BYTES = 1 << 20,
	/* An opcode, a second byte and a distance. */
	REFERENCE_BYTES = 6,
	REGIONS_IN_A_PIECE = 512,
};

/* The address of what may be a table of distances, and the region that takes it. */
struct table_use {
	uint64_t table;
	struct code_region *user;
};

/* Of one piece of the file, by one thread. */
struct search {
	struct branch_targets *branch_targets;
	bool wants_edges;
	struct code_map *map;
	struct listing listing;
	VEC(struct table_use) tables;
	code_edges edges;
};

static int compare_regions(const void *left, const void *right)
{
	return COMPARE(((const struct code_region *)left)->part.start,
		       ((const struct code_region *)right)->part.start);
}

static void add_unlisted_symbols(struct branch_targets *branch_targets)
{
	const unwind_table *listed = &branch_targets->map->unwind_entries;
	uint64_t covered = 0;

	VEC_FOR (symbol, *branch_targets->map->symbols) {
		size_t next = VEC_LOWER_BOUND(entry, *listed, entry->part.end <= symbol->start);
		const struct section *home =
			section_at(&branch_targets->map->sections, symbol->start);

		if (symbol->start < covered || !home || !home->is_code)
			continue;

		uint64_t end =
			symbol->has_size
				? symbol->end
				: function_starting_at(branch_targets->map, symbol->start).end;

		if (end > home->end || end <= symbol->start ||
		    (next < listed->count && listed->items[next].part.start < end))
			continue;
		VEC_ADD(branch_targets->regions)->part = (struct code_part){symbol->start, end};
		covered = end;
	}
}

bool branch_targets_begin(struct branch_targets *branch_targets, struct code_map *map)
{
	*branch_targets = (struct branch_targets){.map = map};
	VEC_FOR (section, map->sections.list) {
		if (section->is_code && !branch_targets->size)
			branch_targets->start = section->start;
		if (section->is_code)
			branch_targets->size =
				MAX(branch_targets->size, section->end - branch_targets->start);
	}
	if (branch_targets->size > MAX_CODE_BYTES)
		return false;
	branch_targets->bits = allocate(branch_targets->size / 8 + 1, 1);
	VEC_FOR (entry, map->unwind_entries)
		*VEC_PUSH(branch_targets->regions) = (struct code_region){
			entry->part, .exception_table = entry->exception_table};
	add_unlisted_symbols(branch_targets);
	VEC_SORT(branch_targets->regions, compare_regions);
	return true;
}

void branch_targets_free(struct branch_targets *branch_targets)
{
	VEC_FREE(branch_targets->regions);
	free(branch_targets->bits);
}

void add_region(struct branch_targets *branch_targets, struct code_part part)
{
	size_t at =
		VEC_LOWER_BOUND(region, branch_targets->regions, region->part.start < part.start);

	VEC_INSERT(branch_targets->regions, at)->part = part;
	branch_targets->is_searched = false;
}

struct code_region *region_at(const struct branch_targets *branch_targets, uint64_t address)
{
	size_t after =
		VEC_LOWER_BOUND(region, branch_targets->regions, region->part.start <= address);

	return after > 0 && address < branch_targets->regions.items[after - 1].part.end
		       ? &branch_targets->regions.items[after - 1]
		       : NULL;
}

uint64_t next_branch_target(const struct branch_targets *branch_targets, uint64_t from,
			    uint64_t end)
{
	for (uint64_t bit = from - branch_targets->start;
	     bit < MIN(end - branch_targets->start, branch_targets->size); bit = (bit | 7) + 1) {
		unsigned bits = branch_targets->bits[bit / 8] >> bit % 8;

		if (bits)
			return MIN(end,
				   branch_targets->start + bit + (unsigned)__builtin_ctz(bits));
	}
	return end;
}

static bool is_in_code(const struct branch_targets *branch_targets, uint64_t address)
{
	return address - branch_targets->start < branch_targets->size;
}

void mark_branch_target(struct branch_targets *branch_targets, uint64_t address)
{
	uint64_t bit = address - branch_targets->start;

	if (is_in_code(branch_targets, address) && !is_branch_target(branch_targets, address))
		__sync_fetch_and_or(&branch_targets->bits[bit / 8], 1 << bit % 8);
}

static void mark_landing_pad(void *branch_targets, uint64_t address)
{
	mark_branch_target(branch_targets, address);
}

static void note_address_taken(const struct branch_targets *branch_targets, uint64_t address)
{
	struct code_region *region = is_branch_target(branch_targets, address)
					     ? region_at(branch_targets, address)
					     : NULL;

	if (region && region->part.start == address)
		region->is_address_taken = true;
}

static void note_table(struct search *search, uint64_t table, struct code_region *user)
{
	if (table % sizeof(int32_t) != 0)
		return;

	struct cursor entries = data_at(&search->map->sections, table);
	uint64_t first = table + (uint64_t)cursor_signed(&entries, sizeof(int32_t));

	if (!entries.has_failed && is_in_code(search->branch_targets, first))
		*VEC_PUSH(search->tables) = (struct table_use){table, user};
}

static void note_edge(struct search *search, const struct instruction *branch)
{
	uint64_t start = search->branch_targets->start;

	if (search->wants_edges)
		*VEC_PUSH(search->edges) = (struct code_edge){
			(uint32_t)(branch->address - start), (int32_t)(branch->target - start),
			branch->length, branch->flow == FLOW_CALL, !branch->target};
}

/* Marks all that its instructions name, except where its own jumps land in it. */
static bool scan_instructions(struct search *search, struct code_part part,
			      struct code_region *user)
{
	bool is_decoded = !code_map_decode(search->map, part, &search->listing);
	bool is_arm64 = search->map->file->header.e_machine == EM_AARCH64;

	VEC_FOR (instruction, search->listing.code) {
		uint64_t target = is_arm64 ? first_address_in(search->map, &search->listing,
							      instruction, instruction)
					   : instruction->target;

		if (target ? instruction->flow == FLOW_JUMP && part_holds(part, target)
			   : instruction->flow != FLOW_CALL)
			continue;
		mark_branch_target(search->branch_targets, target);
		if (instruction->flow != FLOW_ONWARD) {
			note_edge(search, instruction);
		} else if (!instruction->touches_target) {
			note_address_taken(search->branch_targets, target);
			note_table(search, target, user);
		} else if (target - search->branch_targets->start < search->branch_targets->size &&
			   region_at(search->branch_targets, target)) {
			region_at(search->branch_targets, target)->has_data = true;
		}
	}
	return is_decoded;
}

/* Takes any bytes that could be a long jump, a call or a lea for one. */
static void mark_possible_references(struct search *search, struct code_region *user)
{
	const struct listing *chunk = &search->listing;
	const unsigned char *bytes = chunk->bytes.items;
	int32_t distance;

	for (size_t i = 0; i + 1 < chunk->bytes.count; i++) {
		bool is_lea = bytes[i] == 0x8d && (bytes[i + 1] & 0xc7) == 0x05;
		size_t end = i + 1 + is_lea + sizeof(distance);

		if (end > chunk->bytes.count ||
		    !(is_lea || (bytes[i] & 0xfe) == 0xe8 ||
		      (i > 0 && bytes[i - 1] == 0x0f && (bytes[i] & 0xf0) == 0x80)))
			continue;
		memcpy(&distance, bytes + end - sizeof(distance), sizeof(distance));

		uint64_t target = chunk->part.start + end + (uint64_t)(int64_t)distance;

		if (is_lea)
			note_table(search, target, user);
		mark_branch_target(search->branch_targets, target);
	}
}

static void mark_possible_short_jumps(struct search *search)
{
	const struct listing *chunk = &search->listing;
	const unsigned char *bytes = chunk->bytes.items;

	for (size_t i = 0; i + 1 < chunk->bytes.count; i++)
		if (bytes[i] == 0xeb || (bytes[i] & 0xf0) == 0x70 || (bytes[i] & 0xfc) == 0xe0)
			mark_branch_target(search->branch_targets,
					   chunk->part.start + i + 2 +
						   (uint64_t)(int8_t)bytes[i + 1]);
}

/* Short jumps are too easily imagined, so a clean decoding is trusted for those. */
static void scan_bytes(struct search *search, struct code_part part, struct code_region *user,
		       bool is_decoded)
{
	for (uint64_t at = part.start; at < part.end; at += CHUNK_BYTES) {
		struct code_part chunk = {at, MIN(part.end, at + CHUNK_BYTES + REFERENCE_BYTES)};

		if (search->map->file->header.e_machine != EM_X86_64 ||
		    !code_map_read(search->map, chunk, &search->listing))
			continue;
		mark_possible_references(search, user);
		if (!is_decoded)
			mark_possible_short_jumps(search);
	}
}

/* Code that is not moved may hold addresses as plain numbers. */
static void mark_immediate_addresses(struct search *search, struct code_region *region)
{
	const struct listing *listing = &search->listing;

	for (size_t i = 0; i + sizeof(uint32_t) <= listing->bytes.count; i++) {
		uint32_t address;

		memcpy(&address, listing->bytes.items + i, sizeof(address));
		if (part_holds(region->part, address))
			mark_branch_target(search->branch_targets, address);
		region->has_own_address |=
			address > region->part.start && address < region->part.end;
		note_address_taken(search->branch_targets, address);
	}
}

static void search_region(struct search *search, struct code_region *region)
{
	region->has_unknown_landing_pads =
		!each_landing_pad(&search->map->sections,
				  &(struct unwind_entry){region->part, region->exception_table},
				  mark_landing_pad, search->branch_targets);
	region->is_decoded = scan_instructions(search, region->part, region);
	if (search->map->file->header.e_type == ET_EXEC)
		mark_immediate_addresses(search, region);
	if (!region->is_decoded)
		scan_bytes(search, region->part, region, false);
}

/* mold aligns functions with zeros, which are no no-ops. */
static bool is_zeros(struct search *search, struct code_part gap)
{
	static const unsigned char zeros[MOST_ZEROS];

	return gap.end - gap.start < MOST_ZEROS &&
	       code_map_read(search->map, gap, &search->listing) &&
	       memcmp(search->listing.bytes.items, zeros, gap.end - gap.start) == 0;
}

static bool is_padding(struct search *search, struct code_part gap)
{
	if (is_zeros(search, gap))
		return true;
	if (gap.end - gap.start > MAX_PADDING_BYTES ||
	    code_map_decode(search->map, gap, &search->listing))
		return false;
	VEC_FOR (instruction, search->listing.code)
		if (!instruction->is_padding)
			return false;
	return true;
}

/* Between regions lies padding, and perhaps code of which nothing is known. Returns where that
 * begins. */
static uint64_t search_gap(struct search *search, struct code_part gap)
{
	struct code_part alignment = {gap.start,
				      MIN(gap.end, roundup(gap.start, FUNCTION_ALIGNMENT))};

	if (gap.start >= gap.end || is_padding(search, gap))
		return MAX(gap.start, gap.end);
	scan_bytes(search, gap, NULL, scan_instructions(search, gap, NULL));
	return is_padding(search, alignment) ? alignment.end : gap.start;
}

/* From an address up to the next region, or to the end of its section. */
static struct code_part gap_at(const struct branch_targets *branch_targets, uint64_t start,
			       uint64_t inside, size_t next)
{
	const struct section *home = section_at(&branch_targets->map->sections, inside);

	return (struct code_part){start,
				  MIN(home ? home->end : start,
				      next < branch_targets->regions.count
					      ? branch_targets->regions.items[next].part.start
					      : UINT64_MAX)};
}

static void search_piece(void *searches, struct code_map *map, size_t piece)
{
	struct search *search = (struct search *)searches + piece;
	struct branch_targets *branch_targets = search->branch_targets;
	size_t end = MIN((piece + 1) * REGIONS_IN_A_PIECE, branch_targets->regions.count);

	search->map = map;
	for (size_t i = piece * REGIONS_IN_A_PIECE; i < end; i++) {
		struct code_region *region = &branch_targets->regions.items[i];
		struct code_part gap =
			gap_at(branch_targets, region->part.end, region->part.start, i + 1);

		search_region(search, region);

		uint64_t padded_end = search_gap(search, gap);
		/* A hash covers padding too. */
		bool is_spare = region->is_decoded &&
				!checked_code_overlaps(code_map_checked(map), gap.start, gap.end);

		region->padded_end = is_spare ? padded_end : gap.start;
	}
	listing_free(&search->listing);
}

static void search_starts_of_sections(struct search *search)
{
	const struct branch_targets *branch_targets = search->branch_targets;

	VEC_FOR (section, search->map->sections.list) {
		size_t next = VEC_LOWER_BOUND(region, branch_targets->regions,
					      region->part.start < section->start);

		if (section->is_code)
			search_gap(search,
				   gap_at(branch_targets, section->start, section->start, next));
	}
	listing_free(&search->listing);
}

static bool begins_instruction(struct branch_targets *branch_targets,
			       const struct code_region *region, uint64_t address,
			       struct listing *listing)
{
	if (listing->part.start != region->part.start)
		code_map_decode(branch_targets->map, region->part, listing);
	return !region->is_decoded || listing_find(listing, address);
}

/*
 * A table's length is not known. It is taken to end where it leaves the code; or, past the start of
 * another, where it names no instruction of its user.
 */
static void follow_table(struct branch_targets *branch_targets, struct table_use use,
			 size_t entry_bytes, const struct int_map *table_starts,
			 struct listing *listing)
{
	struct cursor entries = data_at(&branch_targets->map->sections, use.table);
	bool has_met_another = false;

	for (size_t count = 0; count < MAX_TABLE_ENTRIES; count++) {
		has_met_another |= count > 0 && int_map_get(table_starts, entries.address);

		uint64_t target = use.table + (uint64_t)cursor_signed(&entries, entry_bytes);
		bool is_users = use.user && part_holds(use.user->part, target);

		if (entries.has_failed || target - branch_targets->start > branch_targets->size ||
		    (has_met_another &&
		     !(is_users && begins_instruction(branch_targets, use.user, target, listing))))
			break;
		mark_branch_target(branch_targets, target);
		if (is_users)
			use.user->has_jump_table = true;
	}
}

static void follow_tables(struct branch_targets *branch_targets, struct search *searches,
			  size_t count)
{
	struct int_map starts CLEANUP_IN_PLACE(int_map_free) = {0};
	struct listing listing CLEANUP_IN_PLACE(listing_free) = {0};

	for (size_t i = 0; i < count; i++)
		VEC_FOR (use, searches[i].tables)
			*int_map_place(&starts, use->table) = true;
	for (size_t i = 0; i < count; i++) {
		/* The large code model has distances of eight bytes. */
		VEC_FOR (use, searches[i].tables)
			for (size_t bytes = sizeof(int32_t); bytes <= sizeof(int64_t); bytes *= 2)
				follow_table(branch_targets, *use, bytes, &starts, &listing);
		VEC_FREE(searches[i].tables);
	}
}

/* A size or a mask. Code that may be loaded anywhere has no address among its constants. */
static bool is_round_constant(const struct branch_targets *branch_targets,
			      const struct section *section, uint64_t word)
{
	return (powerof2(word) || powerof2(word + 1)) &&
	       branch_targets->map->file->header.e_type == ET_DYN &&
	       strcmp(section->name, ".rodata") == 0;
}

/* This covers relocations and exported symbols too. Calls through the GOT take no address. */
static void mark_stored_addresses(struct branch_targets *branch_targets,
				  const struct section *section)
{
	const struct sections *sections = &branch_targets->map->sections;
	const struct section *table = section_named(sections, ".got");
	struct code_part got = {table ? table->start : 0, table ? table->end : 0};
	/* A relocation has its place two words before its target. */
	uint64_t earlier[2] = {0};

	for (struct cursor words = data_at(sections, roundup(section->start, 8));
	     !words.has_failed;) {
		uint64_t place = section->type == SHT_RELA ? earlier[0] : words.address;
		uint64_t address = cursor_unsigned(&words, 8);
		struct code_region *region = is_in_code(branch_targets, address)
						     ? region_at(branch_targets, address)
						     : NULL;

		earlier[0] = TAKE_LEAVING(earlier[1], address);
		if (region && is_round_constant(branch_targets, section, address))
			continue;
		if (region && !is_branch_target(branch_targets, address))
			region->has_jump_table = true;
		if (region && region->part.start == address && !part_holds(got, place))
			region->is_address_taken = true;
		mark_branch_target(branch_targets, address);
	}
}

/* The kernel restarts such a sequence only while the thread is inside its range. */
static void mark_restartable_sequences(struct branch_targets *branch_targets)
{
	enum { START_AT = 8, SIZE_AT = 16, DESCRIPTOR_BYTES = 32, LONGEST_BYTES = 4096 };
	const struct sections *sections = &branch_targets->map->sections;
	const struct section *section = section_named(sections, "__rseq_cs");

	for (uint64_t at = section ? section->start : 0; section && at < section->end;
	     at += DESCRIPTOR_BYTES) {
		struct cursor fields = data_at(sections, at + SIZE_AT);
		uint64_t start = code_map_fixed_slot(branch_targets->map, at + START_AT);
		uint64_t size = cursor_unsigned(&fields, 8);

		for (uint64_t i = 0; i <= size && i < LONGEST_BYTES; i++)
			mark_branch_target(branch_targets, start + i);
	}
}

void branch_targets_find(struct branch_targets *branch_targets, code_edges *edges)
{
	if (!branch_targets->bits || (TAKE_LEAVING(branch_targets->is_searched, true) && !edges))
		return;

	struct code_map *map = branch_targets->map;
	size_t pieces = howmany(branch_targets->regions.count, REGIONS_IN_A_PIECE);
	struct search *searches CLEANUP(free) = allocate(pieces + 1, sizeof(*searches));

	VEC_FOR (region, branch_targets->regions)
		mark_branch_target(branch_targets, region->part.start);
	VEC_FOR (symbol, *map->symbols)
		mark_branch_target(branch_targets, symbol->start);
	VEC_FOR (section, map->sections.list)
		if (!section->is_code && !strstr(section->name, ".eh_frame") &&
		    strcmp(section->name, ".gcc_except_table") != 0)
			mark_stored_addresses(branch_targets, section);
	for (size_t i = 0; i <= pieces; i++)
		searches[i] = (struct search){branch_targets, edges != NULL, .map = map};
	code_map_spread(map, pieces, search_piece, searches);
	search_starts_of_sections(&searches[pieces]);
	follow_tables(branch_targets, searches, pieces + 1);
	mark_restartable_sequences(branch_targets);
	sections_forget_data(&map->sections);
	for (size_t i = 0; edges && i <= pieces; i++) {
		VEC_FOR (edge, searches[i].edges)
			*VEC_PUSH(*edges) = *edge;
		VEC_FREE(searches[i].edges);
	}
}
