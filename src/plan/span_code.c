#include "plan/span_code.h"

#include <string.h>

#include "code/scopes.h"
#include "plan/function_hooks.h"

struct code_search {
	struct hooked_file *file;
	/* For a file whose symbols are not worth reading. */
	struct code_map bare_map;
	struct scope_search scopes;
};

uint64_t code_file_id(const struct elf_file *file)
{
	return hash_mix(hash_mix(1, file->header.e_entry), file->header.e_shoff);
}

static void open_search(struct code_search *search, bool needs_symbols)
{
	static const symbol_table none;

	if (!search->scopes.map && !needs_symbols)
		code_map_open(search->scopes.map = &search->bare_map, search->file->binary->file,
			      &none);
	search->scopes.map = search->scopes.map ?: file_map(search->file);
}

/* A call goes on in the functions that it tail-calls. False if those are not all known. */
static bool find_function_code(struct code_search *search, uint32_t span, code_parts *inside)
{
	struct hooked_file *file = search->file;
	group_numbers reached CLEANUP_VEC = {0};
	bool is_known = true;

	for (uint32_t i = 0; i < file->groups.count; i++)
		if (span_of_group(&file->groups.items[i]) == span)
			*VEC_ADD(reached) = i;
	follow_tail_call_chains(file, &reached, TO_CALLEES);
	VEC_FOR (number, reached) {
		const struct hook_group *group = &file->groups.items[*number];

		open_search(search, true);
		is_known = is_known && !group->jumps_away &&
			   scope_of_function(&search->scopes, group->function, inside);
	}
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
		const struct site *sites = site_list_find(&search->file->binary->list,
							  probe->provider, probe->name, &count);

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

void find_span_code(struct hooked_file *file, struct span_set *spans, size_t first)
{
	const struct binary *binary = file->binary;
	struct code_search search = {.file = file};
	bool minds_stacks = spans->request->minds_stacks;
	uint64_t file_id = code_file_id(binary->file);

	for (size_t index = first; binary->is_native && index < spans->spans.count; index++) {
		struct span *span = &spans->spans.items[index];
		code_parts inside CLEANUP_VEC = {0};

		if ((span->is_function && !minds_stacks) || span->may_outlast_function)
			continue;
		span->may_outlast_function =
			span->is_function ? !find_function_code(&search, (uint32_t)index, &inside)
					  : !find_probe_code(&search, span, minds_stacks, &inside);
		VEC_FOR (part, inside)
			add_code(span, (struct span_code){file_id, part->start, part->end});
	}
	scope_search_free(&search.scopes);
	code_map_free(&search.bare_map);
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
