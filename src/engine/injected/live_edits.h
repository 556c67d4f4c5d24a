/* Changes the code and the semaphores of a process while it runs. */
#pragma once

#include "engine/injected/residence.h"

typedef VEC(const struct code_edit *) edit_list;

enum edit_direction { APPLY_EDITS, UNDO_EDITS };

/* No thread is stopped. */
bool change_no_ops(const struct remote *remote, const edit_list *edits,
		   enum edit_direction direction);

/* Where a thread that is about to run that instruction must go on. 0 if there is no such place. */
typedef uint64_t address_mover(const void *context, uint64_t address);

/* Stops all threads, and moves them, and their signal handlers' returns, out of the way. */
int stop_and_move_threads(struct remote *remote, address_mover *move, const void *context,
			  stopped_threads *threads, struct error *err);
/* The threads must be stopped. Sorts the list. If the code is not as expected, it changes none. */
bool change_code(const struct remote *remote, edit_list *edits, enum edit_direction direction);

void raise_semaphores(const struct residence *residence, const struct area *area);
void lower_semaphores(const struct residence *residence, const struct area *area);
