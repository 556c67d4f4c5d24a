#include "engine/sampler/code_spaces.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/files.h"
#include "base/name_table.h"
#include "core/portable.h"
#include "elf/binary.h"
#include "process/loaded_image.h"
#include "process/proc.h"

#define VDSO_NAME "[vdso]"

enum { IDLE_ROUNDS_TO_RETIRE = 3, MAX_FILES = FIRST_JIT_FILE - 1 };

/* It has a handle of its own, since the reader of a batch is another thread. */
struct sampled_file {
	char *path;
	/* NULL if it cannot be read. */
	struct elf_file *elf;
	struct frame_rules rules;
	/* All but the path and `fd`, until it is published. */
	struct file_news news;
	bool is_agent;
	bool is_published;
	unsigned idle_rounds;
};

static size_t index_of(const struct code_spaces *spaces, pid_t pid)
{
	return VEC_LOWER_BOUND(process, spaces->processes, process->pid < pid);
}

static struct code_space *space_of(struct code_spaces *spaces, pid_t pid)
{
	size_t at = index_of(spaces, pid);

	if (at == spaces->processes.count || spaces->processes.items[at].pid != pid)
		*VEC_INSERT(spaces->processes, at) = (struct code_space){.pid = pid};
	return &spaces->processes.items[at];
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
static int open_mapped(pid_t pid, const struct mapping *mapping, int64_t mapped_ns,
		       struct file_news *news, int64_t *doubt_ns)
{
	int fd CLEANUP(close) = proc_open_mapping(pid, mapping);
	struct stat status;
	struct timespec tick;
	bool is_still_mapped = fstat(fd, &status) == 0 && status.st_ino == mapping->inode;

	if (!is_still_mapped) {
		close_at_scope_end(&fd);
		fd = open_regular(news->path);
	}
	news->cause = fd < 0 ? errno : ENOENT;
	if (fstat(fd, &status) != 0 || status.st_ino != mapping->inode)
		return -1;
	clock_getres(CLOCK_REALTIME_COARSE, &tick);

	int64_t to_wall_ns = wall_clock_ns() - monotonic_ns();
	int64_t changed_ns = ns_of(status.st_ctim) - to_wall_ns;
	int64_t written_ns = ns_of(status.st_mtim) - to_wall_ns;

	/* A file server's clock may be ahead of ours. */
	if (changed_ns > mapped_ns && changed_ns <= monotonic_ns() &&
	    (written_ns > mapped_ns || !is_still_mapped)) {
		news->cause = ESTALE;
		return -1;
	}
	if (changed_ns <= mapped_ns && !is_still_mapped)
		*doubt_ns = changed_ns + ns_of(tick);
	news->status = status;
	return TAKE_FD(fd);
}

/* Returns NULL if there is no room. */
static struct sampled_file *add_file(struct code_spaces *spaces, const char *path, uint32_t *number)
{
	*number = spaces->files.count < MAX_FILES ? (uint32_t)spaces->files.count + 1 : 0;
	if (!*number)
		return NULL;

	struct sampled_file *file = *VEC_ADD(spaces->files) = NEW(struct sampled_file);

