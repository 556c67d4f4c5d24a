/* The frames of a recording of samples: where each lies in a file of code, and in the source. */
#pragma once

#include "base/name_table.h"

/* A function, and the line of it that was running or calling. */
struct source_place {
	uint32_t name;
	/* A text, which is empty if it is not known. */
	uint32_t file;
	uint32_t line;
};

struct code_frame {
	/* As the file was linked. In a caller, it lies inside the call instruction. */
	uint64_t address;
	/* Texts. They are empty for a span, a mark such as [kernel], or a JIT's code. */
	uint32_t object;
	/* As code_identity_of gives it. */
	uint32_t build_id;
	/* The function that has the code, and then each call that is inlined there. At least one.
	 */
	uint32_t first_place;
	uint32_t place_count;
};

/* All zeros is an empty one. */
struct frame_table {
	struct name_table texts;
	VEC(struct code_frame) frames;
	VEC(struct source_place) places;
};

#define PLACES_FOR(place, table, frame)                                                       \
	for (const struct source_place *place = (table)->places.items + (frame)->first_place, \
				       *place##_end = place + (frame)->place_count;           \
	     place < place##_end; place++)

/* Returns the number of a new frame, to which frame_table_add_place then adds. */
uint32_t frame_table_add(struct frame_table *table, uint32_t object, uint32_t build_id,
			 uint64_t address);
void frame_table_add_place(struct frame_table *table, struct source_place place);
void frame_table_free(struct frame_table *table);
const struct code_frame *frame_of_place(const struct frame_table *table, uint32_t place);

typedef VEC(unsigned char) chunk_bytes;

/* How much of a table is in the file. */
struct frame_table_mark {
	size_t texts;
	size_t frames;
};

/* Makes one chunk of what follows the mark, and moves that. False if there is nothing. */
bool frame_table_encode(const struct frame_table *table, struct frame_table_mark *mark,
			chunk_bytes *chunk);
/*
 * Adds a chunk as chunk_file_read gives it. `names` are the trace's numbers for those of the file.
 * False if it is damaged.
 */
bool frame_table_decode(struct frame_table *table, const unsigned char *chunk, size_t size,
			const uint32_t *names, size_t name_count);
