#include "trace/sample_writer.h"

#include <string.h>

#include "trace/format.h"

enum { EVENTS_AT_ONCE = 16384, STACK_BYTES_AT_ONCE = 128 * 1024 };

struct open_frame {
	uint32_t number;
	/* How many names are open up to its last. */
	uint32_t depth;
};

struct written_thread {
	uint32_t tid;
	uint32_t number;
	char name[17];
	/* Where its last sample ends. */
	uint64_t time_ns;
	VEC(uint32_t) open;
	event_list events;
	/* The last stack that is in `stacks`, and when the first of those begins. */
	VEC(struct open_frame) frames;
	chunk_bytes stacks;
	uint64_t stacks_start_ns;
};

static struct written_thread *thread_of(struct sample_writer *samples, const struct sample *sample)
{
	size_t at = VEC_INDEX(samples->threads, tid, sample->tid);
	bool is_new = !VEC_FIND(samples->threads, tid, sample->tid);

	if (is_new)
		*VEC_INSERT(samples->threads, at) =
			(struct written_thread){sample->tid, .number = samples->threads_in_file++};

	struct written_thread *thread = &samples->threads.items[at];

	if (is_new || strcmp(thread->name, sample->thread_name) != 0) {
		memcpy(thread->name, sample->thread_name, sizeof(thread->name));
		trace_writer_thread(samples->writer, thread->number, sample->pid, sample->tid,
				    thread->name);
	}
	return thread;
}

static void close_down_to(struct written_thread *thread, size_t depth)
{
	for (; thread->open.count > depth; thread->open.count--)
		event_set(VEC_PUSH(thread->events), EVENT_EXIT, thread->time_ns, 0, 0, 0);
}

static void write_stacks(struct sample_writer *samples, struct written_thread *thread)
{
	struct chunk_header header = {CHUNK_STACKS, thread->number,
				      .base_ns = thread->stacks_start_ns};
	chunk_bytes chunk CLEANUP_VEC = {0};

	while (frame_table_encode(samples->table, &samples->written, &chunk))
		trace_writer_chunk(samples->writer, (struct chunk_header){.kind = CHUNK_FRAMES},
				   chunk.items, chunk.count);
	if (thread->stacks.count > 0)
		trace_writer_chunk(samples->writer, header, thread->stacks.items,
				   thread->stacks.count);
	VEC_FREE(thread->stacks);
	thread->frames.count = 0;
}

/* A recording that is cut off here has all the time so far, and one that goes on has whole runs. */
static void flush_thread(struct sample_writer *samples, struct written_thread *thread)
{
	if (thread->open.count > 0 && thread->stacks.count > 0)
		event_set(VEC_PUSH(thread->events), EVENT_LOST, thread->time_ns, 0, 0, 0);
	write_stacks(samples, thread);
	trace_writer_events(samples->writer, thread->number, thread->events.items,
			    thread->events.count);
	VEC_FREE(thread->events);
}

/* Leaves only the frames that the new stack has too. */
static void add_stack(struct written_thread *thread, uint64_t pause_ns, uint64_t ns,
		      const uint32_t *frames, size_t count)
{
	size_t shared = 0;

	while (shared < count && shared < thread->frames.count &&
	       thread->frames.items[shared].number == frames[shared])
		shared++;
	if (thread->stacks.count == 0)
		thread->stacks_start_ns = thread->time_ns;

	unsigned char *at = VEC_RESERVE(thread->stacks, (4 + count - shared) * MAX_VARINT_BYTES);

	at = put_varint(at, pause_ns);
	at = put_varint(at, ns);
	at = put_varint(at, thread->frames.count - shared);
	at = put_varint(at, count - shared);
	for (size_t i = shared; i < count; i++)
		at = put_varint(at, frames[i]);
	thread->stacks.count = (size_t)(at - thread->stacks.items);
	thread->frames.count = shared;
}

static void add_events(struct sample_writer *samples, struct written_thread *thread,
		       const uint32_t *frames, size_t count)
{
	const struct frame_table *table = samples->table;
	size_t shared = thread->frames.count;
	uint32_t depth = shared ? VEC_LAST(thread->frames)->depth : 0;

	for (size_t i = shared; i < count; i++) {
		PLACES_FOR (place, table, &table->frames.items[frames[i]]) {
			if (depth == thread->open.count ||
			    thread->open.items[depth] != place->name) {
				close_down_to(thread, depth);
				*VEC_PUSH(thread->open) = place->name;
				event_set(VEC_PUSH(thread->events), EVENT_ENTER, thread->time_ns,
					  place->name, 0, 0);
			}
			depth++;
		}
		*VEC_PUSH(thread->frames) = (struct open_frame){frames[i], depth};
	}
	close_down_to(thread, depth);
}

/* A sample keeps its length, and moves by up to a period to lie against the one before. */
void sample_writer_add(struct sample_writer *samples, const struct sample *sample,
		       const uint32_t *frames, size_t count)
{
	struct written_thread *thread = thread_of(samples, sample);
	uint64_t ns = sample->end_ns - sample->start_ns;
	bool has_paused = sample->start_ns > thread->time_ns + samples->period_ns;

	add_stack(thread, has_paused ? sample->start_ns - thread->time_ns : 0, ns, frames, count);
	if (has_paused) {
		close_down_to(thread, 0);
		thread->frames.count = 0;
		thread->time_ns = sample->start_ns;
	}
	add_events(samples, thread, frames, count);
	thread->time_ns += ns;
	if (thread->events.count >= EVENTS_AT_ONCE || thread->stacks.count >= STACK_BYTES_AT_ONCE)
		flush_thread(samples, thread);
}

void sample_writer_end_thread(struct sample_writer *samples, uint32_t tid)
{
	struct written_thread *thread = VEC_FIND(samples->threads, tid, tid);

	if (!thread)
		return;
	close_down_to(thread, 0);
	flush_thread(samples, thread);
	VEC_FREE(thread->open);
	VEC_FREE(thread->frames);
	VEC_REMOVE(samples->threads, (size_t)(thread - samples->threads.items));
}

void sample_writer_flush(struct sample_writer *samples)
{
	VEC_FOR (thread, samples->threads)
		flush_thread(samples, thread);
}

void sample_writer_finish(struct sample_writer *samples)
{
	while (samples->threads.count > 0)
		sample_writer_end_thread(samples, VEC_LAST(samples->threads)->tid);
}

void sample_writer_free(struct sample_writer *samples)
{
	VEC_FOR (thread, samples->threads) {
		VEC_FREE(thread->open);
		VEC_FREE(thread->frames);
		VEC_FREE(thread->stacks);
		VEC_FREE(thread->events);
	}
	VEC_FREE(samples->threads);
}