	file->path = copy_string(path);
	return file;
}

/* Takes `fd`. */
static struct mapped_code range_of_file(struct code_spaces *spaces, pid_t pid,
					const struct mapping *mapping, int fd,
					const struct file_news *news)
{
	struct mapped_code range = {.start = mapping->start, .end = mapping->end};
	uint64_t version = fd < 0 ? (uint64_t)news->cause : (uint64_t)ns_of(news->status.st_mtim);
	uint64_t identity = hash_mix(hash_mix(name_hash(news->path), mapping->inode), version);
	uint64_t address = mapping->file_offset;
	struct sampled_file *file;
	struct error ignored;

	range.file = (uint32_t)int_map_get(&spaces->numbers, identity);
	if ((!range.file || !spaces->files.items[range.file - 1]) &&
	    (file = add_file(spaces, news->path, &range.file))) {
		*int_map_place(&spaces->numbers, identity) = range.file;
		file->news = *news;
		file->news.path = NULL;
		file->news.root_fd = proc_open_root(pid);
		if (fd < 0 && strcmp(file->path, VDSO_NAME) == 0) {
			fstat(fd = open_own_vdso(), &file->news.status);
		} else if (fd < 0 && news->cause == ENOENT) {
			fstat(fd = open_loaded_image(pid, mapping), &file->news.status);
			file->news.is_from_memory = fd >= 0;
		}
		if (fd >= 0)
			file->news.cause = ENOEXEC;
		file->elf = elf_file_open(TAKE_FD(fd), file->path, &ignored);
		if (file->elf && !elf_is_native(file->elf))
			elf_file_free(TAKE(file->elf));
		file->is_agent = is_our_agent(file->path);
		file->rules = (struct frame_rules){
			.file = file->elf, .path = file->path, .root_fd = file->news.root_fd};
	}
	close_at_scope_end(&fd);
	file = range.file ? spaces->files.items[range.file - 1] : NULL;
	if (file && file->elf && elf_code_address(file->elf, mapping->file_offset, &address))
		range.rules = &file->rules;
	range.bias = mapping->start - address;
	return range;
}

void code_spaces_map(struct code_spaces *spaces, pid_t pid, const struct mapping *mapping,
		     int64_t mapped_ns)
{
	struct code_space *space = space_of(spaces, pid);
	char *path CLEANUP(free) = without_deleted_mark(mapping->path);
	struct file_news news = {.path = path};
	int64_t doubt_ns = 0;
	int fd CLEANUP(close) =
		mapping->inode ? open_mapped(pid, mapping, mapped_ns, &news, &doubt_ns) : -1;
	struct mapped_code range = {.start = mapping->start, .end = mapping->end};

	if (mapping_is_for_jit(mapping) && !has_elf_magic(fd))
		range = code_of_jit(mapping->start, mapping->end);
	else if (mapping->inode || strcmp(path, VDSO_NAME) == 0)
		range = range_of_file(spaces, pid, mapping, TAKE_FD(fd), &news);
	if (doubt_ns > mapped_ns) {
		*VEC_ADD(space->doubted) = (struct doubted_code){range, doubt_ns};
		range = range_of_file(spaces, pid, mapping, -1,
				      &(struct file_news){.path = path, .cause = ESTALE});
	}
	space->has_jit |= range.file >= FIRST_JIT_FILE;
	code_ranges_add(&space->ranges, range);
}

static void end_doubts(struct code_space *space, int64_t time_ns)
{
	for (size_t i = space->doubted.count; i-- > 0;) {
		if (space->doubted.items[i].until_ns < time_ns) {
			code_ranges_add(&space->ranges, space->doubted.items[i].range);
			VEC_REMOVE(space->doubted, i);
		}
	}
}

void code_spaces_read(struct code_spaces *spaces, pid_t pid)
{
	mapping_list mappings CLEANUP_IN_PLACE(mapping_list_free) = {0};

	proc_mappings(pid, &mappings);
	VEC_FOR (mapping, mappings)
		if (mapping->is_code)
			code_spaces_map(spaces, pid, mapping, monotonic_ns());
}

void code_spaces_fork(struct code_spaces *spaces, pid_t parent, pid_t child)
{
	struct code_space inherited = *space_of(spaces, parent);
	struct code_space *own = space_of(spaces, child);

	own->ranges.count = 0;
	own->has_jit = inherited.has_jit;
	VEC_FOR (range, inherited.ranges)
		*VEC_ADD(own->ranges) = *range;
	VEC_FOR (doubted, inherited.doubted)
		*VEC_ADD(own->doubted) = *doubted;
}

static void space_free(struct code_space *space)
{
	VEC_FREE(space->ranges);
	VEC_FREE(space->doubted);
}

void code_spaces_forget(struct code_spaces *spaces, pid_t pid, int64_t time_ns)
{
	struct code_space *space = space_of(spaces, pid);

	space->until_ns = time_ns;
	if (spaces->keeps_departed)
		*VEC_ADD(spaces->departed) = *space;
	else
		space_free(space);
	VEC_REMOVE(spaces->processes, index_of(spaces, pid));
}

/* Each process has a perf map of its own, even for the code that it has inherited. */
static packed_frame frame_in_perf_map(struct code_spaces *spaces, struct code_space *space,
				      packed_frame frame)
{
	uint32_t *number = &space->jit_files[frame_file(frame) - FIRST_JIT_FILE];
	struct sampled_file *file = *number ? NULL : add_file(spaces, "", number);

	if (file)
		file->news =
			(struct file_news){.root_fd = -1,
					   .jit = perf_map_new(space->pid),
					   .jit_bias = jit_address(frame) - frame_address(frame)};
	return *number ? (uint64_t)*number << FRAME_FILE_SHIFT | frame_address(frame)
		       : FRAME_OF_NO_FILE;
}

/* NULL if it is not known. */
static struct code_space *space_at(const struct code_spaces *spaces, pid_t pid, int64_t time_ns)
{
	struct code_space *found = NULL;
	size_t at = index_of(spaces, pid);

