#include "plan/unseen_calls.h"

#include <string.h>

#include "code/exits.h"
#include "elf/demangle.h"

/* The span that times the function, or NULL. */
static const char *span_timing(const struct search *search, const char *function)
{
	uint64_t number = int_map_get(&search->timed, name_hash(function));

	return number ? name_text(&search->spans, (uint32_t)number - 1) : NULL;
}

static void warn_of_parts(struct search *search)
{
	VEC_FOR (symbol, *search->symbols) {
		if (!strstr(symbol->raw, PART_MARK) || is_cold_part(symbol->raw) ||
		    !int_map_get(&search->timed_stems, name_stem(symbol_name(symbol))))
			continue;

		char *part CLEANUP(free) = namesakes_of_instances(search->namesakes, symbol);
		char *whole CLEANUP(free) =
			copy_bytes(part, strlen(part) - strlen(part_suffix(part)));

		if (span_timing(search, whole) && !span_timing(search, part))
			warn_user(
				search->messages,
				"gcc split %s off %s, and calls that go straight there are not seen; time it too, or build with -fno-partial-inlining",
				part, span_timing(search, whole));
	}
}

static bool is_async_body_entry(Dwarf_Die *call)
{
	return text_after(dwarf_diename(call) ?: "", "{async_fn#");
}

static const char *span_of_copy(struct search *search, struct debug_unit *unit, Dwarf_Die *call)
{
	struct inlined_function function = namesakes_of_inlined(search->namesakes, unit, call);

	if (function.symbol) {
		char *name CLEANUP(free) =
			namesakes_of_instances(search->namesakes, function.symbol);

		/* The symbol may be of a part of the function. */
		name[strlen(name) - strlen(part_suffix(name))] = '\0';
		return span_timing(search, name);
	}

	/* A place in its name makes it another function. C++ has overloads, which are one span. */
	char *unqualified CLEANUP(free) = copy_bytes(
		function.name, unit->is_rust || is_of_c(call) ? strlen(function.name)
							      : unqualified_length(function.name));
	char *brief CLEANUP(free) = short_name(unqualified);

	return span_timing(search, unqualified) ?: span_timing(search, brief);
}

static void warn_if_timed(struct search *search, struct debug_unit *unit, Dwarf_Die *call,
			  struct int_map *warned)
{
	const char *span = span_of_copy(search, unit, call);

	if (span && !TAKE_LEAVING(*int_map_place(warned, (uintptr_t)span), true))
		warn_user(
			search->messages,
			"%s was also inlined in places, and those calls are not seen; #[inline(never)] prevents that",
			span);
}

/* With only line tables, the path that a name is given may lack a type or a module. */
static bool may_be_meant(const struct name_pattern *pattern, const char *name, Dwarf_Die *call)
{
	size_t crate = strcspn(name, ":");

	return pattern_accepts(pattern, name) ||
	       (pattern->kind == PATTERN_NAME && is_bare(call) &&
		name_stem(pattern->text) == name_stem(name) &&
		(!name[crate] ||
		 strncmp(pattern->text + (*pattern->text == '<'), name, crate + 1) == 0));
}

static void note_inlined(struct search *search, struct debug_unit *unit, Dwarf_Die *call)
{
	struct function_request *request = search->request;
	struct source_extent extent = {0};

	if (is_bare(call))
		extent_add_copy(&extent, unit, call);
	VEC_FREE(extent.positions);

	char *name CLEANUP(free) =
		definition_name(&search->namesakes->info, unit, call, extent.file);
	char *owner CLEANUP(free) = is_async_body_entry(call) ? closure_owner(name) : NULL;
	char *plain CLEANUP(free) = owner ? plain_name(owner) : NULL;

	for (size_t i = 0; i < request->patterns.count; i++) {
		const struct name_pattern *pattern = &request->patterns.items[i];
		struct pattern_findings *findings = &request->findings.items[i];

		if (!owner)
			findings->is_inlined |= may_be_meant(pattern, name, call);
		else if (pattern->kind == PATTERN_NAME && pattern_accepts(pattern, owner))
			findings->has_lost_body |=
				name_table_find(&search->async_functions, plain) == NO_NAME;
	}
}

/* Naming a copy takes time, so its stem must first show that a pattern's fate may depend on it. */
static bool may_explain_a_pattern(const struct search *search, const struct int_map *named_stems,
				  uint64_t stem, Dwarf_Die *call)
{
	for (size_t i = 0; i < search->request->patterns.count; i++) {
		const struct pattern_findings *findings = &search->request->findings.items[i];

		if (search->request->patterns.items[i].kind != PATTERN_NAME
			    ? !findings->is_timed && !findings->is_inlined
			    : int_map_get(named_stems, stem) ||
				      (is_async_body_entry(call) && !is_bare(call)))
			return true;
	}
	return false;
}

static void find_inlined(struct search *search, struct debug_info *info)
{
	struct int_map warned CLEANUP_IN_PLACE(int_map_free) = {0};
	struct int_map named_stems CLEANUP_IN_PLACE(int_map_free) = {0};

	for (size_t i = 0; i < search->request->patterns.count; i++)
		if (!search->request->findings.items[i].is_timed)
			*int_map_place(&named_stems,
				       name_stem(search->request->patterns.items[i].text)) = true;
	VEC_FOR (unit, info->units) {
		debug_info_list_copies(info, unit);
		VEC_FOR (copy, unit->copies) {
			Dwarf_Die call = inlined_copy_entry(unit, copy);

			if (int_map_get(&search->timed_stems, copy->stem))
				warn_if_timed(search, unit, &call, &warned);
			if (may_explain_a_pattern(search, &named_stems, copy->stem, &call))
				note_inlined(search, unit, &call);
		}
	}
}

/* With no debug information, only the function that drops its future is left of such a body. */
static void find_lost_bodies(struct search *search)
{
	VEC_FOR (symbol, *search->symbols) {
		const char *type =
			strstr(symbol->raw, "drop_in_place") && strstr(symbol->raw, "closure")
				? text_after(symbol_name(symbol), "core::ptr::drop_in_place<")
				: NULL;
		char *bare CLEANUP(free) =
			type && *type ? copy_bytes(type, strlen(type) - 1) : NULL;
		char *owner CLEANUP(free) = bare ? closure_owner(bare) : NULL;
		char *plain CLEANUP(free) = owner ? plain_name(owner) : NULL;

		if (!owner || !is_asked_for_by_name(search, owner) ||
		    name_table_find(&search->async_functions, plain) != NO_NAME ||
		    does_work(search, plain))
			continue;
		warn_user(
			search->messages,
			"%s seems to be an async fn whose body was inlined into what awaits it, so at most the making of its future is timed; put #[measure] on it and use -b",
			plain);
	}
}

void warn_of_unseen_calls(struct search *search)
{
	struct debug_info *info = namesakes_debug_info(search->namesakes);

	warn_of_parts(search);
	find_inlined(search, info);
	if (info->units.count == 0)
		find_lost_bodies(search);
	if (info->obstacle && search->instances.count > 0)
		warn_user(
			search->messages,
			"calls that were inlined may be missed with no warning: the debug information of %s cannot be used, as %s",
			search->path, info->obstacle);
}
