#include "engine/sampler/perf_rings.h"

#include <ctype.h>
#include <errno.h>
#include <sched.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/param.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/files.h"

enum {
	LARGEST_RING_BYTES = 16 << 20,
	SMALLEST_RING_BYTES = 128 << 10,
	MOST_BYTES_OF_ALL = 256 << 20,
	/* A ring of notes is this many times smaller. */
	STACKS_TO_NOTES = 8,
	/* The reader is woken at this part of a ring. */
	WAKING_PART = 4,
	/* Above it an ordinary user may not sample. */
	HIGHEST_USABLE_PARANOIA = 2,
};

typedef VEC(int) processor_list;

struct perf_event_attr perf_rings_plain_event(void)
{
	return (struct perf_event_attr){
		.size = sizeof(struct perf_event_attr),
		.type = PERF_TYPE_SOFTWARE,
		.config = PERF_COUNT_SW_DUMMY,
		.sample_type = PERF_SAMPLE_TID | PERF_SAMPLE_TIME | PERF_SAMPLE_ID,
		.sample_id_all = true,
		.exclude_kernel = true,
		.exclude_hv = true,
		.use_clockid = true,
		.clockid = CLOCK_MONOTONIC,
	};
}

int open_perf_event(const struct perf_event_attr *event, pid_t tid, int processor)
{
	return (int)syscall(SYS_perf_event_open, event, tid, processor, -1, PERF_FLAG_FD_CLOEXEC);
}

int fail_to_sample(int cause, struct error *err)
{
	char setting[16] = "";

	read_small_file("/proc/sys/kernel/perf_event_paranoid", setting, sizeof(setting));

	long paranoia = strtol(setting, NULL, 10);

	if (cause == EMFILE || cause == ENFILE)
		return fail_with(
			err, "raise the limit on open files (ulimit -Hn)",
			"cannot sample: each thread takes up to three descriptors on each processor");
	if (cause == EACCES && paranoia > HIGHEST_USABLE_PARANOIA)
		return fail_with(err, "run `sudo sysctl kernel.perf_event_paranoid=2`, or use sudo",
				 "cannot sample: kernel.perf_event_paranoid is %ld", paranoia);
	return fail_with(
		err,
		"the kernel needs CONFIG_PERF_EVENTS, and a container must allow that system call: docker run --cap-add PERFMON",
		"cannot sample: perf_event_open is refused: %s", strerror(cause));
}

