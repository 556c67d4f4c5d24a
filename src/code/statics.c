#include "code/statics.h"

#include <string.h>

#include "base/text.h"

enum { MAX_TEXT_BYTES = 1024 };

static void read_relocations(struct statics *statics, const struct section *section)
{
	for (struct cursor at = data_at(&statics->sections, section->start); !at.has_failed;) {
		struct relocation next = cursor_relocation(&at, statics->sections.file);

		if (next.own_target)
			*int_map_place(&statics->relocated, next.address) = next.own_target;
	}
}

void statics_read(struct statics *statics, const struct elf_file *file)
{
	*statics = (struct statics){0};
	sections_read(&statics->sections, file);
	VEC_FOR (section, statics->sections.list)
		if (section->type == SHT_RELA)
			read_relocations(statics, section);
}

void statics_free(struct statics *statics)
{
	sections_free(&statics->sections);
	int_map_free(&statics->relocated);
}

uint64_t statics_number(const struct statics *statics, uint64_t address, size_t size)
{
	struct cursor cursor = data_at(&statics->sections, address);

	return cursor_unsigned(&cursor, size);
}

uint64_t statics_pointer(const struct statics *statics, uint64_t address)
{
	return int_map_get(&statics->relocated, address) ?: statics_number(statics, address, 8);
}

char *statics_text(const struct statics *statics, uint64_t address, uint64_t length)
{
	struct cursor cursor = data_at(&statics->sections, address);

	if (cursor.has_failed || length > MAX_TEXT_BYTES ||
	    length > (size_t)(cursor.end - cursor.at))
		return NULL;
	return text_valid((const char *)cursor.at, strnlen((const char *)cursor.at, length));
}
