#include "plan/span_set.h"

#include <fnmatch.h>
#include <string.h>

#include "base/text.h"
#include "plan/system_call_spans.h"

/* Where one name has pairs of several families, the first of them makes the span. */
static const struct family {
	const char *start;
	const char *ends[4];
	/* Each end is one outcome, so a span that lacked one would miss those calls. */
	bool needs_all_ends;
} families[] = {
	{"__start", {"__end", "__done", "__stop"}, false},
	{"__begin", {"__end"}, false},
	{"__entry", {"__return", "__exit"}, false},
	{"_start", {"_end", "_done", "_stop"}, false},
	{"_begin", {"_end"}, false},
	{"_entry", {"_return", "_exit"}, false},
	/* DTrace's spelling of two underscores, which the usdt crate writes. */
	{"-start", {"-end", "-done", "-stop"}, false},
	{"-begin", {"-end"}, false},
	{"-entry", {"-return", "-exit"}, false},
	{"__start", {"__commit", "__abort"}, true},
};

#define OTHER_NAMES "(other)"

/* A span that the catalogue could give. That of `tracing` has no family. */
struct pair {
	const char *provider;
	char *name;
	const struct family *family;
};

typedef VEC(struct pair) pair_list;

bool span_request_is_set(const struct span_request *request)
{
	return span_request_has_probes(request) || request->functions.patterns.count > 0;
}

bool span_request_has_probes(const struct span_request *request)
{
	return request->patterns.count > 0 || request->start_probe;
}

static bool is_for_system_calls(const char *pattern)
{
	return text_after(pattern, SYSTEM_CALL_PROVIDER ":");
}

bool span_request_has_system_calls(const struct span_request *request)
{
	VEC_FOR (pattern, request->patterns)
		if (is_for_system_calls(*pattern))
			return true;
	return false;
}

struct span_set *span_set_new(struct span_request *request)
{
	struct span_set *set = NEW(struct span_set);

	set->request = request;
	set->limit = MAX_SPANS;
	set->was_found = allocate(request->patterns.count + 1, sizeof(bool));
	return set;
}

static void probe_free(struct span_probe *probe)
{
	free(probe->provider);
	free(probe->name);
}

void span_set_free(struct span_set *set)
{
	VEC_FOR (span, set->spans) {
		VEC_FOR (probe, span->probes)
			probe_free(probe);
		VEC_FREE(span->probes);
		VEC_FREE(span->code);
	}
	VEC_FOR (probe, set->catalogue)
		probe_free(probe);
	VEC_FREE(set->spans);
	VEC_FREE(set->catalogue);
	tracing_spans_free(&set->tracing_catalogue);
	name_table_free(&set->places);
	name_table_free(&set->ids);
	hook_table_free(&set->hooks);
	int_map_free(&set->system_call_classes);
	notation_table_free(&set->notations);
	free(set->was_found);
	free(set);
}

static int compare_names(const char *provider, const char *name, const char *other_provider,
			 const char *other_name)
{
	int order = strcmp(provider, other_provider);

	return order ? order : strcmp(name, other_name);
}

static bool find_probe(const struct span_set *set, const char *provider, const char *name,
		       size_t *at)
{
	*at = VEC_LOWER_BOUND(probe, set->catalogue,
			      compare_names(probe->provider, probe->name, provider, name) < 0);
	return *at < set->catalogue.count &&
	       compare_names(set->catalogue.items[*at].provider, set->catalogue.items[*at].name,
			     provider, name) == 0;
}

void span_set_catalogue_probes(struct span_set *set, const struct site_list *list)
{
	size_t at;

	VEC_FOR (site, list->sites) {
		if (is_of_layer(site))
			continue;
		if (!find_probe(set, site->provider, site->name, &at))
			*VEC_INSERT(set->catalogue, at) = (struct span_probe){
				.provider = copy_string(site->provider),
				.name = copy_string(site->name),
			};
		set->catalogue.items[at].starts_future |=
			strchr(site->hidden, HIDDEN_MARK_OF_FUTURE) != NULL;
	}
}

