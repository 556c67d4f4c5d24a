#include "trace/recorder.h"

#include <string.h>

#include "base/clock.h"
#include "base/text.h"

/* What a killed rust_perf loses, apart from spans that are held back. */
#define FLUSH_PERIOD_NS ((uint64_t)(250 * NS_PER_MS))

/* Small enough to stay in the processor's cache. */
enum { EVENTS_AT_ONCE = 16384 };

/* A key keeps its entry in the map, which has no removal. */
#define NO_THREAD 1

static struct recorded_thread *thread_at(uint64_t value)
{
	return value == NO_THREAD ? NULL : (struct recorded_thread *)(uintptr_t)value;
}

struct recorder *recorder_new(struct filter_rules *rules)
{
	struct recorder *recorder = NEW(struct recorder);

	recorder->rules = rules;
	return recorder;
}

static void thread_free(struct recorded_thread *thread)
{
	nester_free(&thread->nester);
	call_filter_free(&thread->filter);
	free(thread);
}

void recorder_free(struct recorder *recorder)
{
	INT_MAP_FOR (entry, recorder->threads)
		if (thread_at(entry->value))
			thread_free(thread_at(entry->value));
	int_map_free(&recorder->threads);
	trace_writer_free(&recorder->writer);
	name_table_free(&recorder->names);
	VEC_FREE(recorder->strays[0]);
	VEC_FREE(recorder->strays[1]);
	VEC_FREE(recorder->passed);
	free(recorder);
}

void recorder_begin(struct recorder *recorder, int fd, json_t *note)
{
	trace_writer_begin(&recorder->writer, fd, &recorder->names);
	trace_writer_note(&recorder->writer, note);
}

struct recorded_thread *recorder_find_thread(const struct recorder *recorder, uint32_t key)
{
	return thread_at(int_map_get(&recorder->threads, key));
}

struct recorded_thread *recorder_add_thread(struct recorder *recorder, uint32_t key, uint32_t pid,
					    uint32_t tid)
{
	struct recorded_thread *thread = recorder_find_thread(recorder, key);

	if (thread)
		recorder_end_thread(recorder, thread, 0);
	thread = NEW(struct recorded_thread);
	*thread = (struct recorded_thread){
		.filter.rules = recorder->rules,
		.key = key,
		.pid = pid,
		.tid = tid,
		.flush_at = EVENTS_AT_ONCE,
	};
	*int_map_place(&recorder->threads, key) = (uintptr_t)thread;
	return thread;
}

void recorder_name_thread(struct recorded_thread *thread, const char name[16])
{
	thread->has_new_name |= memcmp(thread->name, name, 16) != 0;
	memcpy(thread->name, name, 16);
}

static void describe_thread(struct recorder *recorder, struct recorded_thread *thread)
{
	char *name CLEANUP(free) = text_valid(thread->name, strlen(thread->name));

	if (!thread->is_in_file)
		thread->number = recorder->threads_in_file++;
	thread->is_in_file = true;
	thread->has_new_name = false;
	trace_writer_note(&recorder->writer,
			  json_pack("{ss sI sI sI ss}", "type", "thread", "number",
				    (json_int_t)thread->number, "pid", (json_int_t)thread->pid,
				    "tid", (json_int_t)thread->tid, "name", name));
}

void recorder_flush_thread(struct recorder *recorder, struct recorded_thread *thread)
{
	size_t held_from;
	size_t count = nester_settle(&thread->nester, (uint64_t)monotonic_ns(), &held_from);
	const struct event *events = thread->nester.events.items;

	if (count > 0 && !filter_rules_are_empty(recorder->rules)) {
		recorder->passed.count = 0;
		filter_rules_learn(recorder->rules, &recorder->names);
		call_filter_run(&thread->filter, events, count, &recorder->passed);
		events = recorder->passed.items;
		count = recorder->passed.count;
	}
	if (thread->is_in_file ? thread->has_new_name : count > 0)
		describe_thread(recorder, thread);
	if (count > 0)
		trace_writer_events(&recorder->writer, thread->number, events, count);
	recorder->written_events += count;
	nester_drop(&thread->nester, held_from);
	thread->flush_at = thread->nester.events.count + EVENTS_AT_ONCE;
}

static void withdraw_strays(struct recorder *recorder, int round,
			    const struct recorded_thread *only)
{
	VEC_FOR (span, recorder->strays[round]) {
		struct recorded_thread *thread =
			only && only->key != span->thread_key
				? NULL
				: recorder_find_thread(recorder, span->thread_key);

		if (thread)
			nester_withdraw_span(&thread->nester, span->name, span->start_ns);
	}
}

void recorder_end_thread(struct recorder *recorder, struct recorded_thread *thread,
			 uint64_t time_ns)
{
	withdraw_strays(recorder, 0, thread);
	withdraw_strays(recorder, 1, thread);
	/* Its process lives on, so another thread may yet end one of them, which would count twice.
	 */
	if (!time_ns && thread->tid != thread->pid)
		nester_withdraw_open_spans(&thread->nester);
	nester_finish(&thread->nester, time_ns);
	recorder_flush_thread(recorder, thread);
	*int_map_place(&recorder->threads, thread->key) = NO_THREAD;
	thread_free(thread);
}

void recorder_end_span(struct recorder *recorder, struct recorded_thread *thread, uint64_t time_ns,
		       struct span_identity span)
{
	if (span.thread_key == thread->key) {
		nester_span_end(&thread->nester, time_ns, span.name, span.start_ns);
		return;
	}
	nester_detached_span(&thread->nester, time_ns, span.name, span.start_ns);
	/* The other thread's events may not have been read as far as the start. */
	*VEC_ADD(recorder->strays[0]) = span;
}

void recorder_count_loss(struct recorder *recorder, struct recorded_thread *thread, uint64_t count)
{
	recorder->lost_events += count;
	if (thread && count > 0)
		nester_add(&thread->nester, EVENT_LOST, thread->nester.latest_ns, 0, count);
}

void recorder_end_round(struct recorder *recorder)
{
	__auto_type emptied = recorder->strays[1];
	uint64_t now_ns = (uint64_t)monotonic_ns();

	withdraw_strays(recorder, 1, NULL);
	emptied.count = 0;
	recorder->strays[1] = recorder->strays[0];
	recorder->strays[0] = emptied;
	if (now_ns - recorder->flushed_ns < FLUSH_PERIOD_NS)
		return;
	recorder->flushed_ns = now_ns;
	INT_MAP_FOR (entry, recorder->threads)
		if (thread_at(entry->value))
			recorder_flush_thread(recorder, thread_at(entry->value));
}

void recorder_finish(struct recorder *recorder, uint64_t time_ns, json_t *note)
{
	/* With room made first, ending a thread cannot move the entries. */
	int_map_grow(&recorder->threads);
	INT_MAP_FOR (entry, recorder->threads)
		if (thread_at(entry->value))
			recorder_end_thread(recorder, thread_at(entry->value), time_ns);
	json_object_set_new(note, "lost_events",
			    json_integer((json_int_t)(recorder->lost_events & INT64_MAX)));
	trace_writer_note(&recorder->writer, note);
}
