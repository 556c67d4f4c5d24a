#include "plan/unseen_calls.h"

#include <string.h>

#include "code/exits.h"
#include "elf/demangle.h"
#include "plan/async_functions.h"
#include "plan/span_code.h"

/* A new string: the name of the function that gcc has split the symbol off. */
static char *whole_of_part(struct search *search, struct symbol *symbol)
{
	char *part CLEANUP(free) = namesakes_of_instances(search->namesakes, symbol);

	return copy_bytes(part, strlen(part) - strlen(part_suffix(part)));
}

static void warn_of_parts(struct search *search)
{
	VEC_FOR (symbol, *search->symbols) {
		if (!strstr(symbol->raw, PART_MARK) || is_cold_part(symbol->raw) ||
		    !int_map_get(&search->timed_stems, name_stem(symbol_name(symbol))))
			continue;

		char *part CLEANUP(free) = namesakes_of_instances(search->namesakes, symbol);
		char *whole CLEANUP(free) = whole_of_part(search, symbol);

		if (span_timing(search, whole) && !span_timing(search, part))
			warn_user(
				search->messages,
				"gcc split %s off %s, and calls that go straight there are not seen; time it too, or build with -fno-partial-inlining",
				part, span_timing(search, whole));
	}
}

static bool is_left_to_samples(const struct search *search, const struct inlined_span *span)
{
	return search->request->sampled == SAMPLES_ANY_FUNCTION ||
	       (search->request->sampled && span->is_named);
}

/* NULL for a span that has no place in the list. `listed` has their indexes, plus one. */
static struct doubtful_function *listed_function(const struct search *search,
						 const struct int_map *listed, uint32_t span)
{
	uint64_t number = int_map_get(listed, span);

	return number ? &search->request->doubtful.items[number - 1] : NULL;
}

/* The debug information has a function's cold part too. */
static void add_own_code(struct search *search, struct doubtful_function *function, uint64_t start)
{
	struct debug_info *info = namesakes_debug_info(search->namesakes);
	Dwarf_Die *entry = function ? debug_info_function_at(info, start) : NULL;
	entry_ranges ranges CLEANUP_VEC = {0};

	if (entry)
		entry_ranges_add(&ranges, debug_info_unit_at(info, start), entry);
	VEC_FOR (range, ranges)
		*VEC_PUSH(function->code) = (struct ranked_code){range->start, range->end, 0};
}

static void add_code(struct search *search, const struct int_map *listed)
{
	VEC_FOR (copy, search->copies) {
		struct doubtful_function *function =
			listed_function(search, listed, search->origins.items[copy->origin].span);

		if (!function)
			continue;
		function->is_of_rust |= copy->unit->is_rust;
		VEC_FOR (range, copy->ranges)
			*VEC_PUSH(function->code) =
				(struct ranked_code){range->start, range->end,
						     (uint32_t)(copy - search->copies.items) + 1};
	}
	VEC_FOR (instance, search->instances)
		add_own_code(search, listed_function(search, listed, instance->span),
			     instance->start);
	VEC_FOR (symbol, *search->symbols) {
		char *whole CLEANUP(free) =
			strstr(symbol->raw, PART_MARK) ? whole_of_part(search, symbol) : NULL;

		if (whole)
			add_own_code(search,
				     listed_function(
					     search, listed,
					     name_table_find(&search->spans,
							     span_timing(search, whole) ?: whole)),
				     symbol->start);
	}
}

static void list_doubtful(struct search *search)
{
	struct int_map listed CLEANUP_IN_PLACE(int_map_free) = {0};
	struct function_request *request = search->request;

	for (uint32_t number = 0; number < search->inlined_spans.count; number++) {
		const struct inlined_span *span = &search->inlined_spans.items[number];

		if (!span->has_code ||
		    !(request->sampled == SAMPLES_ANY_FUNCTION || (span->doubt && span->is_named)))
			continue;
		*VEC_ADD(request->doubtful) = (struct doubtful_function){
			copy_string(name_text(&search->spans, number)), span->doubt,
			.file_id = code_file_id(search->file->binary->file)};
		*int_map_place(&listed, number) = request->doubtful.count;
	}
	if (listed.count > 0)
		add_code(search, &listed);
}

static void list_origins(struct search *search)
{
	size_t *counts CLEANUP(free) = allocate(search->origins.count + 1, sizeof(size_t));

	VEC_FOR (copy, search->copies)
		counts[copy->origin]++;
	for (size_t i = 0; i < search->origins.count; i++) {
		const struct inlined_origin *origin = &search->origins.items[i];

		if (counts[i] > 0)
			*VEC_ADD(search->request->inlined) = (struct listed_origin){
				search->file, copy_string(name_text(&search->spans, origin->span)),
				search->inlined_spans.items[origin->span].doubt, counts[i],
				origin->call};
	}
}

/* What --cargo has left inlined is the standard library's, or C. */
static const char *advice_on_inlining(const struct search *search)
{
	return search->request->is_built_for_it ? "--cargo cannot prevent that here"
						: "#[inline(never)] or --cargo prevents that";
}

void report_uncounted_copies(struct search *search, struct span_set *spans)
{
	size_t left_count = 0;

	list_doubtful(search);
	if (search->request->is_only_listed)
		list_origins(search);
	for (uint32_t number = 0; number < search->inlined_spans.count; number++) {
		const struct inlined_span *span = &search->inlined_spans.items[number];
		const char *name = name_text(&search->spans, number);
		char *id CLEANUP(free) = format_string(FUNCTION_PROVIDER ":%s", name);
		uint32_t timed = name_table_find(&spans->ids, id);

		if (!span->has_code || !span->doubt)
			continue;
		if (timed != NO_NAME)
			spans->spans.items[timed].has_uncounted_copies = true;
		if (is_left_to_samples(search, span))
			continue;
		left_count += timed == NO_NAME && !span->is_named;
		if (search->messages && timed != NO_NAME)
			warn_user(
				search->messages,
				"%s was also inlined in places, and those calls are not counted, since %s; %s",
				name, span->doubt, advice_on_inlining(search));
		else if (search->messages && !span->is_named)
			explain(search->messages, "%s was inlined, and is left out: %s", name,
				span->doubt);
	}
	if (left_count > 0 && search->messages)
		warn_user(
			search->messages,
			"%zu inlined function%s of %s %s left out, since a count would be doubtful; -v says which%s",
			left_count, left_count == 1 ? "" : "s", search->path,
			left_count == 1 ? "is" : "are",
			search->request->is_built_for_it ? ""
							 : ", and --cargo counts them exactly");
}

static void warn_of_inlined_points(const struct search *search)
{
	for (size_t i = 0; i < search->request->patterns.count; i++) {
		const struct pattern_findings *findings = &search->request->findings.items[i];

		if (findings->use.kind == USE_AS_POINT && findings->is_inlined &&
		    findings->is_timed && is_searched(search, i))
			warn_user(
				search->messages,
				"%s was also inlined in places, and those calls start or end no span; %s",
				search->request->patterns.items[i].text,
				advice_on_inlining(search));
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
	warn_of_inlined_points(search);
	if (info->units.count == 0)
		find_lost_bodies(search);
	if (info->obstacle && search->instances.count > 0)
		warn_user(
			search->messages,
			"calls that were inlined may be missed with no warning: the debug information of %s cannot be used, as %s",
			search->path, info->obstacle);
}
