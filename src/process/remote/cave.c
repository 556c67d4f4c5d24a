#include "process/remote/cave.h"

#include <elf.h>
#include <string.h>
#include <sys/param.h>
#include <unistd.h>

#include "process/proc.h"

enum { MOST_SEGMENTS = 32, LASTING_OBJECTS = 3 };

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
		    roundup(end, page_bytes) - end >= TRAMPOLINE_BYTES + sizeof(struct cave))
			cave = roundup(end, page_bytes) - sizeof(struct cave);
	}
	return cave;
}

/* In the vDSO, the dynamic linker and the executable. A library could be unloaded under us. */
static uint64_t lasting_cave(const struct remote *remote, size_t index)
{
	static const uint64_t types[LASTING_OBJECTS] = {AT_SYSINFO_EHDR, AT_BASE, AT_PHDR};
	const struct mapping *head =
		mapping_at(&remote->mappings, proc_auxiliary_value(remote->pid, types[index]));

	return head && !head->file_offset ? cave_of_object(remote, head) : 0;
}

uint64_t find_cave(const struct remote *remote, const registers *original)
{
	uint64_t far = 0;

	for (size_t i = 0; i < LASTING_OBJECTS; i++) {
		uint64_t cave = lasting_cave(remote, i);

		if (cave && recovery_reaches(cave, original))
			return cave;
		far = far ?: cave;
	}
	return far;
}

uint64_t find_room_for_trampolines(const struct remote *remote,
				   const unsigned char code[static TRAMPOLINE_BYTES])
{
	static const unsigned char zeros[TRAMPOLINE_BYTES];
	unsigned char found[TRAMPOLINE_BYTES];

	for (size_t i = 0; i < LASTING_OBJECTS; i++) {
		uint64_t cave = lasting_cave(remote, i);

		if (cave && remote_read(remote, cave - sizeof(found), found, sizeof(found)) &&
		    (memcmp(found, zeros, sizeof(found)) == 0 ||
		     memcmp(found, code, sizeof(found)) == 0))
			return cave - sizeof(found);
	}
	return 0;
}
