/* Takes what an engine sees, thread by thread, and makes a recording of it. */
#pragma once

#include "trace/nester.h"
#include "trace/open_spans.h"
#include "trace/span_arguments.h"
#include "trace/writer.h"

struct recorded_thread {
	struct nester nester;
	task_scopes scopes;
	/* The future for which recorder_label_span is called next. */
	struct span_identity span_to_label;
	/* Those of the span event that comes next, or NULL. The caller frees what that leaves. */
	struct call_values *values;
	struct call_filter filter;
	/* The engine's number for it, which a later thread may get too. */
	uint32_t key;
	uint32_t pid;
	uint32_t tid;
	char name[17];
	/* Its number in the file, once it has events there. */
	uint32_t number;
	bool is_in_file;
	bool has_new_name;
	/* The number of events at which they are next passed on. */
	size_t flush_at;
};

/* Why events were lost. */
enum loss { LOSS_TO_SPEED, LOSS_TO_THREADS, LOSS_KINDS };

struct recorder {
	struct trace_writer writer;
	struct name_table names;
	struct filter_rules *rules;
	/* If set, spans go there, and nothing is written. */
	struct open_spans *open_spans;
	struct tasks tasks;
	/* Events may have values. Set it before the first. */
	bool has_values;
	struct span_arguments arguments;
	/* The names of guards that may be held across `.await`. */
	struct int_map held_names;
	/* By name: the index of its span, plus one. */
	struct int_map name_spans;
	/* Live threads by key. */
	struct int_map threads;
	/* Those that ended with spans open, which another thread may yet end. Oldest first. */
	VEC(struct recorded_thread *) lingering;
	uint32_t threads_in_file;
	/* Spans that ended away from their thread: in this round, and in the one before. */
	VEC(struct span_identity) strays[2];
	event_list passed;
	uint64_t flushed_ns;
	uint64_t lost_events[LOSS_KINDS];
	/* The starts that came, and the spans that the file shows as ended or unfinished. */
	uint64_t spans_started;
	uint64_t spans_shown;
	bool had_too_many_open;
	/* By a tail call to code that is not recorded. */
	uint64_t calls_cut_short;
	uint64_t written_events;
};

/* `rules` must outlive it. */
struct recorder *recorder_new(struct filter_rules *rules);
void recorder_free(struct recorder *recorder);
DEFINE_CLEANUP(struct recorder, recorder_free)

/* Starts the file with a note, whose reference it takes. */
void recorder_begin(struct recorder *recorder, FILE *file, json_t *note);

struct recorded_thread *recorder_find_thread(const struct recorder *recorder, uint32_t key);
/* Ends the thread that had the key. */
struct recorded_thread *recorder_add_thread(struct recorder *recorder, uint32_t key, uint32_t pid,
					    uint32_t tid);
void recorder_name_thread(struct recorded_thread *thread, const char name[16]);
/* For a thread that is gone. Its open calls end at its last event. */
void recorder_end_thread(struct recorder *recorder, struct recorded_thread *thread);

/* `stack_position` is a function's, in words; 0 for any other span. */
void recorder_start_span(struct recorder *recorder, struct recorded_thread *thread,
			 uint64_t time_ns, uint32_t name, bool is_future, uint32_t stack_position);
void recorder_end_span(struct recorder *recorder, struct recorded_thread *thread, uint64_t time_ns,
		       struct span_identity span, bool is_future);
/* A panic, an exception or longjmp has left it, at some time before `time_ns`. */
void recorder_unwind_span(struct recorder *recorder, struct recorded_thread *thread,
			  uint64_t time_ns, struct span_identity span);
/* Its end was not seen, so it ends where it left its function. */
void recorder_cut_span(struct recorder *recorder, struct recorded_thread *thread, uint64_t time_ns,
		       struct span_identity span);
void recorder_mark_poll(struct recorder *recorder, struct recorded_thread *thread, uint64_t time_ns,
			struct span_identity span, bool is_end);
/* `labelled` is the thread's `span_to_label`, with the name under which it is to be shown. */
void recorder_label_span(struct recorder *recorder, struct recorded_thread *thread,
			 struct span_identity labelled);
void recorder_add_instant(struct recorder *recorder, struct recorded_thread *thread,
			  uint64_t time_ns, uint32_t name);
/* `thread` may be NULL. */
void recorder_count_loss(struct recorder *recorder, struct recorded_thread *thread, enum loss cause,
			 uint64_t count);
uint64_t recorder_lost_events(const struct recorder *recorder);

void recorder_flush_thread(struct recorder *recorder, struct recorded_thread *thread);

/* Call it between events, now and then. */
static inline void recorder_relieve(struct recorder *recorder, struct recorded_thread *thread)
{
	if (thread->nester.events.count >= thread->flush_at)
		recorder_flush_thread(recorder, thread);
}

/* Call it each time that all threads have been read. */
void recorder_end_round(struct recorder *recorder);

/* What is still open in live threads ends at `time_ns`. */
void recorder_end_threads(struct recorder *recorder, uint64_t time_ns);
/* Ends the file, with a note whose reference it takes. */
void recorder_finish(struct recorder *recorder, json_t *note);
