#include "trace/frame_table.h"

#include <string.h>
#include <sys/param.h>

#include "trace/format.h"

enum {
	/* An entry begins with this, or else with a frame's number of places. */
	ENTRY_OF_TEXT = 0,
	FULL_CHUNK_BYTES = 1024 * 1024,
	MAX_TEXT_BYTES = 4096,
	MAX_TEXTS = 1 << 18,
	MAX_PLACES = 1 << 26,
};

uint32_t frame_table_add(struct frame_table *table, uint32_t object, uint32_t build_id,
			 uint64_t address)
{
	*VEC_PUSH(table->frames) =
		(struct code_frame){address, object, build_id, (uint32_t)table->places.count, 0};
	return (uint32_t)table->frames.count - 1;
}

void frame_table_add_place(struct frame_table *table, struct source_place place)
{
	*VEC_PUSH(table->places) = place;
	VEC_LAST(table->frames)->place_count++;
}

void frame_table_free(struct frame_table *table)
{
	name_table_free(&table->texts);
	VEC_FREE(table->frames);
	VEC_FREE(table->places);
}

const struct code_frame *frame_of_place(const struct frame_table *table, uint32_t place)
{
	return &table->frames
			.items[VEC_LOWER_BOUND(frame, table->frames, frame->first_place <= place) -
			       1];
}

static void chunk_put_number(chunk_bytes *chunk, uint64_t number)
{
	unsigned char *end = put_varint(VEC_RESERVE(*chunk, MAX_VARINT_BYTES), number);

	chunk->count = (size_t)(end - chunk->items);
}

static void encode_text(const char *text, chunk_bytes *chunk)
{
	size_t length = strnlen(text, MAX_TEXT_BYTES);

	chunk_put_number(chunk, ENTRY_OF_TEXT);
	memcpy(VEC_RESERVE(*chunk, length + 1), text, length);
	chunk->count += length;
	*VEC_PUSH(*chunk) = '\0';
}

static void encode_frame(const struct frame_table *table, const struct code_frame *frame,
			 chunk_bytes *chunk)
{
	chunk_put_number(chunk, frame->place_count);
	chunk_put_number(chunk, frame->object);
	chunk_put_number(chunk, frame->build_id);
	chunk_put_number(chunk, frame->address);
	PLACES_FOR (place, table, frame) {
		chunk_put_number(chunk, place->name);
		chunk_put_number(chunk, place->file);
		chunk_put_number(chunk, place->line);
	}
}

bool frame_table_encode(const struct frame_table *table, struct frame_table_mark *mark,
			chunk_bytes *chunk)
{
	chunk->count = 0;
	while (chunk->count < FULL_CHUNK_BYTES && mark->texts < table->texts.texts.count)
		encode_text(table->texts.texts.items[mark->texts++], chunk);
	while (chunk->count < FULL_CHUNK_BYTES && mark->frames < table->frames.count)
		encode_frame(table, &table->frames.items[mark->frames++], chunk);
	return chunk->count > 0;
}

struct decoder {
	const unsigned char *at;
	const unsigned char *end;
	bool is_damaged;
};

static inline uint64_t take_below(struct decoder *decoder, uint64_t limit)
{
	uint64_t number = decoder->at < decoder->end ? take_varint(&decoder->at) : limit;

	decoder->is_damaged |= number >= limit;
	return number < limit ? number : 0;
}

bool frame_table_decode(struct frame_table *table, const unsigned char *chunk, size_t size,
			const uint32_t *names, size_t name_count)
{
	struct decoder decoder = {chunk, chunk + size, name_count == 0};
	string_list *texts = &table->texts.texts;

	while (decoder.at < decoder.end && !decoder.is_damaged) {
		uint64_t place_count = take_below(&decoder, MAX_PLACES - table->places.count);

		if (place_count == ENTRY_OF_TEXT) {
			size_t length = strlen((const char *)decoder.at);

			/* By number, since two long ones may have been cut to the same. */
			*VEC_ADD(*texts) =
				copy_bytes((const char *)decoder.at, MIN(length, MAX_TEXT_BYTES));
			decoder.at += length + 1;
			decoder.is_damaged |= texts->count > MAX_TEXTS;
			continue;
		}

		uint32_t object = (uint32_t)take_below(&decoder, texts->count);
		uint32_t build_id = (uint32_t)take_below(&decoder, texts->count);

		frame_table_add(table, object, build_id, take_below(&decoder, UINT64_MAX));
		while (place_count-- > 0 && !decoder.is_damaged) {
			struct source_place place;

			place.name = names[take_below(&decoder, name_count)];
			place.file = (uint32_t)take_below(&decoder, texts->count);
			place.line = (uint32_t)take_below(&decoder, UINT64_MAX);
			frame_table_add_place(table, place);
		}
		if (decoder.is_damaged)
			table->frames.count--;
	}
	return !decoder.is_damaged;
}
