/* Most entries have a size that their abbreviation fixes, so it steps over them unread. */
#include "elf/skimming.h"

#include <dwarf.h>
#include <string.h>

#include "base/int_map.h"
#include "base/memory.h"

enum { FIRST_LARGE_CODE = 512 };

/* Any other size is a number of bytes. */
enum { SIZE_OF_NUMBER = -1, SIZE_OF_TEXT = -2, SIZE_OF_BLOCK = -3, SIZE_IS_UNKNOWN = -4 };
/* Less the bytes of its length. */
enum { SIZE_OF_COUNTED_BLOCK = -4 };

struct abbreviation {
	bool is_known;
	bool is_wanted;
	/* Its part of the skimmer's `sizes`. */
	uint32_t first_size;
	uint32_t end_size;
};

struct skimmer {
	Dwarf_Half version;
	uint8_t address_bytes;
	uint8_t offset_bytes;
	/* By their codes. Large codes are numbered anew, from there on. */
	struct int_map large_codes;
	VEC(struct abbreviation) abbreviations;
	VEC(int) sizes;
};

static int size_of_form(const struct skimmer *skimmer, unsigned form)
{
	/* clang-format off */
	switch (form) {
	case DW_FORM_flag_present: case DW_FORM_implicit_const:
		return 0;
	case DW_FORM_data1: case DW_FORM_ref1: case DW_FORM_flag: case DW_FORM_strx1: case DW_FORM_addrx1:
		return 1;
	case DW_FORM_data2: case DW_FORM_ref2: case DW_FORM_strx2: case DW_FORM_addrx2:
		return 2;
	case DW_FORM_strx3: case DW_FORM_addrx3:
		return 3;
	case DW_FORM_data4: case DW_FORM_ref4: case DW_FORM_ref_sup4: case DW_FORM_strx4: case DW_FORM_addrx4:
		return 4;
	case DW_FORM_data8: case DW_FORM_ref8: case DW_FORM_ref_sig8: case DW_FORM_ref_sup8:
		return 8;
	case DW_FORM_data16:
		return 16;
	case DW_FORM_addr:
		return skimmer->address_bytes;
	case DW_FORM_ref_addr:
		return skimmer->version == 2 ? skimmer->address_bytes : skimmer->offset_bytes;
	case DW_FORM_strp: case DW_FORM_line_strp: case DW_FORM_strp_sup: case DW_FORM_sec_offset:
	case DW_FORM_GNU_ref_alt: case DW_FORM_GNU_strp_alt:
		return skimmer->offset_bytes;
	case DW_FORM_sdata: case DW_FORM_udata: case DW_FORM_ref_udata: case DW_FORM_strx: case DW_FORM_addrx:
	case DW_FORM_loclistx: case DW_FORM_rnglistx: case DW_FORM_GNU_addr_index: case DW_FORM_GNU_str_index:
		return SIZE_OF_NUMBER;
	case DW_FORM_string:
		return SIZE_OF_TEXT;
	case DW_FORM_block: case DW_FORM_exprloc:
		return SIZE_OF_BLOCK;
	case DW_FORM_block1:
		return SIZE_OF_COUNTED_BLOCK - 1;
	case DW_FORM_block2:
		return SIZE_OF_COUNTED_BLOCK - 2;
	case DW_FORM_block4:
		return SIZE_OF_COUNTED_BLOCK - 4;
	default:
		return SIZE_IS_UNKNOWN;
	}
	/* clang-format on */
}

static bool learn(struct skimmer *skimmer, struct abbreviation *abbreviation, Dwarf_Die entry,
		  skimming_test *is_wanted)
{
	uint32_t first = (uint32_t)skimmer->sizes.count;
	unsigned form;

	if (dwarf_tag(&entry) == DW_TAG_invalid)
		return false;
	for (size_t i = 0; dwarf_getabbrevattr(entry.abbrev, i, NULL, &form, NULL) == 0; i++) {
		int size = size_of_form(skimmer, form);

		if (size >= 0 && skimmer->sizes.count > first && *VEC_LAST(skimmer->sizes) >= 0)
			*VEC_LAST(skimmer->sizes) += size;
		else
			*VEC_ADD(skimmer->sizes) = size;
	}
	*abbreviation = (struct abbreviation){true, is_wanted(&entry), first,
					      (uint32_t)skimmer->sizes.count};
	return true;
}

