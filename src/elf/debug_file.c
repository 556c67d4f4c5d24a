#include "elf/debug_file.h"

#include <elfutils/libdwelf.h>
#include <errno.h>
#include <fts.h>
#include <limits.h>
#include <lzma.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>
#include <zlib.h>

#include "base/files.h"
#include "base/name_table.h"
#include "base/text.h"
#include "base/user.h"
#include "elf/debug_sections.h"

#define DEBUG_DIRECTORY "/usr/lib/debug"

enum { MAX_EMBEDDED_BYTES = 1 << 28 };

static struct build_id build_id_text(const unsigned char *bytes, ssize_t size)
{
	struct build_id id = {""};

	for (ssize_t i = 0; i < size && size <= MAX_BUILD_ID_BYTES; i++)
		snprintf(id.text + 2 * i, 3, "%02x", bytes[i]);
	return id;
}

struct build_id build_id_of(const struct elf_file *file)
{
	const void *bytes = NULL;
	ssize_t size = dwelf_elf_gnu_build_id(file->elf, &bytes);

	return build_id_text(bytes, size);
}

static char *path_of_build(const struct build_id *id)
{
	return format_string(DEBUG_DIRECTORY "/.build-id/%.2s/%s.debug", id->text, id->text + 2);
}

/* The files of --debug-dir. Each is filed under its name, and under its build id. */
static struct {
	struct name_table keys;
	VEC(string_list) paths;
} given;

static void file_under(const char *key, const char *path)
{
	uint32_t number = name_table_add(&given.keys, key);
	string_list *paths = VEC_REACH(given.paths, number);

	*VEC_ADD(*paths) = copy_string(path);
}

string_list given_debug_paths(const char *key)
{
	uint32_t number = *key ? name_table_find(&given.keys, key) : NO_NAME;

	return number == NO_NAME ? (string_list){0} : given.paths.items[number];
}

int debug_directory_add(const char *directory, struct error *err)
{
	char *roots[] = {realpath(directory, NULL), NULL};
	char *root CLEANUP(free) = *roots;

	if (!root || access(root, R_OK) != 0)
		return fail_usage_with(err, "give a directory that holds debug files",
				       "cannot read --debug-dir %s: %s", directory,
				       strerror(errno));

	FTS *walk = checked(fts_open(roots, FTS_PHYSICAL | FTS_NOCHDIR, NULL));

	for (FTSENT *entry; (entry = fts_read(walk));) {
		struct elf_file *file CLEANUP(elf_file_free) =
			debug_file_open_at(entry->fts_path, -1);

		if (!file)
			continue;
		file_under(entry->fts_name, entry->fts_path);
		file_under(build_id_of(file).text, entry->fts_path);
	}
	fts_close(walk);
	return 0;
}

static const char *variable_if_set(const char *name)
{
	const char *value = getenv(name);

	return value && *value ? value : NULL;
}

static void add_caches_of(string_list *places, const char *home, const char *caches,
			  const struct build_id *id)
{
	if (home)
		*VEC_ADD(*places) =
			format_string("%s/.debuginfod_client_cache/%s/debuginfo", home, id->text);
	if (caches || home)
		*VEC_ADD(*places) =
			format_string("%s%s/debuginfod_client/%s/debuginfo", caches ?: home,
				      caches ? "" : "/.cache", id->text);
}

/* As libdebuginfod picks it, also for the user who ran sudo. Nothing is fetched. */
static void add_cached(string_list *places, const struct build_id *id)
{
	const char *chosen = variable_if_set("DEBUGINFOD_CACHE_PATH");

	if (chosen) {
		*VEC_ADD(*places) = format_string("%s/%s/debuginfo", chosen, id->text);
		return;
	}

	char *users_home CLEANUP(free) = invoking_users_home();

	add_caches_of(places, variable_if_set("HOME"), variable_if_set("XDG_CACHE_HOME"), id);
	add_caches_of(places, users_home, NULL, id);
}

