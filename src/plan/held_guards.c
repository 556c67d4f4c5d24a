#include "plan/held_guards.h"

#include <string.h>

#include "code/async_bodies.h"

struct guard_search {
	const struct binary *binary;
	/* Read at the first guard. */
	symbol_table symbols;
	struct code_map map;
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
			if (!search->map.file) {
				symbol_table_read(&search->symbols, search->binary->file,
						  search->binary->path, -1);
				code_map_open(&search->map, search->binary->file, &search->symbols);
			}
			if (can_suspend_after(&search->map, sites[i].address, &ends))
				return true;
		}
	}
	return false;
}

void find_held_guards(const binary_list *files, struct span_set *spans)
{
	VEC_FOR (binary, *files) {
		struct guard_search search = {.binary = *binary};

		if (!(*binary)->file || !(*binary)->is_rust)
			continue;
		for (size_t index = 0; index < spans->spans.count; index++) {
			struct span *span = &spans->spans.items[index];

			if (!span->is_function && index + 1 != spans->layer_span)
				span->is_held |= is_held(&search, span);
		}
		code_map_free(&search.map);
		symbol_table_free(&search.symbols);
	}
}
