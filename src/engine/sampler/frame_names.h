/* Names the sampler's frames, with the calls that are inlined in them. Each is looked up once. */
#pragma once

#include "base/name_table.h"
#include "code/name_owners.h"
#include "elf/binary.h"
#include "stats/sample.h"
#include "trace/frame_table.h"

/* Set the first three, and the rest to zero. */
struct frame_names {
	struct name_table *names;
	/* NULL where frames with no names are no gap. */
	struct messages *messages;
	/* A name is "function (file:line)". Otherwise the table has the files and lines. */
	bool has_lines;
	binary_list cache;
	/* By number. */
	VEC(struct named_file) files;
	bool has_jit;
	struct name_table jit_names;
	/* How many batches it has had. */
	uint64_t round;
	struct frame_table table;
	/* The number in the table, plus one: of a packed frame, and of the frame for a bare name.
	 */
	struct int_map known;
	VEC(uint32_t) frames_of_names;
	struct name_owners owners;
	/* By name. */
	VEC(struct name_facts {
		/* Of the language's runtime, the system's libraries or a crate from a registry. */
		bool is_foreign;
		/* A hash of it without its line. */
		uint64_t function;
	}) facts;
};

typedef VEC(uint32_t) name_numbers;

/* Call the first before a batch's frames are named, and the second after. */
void frame_names_add_files(struct frame_names *naming, struct sample_batch *batch);
void frame_names_retire_files(struct frame_names *naming, const struct sample_batch *batch);
/*
 * Replaces the frames of a JIT's code by the names that they have now, as their addresses may be
 * used again. False if some have none yet.
 */
bool frame_names_settle_jit(struct frame_names *naming, struct sample_batch *batch);

/* Its number in the table. */
uint32_t frame_names_number(struct frame_names *naming, packed_frame frame);
/* The same for a frame that is only a name, such as a span's. */
uint32_t frame_names_number_of_name(struct frame_names *naming, uint32_t name);
/* Appends its names, outermost first. */
void frame_names_append(struct frame_names *naming, packed_frame frame, name_numbers *numbers);
/* All zeros for a name that is no frame's. */
struct name_facts frame_names_facts(const struct frame_names *naming, uint32_t name);
/* How many of a stack's names lead to its innermost that is not foreign. All, if it has none. */
size_t frame_names_own_depth(const struct frame_names *naming, const name_numbers *stack);
void frame_names_free(struct frame_names *naming);
