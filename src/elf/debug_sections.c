#include "elf/debug_sections.h"

#include <libdeflate.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/param.h>
#include <unistd.h>
#include <zstd.h>

enum {
	/* Only glibc 2.37 names it. */
	PACKED_BY_ZSTD = 2,
	/* The most that zlib can do. zstd can do more, but not to real debug information. */
	MAX_PACKING_RATIO = 1032,
	OLD_HEADER_BYTES = 12,
	/* MADV_POPULATE_WRITE. Linux before 5.14 refuses it, which does no harm. */
	ADVICE_TO_POPULATE = 23,
	LEAST_FAULTED_BYTES = 256 * 1024,
};

static const char *const names[DEBUG_SECTIONS] = {
	[DEBUG_INFO] = ".debug_info",	      [DEBUG_ABBREV] = ".debug_abbrev",
	[DEBUG_STR] = ".debug_str",	      [DEBUG_STR_OFFSETS] = ".debug_str_offsets",
	[DEBUG_RNGLISTS] = ".debug_rnglists", [DEBUG_RANGES] = ".debug_ranges",
	[DEBUG_ADDR] = ".debug_addr",	      [DEBUG_LINE] = ".debug_line",
	[DEBUG_LINE_STR] = ".debug_line_str", [DEBUG_FRAME] = ".debug_frame",
	[DEBUG_LOC] = ".debug_loc",	      [DEBUG_LOCLISTS] = ".debug_loclists",
	[DEBUG_TYPES] = ".debug_types",
};

bool has_debug_info(const struct elf_file *file)
{
	return elf_has_section(file, ".debug_info") || elf_has_section(file, ".zdebug_info");
}

/* The file chooses the size, so a lack of memory is its fault. A zero ends an open string. */
static unsigned char *append_room(struct debug_bytes *bytes, uint64_t size)
{
	unsigned char *at = size < SIZE_MAX / 2 ? realloc(bytes->at, bytes->size + size + 1) : NULL;

	if (!at)
		return NULL;
	*bytes = (struct debug_bytes){at, bytes->size + size};
	at[bytes->size] = 0;
	return at + bytes->size - size;
}

/* All of it is about to be written, and a fault for each page would take longer than the reading.
 */
static void fault_in(unsigned char *at, size_t size)
{
	size_t before = (uintptr_t)at % (size_t)getpagesize();

	if (size >= LEAST_FAULTED_BYTES)
		madvise(at - before, before + size, ADVICE_TO_POPULATE);
}

static bool append_plain(const struct elf_file *file, const GElf_Shdr *header,
			 struct debug_bytes *bytes)
{
	unsigned char *to = append_room(bytes, header->sh_size);
	ssize_t got = 1;
	size_t done = 0;

	if (to)
		fault_in(to, header->sh_size);
	while (to && done < header->sh_size &&
	       (got = pread(file->fd, to + done, header->sh_size - done,
			    (off_t)(header->sh_offset + done))) > 0)
		done += (size_t)got;
	return to && got > 0;
}

/* A system's debug files are packed so, and zlib itself takes over twice as long. */
static bool unpack_zlib(const void *from, size_t from_size, void *to, size_t size)
{
	struct libdeflate_decompressor *unpacker = checked(libdeflate_alloc_decompressor());
	bool is_whole = libdeflate_zlib_decompress(unpacker, from, from_size, to, size, NULL) ==
			LIBDEFLATE_SUCCESS;

	libdeflate_free_decompressor(unpacker);
	return is_whole;
}

static bool unpack(struct debug_bytes packed, bool is_old, struct debug_bytes *bytes)
{
	size_t skipped = is_old ? OLD_HEADER_BYTES : sizeof(Elf64_Chdr);
	const unsigned char *from = packed.at;
	Elf64_Chdr form = {.ch_type = ELFCOMPRESS_ZLIB};

	if (packed.size <= skipped)
		return false;
	if (is_old) {
		memcpy(&form.ch_size, from + strlen("ZLIB"), sizeof(form.ch_size));
		form.ch_size = be64toh(form.ch_size);
	} else {
		memcpy(&form, from, sizeof(form));
	}

	size_t size = form.ch_size;
	unsigned char *to =
		size / MAX_PACKING_RATIO <= packed.size ? append_room(bytes, size) : NULL;

	if (to && form.ch_type == PACKED_BY_ZSTD)
		return ZSTD_decompress(to, size, from + skipped, packed.size - skipped) == size;
	return to && unpack_zlib(from + skipped, packed.size - skipped, to, size);
}

static bool append_packed(const struct elf_file *file, const GElf_Shdr *header,
			  struct debug_bytes *bytes)
{
	struct debug_bytes packed = {0};
	bool is_read = append_plain(file, header, &packed) &&
		       unpack(packed, !(header->sh_flags & SHF_COMPRESSED), bytes);

