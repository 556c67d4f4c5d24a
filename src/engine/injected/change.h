/* Works out what brings one loaded object up to date with the table of hooks. It only reads. */
#pragma once

#include "engine/injected/area.h"
#include "engine/inproc/patch_maker.h"

/* One of the new hooks, which runs from the stub of one that is there. */
struct guest {
	struct hook *hook;
	struct unit host_unit;
	struct hook *host;
};

/* Set the first three fields, and the first four of the wish. */
struct change {
	struct injection *injection;
	unsigned instance;
	uint64_t bias;
	struct patch_wish wish;

	uint32_t version;
	/* The instance's units that are replaced. */
	unit_list undone;
	/* Its hooks that have changed, in units that are guests or must stay for theirs. */
	VEC(struct idled_hook {
		struct area *area;
		struct hook *hook;
	}) idled;
	/* The new patches in private memory, or NULL. Their units are out if they are guests. */
	struct patch_file *file;
	size_t file_bytes;
	/* They, as an area that has no place yet. */
	struct area draft;
	struct area_entry draft_entry;
	unit_list made;
	VEC(struct guest) guests;
	/* The result of install_change. */
	bool was_unloaded;
};

/* The version of the instance's table that an object has, or 0. */
uint32_t version_in_process(const struct injection *injection, unsigned instance, uint64_t bias);

void plan_change(struct change *change, struct patch_maker *maker);
/* Sets `was_unloaded`, by a new look at what lies at that address of the object. */
bool check_is_unloaded(struct change *change, uint64_t address);
void change_free(struct change *change);
