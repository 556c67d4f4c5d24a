#include "plan/functions.h"

#include <string.h>

#include "code/code_names.h"
#include "code/system_calls.h"
#include "elf/demangle.h"
#include "plan/async_functions.h"
#include "plan/function_hooks.h"
#include "plan/function_names.h"
#include "plan/function_points.h"
#include "plan/import_hooks.h"
#include "plan/inlined_calls.h"
#include "plan/unseen_calls.h"

static char *instance_of(struct namesakes *namesakes, struct symbol *symbol)
{
	return instance_name(symbol, *legacy_hash(symbol->raw)
					     ? symbol_name(symbol)
					     : namesakes_of_symbol(namesakes, symbol));
}

char *instance_at(struct hooked_file *file, uint64_t start)
{
	struct symbol *symbol = symbol_table_find(file_symbols(file), start);

	return symbol && symbol->start == start
		       ? instance_of(binary_namesakes(file->binary), symbol)
		       : unnamed_code(file->binary->path, start);
}

static void report_refusal(const struct search *search, struct instance instance,
			   const char *obstacle)
{
	const char *span = name_text(&search->spans, instance.span);
	char *id CLEANUP(free) = format_string(FUNCTION_PROVIDER ":%s", span);

	if (search->request->is_only_listed)
		*VEC_ADD(search->request->refused) = (struct refused_function){
			copy_string(search->path), copy_string(span), instance.start, obstacle};
	report_gap(search->messages, (struct gap_place){.path = search->path, .span = id},
		   "%s is not timed: %s", instance.symbol ? symbol_name(instance.symbol) : span,
		   obstacle);
}

/* With cgo, the rest of the file is C. */
static struct code_part find_go_code(const struct elf_file *file)
{
	struct code_part part = {0};

	if (elf_has_go_code(file) && !(elf_unique_symbol(file, "runtime.text", &part.start) &&
				       elf_unique_symbol(file, "runtime.etext", &part.end)))
		return (struct code_part){0, UINT64_MAX};
	return part;
}

/* An indirect function has all the versions among which it picks at start-up as its instances. */
static const char *add_function(struct search *search, struct instance instance)
{
	const struct symbol *symbol = instance.symbol;
	const char *obstacle = NULL;
	address_list versions = {0};

	if (part_holds(search->go_code, instance.start))
		obstacle =
			"it is Go code, whose stacks move, and whose calls go from thread to thread";
	else if (!symbol || !symbol->is_indirect)
		*VEC_PUSH(search->instances) = instance;
	else if (goes_to_vdso(symbol->raw))
		obstacle =
			"its calls go straight to the kernel's vDSO, which cannot be patched or probed";
	else
		obstacle = find_indirect_versions(file_map(search->file), symbol->start, &versions);
	if (obstacle)
		report_refusal(search, instance, obstacle);
	VEC_FOR (version, versions) {
		instance.start = *version;
		*VEC_PUSH(search->instances) = instance;
	}
	VEC_FREE(versions);
	return obstacle;
}

static void note_match(struct search *search, size_t pattern, size_t first_instance,
		       const char *obstacle)
{
	struct pattern_findings *findings = &search->request->findings.items[pattern];

	findings->is_in_executable |= search->is_executable;
	findings->obstacle = obstacle ?: findings->obstacle;
	for (size_t i = first_instance; i < search->instances.count; i++) {
		*VEC_PUSH(search->matches) = (struct pattern_match){(uint32_t)pattern, (uint32_t)i};
		search->instances.items[i].is_timed |= findings->use.kind == USE_TIMED;
	}
}

bool is_searched(const struct search *search, size_t pattern)
{
	const struct pattern_findings *findings = &search->request->findings.items[pattern];

	return !findings->is_resting && findings->use.kind != USE_IMPORTED &&
	       (search->is_executable || !findings->is_in_executable);
}

const char *span_timing(const struct search *search, const char *function)
{
	uint64_t number = int_map_get(&search->timed, name_hash(function));

	return number ? name_text(&search->spans, (uint32_t)number - 1) : NULL;
}