static inline uint64_t take_number(const unsigned char **at, const unsigned char *end)
{
	uint64_t number = 0;

	for (unsigned shift = 0; *at < end; shift += 7) {
		number |= (uint64_t)(**at & 0x7f) << (shift & 63);
		if (!(*(*at)++ & 0x80))
			break;
	}
	return number;
}

/* It gives `end` if the attribute does not fit. */
static inline const unsigned char *step_over(const unsigned char *at, const unsigned char *end,
					     int size)
{
	uint64_t length = (uint64_t)size;

	if (size == SIZE_OF_NUMBER || size == SIZE_OF_BLOCK) {
		length = take_number(&at, end) * (size == SIZE_OF_BLOCK);
	} else if (size == SIZE_OF_TEXT) {
		length = strnlen((const char *)at, (size_t)(end - at)) + 1;
	} else if (size < SIZE_OF_COUNTED_BLOCK && end - at >= SIZE_OF_COUNTED_BLOCK - size) {
		length = 0;
		memcpy(&length, at, (size_t)(SIZE_OF_COUNTED_BLOCK - size));
		at += SIZE_OF_COUNTED_BLOCK - size;
	}
	return length < (size_t)(end - at) ? at + length : end;
}

/* NULL unless all of it lies in its section. */
static const unsigned char *end_of_unit(Dwarf_Die *unit, const struct skimmer *skimmer)
{
	const unsigned char *header = (unsigned char *)unit->addr - dwarf_cuoffset(unit);
	size_t mark_bytes = skimmer->offset_bytes - sizeof(uint32_t);
	uint64_t length = 0;
	Dwarf_Die last;

	memcpy(&length, header + mark_bytes, skimmer->offset_bytes);
	length += mark_bytes + skimmer->offset_bytes;
	return dwarf_offdie(dwarf_cu_getdwarf(unit->cu),
			    dwarf_dieoffset(unit) - dwarf_cuoffset(unit) + length - 1, &last) &&
			       last.cu == unit->cu
		       ? (unsigned char *)last.addr + 1
		       : NULL;
}

void skim_unit(Dwarf_Die *unit, skimming_test *is_wanted, skimmed_visitor *visit, void *context)
{
	struct skimmer skimmer = {0};

	if (dwarf_cu_info(unit->cu, &skimmer.version, NULL, NULL, NULL, NULL,
			  &skimmer.address_bytes, &skimmer.offset_bytes) != 0)
		return;

	const unsigned char *end = end_of_unit(unit, &skimmer);

	for (const unsigned char *at = unit->addr; end && at < end;) {
		Dwarf_Die entry = {.addr = (void *)at, .cu = unit->cu};
		uint64_t code = take_number(&at, end);

		if (code == 0)
			continue;

		if (code >= FIRST_LARGE_CODE) {
			uint64_t *number = int_map_place(&skimmer.large_codes, code);

			code = *number = *number ?: FIRST_LARGE_CODE + skimmer.large_codes.count;
		}

		struct abbreviation *abbreviation = VEC_REACH(skimmer.abbreviations, code);

		if (!abbreviation->is_known && !learn(&skimmer, abbreviation, entry, is_wanted))
			break;
		if (abbreviation->is_wanted)
			visit(context, &entry);
		for (uint32_t i = abbreviation->first_size; i < abbreviation->end_size; i++)
			at = step_over(at, end, skimmer.sizes.items[i]);
	}
	VEC_FREE(skimmer.abbreviations);
	VEC_FREE(skimmer.sizes);
	int_map_free(&skimmer.large_codes);
}
