/*
 * libdw reads this table only along with all other debug sections, which can take seconds while
 * samples wait. So it gets an ELF image in memory that has no other.
 */
#include "code/debug_frame.h"

#include <string.h>
#include <zstd.h>

#include "elf/debug_file.h"

#define SECTION_NAME ".debug_frame"

enum { MOST_TABLE_BYTES = 1 << 28, COMPRESSED_BY_ZSTD = 2 };

struct image {
	Elf64_Ehdr header;
	Elf64_Shdr sections[3];
	char names[16];
	unsigned char table[];
};

static struct image *image_new(const struct elf_file *file, size_t table_bytes)
{
	struct image *image = allocate(sizeof(*image) + table_bytes, 1);

	image->header = file->header;
	image->header.e_phoff = image->header.e_phnum = 0;
	image->header.e_shoff = offsetof(struct image, sections);
	image->header.e_shentsize = sizeof(Elf64_Shdr);
	image->header.e_shnum = COUNT_OF(image->sections);
	image->header.e_shstrndx = 1;
	image->sections[1] = (Elf64_Shdr){.sh_type = SHT_STRTAB,
					  .sh_offset = offsetof(struct image, names),
					  .sh_size = sizeof(image->names)};
	image->sections[2] = (Elf64_Shdr){.sh_name = 1,
					  .sh_type = SHT_PROGBITS,
					  .sh_offset = offsetof(struct image, table),
					  .sh_size = table_bytes};
	strcpy(image->names + 1, SECTION_NAME);
	return image;
}

/* libelf knows zstd only from 0.189. */
static struct image *unpack_zstd(const struct elf_file *file, Elf_Scn *section, size_t size)
{
	const Elf_Data *packed = elf_getdata(section, NULL);
	struct image *image CLEANUP(free) = image_new(file, size);

	return ZSTD_decompress(image->table, size, (char *)packed->d_buf + sizeof(Elf64_Chdr),
			       packed->d_size - sizeof(Elf64_Chdr)) == size
		       ? TAKE(image)
		       : NULL;
}

static struct image *image_of(const struct elf_file *file)
{
	GElf_Shdr header;
	GElf_Chdr packing;
	Elf_Scn *section = elf_next_section_named(file, NULL, SECTION_NAME, &header);

	if (!section && (section = elf_next_section_named(file, NULL, ".zdebug_frame", &header)))
		elf_compress_gnu(section, 0, 0);
	if (!section || !elf_is_native(file))
		return NULL;
	if (gelf_getchdr(section, &packing)) {
		if (packing.ch_size > MOST_TABLE_BYTES)
			return NULL;
		if (packing.ch_type == COMPRESSED_BY_ZSTD)
			return unpack_zstd(file, section, packing.ch_size);
		elf_compress(section, 0, 0);
	}

	const Elf_Data *data = elf_getdata(section, NULL);

	if (!data || !data->d_buf || data->d_size > MOST_TABLE_BYTES)
		return NULL;

	struct image *image = image_new(file, data->d_size);

	memcpy(image->table, data->d_buf, data->d_size);
	return image;
}

/* A function that the linker dropped keeps its entry, at 0, from where it may cover real code. */
static void list_functions(unwind_table *functions, struct image *image,
			   const struct elf_file *file)
{
	struct sections sections CLEANUP_IN_PLACE(sections_free);
	Elf_Data data = {.d_buf = image->table, .d_size = image->sections[2].sh_size};
	Dwarf_CFI_Entry entry;

	sections_read(&sections, file);
	for (Dwarf_Off at = 0, next;
	     dwarf_next_cfi(image->header.e_ident, &data, false, at, &next, &entry) == 0;
	     at = next) {
		uint64_t start_and_size[2];

		if (dwarf_cfi_cie_p(&entry) ||
		    entry.fde.end - entry.fde.start < (ptrdiff_t)sizeof(start_and_size))
			continue;
		memcpy(start_and_size, entry.fde.start, sizeof(start_and_size));

		const struct section *home = section_at(&sections, *start_and_size);

		if (home && home->is_code)
			VEC_ADD(*functions)->part = (struct code_part){
				*start_and_size, *start_and_size + start_and_size[1]};
		else
			memset(image->table + (entry.fde.start - image->table), 0,
			       sizeof(start_and_size));
	}
	unwind_table_settle(functions, &sections);
}

void debug_frame_read(struct debug_frame *frames, const struct elf_file *file, const char *path,
		      int root_fd)
{
	struct image *image = image_of(file);
	struct elf_file *separate CLEANUP(elf_file_free) =
		image || !path ? NULL : debug_file_open(file, path, root_fd);

	if (separate)
		image = image_of(separate);
	if (!image)
		return;
	list_functions(&frames->functions, image, file);
	frames->image = (char *)image;
	frames->elf = elf_memory(frames->image, sizeof(*image) + image->sections[2].sh_size);
	frames->dwarf = frames->elf ? dwarf_begin_elf(frames->elf, DWARF_C_READ, NULL) : NULL;
	frames->table = dwarf_getcfi(frames->dwarf);
}

void debug_frame_free(struct debug_frame *frames)
{
	dwarf_end(frames->dwarf);
	elf_end(frames->elf);
	free(frames->image);
	VEC_FREE(frames->functions);
}
