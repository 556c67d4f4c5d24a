#include "plan/span_code.h"

#include <string.h>

#include "code/scopes.h"

struct tail_call {
	uint64_t caller;
	uint64_t callee;
};

struct code_search {
	struct binary *binary;
	/* Opened at the first span that needs it. */
	struct code_map map;
	struct scope_search scopes;
	/* Sorted by caller. */
	VEC(struct tail_call) tail_calls;
};

uint64_t code_file_id(const struct elf_file *file)
{
	return hash_mix(hash_mix(1, file->header.e_entry), file->header.e_shoff);
}

static int compare_callers(const void *left, const void *right)
{
	return COMPARE(((const struct tail_call *)left)->caller,
		       ((const struct tail_call *)right)->caller);
}

static void open_search(struct code_search *search, bool needs_symbols)
{
	static const symbol_table none;

	if (search->map.file)
		return;
	code_map_open(&search->map, search->binary->file,
		      needs_symbols ? binary_symbols(search->binary) : &none);
	search->scopes.map = &search->map;
	VEC_FOR (site, search->binary->functions.sites)
		if (site->callee)
			*VEC_ADD(search->tail_calls) =
				(struct tail_call){site->function, site->callee};
	VEC_SORT(search->tail_calls, compare_callers);
}

/* A call goes on in the functions that it tail-calls. */
static bool find_function_code(struct code_search *search, const struct span *span,
			       code_parts *inside)
{
	struct int_map seen CLEANUP_IN_PLACE(int_map_free) = {0};
	VEC(uint64_t) next = {0};
	bool is_known = true;
	size_t count;
	const struct site *sites = site_list_find(&search->binary->functions, FUNCTION_PROVIDER,
						  span->probes.items->name, &count);

	for (size_t i = 0; i < count; i++)
		*VEC_ADD(next) = sites[i].function;
	while (next.count > 0 && is_known) {
		uint64_t function = next.items[--next.count];

		if (TAKE_LEAVING(*int_map_place(&seen, function), true))
			continue;
		open_search(search, true);
		is_known = scope_of_function(&search->scopes, function, inside);
		for (size_t at = VEC_LOWER_BOUND(call, search->tail_calls, call->caller < function);
		     at < search->tail_calls.count &&
		     search->tail_calls.items[at].caller == function;
		     at++)
			*VEC_ADD(next) = search->tail_calls.items[at].callee;
	}
	VEC_FREE(next);
	return is_known;
}

static void scope_sites_free(struct scope_sites *sites)
{
	int_map_free(&sites->starts);
	int_map_free(&sites->ends);
	int_map_free(&sites->start_semaphores);
	int_map_free(&sites->end_semaphores);
}

static bool find_probe_code(struct code_search *search, const struct span *span, bool minds_stacks,
			    code_parts *inside)
{
	struct scope_sites found CLEANUP_IN_PLACE(scope_sites_free) = {0};

	VEC_FOR (probe, span->probes) {
		size_t count;
		const struct site *sites =
			site_list_find(&search->binary->list, probe->provider, probe->name, &count);

		for (const struct site *site = sites; count-- > 0; site++) {
			/* A guard can go anywhere, and a panic ends it. */
			if (strchr(site->hidden, HIDDEN_KEY) || probe->role > ROLE_END)
				return false;
			*int_map_place(probe->role == ROLE_START ? &found.starts : &found.ends,
				       site->address) = true;
			*int_map_place(probe->role == ROLE_START ? &found.start_semaphores
								 : &found.end_semaphores,
				       site->semaphore_address) = true;
		}
	}
	if (found.starts.count + found.ends.count == 0)
		return true;
	open_search(search, minds_stacks);
	return scope_of_probes(&search->scopes, &found, inside);
}

/* A file is read again after it was idle for a while. */
static void add_code(struct span *span, struct span_code code)
{
	VEC_FOR (known, span->code)
		if (memcmp(known, &code, sizeof(code)) == 0)
			return;
	*VEC_ADD(span->code) = code;
}

void find_span_code(struct binary *binary, struct span_set *spans, size_t first)
{
	struct code_search search = {.binary = binary};
	bool minds_stacks = spans->request->minds_stacks;
	uint64_t file_id = code_file_id(binary->file);

	for (size_t index = first; binary->is_native && index < spans->spans.count; index++) {
		struct span *span = &spans->spans.items[index];
		code_parts inside = {0};

		if ((span->is_function && !minds_stacks) || span->may_outlast_function)
			continue;
		span->may_outlast_function =
			span->is_function ? !find_function_code(&search, span, &inside)
					  : !find_probe_code(&search, span, minds_stacks, &inside);
		VEC_FOR (part, inside)
			add_code(span, (struct span_code){file_id, part->start, part->end});
		VEC_FREE(inside);
	}
	scope_search_free(&search.scopes);
	code_map_free(&search.map);
	VEC_FREE(search.tail_calls);
}

bool span_is_scoped(const struct span *span)
{
	return span->code.count > 0 && !span->may_outlast_function;
}

bool span_code_holds(const struct span *span, uint64_t file_id, uint64_t address)
{
	VEC_FOR (code, span->code)
		if (code->file_id == file_id && address >= code->start && address < code->end)
			return true;
	return false;
}
