#include "engine/inproc/agent_memory.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/param.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "core/agent_rings.h"
#include "engine/inproc/memory_keeper.h"
#include "process/proc.h"

const struct engine_facts inproc_facts = INPROC_FACTS;

enum {
	MAX_REREADS = 4,
	/* A sandbox may keep a process from mapping more. This fits ten spans on twenty threads. */
	FIRST_ARENA_BYTES = 640 * 1024,
	LARGEST_COUNTS_BYTES = 512 * VIEW_UNIT_BYTES,
};

/* The kernel has one list for us. glibc's robust mutexes would keep its links where a target can
 * write them. */
static struct robust_list_head robust_head = {.list = {&robust_head.list}};

/* It lies in a private page before the shared memory. */
static struct robust_list *robust_entry_of(const struct agent_memory *memory)
{
	return (struct robust_list *)memory->shared - 1;
}

static void announce_tracer(struct agent_memory *memory)
{
	robust_head.futex_offset =
		sizeof(struct robust_list) + offsetof(struct shared_memory, tracer);
	robust_entry_of(memory)->next = robust_head.list.next;
	__atomic_store_n(&robust_head.list.next, robust_entry_of(memory), __ATOMIC_RELEASE);
	syscall(SYS_set_robust_list, &robust_head, sizeof(robust_head));
	memory->shared->tracer = (uint32_t)gettid();
}

/* Sealed, or a target could shrink it under our mapping. Sets errno on failure. */
static void *map_sparse_file(int fd, size_t *size, size_t least)
{
	size_t page_bytes = (size_t)getpagesize();

	/* Limits on address space and file size may allow only a part. */
	for (; fd >= 0 && *size >= least; *size = *size / VIEW_UNIT_BYTES / 2 * VIEW_UNIT_BYTES) {
		/* Twice the size, to leave room for all else. */
		char *room = ftruncate(fd, (off_t)*size) == 0
				     ? mmap(NULL, 2 * *size, PROT_NONE,
					    MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0)
				     : MAP_FAILED;
		struct stat status;

		if (room == MAP_FAILED)
			continue;
		munmap(room + page_bytes + *size, *size - page_bytes);
		if (fcntl(fd, F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_SEAL) == 0 &&
		    fstat(fd, &status) == 0 && (size_t)status.st_size == *size &&
		    mprotect(room, page_bytes, PROT_READ | PROT_WRITE) == 0 &&
		    mmap(room + page_bytes, *size, PROT_READ | PROT_WRITE,
			 MAP_SHARED | MAP_NORESERVE | MAP_FIXED, fd, 0) != MAP_FAILED)
			return room + page_bytes;
		munmap(room, page_bytes + *size);
		break;
	}
	return NULL;
}

static size_t tracking_bytes(const struct hit_settings *settings)
{
	return (settings->tracks_calls ? sizeof(struct call_tracking) : 0) +
	       (settings->tracks_calls & TRACKS_DETAILS
			? SLOW_SLOTS_WITH_STACKS * slow_slot_bytes(0)
			: 0);
}

size_t agent_memory_first_view(const struct hit_settings *settings)
{
	return roundup(arena_start(settings->is_labelled) + FIRST_ARENA_BYTES +
			       (settings->is_recording ? ring_bytes(LARGE_RING_ITEMS) : 0) +
			       tracking_bytes(settings),
		       VIEW_UNIT_BYTES);
}

size_t agent_memory_largest_view(const struct hit_settings *settings)
{
	return settings->is_recording ? LARGEST_SHARED_BYTES : LARGEST_COUNTS_BYTES;
}

struct agent_memory *agent_memory_new(const struct hit_settings *settings, struct error *err)
{
	return agent_memory_adopt(memfd_create("rust_perf", MFD_CLOEXEC | MFD_ALLOW_SEALING),
				  settings, err);
}

struct agent_memory *agent_memory_adopt(int empty_fd, const struct hit_settings *settings,
					struct error *err)
{
	static struct label_table no_labels;
	int fd CLEANUP(close) = empty_fd;
	size_t start = arena_start(settings->is_labelled);
	size_t first_view_bytes = agent_memory_first_view(settings);
	size_t size = agent_memory_largest_view(settings);
	struct shared_memory *shared = map_sparse_file(fd, &size, first_view_bytes);

	if (!shared) {
		fail_with(err, "raise the limits on address space and file size (ulimit -v -f)",
			  "cannot make %zu MB of shared memory: %s", first_view_bytes >> 20,
			  strerror(errno));
		return NULL;
	}
	madvise(shared, size, MADV_DONTDUMP);
	/* A keeper that had it mapped would pass for a child of the target. */
	madvise(shared, size, MADV_DONTFORK);
	shared->settings = *settings;
	shared->file_bytes = size;
	shared->bytes_used = start;

