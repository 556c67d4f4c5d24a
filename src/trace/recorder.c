/*
 * Engines report each thread's events in order, but threads in any order, and a span may end on
 * another thread than it began on. So nothing is written at once:
 *
 * - Each thread has a nester, which holds an open span's entry back for up to a second. Until then
 *   the entry can be struck out, and the span told as one detached event.
 * - An end that is not of its own thread is a stray. It is matched at the end of the round, when
 *   all threads have been read, and once more a round later.
 * - A thread that ends with spans open lingers, since another may yet end them. So does one that
 *   has ended a span whose arguments are yet to be read.
 *
 * What reaches the file is therefore well nested on each thread, and has each call once. The file
 * is flushed four times a second, so a recording that is cut off is whole up to there.
 */
#include "trace/recorder.h"

#include <string.h>

#include "base/clock.h"
#include "trace/format.h"

/* What a killed rust_perf loses, apart from spans that are held back. */
#define FLUSH_PERIOD_NS ((uint64_t)(250 * NS_PER_MS))

/* Small enough to stay in the processor's cache. */
enum { EVENTS_AT_ONCE = 16384 };

enum { MAX_LINGERING_THREADS = 1024 };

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
	task_scopes_free(&thread->scopes);
	call_filter_free(&thread->filter);
	free(thread);
}

void recorder_free(struct recorder *recorder)
{
	INT_MAP_FOR (entry, recorder->threads)
		if (thread_at(entry->value))
			thread_free(thread_at(entry->value));
	int_map_free(&recorder->threads);
	int_map_free(&recorder->held_names);
	int_map_free(&recorder->name_spans);
	VEC_FOR (thread, recorder->lingering)
		thread_free(*thread);
	VEC_FREE(recorder->lingering);
	span_arguments_free(&recorder->arguments);
	trace_writer_free(&recorder->writer);
	name_table_free(&recorder->names);
	VEC_FREE(recorder->strays[0]);
	VEC_FREE(recorder->strays[1]);
	VEC_FREE(recorder->passed);
	free(recorder);
}

void recorder_begin(struct recorder *recorder, FILE *file, json_t *note)
{
	trace_writer_begin(&recorder->writer, file, &recorder->names, VERSION_OF_CALLS);
	recorder->writer.has_values = recorder->has_values;
	if (recorder->has_values)
		json_object_set_new(note, "has_values", json_true());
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
		recorder_end_thread(recorder, thread);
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
	if (!thread->is_in_file)
		thread->number = recorder->threads_in_file++;
	thread->is_in_file = true;
	thread->has_new_name = false;
	trace_writer_thread(&recorder->writer, thread->number, thread->pid, thread->tid,
			    thread->name);
}

void recorder_flush_thread(struct recorder *recorder, struct recorded_thread *thread)
{
	size_t held_from;
	size_t count = nester_settle(&thread->nester, (uint64_t)monotonic_ns(), &held_from);
	const struct event *events = thread->nester.events.items;

	recorder->calls_cut_short += TAKE_LEAVING(thread->nester.calls_cut_short, 0);
	recorder->spans_shown += (uint64_t)TAKE_LEAVING(thread->nester.spans_closed, 0);
	if (recorder->open_spans)
		count = 0;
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
	if (recorder->has_values)
		events_free_values(events, count);
	recorder->written_events += count;
	nester_drop(&thread->nester, held_from);
	thread->flush_at = thread->nester.events.count + EVENTS_AT_ONCE;
}

static void finish_thread(struct recorder *recorder, struct recorded_thread *thread,
			  uint64_t time_ns)
{
	span_arguments_release(&recorder->arguments, &thread->nester);
	nester_cut_left_spans(&thread->nester);
	recorder->spans_shown += nester_count_open_spans(&thread->nester);
	nester_finish(&thread->nester, time_ns);
	recorder_flush_thread(recorder, thread);
	thread_free(thread);
}

static void finish_lingering(struct recorder *recorder, size_t index)
{
	finish_thread(recorder, recorder->lingering.items[index], 0);
	VEC_REMOVE(recorder->lingering, index);
}

static bool is_settled(const struct recorded_thread *thread)
{
	return !thread->nester.held_position && nester_count_open_spans(&thread->nester) == 0;
}

static void supply_arguments(struct recorder *recorder)
{
	if (recorder->arguments.awaited.count == 0)
		return;
	span_arguments_end_round(&recorder->arguments);
	for (size_t i = recorder->lingering.count; i-- > 0;)
		if (is_settled(recorder->lingering.items[i]))
			finish_lingering(recorder, i);
}

