#include "elf/binary.h"

#include <errno.h>
#include <fcntl.h>
#include <fnmatch.h>
#include <string.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/files.h"

/* Longer than a service takes to be restarted. */
#define IDLE_PATIENCE_NS (3 * NS_PER_SECOND)

enum { MAX_IDLE_BINARIES = 256 };

struct binary *binary_new(const char *path, const struct stat *status)
{
	struct binary *binary = NEW(struct binary);

	binary->path = copy_string(path);
	binary->status = *status;
	return binary_hold(binary);
}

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
	checked_code_free(&binary->checked);
	free(binary->path);
	free(binary);
}

static void close_if_finished(struct binary *binary)
{
	if (binary->is_retired && !binary->idle_holders && binary->file)
		elf_file_free(TAKE(binary->file));
}

struct binary *binary_attach(struct binary *binary)
{
	binary->idle_holders++;
	return binary_hold(binary);
}

void binary_detach(struct binary *binary)
{
	binary->idle_holders--;
	close_if_finished(binary);
	binary_release(binary);
}

bool binary_begin_reading(struct binary *binary, int fd, int root_fd)
{
	struct binary_code *code = &binary->code;
	struct error ignored;

	if (!code->file) {
		code->file = elf_file_open(fcntl(fd, F_DUPFD_CLOEXEC, 0), binary->path, &ignored);
		if (!code->file)
			return false;
		code->root_fd = fcntl(root_fd, F_DUPFD_CLOEXEC, 0);
		code->path = (*binary->path == '/' ? NULL : realpath(binary->path, NULL))
				     ?: copy_string(binary->path);
	}
	code->readers++;
	binary_hold(binary);
	return true;
}

void binary_end_reading(struct binary *binary)
{
	struct binary_code *code = &binary->code;

	if (--code->readers == 0) {
		namesakes_free(&code->namesakes);
		symbol_table_free(&code->stubs);
		symbol_table_free(&code->symbols);
		elf_file_free(code->file);
		free(code->path);
		close_at_scope_end(&code->root_fd);
		*code = (struct binary_code){0};
	}
	binary_release(binary);
}

symbol_table *binary_symbols(struct binary *binary)
{
	struct binary_code *code = &binary->code;

	if (!TAKE_LEAVING(code->has_symbols, true))
		symbol_table_read(&code->symbols, code->file, code->path, code->root_fd);
	return &code->symbols;
}

struct namesakes *binary_namesakes(struct binary *binary)
{
	struct binary_code *code = &binary->code;

