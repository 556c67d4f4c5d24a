/*
 * A hook reads the call's number at each hit, since many places take it as an argument. Calls whose
 * values are read alike form a class. A place has a pair of hooks for each class that it may serve,
 * and the calls of a class pair on the span stack of its first span.
 */
#include "plan/system_call_spans.h"

#include <string.h>
#include <sys/syscall.h>

#include "base/system_names.h"
#include "plan/site_values.h"

static bool is_wanted_call(const char *pattern, int number, const char *name)
{
	return !system_call_never_returns(number) &&
	       pattern_matches(pattern, SYSTEM_CALL_PROVIDER, name);
}

static uint32_t class_of(struct span_set *spans, uint32_t span)
{
	uint64_t hash = 0;

	for (int is_at_end = 0; spans->request->query && is_at_end < 2; is_at_end++) {
		struct site_values values =
			plan_system_call_values(spans, span, BY_INSTRUCTION, is_at_end);

		hash = hash_mix(hash,
				bytes_hash((const char *)&values, site_values_bytes(&values)));
	}

	uint64_t *first = int_map_place(&spans->system_call_classes, hash);

	return (uint32_t)(*first = *first ?: span + 1) - 1;
}

bool select_system_calls(struct span_set *spans, const char *pattern)
{
	bool was_found = false;

	for (int number = 0; number < MAX_SYSTEM_CALLS; number++) {
		char *numbered CLEANUP(free) = format_string("%d", number);
		const char *name = system_call_name(number) ?: numbered;
		struct system_call_entry *entry = &spans->system_calls.entries[number];

		if (!is_wanted_call(pattern, number, name))
			continue;

		uint32_t span = span_set_add_system_call(spans, name);

		was_found = true;
		if (span == NO_SPAN)
			continue;
		spans->spans.items[span].is_listed_idle |= !strpbrk(pattern, "*?[");
		if (!entry->span)
			*entry = (struct system_call_entry){span + 1, class_of(spans, span)};
	}
	return was_found;
}

static struct suggestion nearest_call(const char *pattern)
{
	struct suggestion suggestion = {.typed = strchr(pattern, ':') + 1};

	for (int number = 0; number < MAX_SYSTEM_CALLS; number++)
		if (system_call_name(number))
			suggestion_offer(&suggestion, system_call_name(number));
	return suggestion;
}

bool is_misspelt_system_call(const char *pattern)
{
	enum { SLIP = 2 };
	struct suggestion suggestion = nearest_call(pattern);

	return suggestion.nearest && suggestion.distance <= SLIP;
}

int fail_unknown_system_call(const char *pattern, struct error *err)
{
	struct suggestion suggestion = nearest_call(pattern);

	if (suggestion.nearest && suggestion.distance == 0)
		return fail_with(err, "leave it out", "cannot time %s: it never returns", pattern);
	fail(err, "no system call of this machine matches \"%s\"", suggestion.typed);
	if (suggestion.nearest)
		return remedy(
			err,
			"did you mean \"%s\"? -b 'syscall:*' --summary shows those that are made",
			suggestion.nearest);
	return remedy(err, "-b 'syscall:*' --summary shows those that are made");
}

static void hook_place(struct span_set *spans, struct hooked_file *file,
		       const struct system_call_place *place, uint32_t class, uint32_t span)
{
	uint32_t group = add_group(
		file,
		(struct hook_group){place->approaches.count ? place->approaches.items->address
							    : place->next,
				    .obstacle = place->obstacle, .id = class, .symbol = span,
				    .kind = GROUP_SYSTEM_CALL, .action = ACTION_TIME_SYSTEM_CALL});
	struct hook_action sides[2] = {{.group = group, place->way}, {.group = group, place->way}};

	for (int is_at_end = 0; spans->request->query && is_at_end < 2; is_at_end++) {
		struct site_values planned =
			plan_system_call_values(spans, class, place->way, is_at_end);

		sides[is_at_end].values = add_site_values(file, &planned);
	}
	add_system_call_actions(file, place, sides[0], &sides[1]);
}

/* The other hooks must hear of that. */
static bool may_move_thread_pointer(int number)
{
	return number == SYS_clone || number == SYS_clone3 ||
	       text_compare_optional(system_call_name(number), "arch_prctl") == 0;
}

void hook_system_call_spans(struct span_set *spans, struct hooked_file *file)
{
	if (spans->system_call_classes.count == 0 || is_our_agent(file->binary->path))
		return;
	VEC_FOR (place, *file_system_calls(file)) {
		const struct system_call_entry *entry =
			(unsigned)place->number < MAX_SYSTEM_CALLS
				? &spans->system_calls.entries[place->number]
				: NULL;

		if (entry && entry->span)
			hook_place(spans, file, place, entry->class, entry->span - 1);
		INT_MAP_FOR (class, spans->system_call_classes)
			if (place->number == ANY_SYSTEM_CALL ||
			    (entry && !entry->span && may_move_thread_pointer(place->number)))
				hook_place(spans, file, place, (uint32_t) class->value - 1,
					   NO_SPAN);
	}
}

void publish_system_calls(const struct span_set *spans, struct system_call_table *table)
{
	for (size_t number = 0; spans->system_call_classes.count && number < MAX_SYSTEM_CALLS;
	     number++) {
		struct system_call_entry entry = spans->system_calls.entries[number];

		table->entries[number].class = entry.class;
		__atomic_store_n(
			&table->entries[number].span,
			entry.span && !spans->spans.items[entry.span - 1].is_shed ? entry.span : 0,
			__ATOMIC_RELEASE);
	}
}
