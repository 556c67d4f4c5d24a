#include "trace/writer.h"

#include <errno.h>
#include <string.h>
#include <sys/param.h>
#include <zlib.h>
#include <zstd.h>

#include "base/text.h"

enum {
	EVENTS_IN_A_CHUNK = 65536,
	CODE_BYTES = EVENTS_IN_A_CHUNK * MAX_VARINT_BYTES,
	TIME_BYTES = 2 * CODE_BYTES,
	/* A reader of all threads at once holds a chunk of each. */
	VALUE_BYTES_IN_A_CHUNK = 512 * 1024,
	STORED_BYTES = sizeof(struct chunk_header) + ZSTD_COMPRESSBOUND(MAX_CHUNK_BYTES),
};

static void write_all(struct trace_writer *writer, const void *bytes, size_t size)
{
	if (!writer->failure &&
	    (fwrite(bytes, 1, size, writer->file) != size || fflush(writer->file) != 0))
		writer->failure = errno;
	writer->bytes_written += size;
}

void trace_writer_begin(struct trace_writer *writer, FILE *file, const struct name_table *names,
			uint32_t version)
{
	struct recording_header header = {.version = version};

	*writer = (struct trace_writer){
		.file = file,
		.names = names,
		.compressor = checked(ZSTD_createCCtx()),
		.codes = allocate(CODE_BYTES, 1),
		.times = allocate(TIME_BYTES, 1),
		.stored = allocate(STORED_BYTES, 1),
	};
	ZSTD_CCtx_setParameter(writer->compressor, ZSTD_c_compressionLevel, 1);
	/* Times are noise, in which short matches cost more than they save. */
	ZSTD_CCtx_setParameter(writer->compressor, ZSTD_c_minMatch, 7);
	ZSTD_CCtx_setParameter(writer->compressor, ZSTD_c_checksumFlag, 1);
	memcpy(header.magic, RECORDING_MAGIC, sizeof(header.magic));
	write_all(writer, &header, sizeof(header));
}

void trace_writer_free(struct trace_writer *writer)
{
	ZSTD_freeCCtx(writer->compressor);
	free(writer->codes);
	free(writer->times);
	free(writer->stored);
	VEC_FREE(writer->values);
}

/* The two parts go into blocks of their own, so that each gets a code table that suits it. */
static void write_chunk(struct trace_writer *writer, struct chunk_header header,
			ZSTD_inBuffer first, ZSTD_inBuffer second)
{
	ZSTD_outBuffer stored = {writer->stored, STORED_BYTES, sizeof(header)};

	if (writer->failure || first.size + second.size > MAX_CHUNK_BYTES)
		return;
	ZSTD_CCtx_setPledgedSrcSize(writer->compressor, first.size + second.size);
	if (ZSTD_compressStream2(writer->compressor, &stored, &first, ZSTD_e_flush) != 0 ||
	    ZSTD_compressStream2(writer->compressor, &stored, &second, ZSTD_e_end) != 0)
		writer->failure = ENOMEM;
	header.stored_bytes = (uint32_t)(stored.pos - sizeof(header));
	header.plain_bytes = (uint32_t)(first.size + second.size);
	header.checksum =
		(uint32_t)crc32(0, (const void *)&header, offsetof(struct chunk_header, checksum));
	memcpy(writer->stored, &header, sizeof(header));
	write_all(writer, writer->stored, stored.pos);
	writer->chunks_written++;
}

static void write_text(struct trace_writer *writer, enum chunk_kind kind, const void *text,
		       size_t size)
{
	write_chunk(writer, (struct chunk_header){.kind = kind}, (ZSTD_inBuffer){text, size, 0},
		    (ZSTD_inBuffer){"", 0, 0});
}

void trace_writer_note(struct trace_writer *writer, json_t *note)
{
	char *text CLEANUP(free) = checked(json_dumps(note, JSON_COMPACT));

	write_text(writer, CHUNK_NOTE, text, strlen(text));
	json_decref(note);
}