	if (!code->namesakes.file)
		code->namesakes = (struct namesakes){code->file, code->path, code->root_fd,
						     .symbols = binary_symbols(binary)};
	return &code->namesakes;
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

bool is_our_agent(const char *path)
{
	static const char *const names[] = {"*/librust_perf_agent.so*",
					    "*/rust_perf-*/agent-*.so*"};

	for (size_t i = 0; i < COUNT_OF(names); i++)
		if (fnmatch(names[i], path, 0) == 0)
			return true;
	return false;
}

bool is_same_inode(const struct stat *a, const struct stat *b)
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

struct binary *binary_cache_find_inode(const binary_list *cache, uint64_t real_inode)
{
	VEC_FOR (entry, *cache)
		if (real_inode && (*entry)->real_inode == real_inode)
			return *entry;
	return NULL;
}

bool binary_has_changed(const struct binary *binary)
{
	struct stat status;

	return fstat(binary->file->fd, &status) != 0 || status.st_size != binary->status.st_size ||
	       status.st_mtim.tv_sec != binary->status.st_mtim.tv_sec ||
	       status.st_mtim.tv_nsec != binary->status.st_mtim.tv_nsec;
}

/* After a copy-up, overlayfs shows two files with one device and inode number. */
static struct binary *find_same_file(const binary_list *cache, const struct stat *status,
				     uint64_t real_inode)
{
	struct binary *found = binary_cache_find_inode(cache, real_inode);

	VEC_FOR (entry, *cache)
		if (!found && !(real_inode && (*entry)->real_inode) &&
		    is_same_inode(&(*entry)->status, status))
			found = *entry;
	return found;
}

void binary_cache_retire(binary_list *cache, struct binary *binary)
{
	for (size_t i = 0; i < cache->count; i++) {
		if (cache->items[i] == binary) {
			VEC_REMOVE(*cache, i);
			binary->is_retired = true;
			close_if_finished(binary);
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
	struct binary *binary =
		fstat(fd, &status) == 0 ? find_same_file(cache, &status, source->real_inode) : NULL;
	struct site_list list;

	if (binary && (binary->file ? !binary_has_changed(binary)
				    : is_same_content(&binary->status, &status) &&
					      (!source->stays_open || !binary->is_native ||
					       is_our_agent(path)))) {
		close(fd);
		binary->idle_since_ns = 0;
		return binary;
	}
	if (binary)
		binary_cache_retire(cache, binary);

	struct elf_file *file CLEANUP(elf_file_free) = elf_file_open(fd, path, err);

	if (!file || notes_read(file, path, &list, err) != 0)
		return NULL;
	binary = binary_new(path, &status);
	binary->list = list;
	if (list.sites.count > 0)
		checked_code_read(&binary->checked, file);
	binary->is_native = elf_is_native(file);
	binary->is_rust = elf_is_by_rustc(file);
	binary->pid = source->pid;
	if (list.sites.count > 0 ||
	    (source->stays_open && binary->is_native && !is_our_agent(path))) {
		binary->file = TAKE(file);
		/* Only an open file keeps its inode's address from going to another. */
		binary->real_inode = source->real_inode;
	}
	*VEC_ADD(*cache) = binary;
	return binary;
}

int open_binary(const char *path, struct error *err)
{
	int fd = open_regular(path);

	if (fd >= 0)
		return fd;
	if (errno == ENOEXEC || errno == EISDIR)
		fail_with(err, "name the compiled executable or shared library that has the probes",
			  "cannot read %s: not an ELF file, but %s", path,
			  errno == EISDIR ? "a directory" : "a device, pipe or socket");
	else
		fail_with(err,
			  errno == EACCES ? "run as a user who may read it"
					  : "check the path, and that the program is built",
			  "cannot open %s: %s", path, strerror(errno));
	return -1;
}

struct binary *binary_cache_open(binary_list *cache, const char *path, bool stays_open,
				 struct error *err)
{
	int fd = open_binary(path, err);

	return fd < 0 ? NULL
		      : binary_cache_get(
				cache, fd,
				&(struct binary_source){.path = path, .stays_open = stays_open},
				err);
}

static bool is_deleted(const struct binary *binary)
{
	struct stat status;

	return binary->file && fstat(binary->file->fd, &status) == 0 && status.st_nlink == 0;
}

void binary_cache_prune(binary_list *cache, const struct binary *only_named)
{
	int64_t now_ns = monotonic_ns();
	size_t idle = 0;

	for (size_t i = cache->count; i-- > 0;) {
		struct binary *binary = cache->items[i];

		if (binary->holders > 1 + binary->idle_holders + (binary == only_named)) {
			binary->idle_since_ns = 0;
			continue;
		}
		if (!binary->idle_since_ns)
			binary->idle_since_ns = now_ns;

		bool is_spare =
			(binary->file && now_ns - binary->idle_since_ns > IDLE_PATIENCE_NS) ||
			++idle > MAX_IDLE_BINARIES;

		if (is_deleted(binary) || (is_spare && !binary->is_awaited))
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
	if (binary && binary->is_rust)
		return fail_with(
			err,
			"add #[measure], span!(provider, name) or the `tracing` layer of the crate rust-perf-probe and rebuild, or name the library that has them with --lib; with no probes, `rust_perf sample` finds where the time goes, and -f times a function",
			"no probes in %s", name);
	return fail_with(
		err,
		"add PROBE(provider, fn__start) and PROBE(provider, fn__end) from probe.h and rebuild, or name the library that has them with --lib; with no probes, `rust_perf sample` finds where the time goes, and -f times a function",
		"no probes in %s", name);
}
