/* Names the sampler's frames, with the calls that are inlined in them. Each is looked up once. */
#pragma once

#include "base/name_table.h"
#include "elf/binary.h"
#include "stats/stretch.h"

/* Set the first three, and the rest to zero. */
struct frame_names {
	struct name_table *names;
	struct messages *messages;
	/* "function (file:line)". */
	bool has_lines;
	binary_list cache;
	/* By number. */
	VEC(struct named_file) files;
	/* For each frame, where in `numbers` its count and then its names lie, plus one. */
	struct int_map known;
	VEC(uint32_t) numbers;
	/* The names that are of the language's runtime or the system's libraries. */
	struct int_map runtime_names;
};

typedef VEC(uint32_t) name_numbers;

/* Call the first before a batch's frames are named, and the second after. */
void frame_names_add_files(struct frame_names *naming, struct sample_batch *batch);
void frame_names_retire_files(struct frame_names *naming, const struct sample_batch *batch);

/* Appends its names, outermost first. */
void frame_names_append(struct frame_names *naming, packed_frame frame, name_numbers *numbers);
bool frame_names_is_runtime(const struct frame_names *naming, uint32_t name);
void frame_names_free(struct frame_names *naming);
