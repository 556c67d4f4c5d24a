/*
 * Has one thread of a process make system calls for us, and runs none of the process's own code.
 *
 * The call is made from a cave: the unused end of a page of code. Behind it lies code that restores
 * the thread, so that it goes on unharmed whenever we die.
 */
#pragma once

#include "process/remote/cave.h"
#include "process/remote/stops.h"

/* Set the first two fields. A thread is borrowed when it is first needed. */
struct borrowed_thread {
	struct remote *remote;
	/* No thread is taken that would suffer more. */
	enum stop_effect worst_effect;

	bool is_held;
	/* Its registers are ours. */
	bool is_diverted;
	struct stopped_thread thread;
	struct vector_state vectors;
	struct filters filters;
	uint64_t cave_address;
	struct cave cave_before;
};

int borrow_thread(struct borrowed_thread *borrowed, struct error *err);
/* Lets it go on as it was. It can be borrowed again. */
void return_thread(struct borrowed_thread *borrowed);

/* Returns what the call does, or -1 with the error. If there is a name, it is the first argument.
 */
long remote_call(struct borrowed_thread *borrowed, long number, const char *name,
		 const uint64_t arguments[static 6], struct error *err);
