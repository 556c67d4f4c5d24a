#include "code/entrances.h"

#include <string.h>
#include <sys/param.h>

enum {
	MAX_CODE_BYTES = 1 << 30,
	SHORT_JUMP_REACH = 130,
	MAX_PADDING_BYTES = 4096,
	MAX_TABLE_ENTRIES = 1 << 16,
	CHUNK_BYTES = 1 << 20,
	/* An opcode, a second byte and a distance. */
	REFERENCE_BYTES = 6,
};

/* The address of what may be a table of distances, and the region that takes it. */
struct table_use {
	uint64_t table;
	struct code_region *user;
};

struct search {
	struct entrances *entrances;
	const struct sections *sections;
	struct listing listing;
	VEC(struct table_use) tables;
	/* The addresses of `tables`. */
	struct int_map table_starts;
};

static int compare_regions(const void *left, const void *right)
{
	return COMPARE(((const struct code_region *)left)->part.start,
		       ((const struct code_region *)right)->part.start);
}

static void add_unlisted_symbols(struct entrances *entrances)
{
	const unwind_table *listed = &entrances->map->unwind_entries;
	uint64_t covered = 0;

	VEC_FOR (symbol, *entrances->map->symbols) {
		size_t next = VEC_LOWER_BOUND(entry, *listed, entry->part.end <= symbol->start);
		const struct section *home = section_at(&entrances->map->sections, symbol->start);

		if (!symbol->has_size || symbol->start < covered || !home || !home->is_code ||
		    symbol->end > home->end || symbol->end < symbol->start ||
		    (next < listed->count && listed->items[next].part.start < symbol->end))
			continue;
		VEC_ADD(entrances->regions)->part = (struct code_part){symbol->start, symbol->end};
		covered = symbol->end;
	}
}

bool entrances_begin(struct entrances *entrances, struct code_map *map)
{
	*entrances = (struct entrances){.map = map};
	VEC_FOR (section, map->sections.list) {
		if (section->is_code && !entrances->size)
			entrances->start = section->start;
		if (section->is_code)
			entrances->size = MAX(entrances->size, section->end - entrances->start);
	}
	if (entrances->size > MAX_CODE_BYTES)
		return false;
	entrances->bits = allocate(entrances->size / 8 + 1, 1);
	VEC_FOR (entry, map->unwind_entries)
		*VEC_PUSH(entrances->regions) = (struct code_region){
			entry->part, .exception_table = entry->exception_table};
	add_unlisted_symbols(entrances);
	VEC_SORT(entrances->regions, compare_regions);
	return true;
}

void entrances_free(struct entrances *entrances)
{
	VEC_FREE(entrances->regions);
	free(entrances->bits);
}

/* The last one that starts at or before the address, or NULL. */
static struct code_region *region_before(const struct entrances *entrances, uint64_t address)
{
	size_t after = VEC_LOWER_BOUND(region, entrances->regions, region->part.start <= address);

	return after > 0 ? &entrances->regions.items[after - 1] : NULL;
}

struct code_region *region_at(const struct entrances *entrances, uint64_t address)
{
	struct code_region *region = region_before(entrances, address);

	return region && address < region->part.end ? region : NULL;
}

uint64_t next_entrance(const struct entrances *entrances, uint64_t from, uint64_t end)
{
	for (uint64_t bit = from - entrances->start;
	     bit < MIN(end - entrances->start, entrances->size); bit = (bit | 7) + 1) {
		unsigned bits = entrances->bits[bit / 8] >> bit % 8;

		if (bits)
			return MIN(end, entrances->start + bit + (unsigned)__builtin_ctz(bits));
	}
	return end;
}

static void mark(void *context, uint64_t address)
{
	struct entrances *entrances = context;
	uint64_t bit = address - entrances->start;

	if (bit < entrances->size)
		entrances->bits[bit / 8] |= (unsigned char)(1 << bit % 8);
}

/* Marks all that its instructions name, except where its own jumps land in it. */
static bool scan_instructions(struct search *search, struct code_part part)
{
	bool is_decoded = !code_map_decode(search->entrances->map, part, &search->listing);

	VEC_FOR (instruction, search->listing.code)
		if (instruction->target &&
		    (instruction->flow != FLOW_JUMP || !part_holds(part, instruction->target)))
			mark(search->entrances, instruction->target);
	return is_decoded;
}

static void scan_region(struct search *search, struct code_region *region)
{
	region->is_scanned = scan_instructions(search, region->part);
	region->is_closed = region->is_scanned && !falls_through(VEC_LAST(search->listing.code));
}

static bool is_news(const struct entrances *entrances, uint64_t address)
{
	const struct code_region *region;

	return address - entrances->start < entrances->size && !is_entrance(entrances, address) &&
	       (region = region_before(entrances, address)) &&
	       (region->is_wanted || address >= region->part.end);
}

