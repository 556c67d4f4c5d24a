#include "plan/unseen_calls.h"

#include <string.h>

#include "code/exits.h"
#include "elf/demangle.h"
#include "plan/async_functions.h"
#include "plan/span_code.h"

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

static void add_doubtful(struct search *search, uint32_t number)
{
	struct doubtful_function *function = VEC_ADD(search->request->doubtful);

	*function = (struct doubtful_function){copy_string(name_text(&search->spans, number)),
					       search->inlined_spans.items[number].doubt,
					       .file_id = code_file_id(search->file->binary->file)};
	VEC_FOR (copy, search->copies)
		VEC_FOR (range, copy->ranges)
			if (search->origins.items[copy->origin].span == number)
				*VEC_ADD(function->copies) =
					(struct code_part){range->start, range->end};
}

void report_uncounted_copies(struct search *search, struct span_set *spans)
{
	size_t left_count = 0;

	for (uint32_t number = 0; number < search->inlined_spans.count; number++) {
		const struct inlined_span *span = &search->inlined_spans.items[number];
		const char *name = name_text(&search->spans, number);
		char *id CLEANUP(free) = format_string(FUNCTION_PROVIDER ":%s", name);
		uint32_t timed = name_table_find(&spans->ids, id);

		if (!span->has_code || !span->doubt)
			continue;
		if (span->is_named)
			add_doubtful(search, number);
		if (timed != NO_NAME)
			spans->spans.items[timed].has_uncounted_copies = true;
		left_count += timed == NO_NAME && !span->is_named;
		if (search->messages && timed != NO_NAME)
			warn_user(
				search->messages,
				"%s was also inlined in places, and those calls are not counted, since %s; #[inline(never)] or --cargo prevents that",
				name, span->doubt);
		else if (search->messages && !span->is_named)
			explain(search->messages, "%s was inlined, and is left out: %s", name,
				span->doubt);
	}
	if (left_count > 0 && search->messages)
		warn_user(
			search->messages,
			"%zu inlined function%s of %s %s left out, since a count would be doubtful; -v says which, and --cargo counts them exactly",
			left_count, left_count == 1 ? "" : "s", search->path,
			left_count == 1 ? "is" : "are");
}

static void warn_of_inlined_points(const struct search *search)
{
	for (size_t i = 0; i < search->request->patterns.count; i++) {
		const struct pattern_findings *findings = &search->request->findings.items[i];

		if (findings->use.kind == USE_AS_POINT && findings->is_inlined &&
		    findings->is_timed && is_searched(search, i))
			warn_user(
				search->messages,
				"%s was also inlined in places, and those calls start or end no span; #[inline(never)] or --cargo prevents that",
				search->request->patterns.items[i].text);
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
