/* What the code at a frame is called. For the main thread only. */
#pragma once

#include "elf/source_frames.h"
#include "process/modules.h"

/* The file, being read, or NULL. The module's `cause` then says why. */
struct binary *module_binary(struct module_table *table, struct module *module);
/* The same, with all its names read at once, since the file may be overwritten at any time. */
struct binary *module_read_names(struct module_table *table, struct module *module);

/*
 * Replaces the frames of a JIT's code by the names that they have now, as their addresses may be
 * used again. False if some have none yet.
 */
bool name_jit_frames(struct module_table *table, packed_frames *frames);
/* The same for one more frame of that round. */
bool name_jit_frame(struct module_table *table, packed_frame *frame);

/*
 * Appends the calls that are inlined at the frame, and last its function. Returns a new string or
 * NULL, to which one of them may refer.
 */
char *describe_frame(struct module_table *table, packed_frame frame, enum path_form form,
		     source_frames *frames);
