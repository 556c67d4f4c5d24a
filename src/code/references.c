#include "code/references.h"

#include <string.h>
#include <sys/param.h>

enum { PLT_STUB_BYTES = 16, LONGEST_ARM64_PAIR = 8 };

void references_free(struct references *references)
{
	int_map_free(&references->slot_names);
	int_map_free(&references->slot_resolvers);
}

static void note_slot(void *context, const GElf_Rela *relocation, const char *name,
		      const GElf_Sym *symbol)
{
	struct references *references = context;
	uint64_t type = GELF_R_TYPE(relocation->r_info);

	if (*name)
		*int_map_place(&references->slot_names, relocation->r_offset) = (uintptr_t)name;
	else if (type == R_X86_64_IRELATIVE || type == R_AARCH64_IRELATIVE)
		*int_map_place(&references->slot_resolvers, relocation->r_offset) =
			(uint64_t)relocation->r_addend;
}

static void read_slots(struct references *references)
{
	if (!TAKE_LEAVING(references->has_read_slots, true))
		elf_each_relocation(references->map->file, note_slot, references);
}

const char *function_of_slot(struct references *references, uint64_t slot)
{
	const symbol_table *symbols = references->map->symbols;

	read_slots(references);

	const struct symbol *resolver =
		symbol_table_find(symbols, int_map_get(&references->slot_resolvers, slot));

	/* The function's symbol is an alias of its resolver's. */
	while (resolver && !resolver->is_indirect && resolver < VEC_LAST(*symbols) &&
	       resolver[1].start == resolver->start)
		resolver++;
	return resolver ? resolver->raw : (const char *)int_map_get(&references->slot_names, slot);
}

static uint32_t arm64_word(const struct listing *listing, const struct instruction *instruction)
{
	uint32_t word;

	memcpy(&word, listing_bytes(listing, instruction->address), sizeof(word));
	return word;
}

/* An adrp gives a page, to which an add, a load or a store soon adds the rest. */
static uint64_t arm64_address(const struct listing *listing, const struct instruction *instruction)
{
	uint32_t first = arm64_word(listing, instruction);

	if ((first & 0x1f000000) != 0x10000000)
		return instruction->target;

	uint64_t page = arm64_adr_target(first, instruction->address);
	size_t left = (size_t)(VEC_LAST(listing->code) - instruction);

	for (size_t i = 1; first >> 31 && i <= MIN(left, LONGEST_ARM64_PAIR); i++) {
		uint32_t word = arm64_word(listing, instruction + i);
		uint64_t offset = word >> 10 & 0xfff;

		if ((word >> 5 & 31) != (first & 31))
			continue;
		if ((word & 0xffc00000) == 0x91000000)
			return page + offset;
		if ((word & 0x3f000000) == 0x39000000)
			return page + (offset << (word >> 30));
	}
	return page;
}

static uint64_t address_in(const struct code_map *map, const struct listing *listing,
			   const struct instruction *instruction)
{
	return map->file->header.e_machine == EM_AARCH64 ? arm64_address(listing, instruction)
							 : instruction->target;
}

uint64_t first_address_in(const struct code_map *map, const struct listing *listing,
			  const struct instruction *first, const struct instruction *last)
{
	uint64_t address = 0;

	for (const struct instruction *at = first; !address && at <= last; at++)
		address = address_in(map, listing, at);
	return address;
}

/* The slot that it jumps through, or 0 if no stub of the PLT begins there. */
static uint64_t slot_of_stub(struct code_map *map, uint64_t start)
{
	const struct section *section = section_at(&map->sections, start);
	struct listing stub CLEANUP_IN_PLACE(listing_free) = {0};

	if (!section || !section->is_code || is_own_code(&map->sections, start))
		return 0;
	code_map_decode(map, (struct code_part){start, MIN(start + PLT_STUB_BYTES, section->end)},
			&stub);
	return stub.code.count ? first_address_in(map, &stub, stub.code.items, VEC_LAST(stub.code))
			       : 0;
}

struct reference reference_of(struct references *references, const struct listing *listing,
			      const struct instruction *instruction)
{
	uint64_t address = address_in(references->map, listing, instruction);

	return !address || part_holds(listing->part, address) ? (struct reference){0}
							      : reference_at(references, address);
}

struct reference reference_at(struct references *references, uint64_t address)
{
	struct code_map *map = references->map;

	read_slots(references);
	address = slot_of_stub(map, address) ?: address;

	const char *name = (const char *)int_map_get(&references->slot_names, address);
	uint64_t own = code_map_fixed_slot(map, address);

	return (struct reference){own ?: address, name, name && !own};
}
