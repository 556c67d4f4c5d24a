#include "process/modules.h"

#include <errno.h>
#include <string.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/files.h"
#include "core/patch_file.h"
#include "process/loaded_image.h"
#include "process/proc.h"

#define IDLE_PATIENCE_NS NS_PER_SECOND

/* A mapping's file, before it is known whether the table has it. */
struct found_file {
	char *path;
	/* -1 with a cause, as in `struct module`. */
	int fd;
	int cause;
	struct stat status;
};

static void found_file_free(struct found_file *file)
{
	close_at_scope_end(&file->fd);
	free(file->path);
}

static int64_t ns_of(struct timespec time)
{
	return time.tv_sec * NS_PER_SECOND + time.tv_nsec;
}

/*
 * A process that has ended leaves only a path, whose inode may have been written to since. A file's
 * time lags by up to a tick, so a later change shows unless the whole run fell into one. A program
 * that runs cannot be written to, so one that still does at `*doubt_ns` is that of the file.
 */
static void find_file(struct found_file *file, pid_t pid, const struct mapping *mapping,
		      int64_t mapped_ns, int64_t *doubt_ns)
{
	int fd CLEANUP(close) = proc_open_mapping(pid, mapping);
	struct stat status;
	struct timespec tick;
	bool is_still_mapped = fstat(fd, &status) == 0 && status.st_ino == mapping->inode;

	if (!is_still_mapped) {
		close_at_scope_end(&fd);
		fd = open_regular(file->path);
	}
	file->cause = fd < 0 ? errno : ENOENT;
	if (fstat(fd, &status) != 0 || status.st_ino != mapping->inode)
		return;
	clock_getres(CLOCK_REALTIME_COARSE, &tick);

	int64_t to_wall_ns = wall_clock_ns() - monotonic_ns();
	int64_t changed_ns = ns_of(status.st_ctim) - to_wall_ns;
	int64_t written_ns = ns_of(status.st_mtim) - to_wall_ns;

	/* A file server's clock may be ahead of ours. */
	if (changed_ns > mapped_ns && changed_ns <= monotonic_ns() &&
	    (written_ns > mapped_ns || !is_still_mapped)) {
		file->cause = ESTALE;
		return;
	}
	if (changed_ns <= mapped_ns && !is_still_mapped)
		*doubt_ns = changed_ns + ns_of(tick);
	file->status = status;
	file->fd = TAKE_FD(fd);
}

static struct module *find_module(const struct module_table *table, uint64_t identity)
{
	return module_at(table, (uint32_t)int_map_get(&table->numbers, identity));
}

/* The caller completes it, and then puts it in its slot. `identity` is 0 if it has none. */
static struct module *new_module(struct module_table *table, uint64_t identity, const char *path)
{
	uint32_t number = (uint32_t)int_map_get(&table->numbers, identity);

	if (!number && table->last_number + 1 == FIRST_JIT_FILE)
		return NULL;
	if (!table->slots)
		table->slots = allocate(FIRST_JIT_FILE, sizeof(*table->slots));

	struct module *module = NEW(struct module);

	module->number = number ?: ++table->last_number;
	module->path = copy_string(path);
	module->root_fd = -1;
	if (identity)
		*int_map_place(&table->numbers, identity) = module->number;
	return module;
}

static struct module *put_in_slot(struct module_table *table, struct module *module)
{
	table->slots[module->number] = module;
	return module;
}

/* Takes `fd`. */
static void read_elf(struct module *module, int fd)
{
	fstat(fd, &module->status);
	module->elf = elf_file_open(fd, module->path, &(struct error){0});
	if (module->elf && !elf_is_native(module->elf))
		elf_file_free(TAKE(module->elf));
	module->cause = module->elf ? 0 : ENOEXEC;
	module->rules = (struct frame_rules){
		.file = module->elf, .path = module->path, .root_fd = module->root_fd};
}

static struct module *module_of_file(struct module_table *table, pid_t pid,
				     const struct mapping *mapping, struct found_file *file)
{
	int64_t version = file->fd < 0 ? file->cause : ns_of(file->status.st_mtim);
	uint64_t identity =
		hash_mix(hash_mix(name_hash(file->path), mapping->inode), (uint64_t)version);
	struct module *module = find_module(table, identity);

	if (module || !(module = new_module(table, identity, file->path)))
		return module;
	module->inode = mapping->inode;
	module->root_fd = proc_open_root(pid);
	module->cause = file->cause;
	module->is_agent = is_our_agent(file->path);
	if (strcmp(file->path, VDSO_NAME) == 0) {
		file->fd = open_own_vdso();
	} else if (file->fd < 0 && file->cause == ENOENT) {
		file->fd = open_loaded_image(pid, mapping);
		module->is_from_memory = file->fd >= 0;
	}
	if (file->fd >= 0)
		read_elf(module, TAKE_FD(file->fd));
	return put_in_slot(table, module);
}

