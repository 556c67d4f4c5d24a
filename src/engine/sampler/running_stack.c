#include "engine/sampler/running_stack.h"

#include <errno.h>
#include <poll.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <unistd.h>

#include "base/clock.h"
#include "engine/sampler/perf_sources.h"

/* Enough for the one record, and a whole number of pages of any size. */
enum { RING_BYTES = 128 * 1024 };

static int take_sample(int fd, int patience_ms, const struct perf_event_mmap_page *control,
		       char *room, struct unwind_state *state, struct stack_memory *stack)
{
	const struct perf_event_header *header =
		(const void *)((const char *)control + control->data_offset);
	size_t skipped = sizeof(*header) + sizeof(struct record_identity);

	ioctl(fd, PERF_EVENT_IOC_REFRESH, 1);
	poll(&(struct pollfd){.fd = fd, .events = POLLIN}, 1, patience_ms);
	if (!__atomic_load_n(&control->data_head, __ATOMIC_ACQUIRE) ||
	    header->type != PERF_RECORD_SAMPLE ||
	    !read_sample(&(struct perf_record){.body = (const char *)header + skipped,
					       .body_bytes = header->size - skipped},
			 state, stack))
		return EAGAIN;
	stack->bytes = memcpy(room, stack->bytes, stack->size);
	return 0;
}

int read_running_stack(pid_t tid, int patience_ms, char *room, struct unwind_state *state,
		       struct stack_memory *stack)
{
	struct perf_event_attr event = perf_rings_plain_event();
	size_t size = (size_t)getpagesize() + RING_BYTES;

	ask_for_samples(&event, 100 * NS_PER_US, SIZE_MAX);
	event.exclude_kernel = geteuid() != 0;
	event.disabled = true;
	event.wakeup_events = 1;

	int fd CLEANUP(close) = open_perf_event(&event, tid, -1);
	void *ring =
		fd < 0 ? MAP_FAILED : mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);

	if (ring == MAP_FAILED)
		return errno;

	int cause = take_sample(fd, patience_ms, ring, room, state, stack);

	munmap(ring, size);
	return cause;
}
