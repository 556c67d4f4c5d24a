#include "plan/inlined_calls.h"

#include <dwarf.h>
#include <string.h>

#include "elf/code_origin.h"
#include "elf/demangle.h"
#include "plan/copy_hooks.h"
#include "plan/span_set.h"
#include "plan/unseen_calls.h"

/* By an origin, in place of the number of a function plus one. */
#define IS_NOT_WANTED UINT64_MAX

struct copy_search {
	struct search *search;
	struct debug_unit *unit;
	struct int_map origins;
	/* By the address of a linkage name, which units share: that it is not wanted. */
	struct int_map rejected;
};

static bool is_async_body_entry(Dwarf_Die *call)
{
	return text_after(dwarf_diename(call) ?: "", "{async_fn#");
}

/* Only such a one is worth naming for a suggestion: it is about as long, and begins or ends alike.
 */
static bool may_be_slip(const char *typed, const char *name)
{
	enum { SLIP = 2 };
	size_t length = strcspn(name, "<");
	size_t own = strlen(typed);

	return length > SLIP && own > SLIP && length <= own + SLIP && own <= length + SLIP &&
	       (memcmp(typed, name, SLIP) == 0 ||
		memcmp(typed + own - SLIP, name + length - SLIP, SLIP) == 0);
}

/* A quick test, before the copy is named. A Rust symbol spells out each part of its path. */
static bool may_match(const struct name_pattern *pattern, Dwarf_Die *call, uint64_t stem)
{
	const char *linkage = entry_linkage_name(call);
	bool is_whole = is_name(pattern);
	const char *part = is_whole ? (strrchr(pattern->text, ':') ?: pattern->text - 1) + 1
				    : pattern->text + (*pattern->text == '^');
	size_t length = name_length(part);

	if (is_whole && !is_async_body_entry(call))
		return stem == pattern->stem ||
		       (!pattern->has_matched && may_be_slip(part, dwarf_diename(call) ?: ""));
	return !linkage || (is_whole && !pattern->has_matched) ||
	       mangling_of(linkage) == CPLUSPLUS || strchr(pattern->text, '|') ||
	       (!is_whole && !text_after(part + length, "::")) ||
	       memmem(linkage, strlen(linkage), part, length);
}

/* With only line tables, the path that a name is given may lack a type or a module. */
static bool may_be_meant(const struct name_pattern *pattern, const char *name, Dwarf_Die *call)
{
	size_t crate = strcspn(name, ":");

	return pattern->kind == PATTERN_NAME && is_bare(call) && pattern->stem == name_stem(name) &&
	       name[crate] &&
	       strncmp(pattern->text + (*pattern->text == '<'), name, crate + 1) == 0;
}

/* A new string: as span_of_symbol would name an instance of it. */
static char *span_of_copy(struct search *search, const struct name_pattern *pattern,
			  struct debug_unit *unit, Dwarf_Die *call,
			  struct inlined_function function)
{
	if (function.symbol) {
		char *name = span_of_symbol(search, pattern, function.symbol,
					    symbol_name(function.symbol));

		/* The symbol may be of a part of the function. */
		name[strlen(name) - strlen(part_suffix(name))] = '\0';
		return name;
	}

	/* A place in its name makes it another function. C++ has overloads, which are one span. */
	char *unqualified CLEANUP(free) = copy_bytes(
		function.name, unit->is_rust || is_of_c(call) ? strlen(function.name)
							      : unqualified_length(function.name));
	char *brief CLEANUP(free) = short_name(unqualified);
	const char *timed = span_timing(search, unqualified) ?: span_timing(search, brief);
	char *plain CLEANUP(free) = plain_name(unqualified);

	if (timed)
		return copy_string(timed);
	return strcmp(plain, pattern->text) == 0 ? TAKE(plain) : TAKE(brief);
}

static bool is_foreign_copy(struct debug_unit *unit, Dwarf_Die *call)
{
	struct source_extent extent = {0};

	extent_add_copy(&extent, unit, call);
	VEC_FREE(extent.positions);

	char *path CLEANUP(free) = extent.file ? unit_whole_path(unit, extent.file) : NULL;

	return !path || (unit->is_rust ? source_is_foreign : source_is_standard)(path);
}

/* A new string: the name by which the patterns know it. */
static char *name_of_copy(struct search *search, struct debug_unit *unit, Dwarf_Die *call)
{
	const char *linkage = entry_linkage_name(call);

	if (is_async_body_entry(call) && linkage) {
		char *name CLEANUP(free) = demangle(linkage);

		return closure_owner(name) ?: TAKE(name);
	}
	return copy_string(namesakes_of_inlined(search->namesakes, unit, call).name);
}

