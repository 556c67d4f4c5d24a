#include "engine/injected/injection.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/futex.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/files.h"
#include "base/text.h"
#include "engine/injected/area.h"
#include "engine/injected/runtime_image.h"
#include "process/proc.h"

enum { SEAL_EXEC = 0x20 };

struct memfd_name name_of_directory(void)
{
	struct memfd_name name;

	snprintf(name.text, sizeof(name.text), DIRECTORY_PREFIX "%08x", runtime_image()->hash);
	return name;
}

struct memfd_name name_of_counts(unsigned instance)
{
	struct memfd_name name;

	snprintf(name.text, sizeof(name.text), DIRECTORY_PREFIX "%08x-counts-%u",
		 runtime_image()->hash, instance % MAX_INSTANCES);
	return name;
}

bool is_mapping_of(const struct mapping *mapping, struct memfd_name name)
{
	const char *rest = text_after(mapping->path, "/memfd:");

	rest = rest ? text_after(rest, name.text) : NULL;
	return rest && strcmp(rest, " (deleted)") == 0;
}

static void mark_change(struct injection *injection, bool is_under_way)
{
	injection->has_marked_change = injection->directory.is_being_changed = is_under_way;
	SAVE_ENTRY(injection, &injection->directory.is_being_changed);
}

static struct injection *read_directory(struct remote *remote, bool will_change)
{
	struct injection *injection =
		checked(aligned_alloc(_Alignof(struct injection), sizeof(*injection)));
	struct memfd_name name = name_of_directory();

	*injection = (struct injection){remote,
					.borrowed = {remote, .worst_effect = STOP_MAY_WAKE_OTHERS}};
	proc_mappings(remote->pid, &remote->mappings);
	VEC_FOR (mapping, remote->mappings) {
		if (!is_mapping_of(mapping, name) ||
		    mapping->end - mapping->start < sizeof(injection->directory))
			continue;
		injection->address = mapping->start;
		if (will_change)
			mark_change(injection, true);
		if (remote_read(remote, mapping->start, &injection->directory,
				sizeof(injection->directory)))
			return injection;
	}
	injection->address = injection->has_marked_change = 0;
	memset(&injection->directory, 0, sizeof(injection->directory));
	return injection;
}

struct injection *injection_read(struct remote *remote)
{
	return read_directory(remote, false);
}

struct injection *injection_open(struct remote *remote)
{
	return read_directory(remote, true);
}

void injection_free(struct injection *injection)
{
	return_thread(&injection->borrowed);
	if (injection->has_marked_change)
		mark_change(injection, false);
	FOR_EACH_ENTRY (area, injection->areas)
		area_free(*area);
	free(injection);
}

static uint64_t address_of_entry(const struct injection *injection, const void *entry)
{
	return injection->address +
	       (uint64_t)((const char *)entry - (const char *)&injection->directory);
}

bool was_unloaded_since_read(struct injection *injection, uint64_t bias)
{
	const uint32_t *before = unloadings_at(&injection->directory, bias);
	uint32_t now;

	return remote_read(injection->remote, address_of_entry(injection, before), &now,
			   sizeof(now)) &&
	       now != *before;
}

bool injection_save(const struct injection *injection, const void *entry, size_t size)
{
	return remote_write(injection->remote, address_of_entry(injection, entry), entry, size);
}

bool injection_unmap(struct injection *injection, uint64_t start, uint64_t size, struct error *err)
{
	FOR_EACH_ENTRY (instance, injection->directory.instances) {
		uint32_t tracer = 0;

		/* A stray pointer may have made one of those pages known, and no hook sees this
		 * call. */
		if (instance->is_taken && instance->shared &&
		    remote_read(injection->remote, instance->shared, &tracer, sizeof(tracer)) &&
		    (tracer & FUTEX_TID_MASK))
			remote_write(injection->remote,
				     instance->shared + offsetof(struct shared_memory,
								 page_trust.is_forbidden),
				     &(uint32_t){true}, sizeof(uint32_t));
	}
	return remote_call(&injection->borrowed, SYS_munmap, NULL, (uint64_t[6]){start, size},
			   err) == 0;
}

