/*
 * Reads measureme's profiles. They hold whole intervals, each after those inside it. Going through
 * them backwards gives well-nested events, last first; these are spooled, and read back in reverse.
 */
#include <errno.h>
#include <string.h>
#include <sys/param.h>
#include <unistd.h>

#include "base/files.h"
#include "trace/measureme_file.h"
#include "trace/readers.h"

#define INSTANT_MARK UINT64_C(0xffffffffffff)
#define INTEGER_MARK UINT64_C(0xfffffffffffe)

enum { EVENTS_IN_A_BLOCK = 1024, MAX_LABEL_TEXT = 4096, MAX_EVENT_BYTES = 32 };

struct interval {
	uint64_t start_ns;
	uint64_t end_ns;
	uint32_t name;
};

struct spooled_thread {
	/* Those whose end has been passed, and whose start has not. */
	VEC(struct interval) open;
	/* The earliest events, which fill no block. */
	event_list rest;
	VEC(off_t) blocks;
};

struct measureme {
	struct trace base;
	struct measureme_file file;
	FILE *spool;
	VEC(struct spooled_thread) threads;
	struct int_map thread_numbers;
};

struct walk {
	const struct spooled_thread *thread;
	bool has_begun;
	size_t blocks_left;
};

static void spool_event(struct measureme *profile, struct spooled_thread *thread,
			struct event event)
{
	profile->base.threads.items[thread - profile->threads.items].first_ns = event.time_ns;
	*VEC_PUSH(thread->rest) = event;
	if (thread->rest.count < EVENTS_IN_A_BLOCK)
		return;
	*VEC_ADD(thread->blocks) = ftello(profile->spool);
	fwrite(thread->rest.items, sizeof(event), EVENTS_IN_A_BLOCK, profile->spool);
	profile->base.progress.total++;
	thread->rest.count = 0;
}

static void enter_innermost(struct measureme *profile, struct spooled_thread *thread)
{
	const struct interval *interval = &thread->open.items[--thread->open.count];

	spool_event(profile, thread,
		    (struct event){.time_ns = interval->start_ns,
				   .name = interval->name,
				   .kind = EVENT_ENTER});
}

static void take_interval(struct measureme *profile, struct spooled_thread *thread,
			  struct interval interval, bool is_instant)
{
	struct event event = {interval.end_ns, interval.end_ns - interval.start_ns, interval.name,
			      .kind = is_instant ? EVENT_INSTANT : EVENT_EXIT};

	while (thread->open.count > 0 && interval.start_ns < VEC_LAST(thread->open)->start_ns &&
	       interval.end_ns <= VEC_LAST(thread->open)->start_ns)
		enter_innermost(profile, thread);
	if (!is_instant && thread->open.count > 0 &&
	    (interval.start_ns < VEC_LAST(thread->open)->start_ns ||
	     thread->open.count == MAX_CALL_DEPTH))
		event.kind = EVENT_DETACHED;
	spool_event(profile, thread, event);
	if (event.kind == EVENT_EXIT)
		*VEC_PUSH(thread->open) = interval;
}

/* rustc tells of some work under the label of its query, and only the kind tells them apart. */
static uint32_t name_of(struct measureme *profile, uint64_t kind_id, uint64_t label_id)
{
	static const char *const side_kinds[] = {"QueryCacheHit", "QueryBlocked",
						 "IncrementalLoadResult",
						 "IncrementalResultHashing"};
	char kind[32];
	char name[MAX_LABEL_TEXT + sizeof(kind) + 2];

	measureme_label(&profile->file, kind_id, kind, sizeof(kind));
	measureme_label(&profile->file, label_id, name, MAX_LABEL_TEXT);
	for (size_t i = 0; i < COUNT_OF(side_kinds); i++)
		if (strcmp(kind, side_kinds[i]) == 0)
			snprintf(name + strlen(name), sizeof(kind) + 2, "[%s]", kind);
	return trace_add_name(&profile->base, name);
}

static struct spooled_thread *thread_of(struct measureme *profile, uint32_t tid)
{
	uint64_t number = int_map_get(&profile->thread_numbers, tid);

	if (!number && profile->threads.count < MAX_TRACE_THREADS) {
		(void)VEC_ADD(profile->threads);
		*VEC_ADD(profile->base.threads) = (struct trace_thread){.tid = tid};
		number = *int_map_place(&profile->thread_numbers, tid) = profile->threads.count;
	}
	return number ? &profile->threads.items[number - 1] : NULL;
}

