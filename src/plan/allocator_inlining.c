#include "plan/allocator_inlining.h"

#include "base/text.h"
#include "code/exits.h"
#include "elf/demangle.h"
#include "plan/allocator_names.h"

enum { LARGEST_WRAPPER_BYTES = 2048 };

/* Much code besides the allocator uses these. */
static bool is_common(const struct code_map *map, struct reference reference)
{
	static const char *const prefixes[] = {"core::",  "<core::", "std::",  "<std::", "memcpy",
					       "memmove", "memset",  "__cxa_", "__tls_", NULL};
	struct symbol *symbol = symbol_table_find(map->symbols, reference.address);
	const char *name = symbol ? symbol_name(symbol) : reference.name;

	return (name && text_after_any(name, prefixes)) || c_entry_of(map, reference).kind ||
	       !(reference.is_import || is_own_code(&map->sections, reference.address) ||
		 is_variable(map, reference.address));
}

/*
 * Its marks are the variables and functions of its own that it uses. A copy for a known size may
 * lack some. Rust always has one for any size too, so there the first will do, which is least
 * likely std's.
 */
static void add_marks(struct allocator_flows *flows, uint64_t start, bool is_rust,
		      struct int_map *marks)
{
	struct code_map *map = flows->references.map;
	struct listing listing CLEANUP_IN_PLACE(listing_free) = {0};

	code_map_decode(map, listed_function_at(map, start), &listing);
	VEC_FOR (instruction, listing.code) {
		struct reference reference =
			reference_of(&flows->references, &listing, instruction);

		if (!reference.address || is_common(map, reference) ||
		    (reference.is_import && !is_rust))
			continue;
		if (!int_map_get(&flows->hooked, reference.address))
			*int_map_place(marks, reference.address) = 1;
		if (is_rust)
			return;
	}
}

static bool is_part_of_allocator(const struct allocator_flows *flows, const struct symbol *symbol)
{
	return int_map_get(&flows->places, symbol->start) ||
	       int_map_get(&flows->hooked, symbol->start) || text_after(symbol->raw, "_Zn") ||
	       text_after(symbol->raw, "_Zd") || text_after(symbol->raw, "_GLOBAL__sub_I") ||
	       c_entry_named(symbol->raw).kind;
}

bool is_hooked_allocator_inlined(struct allocator_flows *flows, uint64_t announcer)
{
	struct code_map *map = flows->references.map;
	struct listing listing CLEANUP_IN_PLACE(listing_free) = {0};
	struct int_map marks CLEANUP_IN_PLACE(int_map_free) = {0};

	INT_MAP_FOR (hooked, flows->hooked)
		add_marks(flows, hooked->key, announcer != 0, &marks);
	/* It keeps all in thread-local variables, and so its copies cannot be told. */
	if (marks.count == 0)
		return true;
	VEC_FOR (symbol, *map->symbols) {
		bool has_mark = false;
		bool may_allocate = !announcer;

		if (symbol->start == listing.part.start || is_part_of_allocator(flows, symbol))
			continue;
		code_map_decode(map, listed_function_at(map, symbol->start), &listing);
		VEC_FOR (instruction, listing.code) {
			uint64_t address =
				reference_of(&flows->references, &listing, instruction).address;

			has_mark |= int_map_get(&marks, address);
			may_allocate |= address == announcer;
		}
		if (has_mark && may_allocate)
			return true;
	}
	return false;
}

/*
 * A global allocator must serve any alignment, which std's own use of System need not. With no
 * symbol to show that the code is Rust's, it must also choose between two entries, as System does.
 */
static bool serves_any_alignment(struct allocator_flows *flows, struct code_part function,
				 struct listing *listing)
{
	struct code_map *map = flows->references.map;
	const struct symbol *symbol = symbol_table_find(map->symbols, function.start);
	bool is_named = symbol && symbol->start == function.start;
	unsigned kinds = 0;

	if (is_named && mangling_of(symbol->raw) != RUST_V0 &&
	    mangling_of(symbol->raw) != RUST_LEGACY && !text_after(symbol->raw, "__r"))
		return false;
	code_map_decode(map, function, listing);
	VEC_FOR (instruction, listing->code)
		kinds |= 1U << c_entry_of(map,
					  reference_of(&flows->references, listing, instruction))
				       .kind;
	return kinds & 1U << ALLOCATES_ALIGNED && (is_named || kinds & 1U << ALLOCATES);
}

static uint64_t size_of(struct code_part part)
{
	return part.end - part.start;
}

static bool refers_to(struct allocator_flows *flows, struct code_part function, uint64_t address,
		      struct listing *listing)
{
	code_map_decode(flows->references.map, function, listing);
	VEC_FOR (instruction, listing->code)
		if (reference_of(&flows->references, listing, instruction).address == address)
			return true;
	return false;
}

/*
 * Whether it is what an allocator turns to only at times. Its smallest caller is then that
 * allocator, and most others have a copy of that.
 */
static bool is_fallback(struct allocator_flows *flows, uint64_t start, struct listing *listing)
{
	struct int_map marks CLEANUP_IN_PLACE(int_map_free) = {0};
	VEC(struct code_part) callers CLEANUP_VEC = {0};
	struct code_part smallest = {0, LARGEST_WRAPPER_BYTES};
	size_t marked = 0;

	VEC_FOR (entry, flows->references.map->unwind_entries) {
		if (size_of(entry->part) >= LARGEST_WRAPPER_BYTES ||
		    !refers_to(flows, entry->part, start, listing))
			continue;
		*VEC_PUSH(callers) = entry->part;
		if (size_of(entry->part) < size_of(smallest))
			smallest = entry->part;
	}
	if (smallest.start && allocator_flow_of(flows, smallest.start).serves_itself)
		add_marks(flows, smallest.start, true, &marks);
	INT_MAP_FOR (mark, marks)
		VEC_FOR (caller, callers)
			marked += refers_to(flows, *caller, mark->key, listing);
	return 2 * marked > callers.count;
}

/* The smallest function that has the allocator in it has the least else. */
bool has_only_passing_allocator(struct allocator_flows *flows)
{
	struct listing listing CLEANUP_IN_PLACE(listing_free) = {0};
	uint64_t least_bytes = LARGEST_WRAPPER_BYTES;
	uint64_t smallest = 0;

	VEC_FOR (entry, flows->references.map->unwind_entries)
		if (size_of(entry->part) < least_bytes &&
		    serves_any_alignment(flows, entry->part, &listing)) {
			least_bytes = size_of(entry->part);
			smallest = entry->part.start;
		}
	return smallest && !allocator_flow_of(flows, smallest).serves_itself &&
	       !is_fallback(flows, smallest, &listing);
}