/* The process may have put any other file in its place, and we may be root. */
static int open_empty_memfd(pid_t tid, long number)
{
	char *path CLEANUP(free) = format_string("/proc/%d/fd/%ld", tid, number);
	int place CLEANUP(close) = open(path, O_PATH | O_CLOEXEC);
	char link[16] = "";
	struct stat status;

	if (readlink(fd_path(place).text, link, sizeof(link) - 1) < 0 ||
	    !text_after(link, "/memfd:") || fstat(place, &status) != 0 ||
	    !S_ISREG(status.st_mode) || status.st_nlink || status.st_size)
		return -1;

	int fd CLEANUP(close) = open(fd_path(place).text, O_RDWR | O_CLOEXEC | O_NONBLOCK);

	return (fcntl(fd, F_GET_SEALS) & ~SEAL_EXEC) == 0 ? TAKE_FD(fd) : -1;
}

int map_new_memfd(struct injection *injection, struct memfd_name name, size_t size, int flags,
		  uint64_t *address, struct error *err)
{
	struct borrowed_thread *borrowed = &injection->borrowed;
	long number = remote_call(borrowed, SYS_memfd_create, name.text,
				  (uint64_t[6]){0, MFD_CLOEXEC | MFD_ALLOW_SEALING}, err);

	if (number < 0)
		return -1;

	int fd CLEANUP(close) = open_empty_memfd(borrowed->thread.tid, number);
	long mapped =
		fd < 0 || ftruncate(fd, (off_t)size) != 0
			? fail_with(err,
				    "raise the limits on open files and file size (ulimit -n -f)",
				    "cannot share memory with process %d: %s",
				    injection->remote->pid, strerror(errno))
			: remote_call(borrowed, SYS_mmap, NULL,
				      (uint64_t[6]){0, size, PROT_READ | PROT_WRITE,
						    (uint64_t)flags, (uint64_t)number},
				      err);

	remote_call(borrowed, SYS_close, NULL, (uint64_t[6]){(uint64_t)number}, &(struct error){0});
	*address = (uint64_t)mapped;
	return mapped < 0 ? -1 : TAKE_FD(fd);
}

long map_in_process(struct injection *injection, uint64_t wish, size_t size, int protection,
		    int flags, struct error *err)
{
	flags |= MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE |
		 (wish && !flags ? MAP_FIXED_NOREPLACE : 0);
	return remote_call(
		&injection->borrowed, SYS_mmap, NULL,
		(uint64_t[6]){wish, size, (uint64_t)protection, (uint64_t)flags, UINT64_MAX}, err);
}

int injection_found(struct injection *injection, struct error *err)
{
	if (injection->address)
		return 0;

	uint64_t address;
	int fd CLEANUP(close) = map_new_memfd(injection, name_of_directory(),
					      sizeof(struct directory) + RULE_RING_BYTES,
					      MAP_PRIVATE, &address, err);

	injection->address = fd < 0 ? 0 : address;
	return fd < 0 ? -1 : 0;
}

struct patch_mark patch_mark_of(const struct code_edit *edit)
{
	struct patch_mark patch_mark = {edit->address, .size = edit->size};

	memcpy(patch_mark.bytes, edit->after, sizeof(edit->after));
	return patch_mark;
}

bool patch_mark_holds(const struct remote *remote, const struct patch_mark *patch_mark)
{
	uint8_t now[MAX_EDIT_BYTES];
	size_t size = patch_mark->size % (MAX_EDIT_BYTES + 1);

	return remote_read(remote, patch_mark->address, now, size) &&
	       memcmp(now, patch_mark->bytes, size) == 0;
}

/* A fork that was made just before its parent's gate opened has hooks that never begin. */
static bool has_open_gate(const struct remote *remote, const struct area_entry *entry)
{
	struct hook first;

	return remote_read(remote, entry->start + entry->stub_bytes, &first, sizeof(first)) &&
	       first.id;
}

bool area_is_in_place(const struct injection *injection, const struct area_entry *entry)
{
	const struct directory *directory = &injection->directory;
	const struct mapping *home =
		mapping_at(&injection->remote->mappings, entry->patch_mark.address);

	if (entry->state != AREA_PATCHED || entry->owner >= MAX_INSTANCES)
		return false;
	/* A preloaded runtime hears of unloading, and may undo some edits by itself. */
	return directory->instances[entry->owner].is_preloaded
		       ? !directory->is_unloaded[entry - directory->areas]
		       : home && home->is_code &&
				 patch_mark_holds(injection->remote, &entry->patch_mark) &&
				 has_open_gate(injection->remote, entry);
}