void span_set_catalogue(struct span_set *set, const struct binary *binary)
{
	span_set_catalogue_probes(set, &binary->list);
	find_tracing_spans(binary, &set->tracing_catalogue);
	set->has_layer |= has_layer(binary);
	set->has_reporting_layer |= has_reporting_layer(binary);
	set->has_level_reports |= has_level_reports(binary);
	set->has_layer_with_thread |= has_layer(binary) && !has_reporting_layer(binary);
	set->has_rust |= binary->is_rust && binary->list.sites.count > 0;
}

bool pattern_matches(const char *pattern, const char *provider, const char *name)
{
	const char *colon = strchr(pattern, ':');
	char *wanted CLEANUP(free) =
		colon ? copy_bytes(pattern, (size_t)(colon - pattern)) : copy_string("*");

	return fnmatch(wanted, provider, 0) == 0 &&
	       fnmatch(colon ? colon + 1 : pattern, name, 0) == 0;
}

/* A new string, or NULL. `a__end` is `a` and two underscores, never `a_` and one. */
static char *without_suffix(const char *name, const char *suffix)
{
	if (!text_ends_with(name, suffix) || strlen(name) == strlen(suffix))
		return NULL;

	size_t length = strlen(name) - strlen(suffix);

	return *suffix == '_' && suffix[1] != '_' && name[length - 1] == '_'
		       ? NULL
		       : copy_bytes(name, length);
}

static bool has_end(const struct span_set *set, const struct pair *pair)
{
	bool has_any = false;
	size_t at;

	for (const char *const *suffix = pair->family->ends; *suffix; suffix++) {
		char *end CLEANUP(free) = format_string("%s%s", pair->name, *suffix);

		if (find_probe(set, pair->provider, end, &at))
			has_any = true;
		else if (pair->family->needs_all_ends)
			return false;
	}
	return has_any;
}

static int compare_pairs(const void *left, const void *right)
{
	const struct pair *a = left;
	const struct pair *b = right;
	int order = strcmp(a->provider, b->provider);

	if (order == 0)
		order = strverscmp(a->name, b->name);
	return order ? order : COMPARE(a->family, b->family);
}

static void pair_list_free(pair_list *pairs)
{
	VEC_FOR (pair, *pairs)
		free(pair->name);
	VEC_FREE(*pairs);
}

static void find_pairs(const struct span_set *set, pair_list *pairs)
{
	VEC_FOR (probe, set->catalogue) {
		for (size_t i = 0; i < COUNT_OF(families); i++) {
			char *name CLEANUP(free) = without_suffix(probe->name, families[i].start);
			struct pair pair = {probe->provider, name, &families[i]};

			if (name && has_end(set, &pair)) {
				pair.name = TAKE(name);
				*VEC_ADD(*pairs) = pair;
			}
		}
	}
	VEC_FOR (span, set->tracing_catalogue)
		if (span == set->tracing_catalogue.items || strcmp(span[-1].name, span->name) != 0)
			*VEC_ADD(*pairs) =
				(struct pair){TRACING_PROVIDER, copy_string(span->name), NULL};
	VEC_SORT(*pairs, compare_pairs);
}

/* NO_SPAN if the set is full. */
static uint32_t find_or_add_span(struct span_set *set, const char *provider, const char *name)
{
	char *raw CLEANUP(free) = format_string("%s:%s", provider, name);
	char *id CLEANUP(free) = text_valid(raw, strlen(raw));
	uint32_t index = set->spans.count < set->limit ? name_table_add(&set->ids, id)
						       : name_table_find(&set->ids, id);

	set->has_overflowed |= index == NO_NAME;
	if (index == set->spans.count)
		VEC_ADD(set->spans)->id = name_text(&set->ids, index);
	return index == NO_NAME ? NO_SPAN : index;
}

/* NULL if the set has the span already, or is full. */
static struct span *add_span(struct span_set *set, const char *provider, const char *name)
{
	size_t count = set->spans.count;

	find_or_add_span(set, provider, name);
	return set->spans.count > count ? VEC_LAST(set->spans) : NULL;
}

static void add_probe(struct span *span, const char *provider, const char *name, const char *suffix,
		      enum site_role role)
{
	*VEC_ADD(span->probes) = (struct span_probe){
		copy_string(provider), format_string("%s%s", name, suffix), role, false};
}

