#include "plan/target_spans.h"

#include <string.h>

#include "plan/held_guards.h"
#include "plan/span_code.h"
#include "plan/start_places.h"
#include "process/follow.h"
#include "process/perf_map.h"

static void examine_new_spans(struct binary *binary, struct span_set *spans,
			      struct messages *messages)
{
	size_t first = binary->examined_spans;

	if (!binary->file || first == spans->spans.count ||
	    !binary_begin_reading(binary, binary->file->fd, -1))
		return;
	if (spans->request->minds_nesting)
		find_held_guards(binary, spans, first);
	find_span_code(binary, spans, first);
	place_starts(binary, spans, first, messages);
	binary->examined_spans = spans->spans.count;
	binary_end_reading(binary);
}

void target_update_spans(struct target *target, struct span_set *spans)
{
	bool has_news = false;

	VEC_FOR (entry, target->cache) {
		struct binary *binary = *entry;

		if (binary->file && binary->is_native && !binary->is_catalogued) {
			span_set_catalogue(spans, binary);
			span_set_add_functions(spans, &binary->functions);
			binary->is_catalogued = has_news = true;
		}
	}
	if (!has_news)
		return;
	span_set_select(spans);
	VEC_FOR (binary, target->cache)
		examine_new_spans(*binary, spans, target->messages);
	warn_of_shared_names(spans, target->messages);
	/* At the start that is an error. */
	if (spans->has_overflowed && target->is_being_timed)
		report_gap(target->messages, (struct gap_place){0},
			   "some spans are not timed: the limit is %zu; narrow -b or -f",
			   spans->limit);
}

/* Such code can move, or be compiled again, at any time, so no hook would stay with it. */
static int fail_if_of_jit(const struct function_request *request, pid_t pid, struct error *err)
{
	struct perf_map *map CLEANUP(perf_map_free) = perf_map_new(pid);

	perf_map_refresh(map);
	VEC_FOR (pattern, request->patterns)
		VEC_FOR (name, perf_map_names(map)->texts)
			if (!pattern->has_matched &&
			    (strcmp(*name, pattern->text) == 0 || pattern_accepts(pattern, *name)))
				return fail_with(
					err, "`rust_perf sample` finds the time that it takes",
					"cannot time \"%s\": only the perf map of process %d has it, so it is a JIT compiler's code, which may move at any time",
					pattern->text, pid);
	return 0;
}

static int check_functions(const struct target *target, const struct function_request *request,
			   struct error *err)
{
	if (function_request_check(request, target_name(target), err) == 0)
		return 0;
	VEC_FOR (process, target->processes)
		if (fail_if_of_jit(request, process->pid, err) != 0)
			break;
	return -1;
}

int target_check_spans(const struct target *target, const struct span_set *spans, struct error *err)
{
	const struct binary *binary = target->main_binary;
	const char *place = target_name(target);

	if (binary && !binary->is_native)
		return fail_with(err, "only 64-bit programs of this machine's kind can be timed",
				 "cannot trace %s: it is built for another machine", place);
	if (spans->request->may_be_missing && !spans->has_overflowed &&
	    (!target->is_wrapper || target->is_being_timed))
		return 0;
	if (check_functions(target, &spans->request->functions, err) != 0)
		return -1;
	if (spans->has_overflowed || (binary && binary->list.sites.count > 0))
		return span_set_check(spans, place, err);

	/* Point at the last file that has pairs: system libraries have a few lone probes. */
	for (size_t i = target->cache.count; i-- > 0;)
		if (binary_has_pairs(target->cache.items[i]))
			return span_set_check(spans, target->cache.items[i]->path, err);
	return span_set_check(spans, place, err) == 0 ? 0 : fail_no_probes(binary, place, err);
}

struct span_set *target_resolve_spans(struct target *target, const struct span_request *request,
				      struct error *err)
{
	struct span_set *spans CLEANUP(span_set_free) = span_set_new(request);
	int64_t deadline_ns = monotonic_ns() + STARTING_TIME_NS;

	for (;;) {
		target_update_spans(target, spans);
		if (target_check_spans(target, spans, err) == 0) {
			target->is_wrapper = false;
			return TAKE(spans);
		}
		if (target->is_wrapper ||
		    (target->options->is_patient && !target->main_binary && !target->launch))
			return TAKE(spans);
		if (!has_process_younger_than(target, STARTING_TIME_NS) ||
		    monotonic_ns() > deadline_ns)
			return NULL;
		sleep_ns(RESCAN_PAUSE_NS);
		follow_scan(target);
	}
}

static uint32_t span_of(const struct span_set *spans, const struct site *site)
{
	char *id CLEANUP(free) = format_string(FUNCTION_PROVIDER ":%s", site->name);

	return name_table_find(&spans->ids, id);
}

static void add_tail_callers_in(const struct site_list *list, const struct span_set *spans,
				const struct span *span, span_indexes *indexes)
{
	struct int_map reached CLEANUP_IN_PLACE(int_map_free) = {0};
	size_t count;
	const struct site *own =
		site_list_find(list, FUNCTION_PROVIDER, span->probes.items->name, &count);

	for (size_t i = 0; i < count; i++)
		if (own[i].step.is_tail_callee)
			*int_map_place(&reached, own[i].function) = 1;
	for (size_t known = 0; known < reached.count;) {
		known = reached.count;
		VEC_FOR (site, list->sites)
			if (site->callee && int_map_get(&reached, site->callee) &&
			    !TAKE_LEAVING(*int_map_place(&reached, site->function), 1) &&
			    span_of(spans, site) != NO_NAME)
				*VEC_ADD(*indexes) = span_of(spans, site);
	}
}

void add_tail_callers(const struct target *target, const struct span_set *spans,
		      span_indexes *indexes)
{
	struct int_map seen CLEANUP_IN_PLACE(int_map_free) = {0};

	for (size_t i = 0; i < indexes->count; i++) {
		const struct span *span = &spans->spans.items[indexes->items[i]];

		if (!span->is_function || TAKE_LEAVING(*int_map_place(&seen, indexes->items[i]), 1))
			continue;
		VEC_FOR (binary, target->cache)
			add_tail_callers_in(&(*binary)->functions, spans, span, indexes);
	}
}
