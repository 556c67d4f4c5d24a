/*
 * A hook in the callee would also count its library's own calls, and could not tell memcpy from
 * memmove. So each call gets one before it, and one behind it.
 */
#include "plan/import_hooks.h"

#include "core/machine.h"
#include "elf/demangle.h"
#include "plan/copy_hooks.h"
#include "plan/function_hooks.h"

struct import_search {
	struct span_set *spans;
	struct hooked_file *file;
	/* By a stub or a slot: 1, plus the number of its name plus one if it is wanted. */
	struct int_map targets;
	struct name_table names;
	struct flow_graph graph;
};

/* With `is_called`, it notes that they have found something. */
static bool matches(struct function_request *request, const char *name, bool is_called)
{
	char *prefixed CLEANUP(free) = format_string(IMPORT_PREFIX "%s", name);
	bool does = false;

	for (size_t i = 0; i < request->patterns.count; i++) {
		struct pattern_findings *findings = &request->findings.items[i];

		if (findings->use.kind != USE_IMPORTED || findings->is_resting ||
		    !pattern_try(&request->patterns.items[i], prefixed))
			continue;
		findings->is_timed |= is_called;
		does = true;
	}
	return does;
}

/* NO_NAME unless the address is that of a stub or a slot of an import that is wanted. */
static uint32_t name_behind(struct import_search *search, uint64_t address)
{
	if (!address || is_own_code(&search->file->map.sections, address))
		return NO_NAME;
	if (!int_map_get(&search->targets, address)) {
		struct reference reference = reference_at(&search->file->references, address);
		char *name CLEANUP(free) = reference.is_import ? demangle(reference.name) : NULL;
		bool is_wanted = name && matches(&search->spans->request->functions, name, false);

		*int_map_place(&search->targets, address) =
			1 + (is_wanted ? name_table_add(&search->names, name) + 1 : 0);
	}
	return (uint32_t)int_map_get(&search->targets, address) - 2;
}

/* -f may also name the function itself, whose span then has all its calls. */
static uint32_t span_behind(struct import_search *search, uint64_t address)
{
	struct function_request *request = &search->spans->request->functions;
	uint32_t number = name_behind(search, address);
	bool is_taken = false;

	if (number == NO_NAME)
		return NO_SPAN;

	const char *name = name_text(&search->names, number);

	for (size_t i = 0; i < request->patterns.count; i++)
		is_taken |= request->findings.items[i].use.kind == USE_TIMED &&
			    pattern_accepts(&request->patterns.items[i], name);
	matches(request, name, true);

	char *brief CLEANUP(free) = short_name(name);
	char *id CLEANUP(free) = format_string("%s%s", is_taken ? IMPORT_PREFIX : "", brief);

	return span_set_add_function(search->spans, id, false);
}

/* Rust keeps a function that it calls often in a register. */
static uint32_t span_in_register(struct import_search *search, uint32_t node)
{
	const struct flow_graph *graph = &search->graph;
	const unsigned char *bytes = node_bytes(graph, node);
	unsigned number =
		register_of_branch(NATIVE_MACHINE, bytes, graph->nodes.items[node].instruction);
	node_list origins CLEANUP_VEC = {0};
	uint64_t slot = 0;

	if (number == NO_REGISTER || !find_origins(graph, node, number, &origins))
		return NO_SPAN;
	VEC_FOR (origin, origins) {
		const struct instruction *load = graph->nodes.items[*origin].instruction;
		uint64_t address =
			load->flow == FLOW_ONWARD && load->touches_target ? load->target : 0;

		if (!address || (slot && address != slot))
			return NO_SPAN;
		slot = address;
	}
	return span_behind(search, slot);
}

