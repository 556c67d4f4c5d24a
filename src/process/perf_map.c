#include "process/perf_map.h"

#include <ctype.h>
#include <fcntl.h>
#include <limits.h>
#include <string.h>
#include <sys/param.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/files.h"
#include "base/text.h"
#include "elf/binary.h"
#include "process/proc.h"

/* A process's start and a file's time are both coarse. */
#define CLOCK_SLACK_NS (100 * NS_PER_MS)

enum {
	BLOCK_BYTES = 1 << 16,
	LONGEST_NAME_BYTES = 1024,
	/* Of a larger file only the end counts. */
	MOST_BYTES = 1 << 27,
	/* Lines are kept in buckets of 2^8 bytes, 2^12 and so on: the smallest that is as large. */
	FINEST_BUCKET_BITS = 8,
	BITS_PER_LEVEL = 4,
	LEVELS = 7,
};

struct perf_map {
	pid_t pid;
	/* In its root, and with the id that it has in its own namespace. */
	char path[32];
	int root_fd;
	uid_t owner;
	int64_t started_wall_ns;
	/* It stays open, as a container's /tmp ends with the container. */
	int fd;
	off_t read_bytes;
	/* A hash of the last bytes read, which tells a file that was written anew. */
	uint64_t tail_hash;
	struct name_table names;
	VEC(struct named_code {
		uint64_t start;
		uint64_t size;
		uint32_t name;
		/* The line before it in its bucket, plus one. */
		uint32_t earlier;
	}) lines;
	size_t kept_bytes;
	/* The last line that starts in each, plus one. */
	struct int_map buckets[LEVELS];
};

static void note_owner(struct perf_map *map)
{
	if (proc_is_alive(map->pid))
		map->owner = (uid_t)proc_status_number(map->pid, "Uid");
}

struct perf_map *perf_map_new(pid_t pid)
{
	struct perf_map *map = NEW(struct perf_map);
	/* One that has ended already was short-lived, and most likely like us. */
	struct proc_status status = {.age_ns = NS_PER_SECOND};

	*map = (struct perf_map){
		.pid = pid, .root_fd = proc_open_root(pid), .owner = geteuid(), .fd = -1};
	if (map->root_fd < 0)
		map->root_fd = open("/", O_PATH | O_CLOEXEC);
	snprintf(map->path, sizeof(map->path), "/tmp/perf-%d.map", proc_own_id(pid));
	note_owner(map);
	proc_read_status(pid, &status);
	map->started_wall_ns = wall_clock_ns() - status.age_ns - CLOCK_SLACK_NS;
	return map;
}

static void forget_lines(struct perf_map *map)
{
	name_table_free(&map->names);
	VEC_FREE(map->lines);
	for (size_t level = 0; level < LEVELS; level++)
		int_map_free(&map->buckets[level]);
	map->kept_bytes = 0;
}

void perf_map_free(struct perf_map *map)
{
	forget_lines(map);
	close_at_scope_end(&map->root_fd);
	close_at_scope_end(&map->fd);
	free(map);
}

static unsigned bits_of(unsigned level)
{
	return FINEST_BUCKET_BITS + BITS_PER_LEVEL * level;
}

static bool read_number(char **at, uint64_t *number)
{
	*at += strspn(*at, " \t");
	if (!isxdigit((unsigned char)**at))
		return false;
	*number = strtoull(*at, at, 16);
	return isblank((unsigned char)**at);
}

void perf_map_add_line(struct perf_map *map, const char *line, size_t length)
{
	char *text CLEANUP(free) = copy_bytes(line, MIN(length, LONGEST_NAME_BYTES));
	char *at = text;
	struct named_code code;
	unsigned level = 0;

	if (!read_number(&at, &code.start) || !read_number(&at, &code.size) ||
	    !*(at = text_trim(at)))
		return;
	while (level < LEVELS && code.size > UINT64_C(1) << bits_of(level))
		level++;
	if (level == LEVELS)
		return;
	if (map->kept_bytes > MOST_BYTES)
		forget_lines(map);

	char *name CLEANUP(free) = text_valid(at, strlen(at));
	uint64_t *last = int_map_place(&map->buckets[level], code.start >> bits_of(level));

	code.name = name_table_add(&map->names, name);
	code.earlier = (uint32_t)*last;
	*VEC_ADD(map->lines) = code;
	*last = map->lines.count;
	map->kept_bytes += sizeof(code) + strlen(name);
}

