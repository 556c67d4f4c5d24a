#include "code/instrumentation.h"

#include <dwarf.h>
#include <elfutils/libdw.h>
#include <string.h>

#define END_BRANCH "\xf3\x0f\x1e\xfa"

enum { DWARF_RBP = 6, DWARF_RSP = 7, USUAL_FRAME_BYTES = 16 };

struct scan {
	const struct elf_file *file;
	const symbol_table *symbols;
	Dwarf_CFI *rules;
	/* Slots of the global offset table that hold mcount, and entries that jump through them. */
	VEC(uint64_t) slots;
	VEC(uint64_t) entries;
	code_range_list *frames;
};

static bool is_mcount(const char *name)
{
	return name && (strcmp(name, "mcount") == 0 || strcmp(name, "_mcount") == 0);
}

bool is_instrumented(const struct elf_file *file)
{
	return elf_imports_any(file, (const char *const[]){"mcount", "_mcount", "__fentry__",
							   "__cyg_profile_func_enter", NULL});
}

static void find_slots(struct scan *scan)
{
	Elf *elf = scan->file->elf;
	GElf_Shdr header;
	GElf_Shdr table_header;
	GElf_Rela relocation;
	GElf_Sym symbol;

	for (Elf_Scn *section = NULL;
	     (section = elf_nextscn(elf, section)) && gelf_getshdr(section, &header);) {
		Elf_Scn *table = elf_getscn(elf, header.sh_link);

		if (header.sh_type != SHT_RELA || !gelf_getshdr(table, &table_header) ||
		    table_header.sh_type != SHT_DYNSYM)
			continue;

		Elf_Data *relocations = elf_getdata(section, NULL);
		Elf_Data *symbols = elf_getdata(table, NULL);

		for (int i = 0; gelf_getrela(relocations, i, &relocation) && scan->slots.count < 8;
		     i++)
			if (GELF_R_SYM(relocation.r_info) &&
			    gelf_getsym(symbols, (int)GELF_R_SYM(relocation.r_info), &symbol) &&
			    is_mcount(elf_strptr(elf, table_header.sh_link, symbol.st_name)))
				*VEC_ADD(scan->slots) = relocation.r_offset;
	}
}

static bool is_among(const uint64_t *addresses, size_t count, uint64_t address)
{
	for (size_t i = 0; i < count; i++)
		if (addresses[i] == address)
			return true;
	return false;
}

/* Whether the 32-bit distance that ends at `end` leads to one of the addresses. */
static bool leads_to(const unsigned char *end, uint64_t end_address, const uint64_t *addresses,
		     size_t count)
{
	int32_t distance;

	memcpy(&distance, end - sizeof(distance), sizeof(distance));
	return is_among(addresses, count, end_address + (uint64_t)(int64_t)distance);
}

static void find_entries(void *context, const unsigned char *code, uint64_t address, size_t size)
{
	struct scan *scan = context;

	for (size_t at = 0; at + 6 <= size && scan->entries.count < 8; at++)
		if (code[at] == 0xff && code[at + 1] == 0x25 &&
		    leads_to(code + at + 6, address + at + 6, scan->slots.items, scan->slots.count))
			/* An entry is aligned, and may have a few instructions before its jump. */
			*VEC_ADD(scan->entries) =
				(address + at) % 8 ? (address + at) & ~UINT64_C(15) : address + at;
}

static bool begins_with_frame(const struct scan *scan, uint64_t address)
{
	const struct symbol *function = symbol_table_find(scan->symbols, address);
	char start[8];

	return function && elf_read_code(scan->file, function->start, start, sizeof(start)) &&
	       memcmp(start + (memcmp(start, END_BRANCH, 4) ? 0 : 4), "\x55\x48\x89\xe5", 4) == 0;
}

static void add_frame(struct scan *scan, uint64_t return_address)
{
	struct code_range range = {return_address, return_address + 1, MARK_SKIP,
				   BASE_FRAME_POINTER, 0};
	Dwarf_Frame *frame CLEANUP(free) = NULL;
	Dwarf_Op *rule;
	size_t length;

	if (dwarf_cfi_addrframe(scan->rules, return_address - 1, &frame) != 0 ||
	    dwarf_frame_cfa(frame, &rule, &length) != 0) {
		if (begins_with_frame(scan, return_address))
			return;
	} else if (length == 1 && rule->atom == DW_OP_bregx &&
		   (rule->number == DWARF_RBP || rule->number == DWARF_RSP)) {
		if (rule->number == DWARF_RBP && rule->number2 == USUAL_FRAME_BYTES)
			return;
		range.marks = 0;
		range.frame_base =
			rule->number == DWARF_RBP ? BASE_FRAME_POINTER : BASE_STACK_POINTER;
		range.frame_offset = (int32_t)rule->number2;
	} else if (length == 2 && rule[0].atom == DW_OP_breg0 + DWARF_RBP &&
		   rule[1].atom == DW_OP_deref) {
		/* gcc has realigned the stack, and what lies above the frame pointer is only a
		 * copy. */
		range.marks = 0;
		range.frame_base = BASE_SAVED_IN_FRAME;
		range.frame_offset = (int32_t)rule->number;
	}
	*VEC_ADD(*scan->frames) = range;
}

static void find_calls(void *context, const unsigned char *code, uint64_t address, size_t size)
{
	struct scan *scan = context;

	for (size_t end = 6; end <= size; end++)
		if ((code[end - 5] == 0xe8 && leads_to(code + end, address + end,
						       scan->entries.items, scan->entries.count)) ||
		    (code[end - 6] == 0xff && code[end - 5] == 0x15 &&
		     leads_to(code + end, address + end, scan->slots.items, scan->slots.count)))
			add_frame(scan, address + end);
}

static int compare_ranges(const void *left, const void *right)
{
	return COMPARE(((const struct code_range *)left)->start,
		       ((const struct code_range *)right)->start);
}

void find_unusual_frames(const struct elf_file *file, const symbol_table *symbols,
			 code_range_list *frames)
{
	struct scan scan = {.file = file, .symbols = symbols, .frames = frames};

	if (file->header.e_machine == EM_X86_64)
		find_slots(&scan);
	if (scan.slots.count > 0) {
		scan.rules = dwarf_getcfi_elf(file->elf);
		elf_each_code_section(file, find_entries, &scan);
		elf_each_code_section(file, find_calls, &scan);
		dwarf_cfi_end(scan.rules);
		VEC_SORT(*frames, compare_ranges);
	}
	VEC_FREE(scan.slots);
	VEC_FREE(scan.entries);
}
