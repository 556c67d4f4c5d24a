#include "code/sections.h"

#include <string.h>
#include <unistd.h>

#include "base/text.h"

void sections_read(struct sections *sections, const struct elf_file *file)
{
	GElf_Shdr header;
	size_t names = 0;

	*sections = (struct sections){.file = file};
	elf_getshdrstrndx(file->elf, &names);
	for (Elf_Scn *section = NULL;
	     (section = elf_nextscn(file->elf, section)) && gelf_getshdr(section, &header);) {
		if (!(header.sh_flags & SHF_ALLOC) || header.sh_type == SHT_NOBITS ||
		    header.sh_addr + header.sh_size <= header.sh_addr)
			continue;
		*VEC_ADD(sections->list) = (struct section){
			.name = elf_strptr(file->elf, names, header.sh_name) ?: "",
			.start = header.sh_addr,
			.end = header.sh_addr + header.sh_size,
			.file_offset = header.sh_offset,
			.type = header.sh_type,
			.is_code = header.sh_flags & SHF_EXECINSTR,
		};
	}
	VEC_SORT_BY(sections->list, start);
}

void sections_forget_data(struct sections *sections)
{
	VEC_FOR (section, sections->list)
		free(TAKE(section->bytes));
}

void sections_free(struct sections *sections)
{
	sections_forget_data(sections);
	VEC_FREE(sections->list);
}

struct section *section_at(const struct sections *sections, uint64_t address)
{
	size_t after = VEC_LOWER_BOUND(section, sections->list, section->start <= address);

	return after > 0 && address < sections->list.items[after - 1].end
		       ? &sections->list.items[after - 1]
		       : NULL;
}

struct section *section_named(const struct sections *sections, const char *name)
{
	VEC_FOR (section, sections->list)
		if (strcmp(section->name, name) == 0)
			return section;
	return NULL;
}

bool is_own_code(const struct sections *sections, uint64_t address)
{
	const struct section *section = section_at(sections, address);

	return section && section->is_code && !text_after(section->name, ".plt") &&
	       !text_after(section->name, ".iplt");
}

struct cursor data_at(const struct sections *sections, uint64_t address)
{
	struct section *section = section_at(sections, address);

	if (!section || section->is_code)
		return (struct cursor){.has_failed = true};

	size_t size = section->end - section->start;

	/* Several threads may ask at once. */
	if (!__atomic_load_n(&section->bytes, __ATOMIC_ACQUIRE)) {
		unsigned char *bytes CLEANUP(free) = allocate(size, 1);

		if (pread(sections->file->fd, bytes, size, (off_t)section->file_offset) < 0)
			return (struct cursor){.has_failed = true};
		if (__sync_bool_compare_and_swap(&section->bytes, NULL, bytes))
			bytes = NULL;
	}
	return (struct cursor){section->bytes + (address - section->start), section->bytes + size,
			       address, false};
}

uint64_t cursor_unsigned(struct cursor *cursor, size_t size_bytes)
{
	uint64_t value = 0;

	cursor->has_failed = cursor->has_failed || size_bytes > (size_t)(cursor->end - cursor->at);
	if (cursor->has_failed)
		return 0;
	memcpy(&value, cursor->at, size_bytes);
	cursor->at += size_bytes;
	cursor->address += size_bytes;
	return value;
}

int64_t cursor_signed(struct cursor *cursor, size_t size_bytes)
{
	unsigned spare_bits = 64 - 8 * (unsigned)size_bytes;

	return (int64_t)(cursor_unsigned(cursor, size_bytes) << spare_bits) >> spare_bits;
}

struct relocation cursor_relocation(struct cursor *cursor, const struct elf_file *file)
{
	uint64_t relative =
		file->header.e_machine == EM_X86_64 ? R_X86_64_RELATIVE : R_AARCH64_RELATIVE;
	uint64_t address = cursor_unsigned(cursor, 8);
	uint64_t kind = cursor_unsigned(cursor, 8);
	uint64_t addend = cursor_unsigned(cursor, 8);

	return (struct relocation){address, kind == relative ? addend : 0};
}
