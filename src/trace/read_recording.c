/* Reads our own recordings. Opening reads the notes and names, and finds each thread's chunks. */
#include <string.h>
#include <unistd.h>

#include "trace/readers.h"
#include "trace/stored_stacks.h"

enum { EVENTS_AT_ONCE = 512, MAX_FACTS = 256, MAX_LISTED_GAPS = 200 };

struct recording {
	struct trace base;
	struct chunk_file file;
	/* The file's names as the trace numbers them. */
	VEC(uint32_t) names;
	VEC(offset_list) chunks_of_threads;
	/* By the offset of a chunk of events: that of its values. */
	struct int_map value_chunks;
	/* The chunk before the one that is being taken, and its offset. */
	struct chunk_header last_header;
	off_t last_at;
	json_int_t chunk_count;
	struct stored_stacks stacks;
	bool has_end;
};

struct walk {
	const offset_list *chunks;
	size_t chunks_read;
	unsigned char *plain;
	const unsigned char *code;
	const unsigned char *codes_end;
	const unsigned char *time;
	const unsigned char *times_end;
	uint64_t time_ns;
	/* NULL unless the chunk has values, and a view wants them. */
	unsigned char *plain_values;
	const unsigned char *value;
	const unsigned char *values_end;
	/* The events without values that have passed since the last one with them. */
	uint64_t skipped_count;
};

static uint32_t number_at(const json_t *note, const char *key)
{
	return (uint32_t)json_integer_value(json_object_get(note, key));
}

static bool take_thread(struct recording *recording, const json_t *note)
{
	const char *name = json_string_value(json_object_get(note, "name"));
	uint32_t number = number_at(note, "number");

	if (number > recording->base.threads.count || number >= MAX_TRACE_THREADS)
		return false;

	struct trace_thread *thread = VEC_REACH(recording->base.threads, number);

	(void)VEC_REACH(recording->chunks_of_threads, number);
	free(thread->name);
	thread->pid = number_at(note, "pid");
	thread->tid = number_at(note, "tid");
	thread->name =
		name && *name ? copy_bytes(name, text_whole_length(name, strnlen(name, 64))) : NULL;
	return true;
}

static bool take_note(struct recording *recording, const char *text)
{
	json_t *note CLEANUP(json_decref) = json_loads(text, 0, NULL);
	const char *type = json_string_value(json_object_get(note, "type"));

	if (!type)
		return false;
	if (strcmp(type, "thread") == 0)
		return take_thread(recording, note);
	if (strcmp(type, "gap") == 0) {
		if (recording->base.gap_count++ < MAX_LISTED_GAPS)
			json_array_append(recording->base.gaps, note);
		return true;
	}
	recording->has_end |= strcmp(type, "end") == 0;
	if ((recording->has_end || strcmp(type, "start") == 0) &&
	    json_object_size(recording->base.facts) < MAX_FACTS)
		json_object_update(recording->base.facts, note);
	json_object_del(recording->base.facts, "type");
	return true;
}

static bool take_chunk(struct recording *recording, off_t at, struct chunk_header *header)
{
	struct chunk_header before = TAKE_LEAVING(recording->last_header, *header);
	off_t before_at = TAKE_LEAVING(recording->last_at, at);

	if (header->kind == CHUNK_VALUES)
		return true;
	if ((header->kind == CHUNK_EVENTS || header->kind == CHUNK_STACKS) &&
	    header->thread >= recording->chunks_of_threads.count)
		return false;
	if (header->kind == CHUNK_FRAMES || header->kind == CHUNK_STACKS) {
		stored_stacks_add_chunk(&recording->stacks, at, header);
		return true;
	}
	if (header->kind == CHUNK_EVENTS) {
		offset_list *chunks = &recording->chunks_of_threads.items[header->thread];

		if (chunks->count == 0)
			recording->base.threads.items[header->thread].first_ns = header->base_ns;
		*VEC_ADD(*chunks) = at;
		if (before.kind == CHUNK_VALUES && before.thread == header->thread &&
		    before.base_ns == header->base_ns)
			*int_map_place(&recording->value_chunks, (uint64_t)at) =
				(uint64_t)before_at;
		recording->base.progress.total += header->stored_bytes;
		return true;
	}

	char *text CLEANUP(free) = (char *)chunk_file_read(&recording->file, at, header);

	if (text && header->kind == CHUNK_NOTE)
		return take_note(recording, text);
	for (size_t done = 0; text && header->kind == CHUNK_NAMES && done < header->plain_bytes;
	     done += strlen(text + done) + 1) {
		if (recording->names.count == MAX_TRACE_NAMES)
			return false;
		*VEC_ADD(recording->names) = trace_add_name(&recording->base, text + done);
	}
	return text != NULL;
}