uint32_t span_set_add_function(struct span_set *set, const char *name, bool is_poll)
{
	size_t count = set->spans.count;
	uint32_t index = find_or_add_span(set, FUNCTION_PROVIDER, name);

	if (set->spans.count > count) {
		set->spans.items[index].is_function = true;
		set->spans.items[index].is_polled = is_poll;
	}
	return index;
}

uint32_t span_set_add_system_call(struct span_set *set, const char *name)
{
	uint32_t index = find_or_add_span(set, SYSTEM_CALL_PROVIDER, name);

	if (index != NO_SPAN)
		set->spans.items[index].is_system_call = true;
	return index;
}

static const char *without_provider(const char *pattern)
{
	return strchr(pattern, ':') ? strchr(pattern, ':') + 1 : pattern;
}

uint32_t span_set_add_mixed_pair(struct span_set *set)
{
	const struct span_request *request = set->request;
	char *name CLEANUP(free) = format_string("%s..%s", without_provider(request->start_probe),
						 without_provider(request->end_probe));
	uint32_t index = find_or_add_span(set, FUNCTION_PROVIDER, name);

	if (index != NO_SPAN)
		set->spans.items[index].pairs_any_probes =
			set->spans.items[index].may_outlast_function = true;
	return index;
}

static void add_poll_probes(struct span *span, const char *provider, const char *name)
{
	span->is_polled = true;
	add_probe(span, provider, name, "__polled", ROLE_POLLED);
	add_probe(span, provider, name, "__poll", ROLE_POLL);
}

static void add_probes_of_pair(const struct span_set *set, struct span *span,
			       const struct pair *pair)
{
	char *start CLEANUP(free) = format_string("%s%s", pair->name, pair->family->start);
	size_t at;

	for (const char *const *suffix = pair->family->ends; *suffix; suffix++)
		add_probe(span, pair->provider, pair->name, *suffix, ROLE_END);
	if (find_probe(set, pair->provider, start, &at) && set->catalogue.items[at].starts_future)
		add_poll_probes(span, pair->provider, pair->name);
	add_probe(span, pair->provider, pair->name, pair->family->start, ROLE_START);
}

static void add_layer_span(struct span_set *set)
{
	struct span *span = add_span(set, TRACING_PROVIDER, OTHER_NAMES);

	if (!span)
		return;
	set->layer_span = (uint32_t)set->spans.count;
	add_probe(span, LAYER_PROVIDER, LAYER_SPAN, "__end", ROLE_END);
	add_poll_probes(span, LAYER_PROVIDER, LAYER_SPAN);
	add_probe(span, LAYER_PROVIDER, LAYER_SPAN, "__label", ROLE_LABEL);
	add_probe(span, LAYER_PROVIDER, LAYER_SPAN, "__start", ROLE_START);
}

/* A set that is full goes without it, and is not refused for that. */
static void add_layer_report(struct span_set *set, const char *name, enum layer_report report)
{
	struct span *span =
		set->spans.count < set->limit ? add_span(set, LAYER_PROVIDER, name) : NULL;

	if (span) {
		span->report = report;
		add_probe(span, LAYER_PROVIDER, name, "", ROLE_END);
	}
}

static bool select_pairs(struct span_set *set, const pair_list *pairs, const char *pattern)
{
	bool was_found = false;

	VEC_FOR (pair, *pairs) {
		if (set->has_overflowed || !pattern_matches(pattern, pair->provider, pair->name))
			continue;

		struct span *span = add_span(set, pair->provider, pair->name);

		was_found = true;
		if (span && pair->family) {
			add_probes_of_pair(set, span, pair);
		} else if (span) {
			span->is_named = span->is_polled = true;
			set->has_overflowed |= ++set->named_count > MAX_NAMED_SPANS;
		}
	}
	if (!set->has_layer || !pattern_matches(pattern, TRACING_PROVIDER, OTHER_NAMES))
		return was_found;
	return set->wants_other_names = true;
}

static bool select_instants(struct span_set *set, const char *pattern)
{
	bool was_found = false;

	/* "Everything" must not come to mean the lone probes of system libraries. */
	if (!pattern[strspn(pattern, "*:")])
		return false;
	VEC_FOR (probe, set->catalogue) {
		if (set->has_overflowed || !pattern_matches(pattern, probe->provider, probe->name))
			continue;

		struct span *span = add_span(set, probe->provider, probe->name);

		was_found = true;
		if (span) {
			span->is_instant = true;
			add_probe(span, probe->provider, probe->name, "", ROLE_INSTANT);
		}
	}
	return was_found;
}