static void withdraw_stray(struct recorder *recorder, const struct span_identity *span)
{
	struct recorded_thread *thread = recorder_find_thread(recorder, span->thread_key);

	if (tasks_withdraw(&recorder->tasks, *span) ||
	    (thread && nester_withdraw_span(&thread->nester, span->name, span->start_ns)))
		return;
	for (size_t i = recorder->lingering.count; i-- > 0;) {
		thread = recorder->lingering.items[i];
		if (thread->key != span->thread_key ||
		    !nester_withdraw_span(&thread->nester, span->name, span->start_ns))
			continue;
		if (is_settled(thread))
			finish_lingering(recorder, i);
		return;
	}
}

static void withdraw_strays(struct recorder *recorder, int round)
{
	VEC_FOR (span, recorder->strays[round])
		withdraw_stray(recorder, span);
	recorder->strays[round].count = 0;
}

void recorder_end_thread(struct recorder *recorder, struct recorded_thread *thread)
{
	*int_map_place(&recorder->threads, thread->key) = NO_THREAD;
	nester_cut_left_spans(&thread->nester);
	if (is_settled(thread)) {
		finish_thread(recorder, thread, 0);
		return;
	}
	recorder_flush_thread(recorder, thread);
	*VEC_ADD(recorder->lingering) = thread;
	if (recorder->lingering.count <= MAX_LINGERING_THREADS)
		return;
	/* Shown as unfinished, one that ends later would count twice. */
	nester_withdraw_open_spans(&recorder->lingering.items[0]->nester);
	finish_lingering(recorder, 0);
}

void recorder_start_span(struct recorder *recorder, struct recorded_thread *thread,
			 uint64_t time_ns, uint32_t name, bool is_future, uint32_t stack_position)
{
	bool is_in_poll = thread->scopes.count > 0;
	struct span_identity span = {thread->key, name, time_ns};

	recorder->spans_started++;
	span_arguments_keep(&recorder->arguments, span, thread->values);
	if (recorder->open_spans && is_future)
		return;
	if (recorder->open_spans)
		open_spans_add(recorder->open_spans, thread->tid,
			       (struct span_edge){time_ns, time_ns, name, .is_end = false,
						  .is_poll = false});
	else if (is_future || is_in_poll || int_map_get(&recorder->held_names, name))
		tasks_start(recorder, thread, span, is_in_poll && !is_future);
	else
		recorder->had_too_many_open |= !nester_span_start(
			&thread->nester, time_ns, name, stack_position, TAKE(thread->values));
}

/* The nester has shown it as unwound already, which the engine could not know. */
static bool forget_if_closed(struct recorder *recorder, struct recorded_thread *thread,
			     struct span_identity span, bool has_returned)
{
	if (!nester_take_closed_span(&thread->nester, span.name, span.start_ns, has_returned))
		return false;
	free(span_arguments_take(&recorder->arguments, span));
	return true;
}

void recorder_end_span(struct recorder *recorder, struct recorded_thread *thread, uint64_t time_ns,
		       struct span_identity span, bool is_future)
{
	/* The key may have been that of an earlier thread. */
	bool is_own = span.thread_key == thread->key;

	if (forget_if_closed(recorder, thread, span, true))
		return;
	recorder->spans_shown++;
	if (recorder->open_spans) {
		if (is_future)
			open_spans_end_future(recorder->open_spans, span.start_ns, span.name,
					      time_ns);
		else
			open_spans_add(
				recorder->open_spans,
				(recorder_find_thread(recorder, span.thread_key) ?: thread)->tid,
				(struct span_edge){time_ns, span.start_ns, span.name,
						   .is_end = true, .is_poll = false});
		return;
	}
	if (is_own && !is_future &&
	    nester_span_end(&thread->nester, time_ns, span.name, span.start_ns, &thread->values)) {
		free(span_arguments_take(&recorder->arguments, span));
		return;
	}
	if (is_future || int_map_get(&recorder->held_names, span.name) ||
	    tasks_have(&recorder->tasks, span)) {
		tasks_end(recorder, thread, span, time_ns);
		return;
	}
	nester_detached_span(&thread->nester, time_ns, span.name, span.start_ns);
	nester_add_values(&thread->nester, TAKE(thread->values));
	if (recorder->has_values)
		span_arguments_supply(&recorder->arguments, span, &thread->nester);
	/* The other thread's events may not have been read as far as the start. */
	*VEC_ADD(recorder->strays[0]) = span;
}