struct module *module_open(struct module_table *table, pid_t pid, const struct mapping *mapping,
			   int64_t mapped_ns, int64_t *doubt_ns)
{
	struct found_file file CLEANUP_IN_PLACE(found_file_free) = {
		without_deleted_mark(mapping->path), .fd = -1};

	if (mapping->inode)
		find_file(&file, pid, mapping, mapped_ns, doubt_ns);
	else if (strcmp(file.path, VDSO_NAME) != 0)
		return NULL;
	if (mapping_is_for_jit(mapping) && !has_elf_magic(file.fd))
		return NULL;
	return module_of_file(table, pid, mapping, &file);
}

struct module *module_open_stale(struct module_table *table, pid_t pid,
				 const struct mapping *mapping)
{
	struct found_file file CLEANUP_IN_PLACE(found_file_free) = {
		without_deleted_mark(mapping->path), .fd = -1, .cause = ESTALE};

	return module_of_file(table, pid, mapping, &file);
}

struct module *module_open_jit(struct module_table *table, struct perf_map *jit, uint64_t bias)
{
	struct module *module = new_module(table, 0, "");

	if (!module) {
		perf_map_free(jit);
		return NULL;
	}
	module->jit = jit;
	module->jit_bias = bias;
	return put_in_slot(table, module);
}

struct module *module_open_runtime(struct module_table *table, pid_t pid,
				   const struct injected_runtime *runtime)
{
	struct module *module = find_module(table, runtime->build);
	int fd CLEANUP(close) = module ? -1 : open_image_at(pid, runtime->start);

	if (fd < 0 || !(module = new_module(table, runtime->build, "")))
		return module;
	read_elf(module, TAKE_FD(fd));
	return put_in_slot(table, module);
}

struct module *module_open_stubs(struct module_table *table, struct stub_map *stubs)
{
	uint64_t identity = stubs->code_start;

	VEC_FOR (row, stubs->rows)
		identity = hash_mix(hash_mix(identity, (uint64_t)row->offset << 32 | row->address),
				    (uint64_t)row->kind << 1 | row->is_in_call);

	struct module *module = find_module(table, identity);

	if (module || !(module = new_module(table, identity, "")))
		return module;
	module->stubs = TAKE_LEAVING(*stubs, (struct stub_map){0});
	return put_in_slot(table, module);
}

bool module_was_overwritten(const struct module *module)
{
	struct stat status;

	return fstat(module->elf->fd, &status) != 0 || !is_same_content(&status, &module->status);
}

void module_forget_names(struct module *module)
{
	struct module_names *names = &module->names;

	frame_rules_free(&names->rules);
	function_starts_free(&names->starts);
	references_free(&names->references);
	code_map_free(&names->map);
	statics_free(&names->statics);
	if (names->binary)
		binary_end_reading(names->binary);
	*names = (struct module_names){0};
}

static void module_free(struct module *module)
{
	module_forget_names(module);
	frame_rules_free(&module->rules);
	VEC_FREE(module->stubs.rows);
	if (module->elf)
		elf_file_free(module->elf);
	if (module->jit)
		perf_map_free(module->jit);
	close_at_scope_end(&module->root_fd);
	free(module->path);
	free(module);
}

void modules_hold(struct module_table *table, struct int_map *holds, uint32_t number)
{
	struct module *module = module_at(table, number);

	if (module && !TAKE_LEAVING(*int_map_place(holds, number), true))
		module->holders++;
}

void modules_release(struct module_table *table, struct int_map *holds)
{
	INT_MAP_FOR (hold, *holds) {
		struct module *module = table->slots[hold->key];

		module->holders--;
		module->idle_since_ns = monotonic_ns();
	}
	int_map_free(holds);
}

void modules_prune(struct module_table *table, int64_t named_ns)
{
	VEC(struct module *) idle CLEANUP_VEC = {0};

	pthread_mutex_lock(&table->lock);
	for (uint32_t number = 1; number <= table->last_number; number++) {
		struct module *module = module_at(table, number);

		if (module && !module->holders &&
		    named_ns - module->idle_since_ns > IDLE_PATIENCE_NS) {
			*VEC_ADD(idle) = module;
			table->slots[number] = NULL;
		}
	}
	pthread_mutex_unlock(&table->lock);
	VEC_FOR (module, idle)
		module_free(*module);
}

void module_table_free(struct module_table *table)
{
	modules_prune(table, NEVER);
	free(table->slots);
	int_map_free(&table->numbers);
	name_owners_free(&table->owners);
	name_table_free(&table->jit_names);
}
