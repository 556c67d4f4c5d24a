/* Makes a table of the sampler's frames and their names. Each frame is looked up once. */
#pragma once

#include "base/messages.h"
#include "base/name_table.h"
#include "process/module_names.h"
#include "stats/sample.h"
#include "trace/frame_table.h"

/* Set the first four, and the rest to zero. */
struct frame_names {
	struct name_table *names;
	struct module_table *modules;
	/* NULL where frames with no names are no gap. */
	struct messages *messages;
	/* A name is "function (file:line)". Otherwise the table has the files and lines. */
	bool has_lines;
	/* By the module's number. */
	VEC(struct named_file) files;
	struct frame_table table;
	/* The number in the table, plus one: of a packed frame, and of the frame for a bare name.
	 */
	struct int_map known;
	VEC(uint32_t) frames_of_names;
	/* By name. */
	VEC(struct name_facts {
		/* Of the language's runtime, the system's libraries or a crate from a registry. */
		bool is_foreign;
		/* A hash of it without its line. */
		uint64_t function;
	}) facts;
};

typedef VEC(uint32_t) name_numbers;

/* Reads the names of a new batch's files while they last, and those of a JIT's code. */
void frame_names_prepare(struct frame_names *naming, struct sample_batch *batch);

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