static bool try_patterns(struct search *search, struct debug_unit *unit, Dwarf_Die *call,
			 struct inlined_origin *origin)
{
	struct function_request *request = search->request;
	uint64_t stem = name_stem(dwarf_diename(call) ?: "");
	char *name CLEANUP(free) = NULL;

	for (size_t i = 0; i < request->patterns.count; i++) {
		struct name_pattern *pattern = &request->patterns.items[i];

		if (!is_searched(search, i) || !may_match(pattern, call, stem))
			continue;
		if (pattern_is_for_own_code(pattern) && is_foreign_copy(unit, call)) {
			*VEC_PUSH(search->foreign_origins) =
				(struct foreign_origin){stem, unit, *call};
			continue;
		}
		name = name ?: name_of_copy(search, unit, call);

		bool is_match = pattern_try(pattern, name);

		if (is_match && request->findings.items[i].use.kind == USE_TIMED)
			*VEC_ADD(origin->patterns) = (uint32_t)i;
		else if (is_match || may_be_meant(pattern, name, call))
			request->findings.items[i].is_inlined = true;
	}
	origin->is_polled = is_async_body_entry(call) && !is_bare(call);
	if (origin->patterns.count > 0 && origin->is_polled) {
		char *plain CLEANUP(free) = plain_name(name);

		name_table_add(&search->async_functions, plain);
	}
	origin->name = origin->patterns.count > 0 ? TAKE(name) : NULL;
	return origin->name;
}

/* gcc splits a function in two and may inline the rest again, as if its declaration called it. */
static bool is_rejoined_part(Dwarf_Die *call)
{
	Dwarf_Attribute attribute;
	Dwarf_Word line = 0;
	Dwarf_Word column = 0;
	int declared_line = 0;
	int declared_column = 0;

	if (dwarf_formudata(dwarf_attr(call, DW_AT_call_line, &attribute), &line) != 0)
		return true;
	dwarf_formudata(dwarf_attr(call, DW_AT_call_column, &attribute), &column);
	return dwarf_decl_column(call, &declared_column) == 0 &&
	       dwarf_decl_line(call, &declared_line) == 0 && line == (Dwarf_Word)declared_line &&
	       column == (Dwarf_Word)declared_column;
}

/* LLVM gives code that two copies share a copy of its own, which no line calls. */
static bool is_shared_code(Dwarf_Die *call)
{
	return entry_number(call, DW_AT_call_line) == 0;
}

static void try_copy(void *context, Dwarf_Die *call)
{
	struct copy_search *copies = context;
	struct search *search = copies->search;
	Dwarf_Attribute reference;
	Dwarf_Die origin;

	if (!dwarf_formref_die(dwarf_attr(call, DW_AT_abstract_origin, &reference), &origin))
		return;

	uint64_t number = int_map_get(&copies->origins, (uintptr_t)origin.addr);

	if (!number) {
		uintptr_t linkage = (uintptr_t)entry_linkage_name(&origin);
		struct inlined_origin found = {copies->unit, .call = *call};

		number = IS_NOT_WANTED;
		if (!int_map_get(&copies->rejected, linkage) &&
		    try_patterns(search, copies->unit, call, &found)) {
			*VEC_ADD(search->origins) = found;
			number = search->origins.count;
		} else if (linkage) {
			*int_map_place(&copies->rejected, linkage) = true;
		}
		*int_map_place(&copies->origins, (uintptr_t)origin.addr) = number;
	}
	if (number != IS_NOT_WANTED && !is_rejoined_part(call))
		*VEC_PUSH(search->copies) = (struct found_copy){
			.entry = *call, .unit = copies->unit, .origin = (uint32_t)number - 1};
}

void find_inlined_functions(struct search *search)
{
	struct debug_info *info = namesakes_debug_info(search->namesakes);
	struct copy_search copies = {.search = search};

	VEC_FOR (unit, info->units) {
		copies.unit = unit;
		debug_info_each_copy(info, unit, try_copy, &copies);
		int_map_free(&copies.origins);
		copies.origins = (struct int_map){0};
	}
	int_map_free(&copies.rejected);
}

static struct inlined_span *span_of_origin(struct search *search,
					   const struct inlined_origin *origin)
{
	return VEC_REACH(search->inlined_spans, origin->span);
}

