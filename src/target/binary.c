#include "target/binary.h"

#include <errno.h>
#include <string.h>
#include <unistd.h>

#include "base/files.h"

enum { MAX_IDLE_BINARIES = 256 };

struct binary *binary_hold(struct binary *binary)
{
	binary->holders++;
	return binary;
}

void binary_release(struct binary *binary)
{
	if (--binary->holders > 0)
		return;
	if (binary->file)
		elf_file_free(binary->file);
	site_list_free(&binary->list);
	site_list_free(&binary->functions);
	free(binary->path);
	free(binary);
}

bool binary_list_add(binary_list *list, struct binary *binary)
{
	VEC_FOR (member, *list)
		if (*member == binary)
			return false;
	*VEC_ADD(*list) = binary_hold(binary);
	return true;
}

void binary_list_free(binary_list *list)
{
	VEC_FOR (member, *list)
		binary_release(*member);
	VEC_FREE(*list);
}

static bool is_same_inode(const struct stat *a, const struct stat *b)
{
	return a->st_dev == b->st_dev && a->st_ino == b->st_ino;
}

bool is_same_content(const struct stat *a, const struct stat *b)
{
	return is_same_inode(a, b) && a->st_size == b->st_size &&
	       a->st_mtim.tv_sec == b->st_mtim.tv_sec && a->st_mtim.tv_nsec == b->st_mtim.tv_nsec;
}

struct binary *binary_cache_find(const binary_list *cache, const struct stat *status)
{
	VEC_FOR (entry, *cache)
		if (is_same_content(&(*entry)->status, status))
			return *entry;
	return NULL;
}

void binary_cache_retire(binary_list *cache, struct binary *binary)
{
	for (size_t i = 0; i < cache->count; i++) {
		if (cache->items[i] == binary) {
			VEC_REMOVE(*cache, i);
			binary->is_retired = true;
			binary_release(binary);
			return;
		}
	}
}

struct binary *binary_cache_get(binary_list *cache, int fd, const struct binary_source *source,
				struct error *err)
{
	const char *path = source->path;
	struct stat status = {0};
	struct binary *binary = fstat(fd, &status) == 0 ? binary_cache_find(cache, &status) : NULL;
	struct site_list list;

	if (binary) {
		close(fd);
		return binary;
	}
	for (size_t i = cache->count; i-- > 0;)
		if (is_same_inode(&cache->items[i]->status, &status))
			binary_cache_retire(cache, cache->items[i]);

	struct elf_file *file CLEANUP(elf_file_free) = elf_file_open(fd, path, err);

	if (!file || notes_read(file, path, &list, err) != 0)
		return NULL;
	binary = NEW(struct binary);
	binary->path = copy_string(path);
	binary->status = status;
	binary->list = list;
	binary->is_native = elf_is_native(file);
	if (source->functions && binary->is_native)
		find_function_sites(source->functions, file, path, source->pid, &binary->functions);
	if (list.sites.count + binary->functions.sites.count > 0)
		binary->file = TAKE(file);
	binary_list_add(cache, binary);
	return binary;
}

struct binary *binary_cache_open(binary_list *cache, const char *path,
				 struct function_request *functions, struct error *err)
{
	int fd = open_regular(path);

	if (fd >= 0)
		return binary_cache_get(cache, fd, &(struct binary_source){path, functions, 0},
					err);
	if (errno == ENOEXEC || errno == EISDIR)
		fail_with(err, "name the compiled executable or shared library that has the probes",
			  "cannot read %s: not an ELF file, but %s", path,
			  errno == EISDIR ? "a directory" : "a device, pipe or socket");
	else
		fail_with(err,
			  errno == EACCES ? "run as a user who may read it"
					  : "check the path, and that the program is built",
			  "cannot open %s: %s", path, strerror(errno));
	return NULL;
}

static bool is_deleted(const struct binary *binary)
{
	struct stat status;

	return binary->file && fstat(binary->file->fd, &status) == 0 && status.st_nlink == 0;
}

void binary_cache_prune(binary_list *cache)
{
	size_t idle = 0;

	for (size_t i = cache->count; i-- > 0;) {
		struct binary *binary = cache->items[i];

		if (binary->holders > 1U + binary->is_attached)
			continue;
		if (is_deleted(binary) ||
		    (binary->reach == REACH_EACH_PROCESS && ++idle > MAX_IDLE_BINARIES))
			binary_cache_retire(cache, binary);
	}
}

int fail_no_probes(const struct binary *binary, const char *name, struct error *err)
{
	if (binary && binary->list.has_lost_notes)
		return fail_with(
			err,
			"it has semaphores but no notes: the linker (--gc-sections) or strip dropped .note.stapsdt; keep that section, or try another linker",
			"no probes in %s", name);
	return fail_with(
		err,
		"add PROBE(provider, fn__start) and PROBE(provider, fn__end) from probe.h and rebuild, or name the library that has them with --lib",
		"no probes in %s", name);
}
