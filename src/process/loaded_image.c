#include "process/loaded_image.h"

#include <dwarf.h>
#include <elf.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/param.h>
#include <unistd.h>

#include "process/proc.h"

enum { MOST_SEGMENTS = 32, MOST_DYNAMIC_ENTRIES = 256, MOST_IMAGE_BYTES = 1 << 29 };

struct image {
	pid_t tid;
	/* What to add to an address of the file. */
	uint64_t bias;
	Elf64_Ehdr header;
	VEC(Elf64_Phdr) segments;
	/* No section headers are loaded, so these are made from the segments. */
	VEC(Elf64_Shdr) sections;
	VEC(char) names;
};

static void image_free(struct image *image)
{
	VEC_FREE(image->segments);
	VEC_FREE(image->sections);
	VEC_FREE(image->names);
}

static bool read_loaded(const struct image *image, uint64_t address, void *to, size_t size)
{
	return proc_read_memory(image->tid, image->bias + address, to, size);
}

static const Elf64_Phdr *segment_at(const struct image *image, uint64_t address)
{
	VEC_FOR (segment, image->segments)
		if (segment->p_type == PT_LOAD && address - segment->p_vaddr < segment->p_filesz)
			return segment;
	return NULL;
}

/* It ends with its segment at the latest. */
static Elf64_Shdr *add_section(struct image *image, const char *name, uint32_t type,
			       uint64_t address, uint64_t size)
{
	const Elf64_Phdr *home = segment_at(image, address);
	Elf64_Shdr *section = VEC_ADD(image->sections);

	section->sh_name = (uint32_t)image->names.count;
	section->sh_type = type;
	do
		*VEC_ADD(image->names) = *name;
	while (*name++);
	if (home && size) {
		section->sh_flags = SHF_ALLOC;
		section->sh_addr = address;
		section->sh_offset = home->p_offset + address - home->p_vaddr;
		section->sh_size = MIN(size, home->p_vaddr + home->p_filesz - address);
	}
	return section;
}

/* No entry tells the size of the symbol table, so it ends where the next table begins. */
static void add_symbols(struct image *image, const Elf64_Phdr *dynamic)
{
	Elf64_Dyn entries[MOST_DYNAMIC_ENTRIES + 1] = {0};
	uint64_t values[DT_NUM] = {0};
	uint64_t size = UINT64_MAX;

	if (!read_loaded(image, dynamic->p_vaddr, entries,
			 MIN(dynamic->p_filesz, MOST_DYNAMIC_ENTRIES * sizeof(*entries))))
		return;
	for (Elf64_Dyn *entry = entries; entry->d_tag; entry++) {
		/* glibc relocates some of them. */
		entry->d_un.d_val -= entry->d_un.d_val >= image->bias ? image->bias : 0;
		if ((uint64_t)entry->d_tag < DT_NUM)
			values[entry->d_tag] = entry->d_un.d_val;
	}
	for (const Elf64_Dyn *entry = entries; entry->d_tag; entry++)
		if ((entry->d_tag == DT_STRTAB || entry->d_tag == DT_HASH ||
		     entry->d_tag == DT_GNU_HASH || entry->d_tag == DT_VERSYM) &&
		    entry->d_un.d_val > values[DT_SYMTAB])
			size = MIN(size, entry->d_un.d_val - values[DT_SYMTAB]);

	Elf64_Shdr *symbols = add_section(image, ".dynsym", SHT_DYNSYM, values[DT_SYMTAB], size);

	symbols->sh_entsize = sizeof(Elf64_Sym);
	symbols->sh_size -= symbols->sh_size % sizeof(Elf64_Sym);
	symbols->sh_link = (uint32_t)image->sections.count;
	add_section(image, ".dynstr", SHT_STRTAB, values[DT_STRTAB], values[DT_STRSZ]);
}

/* Returns where the first of the table and its index begins. */
static uint64_t add_unwind_table(struct image *image, const Elf64_Phdr *index)
{
	struct {
		uint8_t version, pointer_encoding, other_encodings[2];
		int32_t distance;
	} start;

	if (!read_loaded(image, index->p_vaddr, &start, sizeof(start)) ||
	    start.pointer_encoding != (DW_EH_PE_pcrel | DW_EH_PE_sdata4))
		return index->p_vaddr;

	uint64_t table =
		index->p_vaddr + sizeof(start.distance) + (uint64_t)(int64_t)start.distance;

	add_section(image, ".eh_frame_hdr", SHT_PROGBITS, index->p_vaddr, index->p_filesz);
	add_section(image, ".eh_frame", SHT_PROGBITS, table, index->p_vaddr - table);
	return MIN(table, index->p_vaddr);
}