/* The function that only makes the future of an `async fn` gives way to its body. */
static void name_spans(struct search *search)
{
	VEC_FOR (origin, search->origins) {
		const struct name_pattern *pattern =
			&search->request->patterns.items[*origin->patterns.items];
		char *plain CLEANUP(free) = plain_name(origin->name);
		char *span CLEANUP(free) = NULL;

		if (origin->is_polled)
			span = strcmp(plain, pattern->text) == 0 ? TAKE(plain)
								 : short_name(origin->name);
		else if (name_table_find(&search->async_functions, plain) == NO_NAME)
			span = span_of_copy(search, pattern, origin->unit, &origin->call,
					    namesakes_of_inlined(search->namesakes, origin->unit,
								 &origin->call));
		origin->span = span ? name_table_add(&search->spans, span) : NO_NAME;
		if (span)
			span_of_origin(search, origin)->is_polled |= origin->is_polled;
	}
}

/* 0 if it is not known. gcc may give a function's cold part first. */
static uint64_t function_around(struct search *search, const struct found_copy *copy,
				uint64_t address)
{
	Dwarf_Die *function = debug_info_function_at(&search->namesakes->info, address);
	entry_ranges ranges CLEANUP_VEC = {0};

	if (function)
		entry_ranges_add(&ranges, copy->unit, function);
	VEC_FOR (range, ranges) {
		const struct symbol *symbol = symbol_table_find(search->symbols, range->start);

		if (!symbol || !is_cold_part(symbol->raw))
			return range->start;
	}
	return 0;
}

static uint64_t declared_entry(struct found_copy *copy)
{
	Dwarf_Attribute attribute;
	Dwarf_Addr address = 0;

	dwarf_formaddr(dwarf_attr(&copy->entry, DW_AT_entry_pc, &attribute), &address);
	return address;
}

static int compare_copies(const void *left, const void *right)
{
	const struct found_copy *a = left;
	const struct found_copy *b = right;

	return COMPARE(a->function, b->function) ?: COMPARE(a->entry.addr, b->entry.addr);
}

/* Keeps those that have code, by the function around them, and there the outer ones first. */
static void place_copies(struct search *search)
{
	size_t kept = 0;

	VEC_FOR (copy, search->copies) {
		struct inlined_origin *origin = &search->origins.items[copy->origin];

		/* Each poll has begun in one of the two. */
		if (origin->span == NO_NAME || (origin->is_polled && is_shared_code(&copy->entry)))
			continue;
		entry_ranges_add(&copy->ranges, copy->unit, &copy->entry);

		uint64_t address =
			copy->ranges.count ? copy->ranges.items->start : declared_entry(copy);

		/* The linker may have dropped it. */
		if (!is_own_code(&file_map(search->file)->sections, address)) {
			VEC_FREE(copy->ranges);
			continue;
		}
		copy->function = function_around(search, copy, address);
		span_of_origin(search, origin)->has_code = true;
		search->copies.items[kept++] = *copy;
	}
	search->copies.count = kept;
	VEC_SORT(search->copies, compare_copies);
}

static struct inlined_span *span_of_found(struct search *search, const struct found_copy *copy)
{
	return span_of_origin(search, &search->origins.items[copy->origin]);
}

/* Calls of one span pair by their function's frame, which two open ones cannot share. */
static bool overlaps_another(struct int_map *used, uint32_t span,
			     const struct copy_outline *outline)
{
	bool does = false;

	VEC_FOR (node, outline->extent)
		does |= TAKE_LEAVING(*int_map_place(used, (uint64_t)span << 32 | *node), true);
	return does;
}

static void add_copy_group(struct search *search, struct span_set *spans, struct found_copy *copy,
			   const struct flow_graph *graph, const struct copy_outline *outline)
{
	struct hooked_file *file = search->file;
	const struct inlined_origin *origin = &search->origins.items[copy->origin];
	const char *name = name_text(&search->spans, origin->span);
	char *label CLEANUP(free) =
		search->request->wants_symbols ? format_string("%s (inlined)", origin->name) : NULL;
	uint32_t span = span_set_add_function(spans, name, origin->is_polled);

	if (span == NO_SPAN)
		return;

	uint32_t group = add_group(
		file,
		(struct hook_group){
			copy->function, .id = span,
			.symbol = label ? name_table_add(&search->request->symbols, label) : 0,
			.kind = GROUP_COPY, .action = ACTION_TIME});

	spans->spans.items[span].has_copies = true;
	*VEC_ADD(file->new_copies) = (struct hooked_copy){group, copy->entry};
	VEC_FOR (point, outline->points)
		add_copy_point(file, group, graph, *point);
}

