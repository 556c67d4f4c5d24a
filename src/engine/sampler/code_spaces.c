#include "engine/sampler/code_spaces.h"

#include <fcntl.h>
#include <string.h>
#include <unistd.h>

#include "base/files.h"
#include "base/name_table.h"
#include "core/portable.h"
#include "elf/binary.h"
#include "process/proc.h"

#define VDSO_NAME "[vdso]"

enum { IDLE_ROUNDS_TO_RETIRE = 3, MAX_FILES = (1 << (64 - FRAME_FILE_SHIFT)) - 1 };

/* It has a handle of its own, since the reader of a batch is another thread. */
struct sampled_file {
	char *path;
	/* NULL if it cannot be read. */
	struct elf_file *elf;
	struct frame_rules rules;
	int root_fd;
	bool is_agent;
	bool is_published;
	unsigned idle_rounds;
};

static size_t index_of(const struct code_spaces *spaces, pid_t pid)
{
	return VEC_LOWER_BOUND(process, spaces->processes, process->pid < pid);
}

static code_ranges *ranges_of(struct code_spaces *spaces, pid_t pid)
{
	size_t at = index_of(spaces, pid);

	if (at == spaces->processes.count || spaces->processes.items[at].pid != pid)
		VEC_INSERT(spaces->processes, at)->pid = pid;
	return &spaces->processes.items[at].ranges;
}

static int open_mapped(pid_t pid, const struct mapping *mapping, char *path, struct stat *status)
{
	int fd CLEANUP(close) =
		proc_open_mapped(pid, &(struct mapped_file){mapping->start, mapping->end,
							    .inode = mapping->inode, .path = path});

	/* The process may have ended, or mapped something else there since. */
	if (fstat(fd, status) != 0 || status->st_ino != mapping->inode) {
		close_at_scope_end(&fd);
		fd = open_regular(path);
	}
	if (fstat(fd, status) == 0 && status->st_ino == mapping->inode)
		return TAKE_FD(fd);
	*status = (struct stat){0};
	return -1;
}

static uint32_t number_of_file(struct code_spaces *spaces, pid_t pid, const struct mapping *mapping)
{
	char *path CLEANUP(free) = without_deleted_mark(mapping->path);
	bool is_vdso = strcmp(path, VDSO_NAME) == 0;
	struct stat status = {0};
	struct error ignored;
	int fd CLEANUP(close) = is_vdso ? -1 : open_mapped(pid, mapping, path, &status);
	uint64_t identity =
		hash_mix(hash_mix(name_hash(path), status.st_ino),
			 (uint64_t)(status.st_mtim.tv_sec << 30 ^ status.st_mtim.tv_nsec));
	uint32_t number = (uint32_t)int_map_get(&spaces->numbers, identity);

	if (number && spaces->files.items[number - 1])
		return number;
	if (spaces->files.count == MAX_FILES)
		return 0;

	struct sampled_file *file = *VEC_ADD(spaces->files) = NEW(struct sampled_file);

	file->elf = elf_file_open(is_vdso ? open_own_vdso() : TAKE_FD(fd), path, &ignored);
	if (file->elf && !elf_is_native(file->elf))
		elf_file_free(TAKE(file->elf));
	file->root_fd = proc_open_root(pid);
	file->is_agent = is_our_agent(path);
	file->path = TAKE(path);
	file->rules = (struct frame_rules){
		.file = file->elf, .path = file->path, .root_fd = file->root_fd};
	return (uint32_t)(*int_map_place(&spaces->numbers, identity) = spaces->files.count);
}

void code_spaces_map(struct code_spaces *spaces, pid_t pid, const struct mapping *mapping)
{
	struct mapped_code range = {.start = mapping->start, .end = mapping->end};
	uint64_t address = mapping->file_offset;

	if (mapping->inode || strcmp(mapping->path, VDSO_NAME) == 0)
		range.file = number_of_file(spaces, pid, mapping);

	struct sampled_file *file = range.file ? spaces->files.items[range.file - 1] : NULL;

	if (file && file->elf && elf_code_address(file->elf, mapping->file_offset, &address))
		range.rules = &file->rules;
	range.bias = mapping->start - address;
	code_ranges_add(ranges_of(spaces, pid), range);
}