static bool is_named_end(const struct span_set *set, const struct span_probe *start,
			 const struct span_probe *probe)
{
	return probe != start &&
	       pattern_matches(set->request->end_probe, probe->provider, probe->name);
}

/* Prefers a probe of the start's own provider. */
static const struct span_probe *find_named_end(const struct span_set *set,
					       const struct span_probe *start)
{
	const struct span_probe *found = NULL;

	VEC_FOR (probe, set->catalogue)
		if (is_named_end(set, start, probe) &&
		    (!found || strcmp(probe->provider, start->provider) == 0))
			found = probe;
	return found;
}

/* A glob may match several ends of that provider. Any of them then ends the span. */
static void add_named_pair(struct span_set *set, const struct span_probe *start,
			   const struct span_probe *end)
{
	const char *pattern = set->request->end_probe;
	const char *glob = without_provider(pattern);
	VEC(const char *) ends CLEANUP_VEC = {0};

	VEC_FOR (probe, set->catalogue)
		if (is_named_end(set, start, probe) && strcmp(probe->provider, end->provider) == 0)
			*VEC_ADD(ends) = probe->name;

	char *name CLEANUP(free) =
		format_string("%s..%s", start->name, ends.count > 1 ? glob : end->name);
	struct span *span = add_span(set, start->provider, name);

	if (span) {
		span->pairs_any_probes = true;
		VEC_FOR (end_name, ends)
			add_probe(span, end->provider, *end_name, "", ROLE_END);
		add_probe(span, start->provider, start->name, "", ROLE_START);
	}
}

/* The functions get their hooks with those of -f. Returns whether the side that is a probe has any.
 */
static bool select_mixed_pair(struct span_set *set, const char *pattern, enum site_role role)
{
	uint32_t index = span_set_add_mixed_pair(set);
	struct span *span = index == NO_SPAN ? NULL : &set->spans.items[index];

	if (!span || names_function_point(pattern))
		return true;
	VEC_FOR (probe, span->probes)
		probe_free(probe);
	span->probes.count = 0;
	VEC_FOR (probe, set->catalogue)
		if (pattern_matches(pattern, probe->provider, probe->name))
			add_probe(span, probe->provider, probe->name, "", role);
	return span->probes.count > 0;
}

static bool select_named_pair(struct span_set *set)
{
	bool was_found = false;

	if (names_function_point(set->request->start_probe))
		return select_mixed_pair(set, set->request->end_probe, ROLE_END);
	if (names_function_point(set->request->end_probe))
		return select_mixed_pair(set, set->request->start_probe, ROLE_START);
	VEC_FOR (start, set->catalogue) {
		if (!pattern_matches(set->request->start_probe, start->provider, start->name))
			continue;

		const struct span_probe *end = find_named_end(set, start);

		if (end)
			add_named_pair(set, start, end);
		was_found |= end != NULL;
	}
	return was_found;
}

static bool has_provider(const struct span_set *set, const char *provider)
{
	VEC_FOR (probe, set->catalogue)
		if (strcmp(probe->provider, provider) == 0)
			return set->system_call_classes.count == 0;
	return false;
}

void span_set_select(struct span_set *set)
{
	const string_list *patterns = &set->request->patterns;
	pair_list pairs CLEANUP_IN_PLACE(pair_list_free) = {0};

	find_pairs(set, &pairs);
	for (size_t i = 0; i < patterns->count; i++)
		set->was_found[i] = select_pairs(set, &pairs, patterns->items[i]) ||
				    select_instants(set, patterns->items[i]) ||
				    (is_for_system_calls(patterns->items[i]) &&
				     !has_provider(set, SYSTEM_CALL_PROVIDER) &&
				     select_system_calls(set, patterns->items[i]));
	if (set->request->start_probe)
		set->was_found[patterns->count] = select_named_pair(set);
	if (set->named_count || set->wants_other_names)
		add_layer_span(set);
	if (set->layer_span && set->has_reporting_layer) {
		add_layer_report(set, LAYER_SEES_ALL, REPORT_SEES_ALL);
		add_layer_report(set, LAYER_FILTER_VARIES, REPORT_FILTER_VARIES);
	}
	for (enum level level = LEVEL_WARN;
	     set->layer_span && set->has_level_reports && level <= LEVEL_TRACE; level++)
		add_layer_report(set, level_probe_name(level),
				 REPORT_HAS_WARN + level - LEVEL_WARN);
}