void recorder_unwind_span(struct recorder *recorder, struct recorded_thread *thread,
			  uint64_t time_ns, struct span_identity span)
{
	if (recorder->open_spans || tasks_have(&recorder->tasks, span)) {
		recorder_end_span(recorder, thread, time_ns, span, false);
		return;
	}
	if (forget_if_closed(recorder, thread, span, false))
		return;
	recorder->spans_shown++;
	nester_span_unwound(&thread->nester, span.name, span.start_ns,
			    span_arguments_take(&recorder->arguments, span));
}

void recorder_cut_span(struct recorder *recorder, struct recorded_thread *thread, uint64_t time_ns,
		       struct span_identity span)
{
	if (recorder->open_spans || nester_cut_span(&thread->nester, span.name, span.start_ns))
		recorder_end_span(recorder, thread, time_ns, span, false);
	else if (!tasks_have(&recorder->tasks, span))
		free(span_arguments_take(&recorder->arguments, span));
}

void recorder_mark_poll(struct recorder *recorder, struct recorded_thread *thread, uint64_t time_ns,
			struct span_identity span, bool is_end)
{
	if (recorder->open_spans)
		open_spans_add(recorder->open_spans, thread->tid,
			       (struct span_edge){time_ns, span.start_ns, span.name,
						  .is_end = is_end, .is_poll = true});
	else if (is_end)
		tasks_end_poll(recorder, thread, span);
	else
		tasks_begin_poll(recorder, thread, span);
}

void recorder_label_span(struct recorder *recorder, struct recorded_thread *thread,
			 struct span_identity labelled)
{
	struct span_identity span = thread->span_to_label;

	/* Its event was lost. */
	if (span.start_ns != labelled.start_ns || span.thread_key != labelled.thread_key)
		return;
	if (recorder->open_spans)
		open_spans_rename(recorder->open_spans, span.start_ns, span.name, labelled.name);
	else
		tasks_rename(recorder, thread, span, labelled.name);
}

void recorder_add_instant(struct recorder *recorder, struct recorded_thread *thread,
			  uint64_t time_ns, uint32_t name)
{
	if (thread->scopes.count > 0) {
		tasks_add_instant(recorder, thread, name, time_ns);
		return;
	}
	nester_add(&thread->nester, EVENT_INSTANT, time_ns, name, 0);
	nester_add_values(&thread->nester, TAKE(thread->values));
}

void recorder_count_loss(struct recorder *recorder, struct recorded_thread *thread, enum loss cause,
			 uint64_t count)
{
	recorder->lost_events[cause] += count;
	if (thread && count > 0)
		nester_add(&thread->nester, EVENT_LOST, thread->nester.latest_ns, 0, count);
}

uint64_t recorder_lost_events(const struct recorder *recorder)
{
	uint64_t count = 0;

	for (int cause = 0; cause < LOSS_KINDS; cause++)
		count += recorder->lost_events[cause];
	return count;
}

void recorder_end_round(struct recorder *recorder)
{
	uint64_t now_ns = (uint64_t)monotonic_ns();

	supply_arguments(recorder);
	tasks_end_round(recorder);
	withdraw_strays(recorder, 1);
	recorder->strays[0] = TAKE_LEAVING(recorder->strays[1], recorder->strays[0]);
	if (now_ns - recorder->flushed_ns < FLUSH_PERIOD_NS)
		return;
	recorder->flushed_ns = now_ns;
	INT_MAP_FOR (entry, recorder->threads)
		if (thread_at(entry->value))
			recorder_flush_thread(recorder, thread_at(entry->value));
	VEC_FOR (thread, recorder->lingering) {
		recorder_flush_thread(recorder, *thread);
		if ((*thread)->nester.events.count == 0)
			VEC_FREE((*thread)->nester.events);
	}
}

void recorder_end_threads(struct recorder *recorder, uint64_t time_ns)
{
	supply_arguments(recorder);
	withdraw_strays(recorder, 0);
	withdraw_strays(recorder, 1);
	tasks_finish(recorder, time_ns);
	while (recorder->lingering.count > 0)
		finish_lingering(recorder, 0);
	INT_MAP_FOR (entry, recorder->threads)
		if (thread_at(entry->value))
			finish_thread(recorder, thread_at(entry->value), time_ns);
	int_map_free(&recorder->threads);
}

void recorder_finish(struct recorder *recorder, json_t *note)
{
	json_object_set_new(note, "lost_events",
			    json_integer((json_int_t)(recorder_lost_events(recorder) & INT64_MAX)));
	json_object_set_new(note, "chunks_before",
			    json_integer((json_int_t)recorder->writer.chunks_written));
	trace_writer_note(&recorder->writer, note);
}
