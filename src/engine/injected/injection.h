/*
 * What all instances of rust_perf have placed in one process, as its directory lists it. A fork
 * copies that with the rest. Each step is noted there before it is taken, so that whoever comes
 * next can undo it.
 *
 * The process can write anything there. That can make us write elsewhere in it, and do no more.
 */
#pragma once

#include "core/instance.h"
#include "process/remote/borrowed_thread.h"

struct injection {
	struct remote *remote;
	/* 0 if the process has none. */
	uint64_t address;
	struct directory directory;
	/* Our copies, of those that have been read. */
	struct area *areas[MAX_AREAS];
	struct borrowed_thread borrowed;
	/* Nothing more is to be put in, so nothing need be freed at any risk. */
	bool is_leaving;
	/* A change of code has come as far as its writes. */
	bool has_written_code;
	bool has_marked_change;
};

/* From the remote's mappings. It reads only the directory. */
struct injection *injection_read(struct remote *remote);
/* The same for a change, which needs the remote's lock. No area is freed until it is over. */
struct injection *injection_open(struct remote *remote);
/* Only a preloaded runtime tells of that. */
bool was_unloaded_since_read(struct injection *injection, uint64_t bias);
/* Returns the thread that was borrowed. */
void injection_free(struct injection *injection);
DEFINE_CLEANUP(struct injection, injection_free)

/* Makes the directory, unless there is one. */
int injection_found(struct injection *injection, struct error *err);
/* For memory of ours. It needs a borrowed thread. */
bool injection_unmap(struct injection *injection, uint64_t start, uint64_t size, struct error *err);
/* `entry` points into its directory. */
#define SAVE_ENTRY(injection, entry) injection_save(injection, entry, sizeof(*(entry)))
bool injection_save(const struct injection *injection, const void *entry, size_t size);

struct memfd_name {
	char text[CAVE_NAME_BYTES];
};

struct memfd_name name_of_directory(void);
struct memfd_name name_of_counts(unsigned instance);
bool is_mapping_of(const struct mapping *mapping, struct memfd_name name);
/* Has the process map a new memfd. Returns our descriptor of it, or -1. */
int map_new_memfd(struct injection *injection, struct memfd_name name, size_t size, int flags,
		  uint64_t *address, struct error *err);
/* Anonymous memory. With a wish that is not MAP_FIXED, it fails if that place is in use. */
long map_in_process(struct injection *injection, uint64_t wish, size_t size, int protection,
		    int flags, struct error *err);

struct patch_mark patch_mark_of(const struct code_edit *edit);
bool patch_mark_holds(const struct remote *remote, const struct patch_mark *patch_mark);
/* Whether it is patched, and its object is still loaded. */
bool area_is_in_place(const struct injection *injection, const struct area_entry *entry);

#define FOR_EACH_ENTRY(entry, array) \
	for (__auto_type entry = &(array)[0]; entry < (array) + COUNT_OF(array); entry++)