static void prefer_literal_names(const struct search *search)
{
	VEC_FOR (pattern, search->request->patterns) {
		/* No function has such a name. */
		if (pattern->kind == PATTERN_NAME || *pattern->text == '^' ||
		    *pattern->text == '*' || text_ends_with(pattern->text, "::*"))
			continue;
		VEC_FOR (symbol, *search->symbols) {
			const char *name = symbol_name(symbol);
			char *plain CLEANUP(free) = plain_name(name);
			char *brief CLEANUP(free) = short_name(name);

			pattern->is_literal |= strcmp(pattern->text, name) == 0 ||
					       strcmp(pattern->text, plain) == 0 ||
					       strcmp(pattern->text, brief) == 0 ||
					       is_spelt_as(symbol, pattern->text);
		}
	}
}

bool is_asked_for_by_name(const struct search *search, const char *name)
{
	VEC_FOR (pattern, search->request->patterns)
		if (is_name(pattern) && pattern_accepts(pattern, name))
			return true;
	return false;
}

/* A new string; NULL if it is never timed. The body of an `async fn` takes that one's place. */
static char *name_to_match(const struct search *search, struct symbol *symbol)
{
	if (is_cold_part(symbol->raw) || is_boilerplate(symbol))
		return NULL;

	const char *name = symbol_name(symbol);
	char *plain CLEANUP(free) = search->async_functions.texts.count ? plain_name(name) : NULL;

	if (int_map_get(&search->async_bodies, symbol->start))
		return closure_owner(name);
	return plain && name_table_find(&search->async_functions, plain) != NO_NAME
		       ? NULL
		       : copy_string(name);
}

char *span_of_symbol(struct search *search, const struct name_pattern *pattern,
		     struct symbol *symbol, const char *name)
{
	char *plain CLEANUP(free) = pattern->kind == PATTERN_NAME ? plain_name(name) : NULL;

	if (plain && strcmp(plain, pattern->text) == 0 && mangling_of(symbol->raw) != NOT_MANGLED &&
	    !namesakes_share_plain_name(search->namesakes, symbol))
		return TAKE(plain);
	return int_map_get(&search->async_bodies, symbol->start)
		       ? short_name(name)
		       : namesakes_of_instances(search->namesakes, symbol);
}

/* Whether the text is its name with a place, as in "compare@sort.c". */
static bool is_placed_as(struct search *search, struct symbol *symbol, const char *text)
{
	const char *place = strchr(text, '@');
	char *unplaced CLEANUP(free) = place ? copy_bytes(text, (size_t)(place - text)) : NULL;
	char *span CLEANUP(free) = place && name_stem(symbol_name(symbol)) == name_stem(unplaced)
					   ? namesakes_of_instances(search->namesakes, symbol)
					   : NULL;

	return span && (strcmp(span, text) == 0 ||
			strcmp(namesakes_of_symbol(search->namesakes, symbol), text) == 0);
}

/* A new string: the span's name if the pattern matches, or NULL. */
static char *match(struct search *search, struct name_pattern *pattern, struct symbol *symbol,
		   const char *name)
{
	if (pattern_try(pattern, name))
		return span_of_symbol(search, pattern, symbol, name);
	if (!is_spelt_as(symbol, pattern->text) && !is_placed_as(search, symbol, pattern->text))
		return NULL;
	pattern->has_matched = true;
	/* An overload or a version that is asked for alone has a span of its own. */
	return strpbrk(pattern->text, "(@") ? text_valid(pattern->text, strlen(pattern->text))
					    : span_of_symbol(search, pattern, symbol, name);
}

static void warn_of_twins(const struct search *search, struct symbol *first, struct symbol *end,
			  const char *span, struct symbol *chosen)
{
	char *own CLEANUP(free) = plain_name(symbol_name(chosen));

	for (struct symbol *symbol = first; search->messages && symbol < end; symbol++) {
		char *plain CLEANUP(free) = plain_name(symbol_name(symbol));

		if (is_alias(plain, own))
			continue;
		warn_user(
			search->messages,
			"%s shares its code with %s%s, whose calls are counted as its own; the compiler or linker folded them (--icf=none and -Zmerge-functions=disabled prevent that)",
			span, plain, end - first > 2 ? " and others" : "");
		return;
	}
}

