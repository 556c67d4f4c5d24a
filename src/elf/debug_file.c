#include "elf/debug_file.h"

#include <elfutils/libdwelf.h>
#include <lzma.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>
#include <zlib.h>

#include "base/files.h"
#include "base/text.h"

#define DEBUG_DIRECTORY "/usr/lib/debug"

enum { MAX_BUILD_ID_BYTES = 64, MAX_EMBEDDED_BYTES = 1 << 28 };

struct build_id {
	char text[2 * MAX_BUILD_ID_BYTES + 1];
};

static struct build_id build_id_text(const unsigned char *bytes, ssize_t size)
{
	struct build_id id = {""};

	for (ssize_t i = 0; i < size && size <= MAX_BUILD_ID_BYTES; i++)
		snprintf(id.text + 2 * i, 3, "%02x", bytes[i]);
	return id;
}

static struct build_id build_id_of(const struct elf_file *file)
{
	const void *bytes = NULL;
	ssize_t size = dwelf_elf_gnu_build_id(file->elf, &bytes);

	return build_id_text(bytes, size);
}

static char *path_of_build(const struct build_id *id)
{
	return format_string(DEBUG_DIRECTORY "/.build-id/%.2s/%s.debug", id->text, id->text + 2);
}

static uint32_t checksum_of(int fd)
{
	unsigned char block[65536];
	uLong sum = 0;
	off_t at = 0;

	for (ssize_t size; (size = pread(fd, block, sizeof(block), at)) > 0; at += size)
		sum = crc32(sum, block, (uInt)size);
	return (uint32_t)sum;
}

static struct elf_file *open_if_it_belongs(int fd, const struct build_id *id, uint32_t checksum)
{
	struct error ignored;
	struct elf_file *debug CLEANUP(elf_file_free) =
		fd < 0 ? NULL : elf_file_open(fd, "", &ignored);
	GElf_Shdr header;

	if (!debug || !elf_next_section_named(debug, NULL, ".symtab", &header))
		return NULL;
	if (*id->text ? strcmp(build_id_of(debug).text, id->text) != 0
		      : checksum_of(fd) != checksum)
		return NULL;
	return TAKE(debug);
}

struct elf_file *debug_file_open(const struct elf_file *file, const char *path, int root_fd)
{
	string_list places CLEANUP_IN_PLACE(string_list_free) = {0};
	struct build_id id = build_id_of(file);
	GElf_Word checksum = 0;
	const char *link = dwelf_elf_gnu_debuglink(file->elf, &checksum);
	int length = (int)(path_basename(path) - path);
	struct elf_file *debug = NULL;

	if (*id.text)
		*VEC_ADD(places) = path_of_build(&id);
	if (link && !strchr(link, '/')) {
		*VEC_ADD(places) = format_string("%.*s%s", length, path, link);
		*VEC_ADD(places) = format_string("%.*s.debug/%s", length, path, link);
		*VEC_ADD(places) = format_string(DEBUG_DIRECTORY "/%.*s%s", length, path, link);
	}
	VEC_FOR (place, places) {
		if (!debug && root_fd >= 0)
			debug = open_if_it_belongs(open_regular_in_root(root_fd, *place), &id,
						   checksum);
		/* A path that a target chose means nothing outside its root. */
		if (!debug && (root_fd < 0 || (*id.text && place == places.items)))
			debug = open_if_it_belongs(open_regular(*place), &id, checksum);
	}
	return debug;
}

struct elf_file *debug_file_open_at(const char *path, int root_fd)
{
	int fd = root_fd >= 0 ? open_regular_in_root(root_fd, path) : open_regular(path);
	struct elf_file *file CLEANUP(elf_file_free) = fd < 0 ? NULL : NEW(struct elf_file);

	if (!file)
		return NULL;
	/* Such files are no programs, and have only sections. */
	file->fd = fd;
	file->elf = elf_begin(fd, ELF_C_READ, NULL);
	return gelf_getehdr(file->elf, &file->header) ? TAKE(file) : NULL;
}

struct elf_file *shared_debug_file_open(Dwarf *dwarf, const char *path, int root_fd)
{
	string_list places CLEANUP_IN_PLACE(string_list_free) = {0};
	const void *bytes = NULL;
	const char *link = NULL;
	ssize_t size = dwelf_dwarf_gnu_debugaltlink(dwarf, &link, &bytes);
	struct build_id id = build_id_text(bytes, size);

	if (!*id.text)
		return NULL;
	*VEC_ADD(places) = format_string(
		"%.*s%s", *link == '/' ? 0 : (int)(path_basename(path) - path), path, link);
	*VEC_ADD(places) = path_of_build(&id);
	VEC_FOR (place, places) {
		struct elf_file *file CLEANUP(elf_file_free) = debug_file_open_at(*place, root_fd);

		if (file && strcmp(build_id_of(file).text, id.text) == 0)
			return TAKE(file);
	}
	return NULL;
}

struct elf_file *embedded_symbols_open(const struct elf_file *file)
{
	GElf_Shdr header;
	const Elf_Data *packed =
		elf_getdata(elf_next_section_named(file, NULL, ".gnu_debugdata", &header), NULL);
	lzma_stream stream CLEANUP_IN_PLACE(lzma_end) = LZMA_STREAM_INIT;

	if (!packed || !packed->d_buf ||
	    lzma_stream_decoder(&stream, MAX_EMBEDDED_BYTES, 0) != LZMA_OK)
		return NULL;

	int fd CLEANUP(close) = memfd_create("rust_perf-symbols", MFD_CLOEXEC);
	unsigned char block[65536];
	lzma_ret result = LZMA_OK;
	struct error ignored;

	stream.next_in = packed->d_buf;
	stream.avail_in = packed->d_size;
	while (result == LZMA_OK && stream.total_out < MAX_EMBEDDED_BYTES) {
		stream.next_out = block;
		stream.avail_out = sizeof(block);
		result = lzma_code(&stream, LZMA_FINISH);
		if (write(fd, block, sizeof(block) - stream.avail_out) < 0)
			return NULL;
	}
	return result == LZMA_STREAM_END ? elf_file_open(TAKE_FD(fd), "", &ignored) : NULL;
}
