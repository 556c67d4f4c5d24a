#include "engine/inproc/agent_room.h"

#include <inttypes.h>
#include <sys/mman.h>
#include <sys/param.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/files.h"
#include "core/patch_file.h"
#include "engine/inproc/agent_memory.h"

#define READING_PERIOD_NS (250 * NS_PER_MS)

/* Readings take at most one part in this of our time. */
enum { READING_THRIFT = 200, STAT_BLOCK_BYTES = 512 };

static void read_headroom(struct agent_memory *memory, pid_t pid)
{
	struct agent_room *room = &memory->room;
	struct stat status = {0};

	fstat(memory->fd, &status);

	struct headroom headroom = proc_tightest_headroom(pid);

	if (room->tightest_pid && headroom.bytes >= room->headroom.bytes)
		return;
	room->headroom = headroom;
	room->tightest_pid = pid;
	room->resident_bytes = (uint64_t)status.st_blocks * STAT_BLOCK_BYTES;
}

void agent_room_note_process(struct agent_memory *memory, pid_t pid)
{
	pid_list *pids = &memory->room.pids;
	size_t at = VEC_LOWER_BOUND(known, *pids, *known < pid);

	if (at == pids->count || pids->items[at] != pid)
		*VEC_INSERT(*pids, at) = pid;
}

void agent_room_add_process(struct agent_memory *memory, pid_t pid)
{
	agent_room_note_process(memory, pid);
	read_headroom(memory, pid);
}

/* 0 if the process is gone. */
static uint64_t hash_of_cgroups(pid_t pid)
{
	char text[4096];
	ssize_t length = read_small_file(proc_live_path(pid, "cgroup").text, text, sizeof(text));
	uint64_t hash = 0;

	for (ssize_t i = 0; i < length; i++)
		hash = hash_mix(hash, (unsigned char)text[i]);
	/* A kernel without cgroups has no such file. */
	return length > 0 || proc_is_alive(pid) ? hash | 1 : 0;
}

void agent_room_measure(struct agent_memory *memory)
{
	struct agent_room *room = &memory->room;
	struct int_map seen CLEANUP_IN_PLACE(int_map_free) = {0};
	size_t kept = 0;

	for (size_t i = 0; i < room->pids.count; i++) {
		pid_t pid = room->pids.items[i];
		uint64_t cgroups = hash_of_cgroups(pid);

		if (!cgroups)
			continue;
		if (kept == 0)
			room->tightest_pid = 0;
		room->pids.items[kept++] = pid;
		if ((*int_map_place(&seen, cgroups))++ == 0)
			read_headroom(memory, pid);
	}
	room->pids.count = kept;
}

int64_t agent_room_next_ns(int64_t start_ns)
{
	int64_t took_ns = monotonic_ns() - start_ns;

	return start_ns + MAX(READING_PERIOD_NS, READING_THRIFT * took_ns);
}

static int64_t arena_bytes(const struct agent_memory *memory)
{
	uint64_t end = LOAD_ONCE(memory->shared->bytes_used);

	return (int64_t)(MIN(MAX(end, memory->arena_start), memory->size) - memory->arena_start);
}

/* The memories under one limit. */
struct pool {
	int64_t count;
	int64_t resident_bytes;
	int64_t arena_bytes;
};

static void set_room(struct agent_memory *memory, const struct pool *pool, int64_t own_bytes)
{
	int64_t share =
		((int64_t)memory->room.headroom.bytes + pool->resident_bytes) / HEADROOM_PARTS;
	int64_t room = own_bytes + (share - pool->arena_bytes) / pool->count;
	int64_t largest = (int64_t)(memory->size - memory->arena_start);

	memory->room.is_at_largest = room >= largest;
	__atomic_store_n(&memory->shared->room_bytes, MIN(MAX(room, 0), largest), __ATOMIC_RELAXED);
}

void agent_room_share(struct agent_memory *const *memories, size_t count)
{
	/* A pool lies at the index of its first memory. The map has that plus one. */
	struct pool *pools CLEANUP(free) = allocate(count, sizeof(*pools));
	int64_t *own_bytes CLEANUP(free) = allocate(count, sizeof(*own_bytes));
	struct int_map firsts CLEANUP_IN_PLACE(int_map_free) = {0};

	for (size_t i = 0; i < count; i++) {
		uint64_t *first = int_map_place(&firsts, memories[i]->room.headroom.cgroup_id);

		*first = *first ?: i + 1;
		own_bytes[i] = arena_bytes(memories[i]);
		pools[*first - 1].count++;
		pools[*first - 1].resident_bytes += (int64_t)memories[i]->room.resident_bytes;
		pools[*first - 1].arena_bytes += own_bytes[i];
	}
	for (size_t i = 0; i < count; i++)
		set_room(memories[i],
			 &pools[int_map_get(&firsts, memories[i]->room.headroom.cgroup_id) - 1],
			 own_bytes[i]);
}

static const char *payer_of(struct headroom headroom)
{
	return headroom.cgroup_id ? "its cgroup" : "the machine";
}

void agent_room_report(const struct agent_memory *memory, struct messages *messages)
{
	const struct agent_room *room = &memory->room;

	if (!TAKE_LEAVING(memory->shared->has_run_out, 0))
		return;
	if (room->is_at_largest)
		report_gap(
			messages, (struct gap_place){0},
			"the counts have filled their %zu MB of memory, so calls that need more are dropped; time fewer spans, or raise any ulimit -v or -f",
			memory->size >> 20);
	else
		report_gap(
			messages, (struct gap_place){.pid = room->tightest_pid},
			"the counts of process %d may take only a quarter of the memory that %s has left, so calls that need more are dropped; give it more memory, time fewer spans, or use --engine kernel",
			room->tightest_pid, payer_of(room->headroom));
}

/* The stubs and hooks, and a private copy of each page of code that is changed. */
static uint64_t cost_of_patches(const struct patch_file *file)
{
	uint64_t page_bytes = (uint64_t)getpagesize();
	struct int_map pages CLEANUP_IN_PLACE(int_map_free) = {0};
	uint64_t cost = (uint64_t)file->hooks_offset + file->hook_bytes;

	for (size_t i = 0; i < file->edit_count; i++)
		if ((*int_map_place(&pages,
				    patch_parts_of(file).edits[i].address / page_bytes))++ == 0)
			cost += page_bytes;
	return cost;
}

int agent_room_admit_patches(int patches_fd, pid_t pid, const char *path, struct messages *messages)
{
	struct stat status;
	void *file = fstat(patches_fd, &status) == 0 ? mmap(NULL, (size_t)status.st_size, PROT_READ,
							    MAP_PRIVATE, patches_fd, 0)
						     : MAP_FAILED;

	if (file == MAP_FAILED)
		return patches_fd;

	uint64_t cost = cost_of_patches(file);
	struct headroom headroom = proc_tightest_headroom(pid);

	munmap(file, (size_t)status.st_size);
	if (cost <= headroom.bytes / HEADROOM_PARTS)
		return patches_fd;
	report_gap(
		messages, (struct gap_place){pid, path, NULL},
		"%s is not timed in process %d: its patches need %" PRIu64
		" KB, over a quarter of the memory that %s has left; give it more memory, or time fewer functions",
		path, pid, cost >> 10, payer_of(headroom));
	close(patches_fd);
	return -1;
}