/* Of several names for one address, the first that matches is used. */
static void try_symbols(struct search *search, struct symbol *first, struct symbol *end)
{
	struct function_request *request = search->request;
	size_t first_instance = search->instances.count;
	const char *obstacle = NULL;
	bool is_added = false;

	for (struct symbol *symbol = first; symbol < end; symbol++) {
		char *name CLEANUP(free) = name_to_match(search, symbol);

		for (size_t i = 0; name && i < request->patterns.count; i++) {
			char *span CLEANUP(free) =
				is_searched(search, i)
					? match(search, &request->patterns.items[i], symbol, name)
					: NULL;

			if (!span)
				continue;
			if (!TAKE_LEAVING(is_added, true) &&
			    !(obstacle = add_function(
				      search, (struct instance){symbol->start, symbol,
								.span = name_table_add(
									&search->spans, span)})) &&
			    end - first > 1 && !symbol->is_indirect)
				warn_of_twins(search, first, end, span, symbol);
			note_match(search, i, first_instance, obstacle);
		}
	}
}

static void add_unnamed(struct search *search, size_t pattern, uint64_t start)
{
	char *name CLEANUP(free) = unnamed_code(search->path, start);
	size_t first = search->instances.count;

	search->request->patterns.items[pattern].has_matched = true;
	note_match(search, pattern, first,
		   add_function(search,
				(struct instance){start, NULL,
						  .span = name_table_add(&search->spans, name)}));
}

/* FILE+0xADDRESS, as `sample` names a function with no symbol. */
static void try_address(struct search *search, size_t pattern)
{
	const char *text = search->request->patterns.items[pattern].text;
	const char *plus = strrchr(text, '+');
	uint64_t start = plus && text_after(plus, "+0x") ? strtoull(plus + 1, NULL, 16) : 0;
	char *name CLEANUP(free) = start ? unnamed_code(search->path, start) : NULL;

	if (!name || strcmp(name, text) != 0)
		return;
	if (may_be_function(search->file, start))
		add_unnamed(search, pattern, start);
	else
		search->request->findings.items[pattern].obstacle =
			"no symbol and no entry of the unwind table tells of a function that begins there";
}

static bool is_for_everything(const struct search *search, size_t pattern)
{
	const char *text = search->request->patterns.items[pattern].text;

	return is_searched(search, pattern) &&
	       search->request->findings.items[pattern].use.kind == USE_TIMED &&
	       (strcmp(text, "*") == 0 || strcmp(text, ".*") == 0);
}

/* "Everything" in a stripped executable is its own functions, and never those of its libraries. */
static void try_unnamed(struct search *search, size_t pattern, bool is_program)
{
	address_list starts = {0};

	search->request->findings.items[pattern].is_in_executable = true;
	if (is_program)
		find_unnamed_functions(search->file, &starts);
	VEC_FOR (start, starts)
		add_unnamed(search, pattern, *start);
	VEC_FREE(starts);
}

static struct hook_group *group_of(const struct search *search, const struct instance *instance)
{
	return &search->file->groups
			.items[function_group(search->file, ACTION_TIME, instance->start)];
}

static void note_timed(struct search *search, const struct instance *instance)
{
	char *function CLEANUP(free) = namesakes_of_instances(search->namesakes, instance->symbol);

	*int_map_place(&search->timed, name_hash(function)) = instance->span + 1;
	instance->symbol->is_sought = true;
	*int_map_place(&search->timed_stems, name_stem(symbol_name(instance->symbol))) = true;
}

static int compare_by_span(const void *left, const void *right, void *names)
{
	const struct instance *a = left;
	const struct instance *b = right;

	return a->span == b->span ? COMPARE(a->start, b->start)
				  : strcmp(name_text(names, a->span), name_text(names, b->span));
}