static void hook_call(struct import_search *search, uint64_t function, uint32_t node)
{
	const struct flow_graph *graph = &search->graph;
	const struct flow_node *at = &graph->nodes.items[node];
	bool is_call = at->instruction->flow == FLOW_CALL;

	if (!at->rank || (!is_call && (!at->exit || at->instruction->flow == FLOW_RETURN)))
		return;

	uint32_t span = at->instruction->target ? span_behind(search, at->instruction->target)
						: span_in_register(search, node);

	if (span == NO_SPAN)
		return;

	uint32_t group = add_group(search->file,
				   (struct hook_group){function, .id = span, .kind = GROUP_IMPORT,
						       .action = ACTION_TIME});

	add_copy_point(
		search->file, group, graph,
		(struct copy_point){node, is_call ? EDGE_BEFORE : EDGE_TAKEN, .is_entry = true});
	if (!is_call)
		add_copy_point(search->file, group, graph,
			       (struct copy_point){node, EDGE_TAKEN, .leaves_function = true});
	else
		FOR_EACH_SUCCESSOR (next, graph, node)
			add_copy_point(search->file, group, graph,
				       (struct copy_point){*next, .edge = EDGE_BEFORE});
}

/* Those that lie in a function that cannot be read. */
static void report_calls_in(struct import_search *search, const struct code_region *region,
			    const char *obstacle, struct messages *messages)
{
	struct listing listing CLEANUP_IN_PLACE(listing_free) = {0};
	const char *path = search->file->binary->path;

	code_map_decode(&search->file->map, region->part, &listing);
	VEC_FOR (at, listing.code) {
		uint32_t span = at->flow == FLOW_ONWARD ? NO_SPAN : span_behind(search, at->target);
		const char *id = span == NO_SPAN ? NULL : search->spans->spans.items[span].id;

		if (id)
			report_gap(messages, (struct gap_place){.path = path, .span = id},
				   "the calls of %s from one function of %s are not timed: %s", id,
				   path, obstacle);
	}
}

static bool refers_to_import(struct import_search *search, const struct code_region *region)
{
	struct listing listing CLEANUP_IN_PLACE(listing_free) = {0};

	code_map_decode(&search->file->map, region->part, &listing);
	VEC_FOR (at, listing.code)
		if ((at->flow != FLOW_ONWARD || at->touches_target) &&
		    name_behind(search, at->target) != NO_NAME)
			return true;
	return false;
}

void hook_imports_of(struct span_set *spans, struct hooked_file *file, struct messages *messages)
{
	struct import_search search = {spans, .file = file};
	struct callee_facts callees = {.references = &file->references};
	struct int_map hooked CLEANUP_IN_PLACE(int_map_free) = {0};
	bool is_wanted = false;

	VEC_FOR (findings, spans->request->functions.findings)
		is_wanted |= findings->use.kind == USE_IMPORTED && !findings->is_resting;
	if (!is_wanted)
		return;

	struct code_map *map = file_map(file);

	VEC_FOR (region, file->branch_targets.regions) {
		const struct symbol *symbol = symbol_table_find(map->symbols, region->part.start);
		bool is_cold = symbol && is_cold_part(symbol->raw);

		/* The entry point only starts libc, and a cold part is read with its function. */
		if (!is_own_code(&map->sections, region->part.start) ||
		    region->part.start == map->file->header.e_entry ||
		    (symbol && is_boilerplate(symbol)) || !refers_to_import(&search, region))
			continue;

		const char *obstacle =
			flow_graph_build(&search.graph, &callees, region->part.start);

		if (obstacle && !is_cold)
			report_calls_in(&search, region, obstacle, messages);
		for (uint32_t node = 0; !obstacle && node < search.graph.root; node++)
			if (search.graph.nodes.items[node].instruction->flow != FLOW_ONWARD &&
			    !TAKE_LEAVING(*int_map_place(&hooked, search.graph.nodes.items[node]
									  .instruction->address),
					  true))
				hook_call(&search, region->part.start, node);
		flow_graph_free(&search.graph);
	}
	int_map_free(&search.targets);
	name_table_free(&search.names);
	int_map_free(&callees.returns);
}