bool span_set_follow_shedding(struct span_set *set)
{
	VEC_FOR (file, set->hooks.files) {
		for (uint32_t i = 0; i < (*file)->groups.count; i++) {
			const struct hook_group *group = &(*file)->groups.items[i];
			uint32_t span = span_of_group(group);

			if (span != NO_SPAN && group->is_removed != set->spans.items[span].is_shed)
				change_group(*file, i)->is_removed = set->spans.items[span].is_shed;
		}
	}
	return hook_table_publish(&set->hooks);
}

void span_set_publish_names(const struct span_set *set, struct span_names *names)
{
	for (size_t index = 0; set->layer_span && index < set->spans.count; index++) {
		const struct span *span = &set->spans.items[index];
		uint64_t hash = span->is_named ? tracing_name_hash(strchr(span->id, ':') + 1) : 0;
		uint64_t slot = span->is_named ? slot_of_name(names, hash) : NAME_SLOTS;

		if (slot < NAME_SLOTS)
			publish(&names->slots[slot], hash >> SPAN_BITS << SPAN_BITS | (index + 1));
	}
	if (set->wants_other_names)
		publish(&names->other_span, set->layer_span);
}

size_t span_with_probes(const struct span_set *set, size_t index)
{
	const struct span *span = &set->spans.items[index];

	for (size_t i = 0; span->is_system_call && i < MAX_SYSTEM_CALLS; i++)
		if (set->system_calls.entries[i].span == index + 1)
			return set->system_calls.entries[i].class;
	return (span->is_named || span->report) && set->layer_span ? set->layer_span - 1 : index;
}

bool span_is_listed(const struct span_set *set, size_t index)
{
	if (set->spans.items[index].is_system_call)
		return set->spans.items[index].is_listed_idle;
	if (index + 1 != set->layer_span)
		return !set->spans.items[index].report;
	VEC_FOR (span, set->spans)
		if (!span->report && span != &set->spans.items[index])
			return false;
	return true;
}

bool span_set_has_report(const struct span_set *set, enum layer_report report)
{
	for (size_t index = set->layer_span; index && index < set->spans.count; index++)
		if (set->spans.items[index].report == report)
			return set->spans.items[index].is_reported;
	return false;
}

bool span_set_has_level(const struct span_set *set, enum level level)
{
	bool is_known = level < LEVEL_WARN;

	for (; !is_known && level <= LEVEL_TRACE; level++)
		is_known = span_set_has_report(set, REPORT_HAS_WARN + level - LEVEL_WARN);
	return is_known;
}

size_t span_set_listed_count(const struct span_set *set)
{
	size_t count = 0;

	for (size_t index = 0; index < set->spans.count; index++)
		count += span_is_listed(set, index);
	return count;
}

/* Fails if `pattern` names a span of which `probe` is the only half. */
static int check_half(const struct span_set *set, const struct span_probe *probe,
		      const char *pattern, const char *place, struct error *err)
{
	for (const struct family *family = families; family < families + COUNT_OF(families);
	     family++) {
		for (int i = -1; i < 0 || (family->ends[i] && !family->needs_all_ends); i++) {
			bool is_start = i < 0;
			char *name CLEANUP(free) = without_suffix(
				probe->name, is_start ? family->start : family->ends[i]);

			if (!name || !pattern_matches(pattern, probe->provider, name))
				continue;
			fail(err, "cannot time \"%s\" in %s: %s:%s has no %s probe", pattern, place,
			     probe->provider, probe->name, is_start ? "end" : "start");
			return remedy(
				err,
				"add %s(%s, %s%s), pair it with another probe by --start and --end, or count it with -b %s",
				set->has_rust ? "probe!" : "PROBE", probe->provider, name,
				is_start ? family->ends[0] : family->start, probe->name);
		}
	}
	return 0;
}

