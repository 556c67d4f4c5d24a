/* Puts the edits and the semaphores of an area into a running process, or takes them out. */
#pragma once

#include "elf/elf_file.h"
#include "engine/injected/residence.h"

typedef VEC(const struct code_edit *) edit_list;

/* Where a thread that is about to run that instruction must go on. 0 if there is no such place. */
typedef uint64_t address_mover(const struct code_edit *edit, uint64_t address, const void *context);

struct code_change {
	struct residence *residence;
	const struct area *area;
	enum { APPLY_EDITS, UNDO_EDITS } direction;
	/* To apply them: what they were planned for. */
	const struct elf_file *file;
	/* It is asked about each edit whose checked bytes hold the address, until one moves it. */
	address_mover *move;
	const void *context;
};

/* It applies all or nothing, and undoes those that are there. */
int change_code(const struct code_change *change, struct error *err);

/* Whether a mapping is code of the file as it lies if it was loaded with that bias. */
bool has_bias(const struct mapping *mapping, const struct elf_file *file, uint64_t bias);
