/* The programs and libraries of a recording of samples, opened again if they have not changed. */
#pragma once

#include "code/function_starts.h"
#include "code/references.h"
#include "elf/binary.h"
#include "trace/frame_table.h"

struct sampled_object {
	/* As it was recorded. */
	const char *path;
	/* Being read. If it is NULL, the obstacle says why, as what follows "PATH ". */
	struct binary *binary;
	char *obstacle;
	/* These are read by sampled_object_code_at. */
	struct code_map map;
	struct references references;
	struct frame_rules rules;
	struct function_starts starts;
};

/* Set `table`, and the rest to zero. */
struct sampled_objects {
	const struct frame_table *table;
	/* By the texts of a path and a build id: a pointer. */
	struct int_map known;
};

/* The frame must lie in a file. A copy of that may be among the files of --debug-dir. */
struct sampled_object *sampled_object_of(struct sampled_objects *objects,
					 const struct code_frame *frame);
void sampled_objects_free(struct sampled_objects *objects);

/* The function that holds the address, or as much of it as is known. Empty if there is none. */
struct code_part sampled_object_code_at(struct sampled_object *object, uint64_t address);
/* A new string: the other function that an instruction of the listing names. Else NULL. */
char *sampled_object_target_of(struct sampled_object *object, const struct listing *listing,
			       const struct instruction *instruction);
