#include "trace/sample_writer.h"

#include <string.h>

enum { EVENTS_AT_ONCE = 16384 };

struct written_thread {
	uint32_t tid;
	uint32_t number;
	char name[17];
	/* Where its last stretch ends. */
	uint64_t time_ns;
	VEC(uint32_t) open;
	event_list events;
};

static size_t index_of(const struct sample_writer *samples, uint32_t tid)
{
	return VEC_LOWER_BOUND(thread, samples->threads, thread->tid < tid);
}

static bool is_at(const struct sample_writer *samples, size_t index, uint32_t tid)
{
	return index < samples->threads.count && samples->threads.items[index].tid == tid;
}

static struct written_thread *thread_of(struct sample_writer *samples,
					const struct stretch *stretch)
{
	size_t at = index_of(samples, stretch->tid);
	bool is_new = !is_at(samples, at, stretch->tid);

	if (is_new)
		*VEC_INSERT(samples->threads, at) =
			(struct written_thread){stretch->tid, .number = samples->threads_in_file++};

	struct written_thread *thread = &samples->threads.items[at];

	if (is_new || strcmp(thread->name, stretch->thread_name) != 0) {
		memcpy(thread->name, stretch->thread_name, sizeof(thread->name));
		trace_writer_thread(samples->writer, thread->number, stretch->pid, stretch->tid,
				    thread->name);
	}
	return thread;
}

static void close_down_to(struct written_thread *thread, size_t depth)
{
	for (; thread->open.count > depth; thread->open.count--)
		event_set(VEC_PUSH(thread->events), EVENT_EXIT, thread->time_ns, 0, 0, 0);
}

static void flush_thread(struct sample_writer *samples, struct written_thread *thread)
{
	trace_writer_events(samples->writer, thread->number, thread->events.items,
			    thread->events.count);
	VEC_FREE(thread->events);
}

/* A stretch keeps its length, and moves by up to a period to lie against the one before. */
void sample_writer_add(struct sample_writer *samples, const struct stretch *stretch,
		       const uint32_t *names, size_t count)
{
	struct written_thread *thread = thread_of(samples, stretch);
	size_t shared = 0;

	if (stretch->start_ns > thread->time_ns + samples->period_ns) {
		close_down_to(thread, 0);
		thread->time_ns = stretch->start_ns;
	}
	while (shared < count && shared < thread->open.count &&
	       thread->open.items[shared] == names[shared])
		shared++;
	close_down_to(thread, shared);
	for (size_t i = shared; i < count; i++) {
		*VEC_PUSH(thread->open) = names[i];
		event_set(VEC_PUSH(thread->events), EVENT_ENTER, thread->time_ns, names[i], 0, 0);
	}
	thread->time_ns += stretch->end_ns - stretch->start_ns;
	if (thread->events.count >= EVENTS_AT_ONCE)
		flush_thread(samples, thread);
}

void sample_writer_end_thread(struct sample_writer *samples, uint32_t tid)
{
	size_t at = index_of(samples, tid);

	if (!is_at(samples, at, tid))
		return;
	close_down_to(&samples->threads.items[at], 0);
	flush_thread(samples, &samples->threads.items[at]);
	VEC_FREE(samples->threads.items[at].open);
	VEC_REMOVE(samples->threads, at);
}

/* The stacks are closed, so that a recording that is cut off here has all the time so far. */
void sample_writer_flush(struct sample_writer *samples)
{
	VEC_FOR (thread, samples->threads) {
		close_down_to(thread, 0);
		flush_thread(samples, thread);
	}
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
		VEC_FREE(thread->events);
	}
	VEC_FREE(samples->threads);
}
