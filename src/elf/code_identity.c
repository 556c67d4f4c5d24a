#include "elf/code_identity.h"

#include <libdeflate.h>
#include <stdio.h>
#include <sys/param.h>
#include <unistd.h>

static Elf_Scn *next_code_section(const struct elf_file *file, Elf_Scn *section, GElf_Shdr *header)
{
	while ((section = elf_nextscn(file->elf, section)) && gelf_getshdr(section, header))
		if (header->sh_type == SHT_PROGBITS && (header->sh_flags & SHF_EXECINSTR))
			return section;
	return NULL;
}

bool elf_has_code(const struct elf_file *file)
{
	return next_code_section(file, NULL, &(GElf_Shdr){0}) != NULL;
}

struct build_id code_identity_of(const struct elf_file *file)
{
	/* A damaged file could name the same bytes in thousands of sections. */
	enum { MOST_BLOCKS = 1 << 14 };
	struct build_id id = build_id_of(file);
	unsigned char block[65536];
	size_t blocks_left = MOST_BLOCKS;
	uint32_t sum = 0;
	GElf_Shdr header;

	if (*id.text)
		return id;
	for (Elf_Scn *section = NULL; (section = next_code_section(file, section, &header));) {
		sum = libdeflate_crc32(sum, &header.sh_addr, sizeof(header.sh_addr));
		for (uint64_t at = 0; at < header.sh_size; at += sizeof(block)) {
			size_t size = MIN(header.sh_size - at, sizeof(block));

			if (blocks_left-- == 0 ||
			    pread(file->fd, block, size, (off_t)(header.sh_offset + at)) !=
				    (ssize_t)size)
				return id;
			sum = libdeflate_crc32(sum, block, size);
		}
	}
	snprintf(id.text, sizeof(id.text), "crc32-%08x", sum);
	return id;
}