	free(packed.at);
	return is_read;
}

bool debug_section_read(const struct elf_file *file, const char *name, struct debug_bytes *bytes)
{
	char *old_name CLEANUP(free) = format_string(".z%s", name + 1);
	uint64_t end = 0;
	GElf_Shdr header;

	if (elf_next_section_named(file, NULL, old_name, &header))
		return append_packed(file, &header, bytes);
	/* A .dwo file has one of that name for each unit of types. None may overlap. */
	for (Elf_Scn *section = NULL;
	     (section = elf_next_section_named(file, section, name, &header));) {
		if (header.sh_type == SHT_NOBITS || header.sh_offset < end)
			continue;
		if (!(header.sh_flags & SHF_COMPRESSED ? append_packed
						       : append_plain)(file, &header, bytes))
			return false;
		end = header.sh_offset + header.sh_size;
	}
	return true;
}

bool debug_sections_read(struct debug_sections *sections, const struct elf_file *file,
			 bool is_split, bool has_values)
{
	for (size_t i = 0; i < (has_values ? DEBUG_FRAME : DEBUG_LOC); i++) {
		char *name CLEANUP(free) = format_string("%s%s", names[i], is_split ? ".dwo" : "");

		if (!debug_section_read(file, name, &sections->of[i]))
			return false;
	}
	return true;
}

void debug_sections_free(struct debug_sections *sections)
{
	for (size_t i = 0; i < DEBUG_SECTIONS; i++)
		free(sections->of[i].at);
	*sections = (struct debug_sections){0};
}

struct debug_bytes debug_bytes_part(struct debug_bytes whole, uint64_t offset, uint64_t size)
{
	return offset < whole.size
		       ? (struct debug_bytes){whole.at + offset, MIN(size, whole.size - offset)}
		       : (struct debug_bytes){0};
}

/* An ELF file whose sections all lie in its table of names, until they are pointed elsewhere. */
struct view_image {
	Elf64_Ehdr header;
	Elf64_Shdr sections[DEBUG_SECTIONS + 2];
	char names[DEBUG_SECTIONS][32];
};

static struct view_image *view_image_new(const struct debug_sections *sections, uint16_t machine,
					 bool is_split)
{
	struct view_image *image = NEW(struct view_image);
	Elf64_Shdr section = {.sh_type = SHT_PROGBITS,
			      .sh_offset = offsetof(struct view_image, names),
			      .sh_size = sizeof(image->names)};
	uint16_t count = 1;

	for (size_t i = 0; i < DEBUG_SECTIONS; i++) {
		snprintf(image->names[i], sizeof(*image->names), "%s%s", names[i],
			 is_split ? ".dwo" : "");
		section.sh_name = (uint32_t)(i * sizeof(*image->names));
		if (sections->of[i].size > 0)
			image->sections[count++] = section;
	}
	section.sh_name = sizeof(image->names) - 1;
	section.sh_type = SHT_STRTAB;
	image->sections[count] = section;
	image->header = (Elf64_Ehdr){
		{ELFMAG0, ELFMAG1, ELFMAG2, ELFMAG3, ELFCLASS64, ELFDATA2LSB, EV_CURRENT},
		.e_machine = machine,
		.e_version = EV_CURRENT,
		.e_shoff = offsetof(struct view_image, sections),
		.e_shentsize = sizeof(section),
		.e_shnum = count + 1,
		.e_shstrndx = count};
	return image;
}

static void point_at(Elf_Data *data, struct debug_bytes bytes)
{
	data->d_buf = bytes.at;
	data->d_size = bytes.size;
}

bool dwarf_view_open(struct dwarf_view *view, const struct debug_sections *sections,
		     uint16_t machine, bool is_split)
{
	Elf_Scn *section = NULL;

	elf_version(EV_CURRENT);
	view->image = view_image_new(sections, machine, is_split);
	view->elf = checked(elf_memory((char *)view->image, sizeof(*view->image)));
	for (size_t i = 0; i < DEBUG_SECTIONS; i++) {
		if (sections->of[i].size == 0)
			continue;
		section = elf_nextscn(view->elf, section);
		/* From 0.189 on libdw takes the raw data, which a section of elf_newscn lacks. */
		point_at(checked(elf_getdata(section, NULL)), sections->of[i]);
		point_at(checked(elf_rawdata(section, NULL)), sections->of[i]);
	}
	view->dwarf = dwarf_begin_elf(view->elf, DWARF_C_READ, NULL);
	if (!view->dwarf)
		dwarf_view_free(view);
	return view->dwarf;
}

void dwarf_view_free(struct dwarf_view *view)
{
	dwarf_end(view->dwarf);
	elf_end(view->elf);
	free(view->image);
	*view = (struct dwarf_view){0};
}
