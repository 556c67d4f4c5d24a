/* Puts the patches of one loaded object into a running process. For a helper. */
#pragma once

#include "engine/injected/residence.h"
#include "plan/span_set.h"

struct installation {
	struct remote *remote;
	unsigned seat;
	const struct patch_file *file;
	uint64_t bias;
	const struct binary *binary;
	/* Its hooks are of all these, apart from those that an earlier one has. */
	const struct span_set *spans;

	/* The results. */
	uint64_t area_start;
	bool was_unloaded;
};

/* Where another instance has patched a site, it shares that patch. It does all or nothing. */
int install_patches(void *installation, struct error *err);

/* False while the dynamic linker has yet to map its semaphores. */
bool is_ready_for_patches(const struct installation *installation);