void code_spaces_read(struct code_spaces *spaces, pid_t pid)
{
	mapping_list mappings CLEANUP_IN_PLACE(mapping_list_free) = {0};

	proc_mappings(pid, &mappings);
	VEC_FOR (mapping, mappings)
		if (mapping->is_code)
			code_spaces_map(spaces, pid, mapping);
}

void code_spaces_fork(struct code_spaces *spaces, pid_t parent, pid_t child)
{
	code_ranges inherited = *ranges_of(spaces, parent);
	code_ranges *own = ranges_of(spaces, child);

	own->count = 0;
	VEC_FOR (range, inherited)
		*VEC_ADD(*own) = *range;
}

void code_spaces_forget(struct code_spaces *spaces, pid_t pid)
{
	code_ranges *ranges = ranges_of(spaces, pid);

	VEC_FREE(*ranges);
	VEC_REMOVE(spaces->processes, index_of(spaces, pid));
}

bool code_spaces_walk(struct code_spaces *spaces, pid_t pid, const struct unwind_state *state,
		      const struct stack_memory *stack, packed_frames *frames)
{
	size_t first = frames->count;

	if (walk_stack(ranges_of(spaces, pid), *state, stack, frames))
		return true;
	/* A hook is called from a stub, which has no unwind table. */
	for (size_t i = first; i < frames->count; i++) {
		uint32_t file = frame_file(frames->items[i]);

		if (file && spaces->files.items[file - 1]->is_agent) {
			frames->count = first;
			*VEC_ADD(*frames) = FRAME_IN_AGENT;
			return true;
		}
	}
	*VEC_ADD(*frames) = FRAME_CUT_SHORT;
	return false;
}

void code_spaces_publish(struct code_spaces *spaces, const packed_frames *frames,
			 struct sample_batch *batch)
{
	VEC_FOR (frame, *frames) {
		uint32_t number = frame_file(*frame);
		struct sampled_file *file = number ? spaces->files.items[number - 1] : NULL;

		*VEC_PUSH(batch->frames) = number && !file ? FRAME_OF_NO_FILE : *frame;
		if (file && !TAKE_LEAVING(file->is_published, true))
			*VEC_ADD(batch->files) = (struct file_news){
				number, copy_string(file->path),
				file->elf ? fcntl(file->elf->fd, F_DUPFD_CLOEXEC, 0) : -1,
				fcntl(file->root_fd, F_DUPFD_CLOEXEC, 0)};
	}
}

static void file_free(struct sampled_file *file)
{
	frame_rules_free(&file->rules);
	if (file->elf)
		elf_file_free(file->elf);
	close_at_scope_end(&file->root_fd);
	free(file->path);
	free(file);
}

void code_spaces_prune(struct code_spaces *spaces, struct sample_batch *batch)
{
	VEC_FOR (process, spaces->processes)
		VEC_FOR (range, process->ranges)
			if (range->file)
				spaces->files.items[range->file - 1]->idle_rounds = 0;
	for (uint32_t i = 0; i < spaces->files.count; i++) {
		struct sampled_file *file = spaces->files.items[i];

		if (!file || file->idle_rounds++ < IDLE_ROUNDS_TO_RETIRE)
			continue;
		if (file->is_published)
			*VEC_ADD(batch->files) = (struct file_news){i + 1, NULL, -1, -1};
		file_free(TAKE(spaces->files.items[i]));
	}
}

void code_spaces_free(struct code_spaces *spaces)
{
	VEC_FOR (process, spaces->processes)
		VEC_FREE(process->ranges);
	VEC_FREE(spaces->processes);
	VEC_FOR (file, spaces->files)
		if (*file)
			file_free(*file);
	VEC_FREE(spaces->files);
	int_map_free(&spaces->numbers);
}
