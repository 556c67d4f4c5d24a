/* Puts the edits and the semaphores of some units into a running process, and takes others out. */
#pragma once

#include "elf/elf_file.h"
#include "engine/injected/area.h"

/* All its units are of one object. */
struct code_change {
	struct injection *injection;
	/* Any area of that object. */
	const struct area_entry *entry;
	unit_list undone;
	unit_list made;
	/* For those that are made: what they were planned for, and where an instruction now runs.
	 */
	const struct elf_file *file;
	uint64_t (*find_stub)(const void *context, uint64_t address);
	const void *context;
};

/* It does all or nothing, and at one moment. Of the edits to undo, it undoes those that are there.
 */
int change_code(const struct code_change *change, struct error *err);

/* Whether a mapping is code of the file as it lies if it was loaded with that bias. */
bool has_bias(const struct mapping *mapping, const struct elf_file *file, uint64_t bias);
