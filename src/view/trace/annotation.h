/* The output of `annotate`: functions with the time of their lines, and of their instructions. */
#pragma once

#include "trace/instruction_times.h"
#include "view/table.h"
#include "view/trace/source_listing.h"

struct annotation {
	FILE *out;
	struct recorded_files *files;
	/* NULL without --asm. */
	const struct instruction_times *instructions;
};

/* Source and instructions are cut to fit `columns`. */
void print_annotation_text(const struct annotation *annotation, size_t columns);
/* JSON or CSV. What text says of a file that is missing or has changed is a warning here. */
void print_annotation_objects(const struct annotation *annotation, enum format format);