/* The event is ours, so that the ring outlives any thread of the target. Returns an errno. */
static int add_ring(struct perf_rings *rings, struct perf_event_attr event, struct perf_ring ring)
{
	size_t page_bytes = (size_t)getpagesize();

	ring.size_bytes = MAX(ring.size_bytes, page_bytes);
	event.watermark = true;
	event.wakeup_watermark = (uint32_t)(ring.size_bytes / WAKING_PART);

	int fd CLEANUP(close) = open_perf_event(&event, 0, ring.processor);

	if (fd < 0)
		return errno;
	ring.control =
		mmap(NULL, page_bytes + ring.size_bytes, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
	if (ring.control == MAP_FAILED)
		return ENOMEM;
	ring.data = (char *)ring.control + page_bytes;
	ring.fd = TAKE_FD(fd);
	*VEC_ADD(rings->list) = ring;
	return 0;
}

/* A container may show a list of its own making, or none, so those that we may run on count too. */
static void list_online(processor_list *online)
{
	enum { MOST_PROCESSORS = 8192 };
	cpu_set_t set[MOST_PROCESSORS / CPU_SETSIZE] = {0};
	char text[4096];

	sched_getaffinity(0, sizeof(set), set);
	read_small_file("/sys/devices/system/cpu/online", text, sizeof(text));
	/* Such as "0-3,8". */
	for (char *at = text; isdigit((unsigned char)*at); at += *at == ',') {
		size_t first = strtoul(at, &at, 10);
		size_t last = *at == '-' ? strtoul(at + 1, &at, 10) : first;

		for (; first <= last && first < MOST_PROCESSORS; first++)
			CPU_SET_S(first, sizeof(set), set);
	}
	for (int i = 0; i < MOST_PROCESSORS; i++)
		if (CPU_ISSET_S((size_t)i, sizeof(set), set))
			*VEC_ADD(*online) = i;
}

static int add_rings(struct perf_rings *rings, const processor_list *online, size_t size_bytes)
{
	int cause = 0;

	/* ENODEV is for one that has gone offline since. */
	for (size_t i = 0; i < 2 * online->count && (!cause || cause == ENODEV); i++)
		cause = add_ring(rings, perf_rings_plain_event(),
				 (struct perf_ring){.processor = online->items[i / 2],
						    .kind = i % 2,
						    .size_bytes = size_bytes /
								  (i % 2 ? 1 : STACKS_TO_NOTES)});
	return cause == ENODEV && rings->list.count ? 0 : cause;
}

static void take_time(void *time_ns, const struct perf_record *record)
{
	*(int64_t *)time_ns = (int64_t)record->identity.time_ns;
}

/* By the time that the kernel puts on a change of our own name. */
static void measure_clock_offset(struct perf_rings *rings)
{
	struct perf_event_attr event = perf_rings_plain_event();
	char name[16] = "";
	int64_t stamp_ns = 0;

	event.comm = true;
	if (add_ring(rings, event, (struct perf_ring){.processor = -1}) != 0)
		return;
	prctl(PR_GET_NAME, name);

	int64_t before_ns = monotonic_ns();

	prctl(PR_SET_NAME, name);

	int64_t after_ns = monotonic_ns();

	perf_rings_read(rings, NEVER, take_time, &stamp_ns);
	perf_rings_free(rings);
	if (stamp_ns && (stamp_ns < before_ns || stamp_ns > after_ns))
		rings->clock_offset_ns = after_ns - stamp_ns;
}

static bool can_open(const struct perf_event_attr *event)
{
	int fd CLEANUP(close) = open_perf_event(event, 0, -1);

	return fd >= 0;
}

int perf_rings_open(struct perf_rings *rings, struct error *err)
{
	struct perf_event_attr in_kernel = perf_rings_plain_event();
	struct perf_event_attr with_losses = in_kernel;
	size_t size_bytes = LARGEST_RING_BYTES;
	processor_list online CLEANUP_VEC = {0};
	int cause = 0;

	in_kernel.exclude_kernel = false;
	with_losses.read_format = FORMAT_LOST;
	rings->sees_kernel = can_open(&in_kernel);
	rings->counts_losses = can_open(&with_losses);
	measure_clock_offset(rings);
	list_online(&online);
	rings->online_count = online.count;
	while (size_bytes > SMALLEST_RING_BYTES && size_bytes * online.count > MOST_BYTES_OF_ALL)
		size_bytes /= 2;
	for (; size_bytes >= SMALLEST_RING_BYTES &&
	       (cause = add_rings(rings, &online, size_bytes)) == ENOMEM;
	     size_bytes /= 2)
		perf_rings_free(rings);
	if (cause == ENOMEM)
		return fail_with(err, "raise ulimit -l or kernel.perf_event_mlock_kb",
				 "cannot sample: too little memory may be locked for the samples");
	return cause ? fail_to_sample(cause, err) : 0;
}

bool perf_rings_lack_processors(const struct perf_rings *rings)
{
	processor_list online CLEANUP_VEC = {0};

	list_online(&online);
	return online.count > rings->online_count;
}

void perf_rings_free(struct perf_rings *rings)
{
	VEC_FOR (ring, rings->list) {
		munmap(ring->control, (size_t)getpagesize() + ring->size_bytes);
		close(ring->fd);
	}
	VEC_FREE(rings->list);
}

static void copy_out(const struct perf_ring *ring, uint64_t position, void *to, size_t size)
{
	size_t offset = position & (ring->size_bytes - 1);
	size_t first = MIN(size, ring->size_bytes - offset);

	memcpy(mempcpy(to, ring->data + offset, first), ring->data, size - first);
}

/* All but the body. */
static struct perf_record first_record(const struct perf_rings *rings, const struct perf_ring *ring)
{
	uint64_t tail = ring->control->data_tail;
	struct perf_record record = {.ring = ring->kind};

	copy_out(ring, tail, &record.header, sizeof(record.header));
	copy_out(ring,
		 tail + (record.header.type == PERF_RECORD_SAMPLE
				 ? sizeof(record.header)
				 : record.header.size - sizeof(record.identity)),
		 &record.identity, sizeof(record.identity));
	record.identity.time_ns += (uint64_t)rings->clock_offset_ns;
	return record;
}

static void look_ahead(const struct perf_rings *rings, struct perf_ring *ring)
{
	ring->next_ns = ring->control->data_tail == ring->head
				? UINT64_MAX
				: first_record(rings, ring).identity.time_ns;
}

static void hand_over(struct perf_rings *rings, struct perf_ring *ring,
		      void (*visit)(void *context, const struct perf_record *record), void *context)
{
	struct perf_record record = first_record(rings, ring);
	uint64_t tail = ring->control->data_tail;
	size_t offset = (tail + sizeof(record.header) +
			 (record.header.type == PERF_RECORD_SAMPLE ? sizeof(record.identity) : 0)) &
			(ring->size_bytes - 1);

	record.body_bytes = record.header.size - sizeof(record.header) - sizeof(record.identity);
	record.body = ring->data + offset;
	if (offset + record.body_bytes > ring->size_bytes) {
		copy_out(ring, offset, rings->joined, record.body_bytes);
		record.body = (const char *)rings->joined;
	}
	visit(context, &record);
	__atomic_store_n(&ring->control->data_tail, tail + record.header.size, __ATOMIC_RELEASE);
	look_ahead(rings, ring);
}

/* Whatever such a record depends on was written before it, and so is there to be read. */
void perf_rings_read(struct perf_rings *rings, uint64_t until_ns,
		     void (*visit)(void *context, const struct perf_record *record), void *context)
{
	VEC(struct perf_ring *) due CLEANUP_VEC = {0};

	VEC_FOR (ring, rings->list) {
		ring->head = __atomic_load_n(&ring->control->data_head, __ATOMIC_ACQUIRE);
		look_ahead(rings, ring);
		if (ring->next_ns <= until_ns)
			*VEC_ADD(due) = ring;
	}
	while (due.count > 0) {
		size_t first = 0;

		for (size_t i = 1; i < due.count; i++)
			if (due.items[i]->next_ns < due.items[first]->next_ns)
				first = i;
		hand_over(rings, due.items[first], visit, context);
		if (due.items[first]->next_ns > until_ns)
			VEC_REMOVE(due, first);
	}
}
