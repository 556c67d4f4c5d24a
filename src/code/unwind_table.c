#include "code/unwind_table.h"

#include <dwarf.h>
#include <elfutils/libdw.h>

#include "base/int_map.h"

enum { ENCODING_FORMAT = 0x0f, ENCODING_BASE = 0x70 };

/* What an entry takes from the common one that it names. */
union common_entry {
	struct {
		uint8_t address_encoding;
		uint8_t table_encoding;
		bool is_known;
	};
	uint64_t word;
};

static uint64_t read_leb128(struct cursor *cursor, bool is_signed)
{
	uint64_t value = 0;
	unsigned shift = 0;
	uint64_t byte;

	do {
		byte = cursor_unsigned(cursor, 1);
		value |= (byte & 0x7f) << shift;
		shift += 7;
	} while ((byte & 0x80) && shift < 64);
	return is_signed && (byte & 0x40) && shift < 64 ? value | UINT64_MAX << shift : value;
}

static uint64_t read_encoded(struct cursor *cursor, uint64_t encoding)
{
	static const uint8_t sizes[] = {8, 0, 2, 4, 8, 0, 0, 0};
	uint64_t base = (encoding & ENCODING_BASE) == DW_EH_PE_pcrel ? cursor->address : 0;
	bool is_signed = encoding & DW_EH_PE_signed;
	size_t size = sizes[encoding & 7];
	uint64_t value = !size	     ? read_leb128(cursor, is_signed)
			 : is_signed ? (uint64_t)cursor_signed(cursor, size)
				     : cursor_unsigned(cursor, size);

	cursor->has_failed |= (encoding & ENCODING_BASE) > DW_EH_PE_pcrel;
	return value ? base + value : 0;
}

static union common_entry read_common(const Dwarf_CIE *entry)
{
	union common_entry common = {{DW_EH_PE_absptr, DW_EH_PE_omit, true}};
	struct cursor data = {.at = entry->augmentation_data, .end = entry->augmentation_data};

	if (*entry->augmentation != 'z')
		return common;
	data.end += entry->augmentation_data_size;
	for (const char *letter = entry->augmentation + 1; *letter; letter++) {
		if (*letter == 'R')
			common.address_encoding = (uint8_t)cursor_unsigned(&data, 1);
		else if (*letter == 'L')
			common.table_encoding = (uint8_t)cursor_unsigned(&data, 1);
		else if (*letter == 'P')
			read_encoded(&data, cursor_unsigned(&data, 1));
	}
	return common;
}

static void add_entry(unwind_table *table, struct cursor body, union common_entry common)
{
	struct unwind_entry entry = {.part.start = read_encoded(&body, common.address_encoding)};

	entry.part.end =
		entry.part.start + read_encoded(&body, common.address_encoding & ENCODING_FORMAT);
	if (common.table_encoding != DW_EH_PE_omit && read_leb128(&body, false) > 0)
		entry.exception_table = read_encoded(&body, common.table_encoding);
	if (common.is_known && !body.has_failed && entry.part.start < entry.part.end)
		*VEC_PUSH(*table) = entry;
}

void unwind_table_read(unwind_table *table, const struct sections *sections)
{
	const struct section *section = section_named(sections, ".eh_frame");
	struct cursor whole = data_at(sections, section ? section->start : UINT64_MAX);
	struct int_map commons CLEANUP_IN_PLACE(int_map_free) = {0};
	Dwarf_CFI_Entry entry;

	if (whole.has_failed)
		return;

	Elf_Data data = {.d_buf = (void *)whole.at, .d_size = (size_t)(whole.end - whole.at)};

	for (Dwarf_Off at = 0, next;
	     dwarf_next_cfi(sections->file->header.e_ident, &data, true, at, &next, &entry) == 0;
	     at = next) {
		if (dwarf_cfi_cie_p(&entry))
			*int_map_place(&commons, at) = read_common(&entry.cie).word;
		else
			add_entry(table,
				  (struct cursor){entry.fde.start, entry.fde.end,
						  whole.address +
							  (size_t)(entry.fde.start - whole.at),
						  false},
				  (union common_entry){
					  .word = int_map_get(&commons, entry.fde.CIE_pointer)});
	}
	unwind_table_settle(table, sections);
}

void unwind_table_settle(unwind_table *table, const struct sections *sections)
{
	size_t kept = 0;

	VEC_SORT_BY(*table, part.start);
	VEC_FOR (found, *table) {
		const struct section *home = section_at(sections, found->part.start);

		if (home && home->is_code && found->part.end <= home->end &&
		    (kept == 0 || table->items[kept - 1].part.end <= found->part.start))
			table->items[kept++] = *found;
	}
	table->count = kept;
}

const struct unwind_entry *unwind_table_find(const unwind_table *table, uint64_t address)
{
	size_t after = VEC_LOWER_BOUND(entry, *table, entry->part.start <= address);

	return after > 0 && address < table->items[after - 1].part.end ? &table->items[after - 1]
								       : NULL;
}

bool each_landing_pad(const struct sections *sections, const struct unwind_entry *entry,
		      void (*visit)(void *context, uint64_t address), void *context)
{
	if (!entry->exception_table)
		return true;

	struct cursor table = data_at(sections, entry->exception_table);
	uint64_t encoding = cursor_unsigned(&table, 1);
	uint64_t base =
		encoding == DW_EH_PE_omit ? entry->part.start : read_encoded(&table, encoding);

	/* The types that are caught. */
	if (cursor_unsigned(&table, 1) != DW_EH_PE_omit)
		read_leb128(&table, false);
	encoding = cursor_unsigned(&table, 1);

	uint64_t size = read_leb128(&table, false);
	uint64_t covered = 0;

	/* Each has a range of calls, their pad and their action. Several entries may share a table.
	 */
	for (uint64_t first = table.address; !table.has_failed && table.address - first < size &&
					     covered <= entry->part.end - entry->part.start;) {
		read_encoded(&table, encoding);
		covered += read_encoded(&table, encoding) ?: 1;

		uint64_t pad = read_encoded(&table, encoding);

		read_leb128(&table, false);
		if (pad)
			visit(context, base + pad);
	}
	return !table.has_failed;
}