static void take_event(struct measureme *profile, const unsigned char *bytes)
{
	const struct measureme_file *file = &profile->file;
	struct {
		uint32_t thread;
		uint32_t low[2];
		uint32_t high;
	} rest;

	memcpy(&rest, bytes + 2 * file->id_bytes, sizeof(rest));

	uint64_t start_ns = rest.low[0] | (uint64_t)(rest.high >> 16) << 32;
	uint64_t end_ns = rest.low[1] | (uint64_t)(rest.high & 0xffff) << 32;
	struct spooled_thread *thread =
		end_ns == INTEGER_MARK ? NULL : thread_of(profile, rest.thread);

	if (thread)
		take_interval(
			profile, thread,
			(struct interval){start_ns,
					  end_ns == INSTANT_MARK ? start_ns : MAX(start_ns, end_ns),
					  name_of(profile, measureme_id(file, bytes),
						  measureme_id(file, bytes + file->id_bytes))},
			end_ns == INSTANT_MARK);
}

static void read_metadata(struct measureme *profile)
{
	char text[16 * MAX_LABEL_TEXT];

	measureme_label(&profile->file, METADATA_STRING, text, sizeof(text));

	json_t *metadata CLEANUP(json_decref) = json_loads(text, JSON_DECODE_INT_AS_REAL, NULL);
	double pid = json_number_value(json_object_get(metadata, "process_id"));

	if (json_is_string(json_object_get(metadata, "cmd")))
		json_object_set(profile->base.facts, "command", json_object_get(metadata, "cmd"));
	VEC_FOR (thread, profile->base.threads)
		thread->pid = pid > 0 && pid < INT32_MAX ? (uint32_t)pid : 1;
}

static int open_profile(struct trace *trace, int fd, struct error *err)
{
	struct measureme *profile = (struct measureme *)trace;
	unsigned char block[EVENTS_IN_A_BLOCK * MAX_EVENT_BYTES];

	profile->file.fd = fd;
	if (measureme_file_open(&profile->file, trace->path, err) != 0 ||
	    !(profile->spool = open_scratch_file(err)))
		return -1;
	if (profile->file.is_cut)
		warn_of_partial_input(trace->options.messages,
				      "%s is cut off or damaged; showing what is whole",
				      trace->path);

	size_t event_bytes = 2 * profile->file.id_bytes + 4 * sizeof(uint32_t);

	for (uint64_t left = (profile->file.streams[STREAM_EVENTS].size - STREAM_HEADER_BYTES) /
			     event_bytes;
	     left > 0;) {
		size_t count = MIN(left, EVENTS_IN_A_BLOCK);

		left -= count;
		if (measureme_read(&profile->file, STREAM_EVENTS,
				   STREAM_HEADER_BYTES + left * event_bytes, block,
				   count * event_bytes))
			while (count-- > 0)
				take_event(profile, block + count * event_bytes);
	}
	VEC_FOR (thread, profile->threads)
		while (thread->open.count > 0)
			enter_innermost(profile, thread);
	read_metadata(profile);
	if (fflush(profile->spool) != 0 || ferror(profile->spool))
		return fail_with(err, "free some space, or set TMPDIR",
				 "cannot write a temporary file: %s", strerror(errno));
	return 0;
}

static void *open_thread(struct trace *trace, uint32_t number)
{
	struct walk *walk = NEW(struct walk);

	walk->thread = &((struct measureme *)trace)->threads.items[number];
	walk->blocks_left = walk->thread->blocks.count;
	return walk;
}

static int read_events(struct trace *trace, void *state, event_list *events, struct error *err)
{
	struct event block[EVENTS_IN_A_BLOCK];
	struct walk *walk = state;
	const struct event *reversed = walk->has_begun ? block : walk->thread->rest.items;
	size_t count = walk->has_begun ? EVENTS_IN_A_BLOCK : walk->thread->rest.count;

	if (walk->has_begun &&
	    pread(fileno(((struct measureme *)trace)->spool), block, sizeof(block),
		  walk->thread->blocks.items[--walk->blocks_left]) != sizeof(block))
		return fail_with(err, "check the disk that TMPDIR is on",
				 "cannot read a temporary file: %s", strerror(errno));
	progress_add(&trace->progress, walk->has_begun);
	walk->has_begun = true;
	while (count-- > 0)
		*VEC_PUSH(*events) = reversed[count];
	return walk->blocks_left > 0;
}

static void release(struct trace *trace)
{
	struct measureme *profile = (struct measureme *)trace;

	VEC_FOR (thread, profile->threads) {
		VEC_FREE(thread->open);
		VEC_FREE(thread->rest);
		VEC_FREE(thread->blocks);
	}
	VEC_FREE(profile->threads);
	int_map_free(&profile->thread_numbers);
	measureme_file_free(&profile->file);
	if (profile->spool)
		fclose(profile->spool);
}

static const struct trace_ops ops = {"measureme", open_thread, read_events, free, release};

const struct trace_reader measureme_reader = {"MMPD", sizeof(struct measureme), &ops, open_profile};