/* The first releases did not count their chunks. */
static bool check_is_whole(struct recording *recording, off_t end)
{
	struct trace *trace = &recording->base;
	const json_t *written = json_object_get(trace->facts, "chunks_before");
	json_int_t found = recording->chunk_count - 1;
	bool has_all = !written || json_integer_value(written) == found;

	if (!recording->has_end)
		warn_of_partial_input(
			trace->options.messages,
			"%s is cut off or damaged at byte %lld; showing what comes before",
			trace->path, (long long)end);
	else if (!has_all)
		warn_of_partial_input(
			trace->options.messages,
			"%s is damaged: it has %lld chunks, and %lld were written, so its figures and names may be wrong",
			trace->path, found, json_integer_value(written));
	json_object_del(trace->facts, "chunks_before");
	return recording->has_end && has_all;
}

static int open_recording(struct trace *trace, int fd, struct error *err)
{
	struct recording *recording = (struct recording *)trace;
	struct recording_header start = {0};
	struct chunk_header header;
	off_t at = sizeof(start);

	chunk_file_begin(&recording->file, fd);
	if (pread(fd, &start, sizeof(start), 0) == sizeof(start) &&
	    start.version != VERSION_OF_CALLS && start.version != VERSION_OF_SAMPLES)
		return fail_with(
			err, "open it with a newer rust_perf",
			"cannot read %s: its format is version %u, and this one reads up to %d",
			trace->path, start.version, VERSION_OF_SAMPLES);
	trace->is_sampled = start.version == VERSION_OF_SAMPLES;
	for (;
	     chunk_file_header(&recording->file, at, &header) && take_chunk(recording, at, &header);
	     recording->chunk_count++)
		at += (off_t)sizeof(header) + header.stored_bytes;
	if (at == sizeof(start))
		return fail_with(err, "record it again",
				 "cannot read %s: it is cut off or damaged before its first chunk",
				 trace->path);
	recording->stacks.file = &recording->file;
	recording->stacks.names = recording->names.items;
	recording->stacks.name_count = recording->names.count;
	trace->stacks = trace->is_sampled && recording->stacks.frame_chunks.count
				? &recording->stacks
				: NULL;
	trace->has_values = json_is_true(json_object_get(trace->facts, "has_values"));
	trace->lost_events =
		(uint64_t)json_integer_value(json_object_get(trace->facts, "lost_events"));
	json_object_set_new(trace->facts, "is_complete",
			    json_boolean(check_is_whole(recording, at)));
	return 0;
}

static void *open_thread(struct trace *trace, uint32_t thread)
{
	struct walk *walk = NEW(struct walk);

	walk->chunks = &((struct recording *)trace)->chunks_of_threads.items[thread];
	return walk;
}

static bool load_values(struct recording *recording, struct walk *walk, off_t events_at)
{
	off_t at = recording->base.reads_values
			   ? (off_t)int_map_get(&recording->value_chunks, (uint64_t)events_at)
			   : 0;
	struct chunk_header header;

	free(TAKE(walk->plain_values));
	if (!at || !(walk->plain_values = chunk_file_read(&recording->file, at, &header)))
		return !at;
	walk->value = walk->plain_values;
	walk->values_end = walk->plain_values + header.plain_bytes;
	walk->skipped_count = 0;
	return true;
}