	struct agent_memory *memory = NEW(struct agent_memory);

	memory->fd = TAKE_FD(fd);
	memory->size = size;
	memory->arena_start = start;
	memory->first_view_bytes = first_view_bytes;
	memory->shared = shared;
	memory->labels = settings->is_labelled ? &shared->labels : &no_labels;
	if (settings->tracks_calls) {
		memory->tracking = (struct call_tracking *)((char *)shared + start);
		shared->tracking = (block_ref)start;
		shared->bytes_used += sizeof(struct call_tracking);
	}
	announce_tracer(memory);
	return memory;
}

void agent_memory_shed(struct agent_memory *memory, const struct span_set *spans)
{
	uint8_t shed[sizeof(memory->shared->shed_spans)] = {0};

	for (size_t i = 0; i < spans->spans.count; i++)
		shed[i / 8] |= (uint8_t)(spans->spans.items[i].is_shed << i % 8);
	if (memcmp(memory->shared->shed_spans, shed, howmany(spans->spans.count, 8)) == 0)
		return;
	memcpy(memory->shared->shed_spans, shed, howmany(spans->spans.count, 8));
	__atomic_add_fetch(&memory->shared->sheddings, 1, __ATOMIC_SEQ_CST);
}

void agent_memory_list_processes(const struct agent_memory *memory, process_ids *pids)
{
	uint32_t used = LOAD_ONCE(memory->shared->processes_used);

	for (size_t i = 0; i < MIN(used, MAX_AGENT_PROCESSES); i++) {
		pid_t pid = (pid_t)LOAD_ONCE(memory->shared->processes[i].pid);

		if (pid > 0)
			*VEC_ADD(*pids) = pid;
	}
}

void agent_memory_stop(struct agent_memory *memory)
{
	__atomic_store_n(&memory->shared->tracer, 0, __ATOMIC_SEQ_CST);
}

void agent_memory_free(struct agent_memory *memory)
{
	struct robust_list *before = &robust_head.list;

	empty_agent_memory(memory->fd);
	memory_keeper_forget(memory->fd);
	while (before->next != robust_entry_of(memory))
		before = before->next;
	__atomic_store_n(&before->next, before->next->next, __ATOMIC_RELEASE);
	munmap((char *)memory->shared - getpagesize(), (size_t)getpagesize() + memory->size);
	close(memory->fd);
	VEC_FREE(memory->room.pids);
	int_map_free(&memory->reaped);
	int_map_free(&memory->our_pids);
	free(memory);
}

void agent_memory_translate_ids(const struct agent_memory *memory, uint32_t *pid, uint32_t *tid)
{
	pid_t our_pid = (pid_t)int_map_get(&memory->our_pids, *pid);
	pid_list tids = {0};

	if (!our_pid)
		return;
	*pid = (uint32_t)our_pid;
	proc_list_threads(our_pid, &tids);
	/* It is most often a new one. */
	while (tids.count > 0 && proc_own_id(*VEC_LAST(tids)) != (pid_t)*tid)
		tids.count--;
	if (tids.count > 0)
		*tid = (uint32_t)*VEC_LAST(tids);
	VEC_FREE(tids);
}

void *agent_memory_block(const struct agent_memory *memory, const block_ref *ref, size_t size)
{
	size_t offset = LOAD_ONCE(*ref);

	if (offset < memory->arena_start || offset % BLOCK_ALIGNMENT != 0 ||
	    offset + size > memory->size)
		return NULL;
	return (char *)memory->shared + offset;
}

size_t agent_memory_budget(const struct agent_memory *memory)
{
	/* Twice what is there now, for blocks that are made while we read. */
	uint64_t used = LOAD_ONCE(memory->shared->bytes_used);
	size_t blocks = MIN(used, LARGEST_COUNTS_BYTES) / sizeof(struct series_block);

	return 2 * blocks + MAX_AGENT_THREADS;
}

static bool spend(size_t *budget)
{
	if (*budget == 0)
		return false;
	--*budget;
	return true;
}

void agent_memory_each_series(const struct agent_memory *memory, const struct thread_slot *thread,
			      uint32_t limit, size_t *budget, series_visitor *visit, void *context)
{
	const struct thread_block *block =
		agent_memory_block(memory, &thread->block, sizeof(*block));

	for (uint32_t first = 0; block && first < limit; first += SERIES_IN_A_PAGE) {
		const struct series_page *page = agent_memory_block(
			memory, &block->pages[first / SERIES_IN_A_PAGE], sizeof(*page));

		if (!page || !spend(budget))
			continue;
		for (uint32_t i = 0; i < SERIES_IN_A_PAGE; i++) {
			struct series_block *series =
				agent_memory_block(memory, &page->series[i], sizeof(*series));

			if (series && spend(budget))
				visit(context, first + i, series);
		}
	}
}

