#include "plan/held_guards.h"

#include <string.h>

#include "code/async_bodies.h"

struct guard_search {
	struct binary *binary;
	/* Opened at the first guard. */
	struct code_map map;
	struct references references;
};

static bool is_held(struct guard_search *search, const struct span *span)
{
	const struct site_list *list = &search->binary->list;
	struct int_map ends CLEANUP_IN_PLACE(int_map_free) = {0};

	/* The start is the last. */
	VEC_FOR (probe, span->probes) {
		size_t count;
		const struct site *sites =
			site_list_find(list, probe->provider, probe->name, &count);

		for (size_t i = 0; i < count; i++) {
			if (probe->role == ROLE_END)
				*int_map_place(&ends, sites[i].address) = true;
			if (probe->role != ROLE_START || !strchr(sites[i].hidden, HIDDEN_KEY) ||
			    strchr(sites[i].hidden, HIDDEN_MARK_OF_FUTURE))
				continue;
			if (!search->map.file)
				code_map_open(&search->map, search->binary->file,
					      binary_symbols(search->binary));
			if (can_suspend_after(&search->references, sites[i].address, &ends))
				return true;
		}
	}
	return false;
}

void find_held_guards(struct binary *binary, struct span_set *spans, size_t first)
{
	struct guard_search search = {binary, .references.map = &search.map};

	for (size_t index = first; binary->is_rust && index < spans->spans.count; index++) {
		struct span *span = &spans->spans.items[index];

		if (span->probes.count > 0 && index + 1 != spans->layer_span)
			span->is_held |= is_held(&search, span);
	}
	references_free(&search.references);
	code_map_free(&search.map);
}
