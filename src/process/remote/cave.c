#include "process/remote/cave.h"

#include <elf.h>
#include <string.h>
#include <sys/param.h>
#include <unistd.h>

enum { MOST_SEGMENTS = 32 };

/* `head` maps the start of an object. Returns where a cave fits behind its code, or 0. */
static uint64_t cave_of_object(const struct remote *remote, const struct mapping *head)
{
	Elf64_Phdr segments[MOST_SEGMENTS];
	uint64_t page_bytes = (uint64_t)getpagesize();
	uint64_t bias = 0;
	uint64_t cave = 0;
	Elf64_Ehdr header;

	if (!remote_read(remote, head->start, &header, sizeof(header)) ||
	    memcmp(header.e_ident, ELFMAG, SELFMAG) != 0 || header.e_phnum > MOST_SEGMENTS ||
	    !remote_read(remote, head->start + header.e_phoff, segments,
			 header.e_phnum * sizeof(*segments)))
		return 0;
	for (const Elf64_Phdr *segment = segments; segment < segments + header.e_phnum; segment++) {
		if (segment->p_type != PT_LOAD)
			continue;
		if (segment->p_offset == 0)
			bias = head->start - segment->p_vaddr;

		uint64_t end = bias + segment->p_vaddr + segment->p_memsz;
		const struct mapping *home = mapping_at(&remote->mappings, end);

		if (cave && bias + segment->p_vaddr < roundup(cave, page_bytes))
			cave = 0;
		if ((segment->p_flags & PF_X) && home && home->is_code &&
		    home->inode == head->inode &&
		    roundup(end, page_bytes) - end >= sizeof(struct cave))
			cave = roundup(end, page_bytes) - sizeof(struct cave);
	}
	return cave;
}

/* The vDSO comes first: it is never unloaded. Libraries are taken only where it is out of reach. */
uint64_t find_cave(const struct remote *remote, const registers *original)
{
	uint64_t far = 0;

	for (int round = 0; round < 2; round++) {
		VEC_FOR (mapping, remote->mappings) {
			bool is_candidate =
				round == 0 ? strcmp(mapping->path, "[vdso]") == 0
					   : mapping->inode && !mapping->file_offset &&
						     *mapping->path == '/' &&
						     strncmp(mapping->path, "/dev/", 5) != 0 &&
						     !mapping->is_writable;
			uint64_t cave = is_candidate ? cave_of_object(remote, mapping) : 0;

			if (cave && recovery_reaches(cave, original))
				return cave;
			far = far ?: cave;
		}
	}
	return far;
}
