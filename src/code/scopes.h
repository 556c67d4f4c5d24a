/*
 * Finds the code that a thread has on its stack for as long as a call lasts. A panic, an exception
 * or longjmp leaves a call without a word, and only the stack can then tell that it is over.
 */
#pragma once

#include "code/code_map.h"

/* Set `map`, and the rest to zero. */
struct scope_search {
	struct code_map *map;
	/* A part that was moved out of a function, by a hash of that one's symbol. */
	struct int_map cold_parts;
	bool has_read_cold_parts;
};

/* The addresses of one span's probes, as keys. */
struct scope_sites {
	struct int_map starts;
	struct int_map ends;
	struct int_map start_semaphores;
	struct int_map end_semaphores;
};

/* Appends the function's parts. False if they are not known. */
bool scope_of_function(struct scope_search *search, uint64_t start, code_parts *inside);
/*
 * Appends what may run between a start and its end. False unless the function that starts a call
 * always ends it, before it returns and before it starts another.
 */
bool scope_of_probes(struct scope_search *search, const struct scope_sites *sites,
		     code_parts *inside);
void scope_search_free(struct scope_search *search);