/* With `spans`, it hooks those whose spans have no doubt; else it looks for doubts. */
static void visit_copies(struct search *search, struct span_set *spans)
{
	struct callee_facts callees = {.references = &search->file->references};
	struct flow_graph graph CLEANUP_IN_PLACE(flow_graph_free) = {0};
	struct int_map used CLEANUP_IN_PLACE(int_map_free) = {0};
	const char *obstacle = "the function around one of its copies is not known";
	uint64_t built = 0;

	VEC_FOR (copy, search->copies) {
		struct copy_outline outline CLEANUP_IN_PLACE(copy_outline_free) = {0};
		struct inlined_span *span = span_of_found(search, copy);

		if (span->doubt && (spans || span->has_call_or_loop))
			continue;
		if (TAKE_LEAVING(built, copy->function) != copy->function) {
			flow_graph_free(&graph);
			int_map_free(&used);
			used = (struct int_map){0};
			obstacle = flow_graph_build(&graph, &callees, built);
		}

		const char *doubt =
			obstacle
				?: outline_copy(&graph,
						(struct copy_source){&copy->ranges,
								     declared_entry(copy),
								     span->is_polled},
						&outline);

		if (!doubt &&
		    overlaps_another(&used, search->origins.items[copy->origin].span, &outline))
			doubt = "one of its copies lies in another";
		if (!doubt && is_shared_code(&copy->entry))
			doubt = "the compiler has merged some of its copies";
		if (!doubt && !has_known_frames(search->file, &graph, &outline))
			doubt = "no unwind table tells where its caller's frame lies";
		span->doubt = span->doubt ?: doubt;
		span->has_call_or_loop |= outline.has_call_or_loop;
		if (spans)
			add_copy_group(search, spans, copy, &graph, &outline);
	}
	int_map_free(&callees.returns);
}

/* Some calls run only the first lines, which lie in the caller as a copy, and some the part too. */
static void doubt_split_functions(struct search *search)
{
	struct int_map stems CLEANUP_IN_PLACE(int_map_free) = {0};

	VEC_FOR (symbol, *search->symbols)
		if (strstr(symbol->raw, PART_MARK))
			*int_map_place(&stems, name_stem(symbol_name(symbol))) = true;
	VEC_FOR (origin, search->origins)
		if (origin->span != NO_NAME && int_map_get(&stems, name_stem(origin->name)))
			span_of_origin(search, origin)->doubt = "gcc has split a part off it";
}

static void note_findings(struct search *search, struct span_set *spans)
{
	struct function_request *request = search->request;

	VEC_FOR (origin, search->origins) {
		struct inlined_span *span =
			origin->span == NO_NAME ? NULL : span_of_origin(search, origin);

		if (!span || !span->has_code)
			continue;
		VEC_FOR (pattern, origin->patterns) {
			struct pattern_findings *findings = &request->findings.items[*pattern];

			findings->is_in_executable |= search->is_executable && !span->doubt &&
						      !is_foreign_copy(origin->unit, &origin->call);
			findings->is_timed |= !span->doubt;
			findings->is_inlined = true;
			findings->doubt = span->doubt ?: findings->doubt;
			span->is_named |= is_name(&request->patterns.items[*pattern]);
		}
	}
	report_uncounted_copies(search, spans);
}

/* They are not counted, which the row of their real calls must say. */
static void mark_foreign_copies(struct search *search, struct span_set *spans)
{
	VEC_FOR (origin, search->foreign_origins) {
		char *name CLEANUP(free) =
			int_map_get(&search->timed_stems, origin->stem)
				? definition_name(&search->namesakes->info, origin->unit,
						  &origin->call, NULL)
				: NULL;
		char *brief CLEANUP(free) = name ? short_name(name) : NULL;
		const char *span = brief ? span_timing(search, brief) : NULL;
		uint32_t index = span ? span_set_add_function(spans, span, false) : NO_SPAN;

		if (index != NO_SPAN)
			spans->spans.items[index].has_uncounted_copies = true;
	}
}

void hook_inlined_functions(struct search *search, struct span_set *spans)
{
	mark_foreign_copies(search, spans);
	if (search->copies.count == 0)
		return;
	name_spans(search);
	place_copies(search);
	doubt_split_functions(search);
	visit_copies(search, NULL);
	visit_copies(search, spans);
	note_findings(search, spans);
}

void inlined_functions_free(struct search *search)
{
	VEC_FOR (origin, search->origins) {
		free(origin->name);
		VEC_FREE(origin->patterns);
	}
	VEC_FOR (copy, search->copies)
		VEC_FREE(copy->ranges);
	VEC_FREE(search->origins);
	VEC_FREE(search->foreign_origins);
	VEC_FREE(search->copies);
	VEC_FREE(search->inlined_spans);
}