static void note_table(struct search *search, uint64_t table, struct code_region *user)
{
	struct cursor entries = data_at(search->sections, table);
	uint64_t first = table + (uint64_t)cursor_signed(&entries, 4);

	if (entries.has_failed || table % 4 != 0 ||
	    first - search->entrances->start >= search->entrances->size)
		return;
	*VEC_ADD(search->tables) = (struct table_use){table, user};
	*int_map_place(&search->table_starts, table) = 1;
}

/*
 * Takes any bytes that could be a jump, a call or a lea for one. Returns whether one of them leads
 * to a wanted region. Unless `trusts_bytes`, it leaves that to a decoding to confirm.
 */
static bool scan_bytes(struct search *search, const struct listing *chunk, struct code_region *user,
		       bool trusts_bytes)
{
	const unsigned char *bytes = chunk->bytes.items;
	bool needs_jumps = !user || !user->is_scanned;
	bool has_news = false;

	for (size_t i = 0; i < chunk->bytes.count; i++) {
		if (!needs_jumps) {
			const unsigned char *lea = memchr(bytes + i, 0x8d, chunk->bytes.count - i);

			if (!lea)
				break;
			i = (size_t)(lea - bytes);
		}

		bool is_lea = bytes[i] == 0x8d && i + 1 < chunk->bytes.count &&
			      (bytes[i + 1] & 0xc7) == 0x05;
		uint64_t end = chunk->part.start + i + 1;
		int32_t distance;

		if (!is_lea && !needs_jumps)
			continue;
		if (i + is_lea + 1 + sizeof(distance) > chunk->bytes.count ||
		    !(is_lea || (bytes[i] & 0xfe) == 0xe8 ||
		      (i > 0 && bytes[i - 1] == 0x0f && (bytes[i] & 0xf0) == 0x80)))
			continue;
		memcpy(&distance, bytes + i + 1 + is_lea, sizeof(distance));

		uint64_t target = end + is_lea + sizeof(distance) + (uint64_t)(int64_t)distance;

		if (is_lea)
			note_table(search, target, user);
		if (trusts_bytes)
			mark(search->entrances, target);
		else if (needs_jumps && !has_news && !part_holds(chunk->part, target))
			has_news = is_news(search->entrances, target);
	}
	return has_news;
}

static void mark_possible_short_jumps(struct search *search, const struct listing *chunk)
{
	const unsigned char *bytes = chunk->bytes.items;

	for (size_t i = 0; i + 1 < chunk->bytes.count; i++)
		if (bytes[i] == 0xeb || (bytes[i] & 0xf0) == 0x70 || (bytes[i] & 0xfc) == 0xe0)
			mark(search->entrances,
			     chunk->part.start + i + 2 + (uint64_t)(int8_t)bytes[i + 1]);
}

/* Short jumps are too easily imagined, so they are taken from a decoding if there is a clean one.
 */
static void scan_unknown_code(struct search *search, struct code_part part,
			      struct code_region *user)
{
	bool is_decoded = scan_instructions(search, part);

	for (uint64_t at = part.start; at < part.end; at += CHUNK_BYTES) {
		struct code_part chunk = {at, MIN(part.end, at + CHUNK_BYTES + REFERENCE_BYTES)};

		if (!code_map_read(search->entrances->map, chunk, &search->listing))
			continue;
		scan_bytes(search, &search->listing, user, true);
		if (!is_decoded)
			mark_possible_short_jumps(search, &search->listing);
	}
}

static bool is_near_a_wanted_one(const struct entrances *entrances,
				 const struct code_region *region)
{
	for (const struct code_region *other = region; other >= entrances->regions.items; other--) {
		if (other->is_wanted)
			return true;
		if (other->part.start + SHORT_JUMP_REACH < region->part.start)
			break;
	}
	for (const struct code_region *other = region;
	     other <= VEC_LAST(entrances->regions) &&
	     other->part.start < region->part.end + SHORT_JUMP_REACH;
	     other++)
		if (other->is_wanted)
			return true;
	return false;
}

/* Code that is not moved may hold addresses as plain numbers. */
static void mark_immediate_addresses(struct search *search, const struct code_region *region)
{
	const struct listing *listing = &search->listing;

	for (size_t i = 0; i + sizeof(uint32_t) <= listing->bytes.count; i++) {
		uint32_t address;

		memcpy(&address, listing->bytes.items + i, sizeof(address));
		if (part_holds(region->part, address))
			mark(search->entrances, address);
	}
}

static void search_region(struct search *search, struct code_region *region)
{
	struct entrances *entrances = search->entrances;
	bool needs_decoding = is_near_a_wanted_one(entrances, region);

	region->has_unknown_landing_pads = !each_landing_pad(
		search->sections, &(struct unwind_entry){region->part, region->exception_table},
		mark, entrances);
	if (needs_decoding)
		scan_region(search, region);
	else
		code_map_read(entrances->map, region->part, &search->listing);
	if (region->is_wanted && entrances->map->file->header.e_type == ET_EXEC)
		mark_immediate_addresses(search, region);
	if (scan_bytes(search, &search->listing, region, false) && !needs_decoding) {
		needs_decoding = true;
		scan_region(search, region);
	}
	if (needs_decoding && !region->is_scanned)
		scan_unknown_code(search, region->part, region);
}

