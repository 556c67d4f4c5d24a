#include "elf/debug_file.h"

#include <elfutils/libdwelf.h>
#include <string.h>
#include <unistd.h>
#include <zlib.h>

#include "base/files.h"
#include "base/text.h"

#define DEBUG_DIRECTORY "/usr/lib/debug"

enum { MAX_BUILD_ID_BYTES = 64 };

struct build_id {
	char text[2 * MAX_BUILD_ID_BYTES + 1];
};

static struct build_id build_id_of(const struct elf_file *file)
{
	const void *bytes;
	ssize_t size = dwelf_elf_gnu_build_id(file->elf, &bytes);
	struct build_id id = {""};

	for (ssize_t i = 0; i < size && size <= MAX_BUILD_ID_BYTES; i++)
		snprintf(id.text + 2 * i, 3, "%02x", ((const unsigned char *)bytes)[i]);
	return id;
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
		*VEC_ADD(places) = format_string(DEBUG_DIRECTORY "/.build-id/%.2s/%s.debug",
						 id.text, id.text + 2);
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