static int fail_unknown_span(const struct span_set *set, const char *pattern, const char *place,
			     struct error *err)
{
	const char *colon = strchr(pattern, ':');
	struct suggestion suggestion = {.typed = pattern};
	pair_list pairs CLEANUP_IN_PLACE(pair_list_free) = {0};
	string_list names CLEANUP_IN_PLACE(string_list_free) = {0};

	VEC_FOR (probe, set->catalogue)
		if (check_half(set, probe, pattern, place, err) != 0)
			return -1;
	find_pairs(set, &pairs);
	VEC_FOR (pair, pairs) {
		char *name = format_string("%s%s%s", colon ? pair->provider : "", colon ? ":" : "",
					   pair->name);

		*VEC_ADD(names) = name;
		suggestion_offer(&suggestion, name);
		if (colon && strcmp(colon + 1, pair->name) == 0)
			suggestion = (struct suggestion){pattern, name, 0};
	}
	fail(err, "no span \"%s\" in %s: no such probe", pattern, place);
	if (text_after(pattern, TRACING_PROVIDER ":") && !set->has_layer)
		return remedy(
			err,
			"add .with(rust_perf_probe::layer()) to its subscriber, with the feature `tracing` of the crate rust-perf-probe");
	if (pairs.count == 0)
		return remedy(err, "no two of its probes pair; `rust_perf list %s` shows them",
			      place);
	if (!suggestion.nearest)
		return remedy(err, "`rust_perf list --spans %s` shows all %zu", place, pairs.count);
	return remedy(err, "did you mean \"%s\"? `rust_perf list --spans %s` shows all %zu",
		      suggestion.nearest, place, pairs.count);
}

static int check_probe_exists(const struct span_set *set, const char *pattern, const char *place,
			      struct error *err)
{
	const char *colon = strchr(pattern, ':');
	struct suggestion suggestion = {.typed = colon ? colon + 1 : pattern};

	if (names_function_point(pattern))
		return 0;
	VEC_FOR (probe, set->catalogue) {
		if (pattern_matches(pattern, probe->provider, probe->name))
			return 0;
		suggestion_offer(&suggestion, probe->name);
	}
	fail(err, "no such probe \"%s\" in %s", pattern, place);
	if (!suggestion.nearest)
		return remedy(err, "`rust_perf list %s` shows them all", place);
	return remedy(err, "did you mean \"%s\"? `rust_perf list %s` shows them all",
		      suggestion.nearest, place);
}

bool span_set_has_misspelt_call(const struct span_set *set)
{
	for (size_t i = 0; i < set->request->patterns.count; i++)
		if (!set->was_found[i] && is_for_system_calls(set->request->patterns.items[i]) &&
		    is_misspelt_system_call(set->request->patterns.items[i]))
			return true;
	return false;
}

int span_set_check(const struct span_set *set, const char *place, struct error *err)
{
	const struct span_request *request = set->request;

	if (set->has_overflowed)
		return fail_with(err,
				 "narrow -b or -f, and run several instances if you need them all",
				 "too many spans in %s: the limit is %zu", place,
				 set->named_count > MAX_NAMED_SPANS ? MAX_NAMED_SPANS : set->limit);
	for (size_t i = 0; i < request->patterns.count; i++)
		if (!set->was_found[i])
			return is_for_system_calls(request->patterns.items[i]) &&
					       !has_provider(set, SYSTEM_CALL_PROVIDER)
				       ? fail_unknown_system_call(request->patterns.items[i], err)
				       : fail_unknown_span(set, request->patterns.items[i], place,
							   err);
	if (!request->start_probe || set->was_found[request->patterns.count])
		return 0;
	if (check_probe_exists(set, request->start_probe, place, err) != 0 ||
	    check_probe_exists(set, request->end_probe, place, err) != 0)
		return -1;
	return fail_usage_with(err, "name two different probes",
			       "--start and --end name the same probe");
}

bool binary_has_pairs(const struct binary *binary)
{
	struct span_request nothing = {0};
	struct span_set *set CLEANUP(span_set_free) = span_set_new(&nothing);
	pair_list pairs CLEANUP_IN_PLACE(pair_list_free) = {0};

	span_set_catalogue(set, binary);
	find_pairs(set, &pairs);
	return pairs.count > 0;
}
