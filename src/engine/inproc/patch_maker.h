/* Makes the patches of a file's hooks: of all, or of those in the code that a change touches. */
#pragma once

#include "code/exits.h"
#include "code/patch_builder.h"
#include "engine/engine.h"

/* Set the first three fields. */
struct patch_maker {
	struct span_set *spans;
	const struct engine_options *options;
	/* NULL while nothing is to be said of hooks that cannot be placed. */
	struct messages *messages;

	VEC(struct made_file *) files;
};

enum hook_presence { HOOK_IS_ABSENT, HOOK_IS_REPLACED, HOOK_STAYS };

/* Addresses are as the file is linked. */
struct patch_wish {
	struct hooked_file *file;
	/* For messages. */
	pid_t pid;
	bool takes_guards;
	/* For a change: the version that the process has, and the code that is patched anew. */
	uint32_t since;
	code_parts scope;
	/* By hook_key: an `enum hook_presence`. Older groups get only what is replaced. */
	struct int_map present;
	/* Another tracer has changed the code at these. */
	address_list taken;

	/* The results. Guards and hooks that only watch for others are not counted. */
	size_t span_count;
	size_t lost_count;
	/* Why the last of those was lost, and its name. */
	struct error loss;
	/* Why a guard that the run needs is missing, or NULL. */
	const char *guard_obstacle;
	/* A call that may take memory away has no hook. */
	bool lacks_watch;
};

static inline uint64_t hook_key(uint64_t address, enum action action, uint32_t id)
{
	return hash_mix(hash_mix(address, action), id);
}

/* Returns a new descriptor of a `struct patch_file`, or -1. Each group that is left out is a gap.
 */
int make_patches(struct patch_maker *maker, struct patch_wish *wish);
/* Why that has found no place for a group, or NULL. */
const char *patch_obstacle(const struct patch_maker *maker, const struct hooked_file *file,
			   uint32_t group);
void patch_wish_free(struct patch_wish *wish);

/* Forgets the files that have left the table. */
void patch_maker_prune(struct patch_maker *maker);
void patch_maker_free(struct patch_maker *maker);