void trace_writer_thread(struct trace_writer *writer, uint32_t number, uint32_t pid, uint32_t tid,
			 const char *name)
{
	char *valid CLEANUP(free) = text_valid(name, strlen(name));

	trace_writer_note(writer, json_pack("{ss sI sI sI ss}", "type", "thread", "number",
					    (json_int_t)number, "pid", (json_int_t)pid, "tid",
					    (json_int_t)tid, "name", valid));
}

static void write_new_names(struct trace_writer *writer)
{
	const string_list *texts = &writer->names->texts;

	while (writer->names_written < texts->count) {
		size_t size = 0;

		for (; writer->names_written < texts->count && size < TIME_BYTES / 2;
		     writer->names_written++) {
			const char *name = texts->items[writer->names_written];
			size_t length = strnlen(name, TIME_BYTES / 2 - 1);

			memcpy(writer->times + size, name, length);
			size += length;
			writer->times[size++] = '\0';
		}
		write_text(writer, CHUNK_NAMES, writer->times, size);
	}
}

static void write_events(struct trace_writer *writer, uint32_t thread, const struct event *events,
			 size_t count)
{
	unsigned char *code = writer->codes;
	unsigned char *time = writer->times;
	uint64_t latest_ns = events->time_ns;

	for (const struct event *event = events; event < events + count; event++) {
		uint64_t name = event_closes_call(event) ? 0 : event->name;
		uint64_t time_ns = MAX(event->time_ns, latest_ns);

		code = put_varint(code, name << EVENT_KIND_BITS | event->kind);
		time = put_varint(time, time_ns - latest_ns);
		latest_ns = time_ns;
		if (event->kind >= EVENT_DETACHED)
			time = put_varint(time, event->duration_ns);
	}

	struct chunk_header header = {
		.kind = CHUNK_EVENTS,
		.thread = thread,
		.base_ns = events->time_ns,
		.code_bytes = (uint32_t)(code - writer->codes),
	};

	write_chunk(writer, header, (ZSTD_inBuffer){writer->codes, header.code_bytes, 0},
		    (ZSTD_inBuffer){writer->times, (size_t)(time - writer->times), 0});
}

/* Returns how many of the events they are for. */
static size_t write_values(struct trace_writer *writer, uint32_t thread, const struct event *events,
			   size_t count)
{
	size_t next = 0;
	size_t done = 0;

	for (writer->values.count = 0;
	     done < count && writer->values.count < VALUE_BYTES_IN_A_CHUNK; done++) {
		const struct call_values *values = events[done].values;

		if (!values)
			continue;

		unsigned char *at =
			VEC_RESERVE(writer->values, 2 * MAX_VARINT_BYTES + values->size);

		at = put_varint(put_varint(at, done - TAKE_LEAVING(next, done + 1)), values->size);
		at = mempcpy(at, values->bytes, values->size);
		writer->values.count = (size_t)(at - writer->values.items);
	}
	if (writer->values.count > 0)
		trace_writer_chunk(
			writer,
			(struct chunk_header){CHUNK_VALUES, thread, .base_ns = events->time_ns},
			writer->values.items, writer->values.count);
	return done;
}

void trace_writer_events(struct trace_writer *writer, uint32_t thread, const struct event *events,
			 size_t count)
{
	write_new_names(writer);
	for (size_t done = 0, part; done < count; done += part) {
		part = MIN(count - done, EVENTS_IN_A_CHUNK);
		if (writer->has_values)
			part = write_values(writer, thread, events + done, part);
		write_events(writer, thread, events + done, part);
	}
}

void trace_writer_chunk(struct trace_writer *writer, struct chunk_header header, const void *bytes,
			size_t size)
{
	write_new_names(writer);
	write_chunk(writer, header, (ZSTD_inBuffer){bytes, size, 0}, (ZSTD_inBuffer){"", 0, 0});
}