	if (at < spaces->processes.count && spaces->processes.items[at].pid == pid)
		found = &spaces->processes.items[at];
	for (at = spaces->departed.count;
	     at-- > 0 && spaces->departed.items[at].until_ns > time_ns;)
		if (spaces->departed.items[at].pid == pid)
			found = &spaces->departed.items[at];
	return found;
}

bool code_spaces_walk(struct code_spaces *spaces, pid_t pid, int64_t time_ns,
		      const struct unwind_state *state, const struct stack_memory *stack,
		      packed_frames *frames)
{
	struct code_space unknown = {0};
	struct code_space *space = space_at(spaces, pid, time_ns) ?: &unknown;
	size_t first = frames->count;

	end_doubts(space, time_ns);

	bool is_whole = walk_stack(&space->ranges, *state, stack, frames);

	for (size_t i = first; space->has_jit && i < frames->count; i++)
		if (frame_file(frames->items[i]) >= FIRST_JIT_FILE)
			frames->items[i] = frame_in_perf_map(spaces, space, frames->items[i]);
	if (is_whole)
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

static struct file_news news_of(struct sampled_file *file, uint32_t number)
{
	struct file_news news = file->news;

	news.number = number;
	news.path = copy_string(file->path);
	news.jit = TAKE(file->news.jit);
	news.root_fd = fcntl(news.root_fd, F_DUPFD_CLOEXEC, 0);
	news.fd = file->elf ? fcntl(file->elf->fd, F_DUPFD_CLOEXEC, 0) : -1;
	if (file->elf)
		news.cause = news.fd < 0 ? errno : 0;
	return news;
}

void code_spaces_publish(struct code_spaces *spaces, const packed_frames *frames,
			 struct sample_batch *batch)
{
	VEC_FOR (frame, *frames) {
		uint32_t number = frame_file(*frame);
		struct sampled_file *file = number ? spaces->files.items[number - 1] : NULL;

		*VEC_PUSH(batch->frames) = number && !file ? FRAME_OF_NO_FILE : *frame;
		if (file && !TAKE_LEAVING(file->is_published, true))
			*VEC_ADD(batch->files) = news_of(file, number);
	}
}

static void file_free(struct sampled_file *file)
{
	frame_rules_free(&file->rules);
	if (file->elf)
		elf_file_free(file->elf);
	close_at_scope_end(&file->news.root_fd);
	if (file->news.jit)
		perf_map_free(file->news.jit);
	free(file->path);
	free(file);
}

static void keep_file(struct code_spaces *spaces, uint32_t number)
{
	if (number && number < FIRST_JIT_FILE)
		spaces->files.items[number - 1]->idle_rounds = 0;
}

static void keep_files_of(struct code_spaces *spaces, const struct code_space *space)
{
	VEC_FOR (range, space->ranges)
		keep_file(spaces, range->file);
	VEC_FOR (doubted, space->doubted)
		keep_file(spaces, doubted->range.file);
	for (size_t i = 0; i < JIT_FILES; i++)
		keep_file(spaces, space->jit_files[i]);
}

void code_spaces_prune(struct code_spaces *spaces, struct sample_batch *batch)
{
	size_t kept = 0;

	VEC_FOR (process, spaces->processes)
		keep_files_of(spaces, process);
	VEC_FOR (process, spaces->departed) {
		if (++process->idle_rounds < IDLE_ROUNDS_TO_RETIRE) {
			keep_files_of(spaces, process);
			spaces->departed.items[kept++] = *process;
		} else {
			space_free(process);
		}
	}
	spaces->departed.count = kept;
	for (uint32_t i = 0; i < spaces->files.count; i++) {
		struct sampled_file *file = spaces->files.items[i];

		if (!file || file->idle_rounds++ < IDLE_ROUNDS_TO_RETIRE)
			continue;
		if (file->is_published)
			*VEC_ADD(batch->files) =
				(struct file_news){.number = i + 1, .fd = -1, .root_fd = -1};
		file_free(TAKE(spaces->files.items[i]));
	}
}

void code_spaces_free(struct code_spaces *spaces)
{
	VEC_FOR (process, spaces->processes)
		space_free(process);
	VEC_FOR (process, spaces->departed)
		space_free(process);
	VEC_FREE(spaces->departed);
	VEC_FREE(spaces->processes);
	VEC_FOR (file, spaces->files)
		if (*file)
			file_free(*file);
	VEC_FREE(spaces->files);
	int_map_free(&spaces->numbers);
}