/* For the events that were just decoded. */
static bool decode_values(struct walk *walk, struct event *event, const struct event *end)
{
	for (; event < end && walk->value < walk->values_end; event++) {
		const unsigned char *at = walk->value;

		if (walk->skipped_count++ < take_varint(&at))
			continue;

		uint64_t size = take_varint(&at);

		if (at > walk->values_end || size > (size_t)(walk->values_end - at) ||
		    !(event->values = call_values_parse(at, size)))
			return false;
		walk->value = at + size;
		walk->skipped_count = 0;
	}
	return true;
}

static bool load_next_chunk(struct recording *recording, struct walk *walk)
{
	size_t next = walk->chunks_read++;
	struct chunk_header header;

	free(walk->plain);
	walk->plain = chunk_file_read_next(&recording->file, walk->chunks->items + next,
					   walk->chunks->count - next, &header);
	if (!walk->plain || !load_values(recording, walk, walk->chunks->items[next]))
		return false;
	walk->code = walk->plain;
	walk->time = walk->codes_end = walk->plain + header.code_bytes;
	walk->times_end = walk->plain + header.plain_bytes;
	walk->time_ns = header.base_ns;
	progress_add(&recording->base.progress, header.stored_bytes);
	return true;
}

static bool decode_events(const struct recording *recording, struct walk *walk, event_list *events)
{
	struct event *event = VEC_RESERVE(*events, EVENTS_AT_ONCE);
	const struct event *full = event + EVENTS_AT_ONCE;
	const uint32_t *names = recording->names.items;
	const size_t name_count = recording->names.count;
	const unsigned char *code = walk->code;
	const unsigned char *time = walk->time;
	uint64_t time_ns = walk->time_ns;

	while (event < full && code < walk->codes_end && time < walk->times_end) {
		uint64_t both = take_varint(&code);
		uint64_t name = both >> EVENT_KIND_BITS;
		enum event_kind kind = both & ((1 << EVENT_KIND_BITS) - 1);

		if (name >= name_count && kind != EVENT_LOST)
			return false;
		time_ns += take_varint(&time);
		event_set(event++, kind, time_ns, name < name_count ? names[name] : 0,
			  kind >= EVENT_DETACHED ? take_varint(&time) : 0, 0);
	}
	events->count = (size_t)(event - events->items);
	walk->code = code;
	walk->time = time;
	walk->time_ns = time_ns;
	return event == full || code >= walk->codes_end;
}

static int read_events(struct trace *trace, void *state, event_list *events, struct error *err)
{
	struct recording *recording = (struct recording *)trace;
	struct walk *walk = state;
	bool needs_chunk = walk->code >= walk->codes_end;
	size_t first = events->count;

	if (needs_chunk && walk->chunks_read == walk->chunks->count)
		return 0;
	if ((!needs_chunk || load_next_chunk(recording, walk)) &&
	    decode_events(recording, walk, events) &&
	    (!walk->plain_values ||
	     decode_values(walk, events->items + first, events->items + events->count)))
		return 1;
	warn_of_partial_input(trace->options.messages,
			      "%s is damaged at byte %lld; the rest of that thread is left out",
			      trace->path, (long long)walk->chunks->items[walk->chunks_read - 1]);
	json_object_set_new(trace->facts, "is_complete", json_false());
	return 0;
}

static void close_thread(void *walk)
{
	free(((struct walk *)walk)->plain);
	free(((struct walk *)walk)->plain_values);
	free(walk);
}

static void release(struct trace *trace)
{
	struct recording *recording = (struct recording *)trace;

	chunk_file_free(&recording->file);
	stored_stacks_free(&recording->stacks);
	VEC_FOR (chunks, recording->chunks_of_threads)
		VEC_FREE(*chunks);
	VEC_FREE(recording->chunks_of_threads);
	int_map_free(&recording->value_chunks);
	VEC_FREE(recording->names);
}

static const struct trace_ops ops = {"rust_perf", open_thread, read_events, close_thread, release};

const struct trace_reader recording_reader = {RECORDING_MAGIC, sizeof(struct recording), &ops,
					      open_recording};