struct reading {
	const struct agent_memory *memory;
	struct collector *collector;
	size_t budget;
};

/* Word by word, in the order that bucket.h asks of a reader. */
static void copy_words(void *to, const void *from, size_t size)
{
	for (size_t i = 0; i < size / sizeof(uint64_t); i++)
		((uint64_t *)to)[i] = __atomic_load_n((const uint64_t *)from + i, __ATOMIC_ACQUIRE);
}

static void read_counters(const struct reading *reading, uint32_t series,
			  const struct counters *shared)
{
	struct counters counters;

	copy_words(counters.of, shared->of, sizeof(counters.of));
	collector_add_counters(reading->collector, series, &counters);
}

/* `refs` may be NULL. */
static void read_octaves(struct reading *reading, uint32_t series, const block_ref *refs,
			 uint32_t first_number)
{
	struct octave copy;

	for (uint32_t number = 0; refs && number < OCTAVE_COUNT; number++) {
		const struct octave *octave =
			agent_memory_block(reading->memory, &refs[number], sizeof(*octave));
		int reads = 0;

		if (!octave || !spend(&reading->budget))
			continue;
		do
			copy_words(&copy, octave, sizeof(copy));
		while (!octave_is_consistent(&copy) && reads++ < MAX_REREADS);
		collector_add_octave(reading->collector, series, first_number + number, &copy);
	}
}

static void read_counts(struct reading *reading, uint32_t series, const block_ref *ref)
{
	const struct series_counts *counts =
		agent_memory_block(reading->memory, ref, sizeof(*counts));

	if (!counts || !spend(&reading->budget))
		return;
	read_octaves(reading, series, counts->octaves, 0);
	read_octaves(
		reading, series,
		agent_memory_block(reading->memory, &counts->poll_octaves, sizeof(counts->octaves)),
		FIRST_POLL_OCTAVE);
	read_counters(reading, series, &counts->counters);
	collector_add_allocations(reading->collector, series, LOAD_ONCE(counts->allocated.count),
				  LOAD_ONCE(counts->allocated.bytes));
}

static void read_series(void *context, uint32_t series, struct series_block *block)
{
	struct reading *reading = context;

	read_counts(reading, series, &block->counts);

	uint64_t in_flight = LOAD_ONCE(block->in_flight);

	if (in_flight)
		collector_add_counters(reading->collector, series,
				       &(struct counters){{[COUNT_IN_FLIGHT] = in_flight}});
}

static void read_common_counts(struct reading *reading)
{
	for (uint32_t first = 0; first < MAX_SERIES; first += SERIES_IN_A_PAGE) {
		const struct series_page *page = agent_memory_block(
			reading->memory,
			&reading->memory->shared->common_pages[first / SERIES_IN_A_PAGE],
			sizeof(*page));

		for (uint32_t i = 0; page && i < SERIES_IN_A_PAGE; i++)
			read_counts(reading, first + i, &page->series[i]);
	}
}

void agent_memory_read(const struct agent_memory *memory, const struct span_set *spans,
		       struct snapshot *total)
{
	const struct shared_memory *shared = memory->shared;
	struct collector *collector CLEANUP(collector_finish) =
		collector_new(total, spans, &inproc_facts, memory->labels);
	struct reading reading = {memory, collector, agent_memory_budget(memory)};
	uint32_t thread_count = LOAD_ONCE(shared->threads_used);
	uint64_t label_count = LOAD_ONCE(memory->labels->count);

	read_common_counts(&reading);
	for (uint32_t i = 0; i < MIN(thread_count, MAX_AGENT_THREADS); i++)
		agent_memory_each_series(memory, &shared->threads[i], MAX_SERIES, &reading.budget,
					 read_series, &reading);
	for (uint32_t base = 0; base <= (memory->labels == &shared->labels ? SERIES_LABEL : 0);
	     base = next_series_base(base)) {
		size_t count = base == SERIES_LABEL
				       ? MIN(label_count, MAX_LABELS)
				       : MIN(spans->spans.count, SPANS_WITH_SPARE_COUNTERS);

		for (uint32_t series = base; series < base + count; series++)
			read_counters(&reading, series,
				      &shared->spare_counters[series_place(
					      series, SPANS_WITH_SPARE_COUNTERS)]);
	}
	INT_MAP_FOR (reaped, memory->reaped) {
		struct counters counters = {{[COUNT_IN_FLIGHT] = -reaped->value}};

		counters.of[reaped->key % 2 ? COUNT_CUT_SHORT : COUNT_ABANDONED] = reaped->value;
		collector_add_counters(collector, (uint32_t)(reaped->key / 2), &counters);
	}
}