static void add_sections(struct image *image)
{
	uint64_t tables = UINT64_MAX;

	add_section(image, "", SHT_NULL, 0, 0);
	VEC_FOR (segment, image->segments) {
		if (segment->p_type == PT_DYNAMIC)
			add_symbols(image, segment);
		else if (segment->p_type == PT_GNU_EH_FRAME)
			tables = add_unwind_table(image, segment);
		else if (segment->p_type == PT_NOTE)
			add_section(image, ".note", SHT_NOTE, segment->p_vaddr, segment->p_filesz)
				->sh_addralign = segment->p_align;
	}
	/* The tables may follow the code in its segment. */
	VEC_FOR (segment, image->segments)
		if (segment->p_type == PT_LOAD && (segment->p_flags & PF_X))
			add_section(image, ".text", SHT_PROGBITS, segment->p_vaddr,
				    tables - segment->p_vaddr)
				->sh_flags |= SHF_EXECINSTR;
}

static bool write_at(int fd, const void *bytes, size_t size, uint64_t offset)
{
	return pwrite(fd, bytes, size, (off_t)offset) == (ssize_t)size;
}

/* The program's variables are left out. */
static bool write_image(struct image *image, int fd)
{
	uint64_t end = 0;

	VEC_FOR (segment, image->segments) {
		if (segment->p_offset > MOST_IMAGE_BYTES || segment->p_filesz > MOST_IMAGE_BYTES)
			return false;
		end = MAX(end, roundup(segment->p_offset + segment->p_filesz, sizeof(end)));
		if (segment->p_type != PT_LOAD || (segment->p_flags & PF_W))
			continue;

		char *bytes CLEANUP(free) = allocate(segment->p_filesz + 1, 1);

		if (!read_loaded(image, segment->p_vaddr, bytes, segment->p_filesz) ||
		    !write_at(fd, bytes, segment->p_filesz, segment->p_offset))
			return false;
	}

	Elf64_Shdr *names = add_section(image, ".shstrtab", SHT_STRTAB, 0, 0);
	size_t headers_bytes = image->sections.count * sizeof(Elf64_Shdr);

	names->sh_offset = end + headers_bytes;
	names->sh_size = image->names.count;
	image->header.e_shoff = end;
	image->header.e_shentsize = sizeof(Elf64_Shdr);
	image->header.e_shnum = (uint16_t)image->sections.count;
	image->header.e_shstrndx = image->header.e_shnum - 1;
	return write_at(fd, &image->header, sizeof(image->header), 0) &&
	       write_at(fd, image->sections.items, headers_bytes, end) &&
	       write_at(fd, image->names.items, image->names.count, names->sh_offset);
}

/* In a small library several segments lie in the file's first page, so the lowest one counts. */
static uint64_t find_header(pid_t pid, const struct mapping *mapping)
{
	mapping_list mappings CLEANUP_IN_PLACE(mapping_list_free) = {0};
	uint64_t address = 0;

	proc_mappings(pid, &mappings);

	const struct mapping *own = mapping_at(&mappings, mapping->start);

	for (size_t i = own ? (size_t)(own - mappings.items) + 1 : 0;
	     i-- > 0 && mappings.items[i].inode == mapping->inode;)
		if (mappings.items[i].file_offset == 0)
			address = mappings.items[i].start;
	return address;
}

int open_image_at(pid_t pid, uint64_t header)
{
	struct image image CLEANUP_IN_PLACE(image_free) = {.tid = proc_live_thread(pid),
							   .bias = header};

	if (!image.bias || !read_loaded(&image, 0, &image.header, sizeof(image.header)) ||
	    memcmp(image.header.e_ident, ELFMAG, SELFMAG) != 0 ||
	    image.header.e_phnum > MOST_SEGMENTS ||
	    !read_loaded(&image, image.header.e_phoff, VEC_RESERVE(image.segments, MOST_SEGMENTS),
			 image.header.e_phnum * sizeof(Elf64_Phdr)))
		return -1;
	image.segments.count = image.header.e_phnum;
	VEC_FOR (segment, image.segments)
		if (segment->p_type == PT_LOAD && segment->p_offset == 0)
			image.bias -= segment->p_vaddr;
	add_sections(&image);

	int fd CLEANUP(close) = memfd_create("rust_perf-image", MFD_CLOEXEC);

	return fd >= 0 && write_image(&image, fd) ? TAKE_FD(fd) : -1;
}

int open_loaded_image(pid_t pid, const struct mapping *mapping)
{
	return open_image_at(pid, find_header(pid, mapping));
}
