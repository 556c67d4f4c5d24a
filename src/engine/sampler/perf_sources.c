#include "engine/sampler/perf_sources.h"

#include <errno.h>
#include <poll.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/param.h>
#include <unistd.h>

/* A record holds under 64 KB. The kernel copies only what is in use, but keeps room for all. */
enum { MOST_STACK_BYTES = 63 * 1024, FEWEST_SAMPLES_IN_A_RING = 16 };

#ifdef __aarch64__
#define SAMPLED_REGISTERS ALL_FRAME_REGISTERS
#else
/* ax to ip, and r8 to r15. */
#define SAMPLED_REGISTERS 0xff01ff
#endif

/* A ring tells of a loss only with its next record, which may never come. */
static void source_free(struct perf_sources *sources, struct perf_source *source)
{
	VEC_FOR (event, source->events) {
		uint64_t value_and_lost[2] = {0};

		if (read(event->fd, value_and_lost, sizeof(value_and_lost)) > 0)
			sources->lost[event->ring] += value_and_lost[1];
		sources->cpu_ns += event->is_clock ? *value_and_lost : 0;
		close(event->fd);
	}
	VEC_FREE(source->events);
}

/* The rest of the run needs descriptors too: several for each file that it names. */
static bool leaves_too_few(int fd)
{
	enum { MOST_SPARED = 256 };
	long limit = sysconf(_SC_OPEN_MAX);

	return fd >= limit - MIN(limit / 3, MOST_SPARED);
}

static int add_event(struct perf_sources *sources, const struct perf_event_attr *event, pid_t tid,
		     const struct perf_ring *ring)
{
	int fd = open_perf_event(event, tid, ring->processor);
	uint64_t id;

	if (fd < 0)
		return errno;
	*VEC_ADD(VEC_LAST(sources->list)->events) =
		(struct source_event){fd, ring->kind, event->config == PERF_COUNT_SW_CPU_CLOCK};
	if (leaves_too_few(fd))
		return EMFILE;
	if (ioctl(fd, PERF_EVENT_IOC_ID, &id) != 0 ||
	    ioctl(fd, PERF_EVENT_IOC_SET_OUTPUT, ring->fd) != 0)
		return errno;
	*int_map_place(&sources->origins, id) =
		2 * (uint64_t)sources->count + (event->config == PERF_COUNT_SW_CONTEXT_SWITCHES);
	return 0;
}

void ask_for_samples(struct perf_event_attr *event, uint64_t period_ns, size_t most_stack_bytes)
{
	event->config = PERF_COUNT_SW_CPU_CLOCK;
	event->sample_period = period_ns;
	event->sample_type |= PERF_SAMPLE_REGS_USER | PERF_SAMPLE_STACK_USER;
	event->sample_regs_user = SAMPLED_REGISTERS;
	event->sample_stack_user = (uint32_t)MIN(MOST_STACK_BYTES, most_stack_bytes);
}

static int add_events(struct perf_sources *sources, struct perf_event_attr event, pid_t tid,
		      const struct perf_ring *ring)
{
	if (ring->kind == RING_OF_NOTES) {
		event.mmap = event.mmap2 = event.comm = event.comm_exec = event.task = true;
		event.context_switch = sources->follows_switches;
		return add_event(sources, &event, tid, ring);
	}
	ask_for_samples(&event, sources->period_ns, ring->size_bytes / FEWEST_SAMPLES_IN_A_RING);
	event.exclude_kernel = !sources->rings->sees_kernel;

	int cause = add_event(sources, &event, tid, ring);

	if (cause || !sources->follows_switches || !sources->rings->sees_kernel)
		return cause;
	event.config = PERF_COUNT_SW_CONTEXT_SWITCHES;
	event.sample_period = 1;
	return add_event(sources, &event, tid, ring);
}

/* An event that is inherited must be of one processor. */
int perf_sources_add(struct perf_sources *sources, pid_t tid, bool awaits_exec)
{
	struct perf_event_attr event = perf_rings_plain_event();

	event.inherit = true;
	event.read_format = sources->rings->counts_losses ? FORMAT_LOST : 0;
	event.disabled = event.enable_on_exec = awaits_exec;
	sources->count++;
	(void)VEC_ADD(sources->list);
	VEC_FOR (ring, sources->rings->list) {
		int cause = add_events(sources, event, tid, ring);

		if (cause) {
			source_free(sources, &sources->list.items[--sources->list.count]);
			return cause;
		}
	}
	return 0;
}

struct record_origin perf_sources_origin(const struct perf_sources *sources, uint64_t event_id)
{
	uint64_t origin = int_map_get(&sources->origins, event_id);

	return (struct record_origin){(uint32_t)(origin / 2), origin % 2};
}

void perf_sources_prune(struct perf_sources *sources)
{
	for (size_t i = sources->list.count; i-- > 0;) {
		struct pollfd first = {.fd = sources->list.items[i].events.items->fd};

		if (poll(&first, 1, 0) == 1 && (first.revents & POLLHUP)) {
			source_free(sources, &sources->list.items[i]);
			VEC_REMOVE(sources->list, i);
		}
	}
}

void perf_sources_free(struct perf_sources *sources)
{
	VEC_FOR (source, sources->list)
		source_free(sources, source);
	VEC_FREE(sources->list);
	int_map_free(&sources->origins);
}

bool read_sample(const struct perf_record *record, struct unwind_state *state,
		 struct stack_memory *stack)
{
	const struct {
		uint64_t abi;
		uint64_t registers[FRAME_REGISTERS];
		uint64_t room_bytes;
		/* The number of bytes that were copied follows the room. */
		uint64_t words[];
	} *sample = (const void *)record->body;

	if (sample->abi != PERF_SAMPLE_REGS_ABI_64)
		return false;
	*state = (struct unwind_state){.known = ALL_FRAME_REGISTERS};
#ifdef __aarch64__
	memcpy(state->registers, sample->registers, sizeof(state->registers));
#else
	static const uint8_t in_dwarf_order[] = {0,  3,	 2,  1,	 4,  5,	 6,  7, 9,
						 10, 11, 12, 13, 14, 15, 16, 8};

	for (size_t i = 0; i < FRAME_REGISTERS; i++)
		state->registers[i] = sample->registers[in_dwarf_order[i]];
#endif
	*stack = (struct stack_memory){
		state->registers[FRAME_SP], (const char *)sample->words,
		sample->room_bytes ? sample->words[sample->room_bytes / sizeof(uint64_t)] : 0};
	return true;
}
