/* Turns the hooks that are wanted in a file into stubs, and into edits of its code. */
#pragma once

#include "code/stub_writer.h"
#include "code/windows.h"

typedef VEC(struct hook_request) hook_requests;

struct patch_builder {
	/* Set by the caller. The map may be NULL if all hooks are at no-ops of ours. */
	const struct elf_file *file;
	struct code_map *map;
	noted_no_ops noted;
	hook_requests requests;
	/* By group: why it has no hooks, or NULL. */
	VEC(const char *) obstacles;
	/*
	 * Appends the hook of a request to `hooks`, in one piece, and returns it. Its address and
	 * `pushed_bytes` are then set.
	 */
	struct hook *(*add_hook)(struct patch_builder *builder, const struct hook_request *request);
	void *context;

	/* For add_hook: that of the edits which lead to the hook. */
	uint32_t unit;

	VEC(unsigned char) hooks;
	struct patch_file header;
	struct stub_writer writer;
	VEC(struct code_edit) edits;
	VEC(struct stub_row) rows;
	/* By twice an address, plus one for the place past its entry's hooks: an offset, plus one.
	 */
	struct int_map labels;
};

/* Places the hooks of all groups that allow it, and fills in the obstacles of the others. */
void patch_builder_build(struct patch_builder *builder);
/* For add_hook: zeroed room. */
void *patch_builder_hook_room(struct patch_builder *builder, size_t size);
/* A sealed file in memory, as `struct patch_file` describes it. -1 if it has no edit, or on
 * failure. */
int patch_builder_save(const struct patch_builder *builder);
void patch_builder_free(struct patch_builder *builder);
