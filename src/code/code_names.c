#include "code/code_names.h"

#include <inttypes.h>
#include <string.h>
#include <sys/param.h>

#include "base/text.h"
#include "code/references.h"

enum { MAX_UNSIZED_BYTES = 1 << 16, MAX_INNER_SYMBOLS = 16 };

/* Code ends where no way leads on: behind its last return or jump, or at padding behind a call. */
static uint64_t end_by_flow(struct code_map *map, struct code_part part)
{
	struct listing listing CLEANUP_IN_PLACE(listing_free) = {0};
	uint64_t reached = part.start;
	uint64_t end = part.start;

	code_map_decode(map, part, &listing);
	VEC_FOR (at, listing.code) {
		if (at->address > reached)
			break;
		end = at->address + at->length;
		if (at->flow == FLOW_JUMP && part_holds(part, at->target))
			reached = MAX(reached, at->target);
		if (falls_through(at) &&
		    !(at->flow == FLOW_CALL && at < VEC_LAST(listing.code) && at[1].is_padding))
			reached = MAX(reached, end);
	}
	return end;
}

static void bound_symbol(struct code_map *map, struct symbol *symbol)
{
	const struct section *section = section_at(&map->sections, symbol->start);
	const struct unwind_entry *own = unwind_table_find(&map->unwind_entries, symbol->start);
	size_t next =
		VEC_LOWER_BOUND(entry, map->unwind_entries, entry->part.start <= symbol->start);
	uint64_t end = MIN(symbol->end, section ? section->end : symbol->start);

	if (next < map->unwind_entries.count)
		end = MIN(end, map->unwind_entries.items[next].part.start);
	symbol->end =
		own ? MIN(end, own->part.end)
		    : end_by_flow(map,
				  (struct code_part){symbol->start,
						     MIN(end, symbol->start + MAX_UNSIZED_BYTES)});
}

/* A stub lasts until the next begins, since lazy binding has code behind the jump. */
static void add_stubs(struct references *references, const struct section *section,
		      symbol_table *stubs)
{
	struct code_map *map = references->map;
	struct listing listing CLEANUP_IN_PLACE(listing_free) = {0};
	const struct instruction *first = NULL;
	bool is_open = false;

	code_map_decode(map, (struct code_part){section->start, section->end}, &listing);
	VEC_FOR (at, listing.code) {
		first = first ?: at->is_padding ? NULL : at;
		if (!first || falls_through(at))
			continue;

		uint64_t slot = at->flow == FLOW_COMPUTED_JUMP
					? first_address_in(map, &listing, first, at)
					: 0;
		const char *name = function_of_slot(references, slot);

		if (slot && is_open)
			VEC_LAST(*stubs)->end = first->address;
		is_open = slot ? name != NULL : is_open;
		if (slot && name) {
			struct symbol *stub = VEC_ADD(*stubs);

			*stub = (struct symbol){first->address, section->end, copy_string(name),
						.has_size = true};

			char *text = format_string("%s@plt", symbol_name(stub));

			free(TAKE_LEAVING(stub->name, text));
		}
		first = NULL;
	}
}

static void complete_symbols(struct binary *binary)
{
	struct code_map map CLEANUP_IN_PLACE(code_map_free);
	struct references references CLEANUP_IN_PLACE(references_free) = {.map = &map};
	symbol_table *symbols = binary_symbols(binary);

	code_map_open(&map, binary->code.file, symbols);
	VEC_FOR (symbol, *symbols)
		if (!symbol->has_size)
			bound_symbol(&map, symbol);
	VEC_FOR (section, map.sections.list)
		if (section->is_code && !is_own_code(&map.sections, section->start))
			add_stubs(&references, section, &binary->code.stubs);
	symbol_table_settle(&binary->code.stubs);
}

/* Hand-written code may have labels inside a function, which end before it does. */
static struct symbol *sized_symbol_at(const symbol_table *symbols, uint64_t address)
{
	size_t at = VEC_LOWER_BOUND(symbol, *symbols, symbol->start <= address);

	for (size_t i = 0; at-- > 0 && i < MAX_INNER_SYMBOLS; i++)
		if (symbols->items[at].has_size && address < symbols->items[at].end)
			return symbol_table_find(symbols, symbols->items[at].start);
	return NULL;
}

struct symbol *code_symbol_at(struct binary *binary, uint64_t address)
{
	symbol_table *symbols = binary_symbols(binary);
	struct symbol *symbol = sized_symbol_at(symbols, address);

	if (symbol)
		return symbol;
	if (!TAKE_LEAVING(binary->code.has_stubs, true))
		complete_symbols(binary);
	return symbol_table_find(symbols, address);
}

void code_frames_at(struct binary *binary, uint64_t address, enum path_form form,
		    const char *unnamed, source_frames *frames)
{
	struct namesakes *namesakes = binary_namesakes(binary);
	struct symbol *symbol = code_symbol_at(binary, address);
	struct symbol *stub = symbol ? NULL : symbol_table_find(&binary->code.stubs, address);
	const char *name = symbol ? namesakes_of_symbol(namesakes, symbol)
			   : stub ? stub->name
				  : unnamed;

	source_frames_at(namesakes, address, form, name, frames);
}

char *unnamed_code(const char *path, uint64_t start)
{
	char *file CLEANUP(free) = text_valid(path_basename(path), strlen(path_basename(path)));

	return start ? format_string("%s+0x%" PRIx64, file, start) : TAKE(file);
}