/* What lies between regions is padding, or code of which nothing is known. */
static void search_gap(struct search *search, struct code_part gap, struct code_region *before)
{
	uint64_t padded_end = gap.start;

	if (before && before->is_scanned && gap.start < gap.end) {
		code_map_decode(
			search->entrances->map,
			(struct code_part){gap.start, MIN(gap.end, gap.start + MAX_PADDING_BYTES)},
			&search->listing);
		VEC_FOR (instruction, search->listing.code)
			if (instruction->is_padding && instruction->address == padded_end)
				padded_end += instruction->length;
	}
	/* No-ops before unknown code may be part of it, and a hash covers padding too. */
	bool is_spare = padded_end == gap.end &&
			!checked_code_overlaps(code_map_checked(search->entrances->map), gap.start,
					       gap.end);

	if (before)
		before->padded_end = is_spare ? gap.end : gap.start;
	if (padded_end < gap.end)
		scan_unknown_code(search, gap, NULL);
}

static void search_section(struct search *search, const struct section *section)
{
	struct entrances *entrances = search->entrances;
	size_t first =
		VEC_LOWER_BOUND(region, entrances->regions, region->part.start < section->start);
	struct code_region *before = NULL;

	for (size_t i = first; i < entrances->regions.count; i++) {
		struct code_region *region = &entrances->regions.items[i];

		if (region->part.start >= section->end)
			break;
		search_gap(search,
			   (struct code_part){before ? before->part.end : section->start,
					      region->part.start},
			   before);
		search_region(search, region);
		before = region;
	}
	search_gap(search,
		   (struct code_part){before ? before->part.end : section->start, section->end},
		   before);
}

/* A table's length is not known. It is taken to end where it leaves the code, or its user's. */
static void follow_table(struct search *search, struct table_use use)
{
	struct entrances *entrances = search->entrances;
	struct cursor entries = data_at(search->sections, use.table);
	bool has_met_another = false;

	for (size_t count = 0; count < MAX_TABLE_ENTRIES; count++) {
		has_met_another |= count > 0 && int_map_get(&search->table_starts, entries.address);

		uint64_t target = use.table + (uint64_t)cursor_signed(&entries, 4);
		bool is_users = use.user && part_holds(use.user->part, target);

		if (entries.has_failed || target - entrances->start > entrances->size ||
		    (has_met_another && !is_users))
			break;
		mark(entrances, target);
		if (is_users)
			use.user->has_jump_table = true;
	}
}

/* This covers relocations and exported symbols too. */
static void mark_stored_addresses(struct search *search, const struct section *section)
{
	struct entrances *entrances = search->entrances;

	for (struct cursor words = data_at(search->sections, roundup(section->start, 8));
	     !words.has_failed;) {
		uint64_t address = cursor_unsigned(&words, 8);
		struct code_region *region = address - entrances->start < entrances->size &&
							     !is_entrance(entrances, address)
						     ? region_at(entrances, address)
						     : NULL;

		if (region)
			region->has_jump_table = true;
		mark(entrances, address);
	}
}

/* The kernel restarts such a sequence only while the thread is inside its range. */
static void mark_restartable_sequences(struct search *search)
{
	enum { START_AT = 8, SIZE_AT = 16, DESCRIPTOR_BYTES = 32, LONGEST_BYTES = 4096 };
	const struct section *section = section_named(search->sections, "__rseq_cs");

	for (uint64_t at = section ? section->start : 0; section && at < section->end;
	     at += DESCRIPTOR_BYTES) {
		struct cursor fields = data_at(search->sections, at + SIZE_AT);
		uint64_t start = code_map_fixed_slot(search->entrances->map, at + START_AT);
		uint64_t size = cursor_unsigned(&fields, 8);

		for (uint64_t i = 0; i <= size && i < LONGEST_BYTES; i++)
			mark(search->entrances, start + i);
	}
}

void entrances_find(struct entrances *entrances)
{
	struct search search = {.entrances = entrances, .sections = &entrances->map->sections};

	VEC_FOR (region, entrances->regions)
		mark(entrances, region->part.start);
	VEC_FOR (symbol, *entrances->map->symbols)
		mark(entrances, symbol->start);
	VEC_FOR (section, search.sections->list)
		if (!section->is_code && !strstr(section->name, ".eh_frame") &&
		    strcmp(section->name, ".gcc_except_table") != 0)
			mark_stored_addresses(&search, section);
	VEC_FOR (section, search.sections->list)
		if (section->is_code)
			search_section(&search, section);
	VEC_FOR (use, search.tables)
		follow_table(&search, *use);
	mark_restartable_sequences(&search);
	listing_free(&search.listing);
	VEC_FREE(search.tables);
	int_map_free(&search.table_starts);
}