/* Where a build's debug file may lie outside the target's root. */
static void add_own_places(string_list *places, const struct build_id *id, const char *link)
{
	string_list named = given_debug_paths(*id->text ? id->text : link ?: "");

	VEC_FOR (path, named)
		*VEC_ADD(*places) = copy_string(*path);
	if (!*id->text)
		return;
	*VEC_ADD(*places) = path_of_build(id);
	add_cached(places, id);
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

struct debug_search {
	struct build_id id;
	GElf_Word checksum;
	/* One with DWARF is better than one with only symbols. */
	struct elf_file *best;
};

/* What dwz moves out may be only strings. */
static bool has_names(const struct elf_file *file)
{
	return has_debug_info(file) || elf_has_section(file, ".symtab") ||
	       elf_has_section(file, ".debug_str");
}

static void try_places(struct debug_search *search, string_list *places, int root_fd)
{
	VEC_FOR (place, *places) {
		if (search->best && has_debug_info(search->best))
			break;

		struct elf_file *file CLEANUP(elf_file_free) = debug_file_open_at(*place, root_fd);

		if (!file || !has_names(file) ||
		    (*search->id.text ? strcmp(build_id_of(file).text, search->id.text) != 0
				      : checksum_of(file->fd) != search->checksum))
			continue;
		if (search->best)
			elf_file_free(search->best);
		search->best = TAKE(file);
	}
	string_list_free(places);
}

struct elf_file *debug_file_open(const struct elf_file *file, const char *path, int root_fd)
{
	string_list places = {0};
	struct debug_search search = {.id = build_id_of(file)};
	const char *link = dwelf_elf_gnu_debuglink(file->elf, &search.checksum);
	int length = (int)(path_basename(path) - path);

	if (*search.id.text)
		*VEC_ADD(places) = path_of_build(&search.id);
	if (link && !strchr(link, '/')) {
		*VEC_ADD(places) = format_string("%.*s%s", length, path, link);
		*VEC_ADD(places) = format_string("%.*s.debug/%s", length, path, link);
		*VEC_ADD(places) = format_string(DEBUG_DIRECTORY "/%.*s%s", length, path, link);
	}
	try_places(&search, &places, root_fd);
	add_own_places(&places, &search.id, link);
	try_places(&search, &places, -1);
	return search.best;
}

struct elf_file *debug_file_open_at(const char *path, int root_fd)
{
	int fd = root_fd >= 0 ? open_regular_in_root(root_fd, path) : open_regular(path);
	struct elf_file *file CLEANUP(elf_file_free) = fd < 0 ? NULL : NEW(struct elf_file);

	if (!file)
		return NULL;
	/* Such files are no programs, and have only sections. */
	file->fd = fd;
	elf_version(EV_CURRENT);
	file->elf = elf_begin(fd, ELF_C_READ, NULL);
	return elf_file_is_whole(file) ? TAKE(file) : NULL;
}

struct elf_file *given_debug_file_open(const char *path)
{
	string_list paths = given_debug_paths(path_basename(path));

	return paths.count ? debug_file_open_at(*paths.items, -1) : NULL;
}

struct elf_file *shared_debug_file_open(const struct elf_file *file, int root_fd)
{
	const Elf_Data *data = elf_section_data(file, ".gnu_debugaltlink");
	const char *link = data ? data->d_buf : NULL;
	const char *end = link ? memchr(link, '\0', data->d_size) : NULL;
	char path[PATH_MAX] = "";

	if (!end || readlink(fd_path(file->fd).text, path, sizeof(path) - 1) < 0)
		return NULL;

	struct debug_search search = {
		.id = build_id_text((const unsigned char *)end + 1, link + data->d_size - end - 1)};
	string_list places = {0};

	if (!*search.id.text)
		return NULL;
	*VEC_ADD(places) = format_string(
		"%.*s%s", *link == '/' ? 0 : (int)(path_basename(path) - path), path, link);
	*VEC_ADD(places) = path_of_build(&search.id);
	try_places(&search, &places, root_fd);
	add_own_places(&places, &search.id, NULL);
	try_places(&search, &places, -1);
	return search.best;
}

struct elf_file *embedded_symbols_open(const struct elf_file *file)
{
	const Elf_Data *packed = elf_section_data(file, ".gnu_debugdata");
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