static void time_instances(struct search *search, struct span_set *spans)
{
	struct function_request *request = search->request;
	address_list starts = {0};

	VEC_FOR (instance, search->instances)
		if (instance->is_timed)
			*VEC_PUSH(starts) = instance->start;
	hook_functions(search->file, ACTION_TIME, &starts);
	VEC_FREE(starts);
	VEC_FOR (match, search->matches) {
		const struct instance *instance = &search->instances.items[match->instance];
		struct function_use use = request->findings.items[match->pattern].use;
		const char *obstacle =
			use.kind == USE_TIMED
				? group_of(search, instance)->obstacle
				: hook_function_point(search->file, instance->start,
						      span_set_add_mixed_pair(spans), use);

		if (obstacle && use.kind != USE_TIMED)
			report_refusal(search, *instance, obstacle);
		request->findings.items[match->pattern].is_timed |= !obstacle;
		request->findings.items[match->pattern].obstacle = obstacle;
	}
	if (search->instances.count > 0)
		qsort_r(search->instances.items, search->instances.count, sizeof(struct instance),
			compare_by_span, &search->spans);
	VEC_FOR (instance, search->instances) {
		if (!instance->is_timed)
			continue;

		struct hook_group *group = group_of(search, instance);
		const char *span = name_text(&search->spans, instance->span);

		if (group->obstacle)
			report_refusal(search, *instance, group->obstacle);
		else if (instance->symbol &&
			 search->namesakes->info.units.count + !!search->messages > 0)
			note_timed(search, instance);
		if (group->obstacle || group->id != NO_SPAN)
			continue;
		group->id = span_set_add_function(
			spans, span, int_map_get(&search->polled_closures, instance->start));

		char *label CLEANUP(free) =
			!request->wants_symbols ? NULL
			: instance->symbol	? instance_of(search->namesakes, instance->symbol)
						: copy_string(span);

		group->symbol = label ? name_table_add(&request->symbols, label) : 0;
	}
}

static bool wants_file(const struct search *search)
{
	for (size_t i = 0; i < search->request->patterns.count; i++)
		if (is_searched(search, i))
			return true;
	return false;
}

static void try_all_symbols(struct search *search)
{
	const symbol_table *symbols = search->symbols;

	prefer_literal_names(search);
	/* A program's calls of the C library are real ones, whatever that does within itself. */
	if (!is_c_library(search->path) && !text_after(path_basename(search->path), "ld-linux"))
		find_inlined_functions(search);
	if (search->file->binary->is_rust)
		find_async_bodies(search);
	tell_of_polls(search);
	for (size_t first = 0, end = 0; first < symbols->count; first = end) {
		while (end < symbols->count &&
		       symbols->items[end].start == symbols->items[first].start)
			end++;
		try_symbols(search, symbols->items + first, symbols->items + end);
	}
}

void hook_named_functions(struct span_set *spans, struct hooked_file *file, bool is_program,
			  struct messages *messages)
{
	struct function_request *request = &spans->request->functions;
	struct search search = {request, messages, file, file->binary->path,
				.is_executable = elf_is_executable(file->binary->file)};

	for (size_t i = 0; i < request->patterns.count; i++)
		if (!request->findings.items[i].is_resting)
			try_address(&search, i);
	if (search.is_executable && is_program)
		hook_imports_of(spans, file, messages);
	if (!wants_file(&search) && search.instances.count == 0)
		return;
	search.symbols = file_symbols(file);
	if (!file->is_read)
		return;
	search.namesakes = binary_namesakes(file->binary);
	search.namesakes->has_values |=
		request->is_only_listed ||
		(spans->request->query && (query_has_names(spans->request->query) ||
					   spans->request->query->settings.tracks_calls ||
					   spans->request->query->settings.records_values));
	search.go_code = find_go_code(file->binary->file);
	try_all_symbols(&search);
	for (size_t i = 0; i < request->patterns.count; i++) {
		if (!is_for_everything(&search, i))
			continue;
		if (search.is_executable && is_stripped(file))
			try_unnamed(&search, i, is_program);
		file->is_all_timed = !is_stripped(file) || (search.is_executable && is_program);
	}
	time_instances(&search, spans);
	hook_inlined_functions(&search, spans);
	if (messages && (search.is_executable || search.instances.count > 0))
		warn_of_unseen_calls(&search);
	inlined_functions_free(&search);
	int_map_free(&search.polled_closures);
	VEC_FREE(search.instances);
	VEC_FREE(search.matches);
	name_table_free(&search.spans);
	int_map_free(&search.timed);
	int_map_free(&search.timed_stems);
	name_table_free(&search.async_functions);
	int_map_free(&search.async_bodies);
	if (file->is_all_timed && file->jumps.count > 0)
		hook_pointer_callees(file);
}
