/* Patches the sites of one loaded executable or library. */
#pragma once

#include <link.h>

#include "core/agent_protocol.h"

/* What was done to one object. All zeros if nothing. */
struct patching {
	/* The stubs and their patched sites. */
	void *area;
	size_t area_bytes;
	const unsigned char *first_site;
};

/* Counts the sites that it must leave alone in the shared memory. */
struct patching patch_object(const struct dl_phdr_info *object, const struct patch *patches,
			     size_t count);

/* False if `object` is not the one that was patched, but a fresh copy at the same address. */
bool patching_is_in_place(const struct patching *patching, const struct dl_phdr_info *object);
/* For an object that was unloaded. */
void patching_free(struct patching *patching);
