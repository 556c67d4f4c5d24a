/* Turns the hooks that are wanted in a file into a `struct patch_file`. */
#pragma once

#include "code/emission.h"

struct patch_order {
	/* If all hooks are at no-ops of ours, the map needs only its file, and there no branch
	 * targets.
	 */
	struct code_map *map;
	struct patchable_code *code;
	/* In the order of compare_requests. */
	hook_requests requests;
	/* By group: why it has no hooks, or NULL. The builder adds its own reasons. */
	const char **obstacles;
	/* NULL, or all the code that patches may borrow bytes from. */
	const code_parts *scope;
	/* Fills in a zeroed hook, with its `words`, once all obstacles are known. */
	void (*write_hook)(void *context, uint32_t number, enum hook_place place,
			   struct patched_site *site);
	void *context;
	/* Copied to the result. */
	uint32_t version;
	uint32_t first_id;
};

/* Sets all but `branch_targets` and `noted`. */
void patchable_code_begin(struct patchable_code *code, const struct elf_file *file);
void patchable_code_free(struct patchable_code *code);

/* Returns a sealed file in memory. -1 if there is no edit to make, or on failure. */
int build_patches(const struct patch_order *order);

/* The parts are sorted, and apart from each other. */
bool parts_hold(const code_parts *parts, struct code_part part);
