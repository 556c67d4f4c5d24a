#include "profile/rows.h"

#include <ctype.h>
#include <string.h>
#include <sys/param.h>

static struct profile_row row_of(const struct profile *profile, uint32_t number)
{
	const struct profiled_function *function = &profile->functions.items[number];

	return (struct profile_row){
		.name = profile_text(profile, function->name),
		.file = profile_text(profile, function->file),
		.line = function->line,
		.function = number,
	};
}

/* The first name in the path, even inside `<T as Trait>`. Code that has none goes by its object. */
static uint32_t crate_of(struct profile *profile, const struct profiled_function *function)
{
	const char *name = profile_text(profile, function->name);
	const char *end = strstr(name, "::");
	const char *start = end;

	while (start && start > name && (isalnum((unsigned char)start[-1]) || start[-1] == '_'))
		start--;

	const char *object = path_basename(profile_text(profile, function->object));
	char *crate CLEANUP(free) =
		start != end
			? copy_bytes(start, (size_t)(end - start))
			: format_string("[%s]", strcmp(object, "???") == 0 ? "no crate" : object);

	return name_table_add(&profile->texts, crate);
}

/* Cachegrind does not say which file is a function's own. The costliest that is not std's likely
 * is. */
static void guess_own_files(struct profile *profile)
{
	double *best CLEANUP(free) = allocate(profile->functions.count, sizeof(double));

	for (size_t row = 0; row < profile->self.keys.count; row++) {
		uint64_t key = profile->self.keys.items[row];
		const char *path = profile_text(profile, (uint32_t)key);
		bool is_library = text_after(path, "/rustc/") || strstr(path, "/include/") ||
				  strcmp(path, "???") == 0;
		double weight = (double)*costs_at(&profile->self, row) * (is_library ? 0x1p-64 : 1);

		if (weight > best[key >> 32]) {
			best[key >> 32] = weight;
			profile->functions.items[key >> 32].file = (uint32_t)key;
		}
	}
}

static bool has_cost(const uint64_t *costs, size_t count)
{
	for (size_t i = 0; i < count; i++)
		if (costs[i])
			return true;
	return false;
}

void profile_rows_group(profile_rows *rows, struct profile *profile, enum grouping grouping,
			bool is_inclusive)
{
	const struct cost_table *table = is_inclusive ? &profile->inclusive : &profile->self;
	struct int_map places CLEANUP_IN_PLACE(int_map_free) = {0};

	if (profile->tool == TOOL_CACHEGRIND)
		guess_own_files(profile);
	for (size_t i = 0; i < table->keys.count; i++) {
		uint64_t key = table->keys.items[i];
		uint32_t number = (uint32_t)(is_inclusive ? key : key >> 32);
		const struct profiled_function *function = &profile->functions.items[number];
		struct profile_row row = row_of(profile, number);
		uint64_t group = number;

		if (function->is_ours || !has_cost(costs_at(table, i), table->width))
			continue;
		if (grouping == GROUP_BY_FILE) {
			group = pair_key(function->name, (uint32_t)key);
			row = (struct profile_row){.name = row.name,
						   .file = profile_text(profile, (uint32_t)key)};
		} else if (grouping == GROUP_BY_CRATE) {
			group = crate_of(profile, function);
			row = (struct profile_row){.name = profile_text(profile, (uint32_t)group)};
		}

		uint64_t *place = int_map_place(&places, group);

		if (!*place) {
			*VEC_ADD(*rows) = row;
			*place = rows->count;
		}

		uint64_t *costs = rows->items[*place - 1].costs;

		costs_add(costs, costs_at(table, i), table->width);
		for (size_t event = 0; event < table->width; event++)
			costs[event] = MIN(costs[event], profile->totals[event]);
	}
}

void profile_rows_of_calls(profile_rows *rows, const struct profile *profile, uint32_t function,
			   bool wants_callers)
{
	for (size_t i = 0; i < profile->calls.keys.count; i++) {
		uint64_t key = profile->calls.keys.items[i];
		uint32_t ends[2] = {(uint32_t)(key >> 32), (uint32_t)key};

		if (ends[wants_callers] != function ||
		    profile->functions.items[ends[!wants_callers]].is_ours)
			continue;

		struct profile_row *row = VEC_ADD(*rows);

		*row = row_of(profile, ends[!wants_callers]);
		row->calls = costs_at(&profile->calls, i)[profile->events.count];
		/* The cost of a recursive call is part of that of the outer one. */
		if (ends[0] != ends[1])
			costs_add(row->costs, costs_at(&profile->calls, i), profile->events.count);
	}
}

static int compare_rows(const void *left, const void *right, void *event)
{
	const struct profile_row *a = left;
	const struct profile_row *b = right;
	int order = COMPARE(b->costs[*(size_t *)event], a->costs[*(size_t *)event]);

	if (order == 0)
		order = strcmp(a->name, b->name);
	return order ? order : text_compare_optional(a->file, b->file);
}

void profile_rows_sort(profile_rows *rows, size_t event)
{
	if (rows->count > 0)
		qsort_r(rows->items, rows->count, sizeof(*rows->items), compare_rows, &event);
}

void profile_rows_free(profile_rows *rows)
{
	VEC_FREE(*rows);
}