const char *perf_map_name(const struct perf_map *map, uint64_t address)
{
	uint64_t latest = 0;

	for (unsigned i = 0; i < 2 * LEVELS; i++) {
		uint64_t at =
			int_map_get(&map->buckets[i / 2], (address >> bits_of(i / 2)) - i % 2);

		for (; at > latest; at = map->lines.items[at - 1].earlier)
			if (address - map->lines.items[at - 1].start <
			    map->lines.items[at - 1].size)
				latest = at;
	}
	return latest ? name_text(&map->names, map->lines.items[latest - 1].name) : NULL;
}

const struct name_table *perf_map_names(const struct perf_map *map)
{
	return &map->names;
}

/*
 * Anybody can write to /tmp. So it must be the process's own file or root's, no link to another
 * one, and not left over from an earlier process of that id.
 */
static bool is_its_own(struct perf_map *map, int fd, const struct stat *status)
{
	char path[PATH_MAX] = "";

	if (status->st_uid != map->owner)
		note_owner(map);
	return (status->st_uid == map->owner || status->st_uid == 0) && status->st_nlink == 1 &&
	       status->st_mtim.tv_sec >= map->started_wall_ns / NS_PER_SECOND &&
	       readlink(fd_path(fd).text, path, sizeof(path) - 1) > 0 &&
	       strcmp(path_basename(path), path_basename(map->path)) == 0;
}

static uint64_t hash_of_tail(const struct perf_map *map)
{
	char tail[256] = "";
	off_t size = MIN(map->read_bytes, (off_t)sizeof(tail) - 1);

	return pread(map->fd, tail, (size_t)size, map->read_bytes - size) == size ? name_hash(tail)
										  : 0;
}

static void open_latest(struct perf_map *map)
{
	int fd CLEANUP(close) = open_regular_in_root(map->root_fd, map->path);
	struct stat latest;
	struct stat known;

	if (fstat(fd, &latest) != 0 ||
	    (fstat(map->fd, &known) == 0 && is_same_inode(&known, &latest)) ||
	    !is_its_own(map, fd, &latest))
		return;
	close_at_scope_end(&map->fd);
	map->fd = TAKE_FD(fd);
	map->read_bytes = 0;
}

/* A last line with no end may be half written, until the process has ended. */
static void read_lines(struct perf_map *map, off_t size, bool has_ended)
{
	char *block CLEANUP(free) = allocate(BLOCK_BYTES, 1);

	for (ssize_t count = BLOCK_BYTES; count == BLOCK_BYTES && map->read_bytes < size;) {
		const char *line = block;

		count = MAX(pread(map->fd, block, BLOCK_BYTES, map->read_bytes), 0);
		for (const char *end; (end = memchr(line, '\n', (size_t)(block + count - line)));
		     line = end + 1)
			perf_map_add_line(map, line, (size_t)(end - line));
		if (count == BLOCK_BYTES ? line == block : has_ended) {
			perf_map_add_line(map, line, (size_t)(block + count - line));
			line = block + count;
		}
		map->read_bytes += line - block;
	}
}

void perf_map_refresh(struct perf_map *map)
{
	struct stat status;

	open_latest(map);
	if (fstat(map->fd, &status) != 0)
		return;
	if (hash_of_tail(map) != map->tail_hash)
		map->read_bytes = 0;
	map->read_bytes = MAX(map->read_bytes, status.st_size - MOST_BYTES);
	if (map->read_bytes < status.st_size)
		read_lines(map, status.st_size, proc_has_ended(map->pid));
	map->tail_hash = hash_of_tail(map);
}
