#include "compare/comparison.h"

#include <math.h>
#include <string.h>

#include "profile/rows.h"

double row_difference(const struct compared_row *row)
{
	return (isnan(row->values[1]) ? 0 : row->values[1]) -
	       (isnan(row->values[0]) ? 0 : row->values[0]);
}

double row_percent(const struct compared_row *row)
{
	return row->values[0] == row->values[1]
		       ? 0
		       : 100 * (row->values[1] - row->values[0]) / row->values[0];
}

bool row_has_regressed(const struct compared_row *row, double above_percent)
{
	return row->is_gate && row->certainty == IS_CLEAR && row_percent(row) > above_percent;
}

bool row_is_gone(const struct compared_row *row)
{
	return row->certainty == IS_CLEAR && isnan(row->values[1]) && !isnan(row->values[0]);
}

/* Rows are in the order of their names' numbers. The first is the total. */
static void add_cost(struct comparison *comparison, const char *name, int side, uint64_t cost)
{
	size_t index = name_table_add(&comparison->names, name);

	if (index == comparison->rows.count) {
		struct compared_row row = *comparison->rows.items;

		*VEC_ADD(comparison->rows) =
			(struct compared_row){.name = name_text(&comparison->names, index),
					      .metric = row.metric,
					      .unit = row.unit,
					      .values = {NAN, NAN}};
	}

	double *value = &comparison->rows.items[index].values[side];

	*value = (isnan(*value) ? 0 : *value) + (double)cost;
}

static void add_total(struct comparison *comparison, const char *metric, enum figure_unit unit)
{
	/* No valid text is this, so no function can take the total's row. */
	name_table_add(&comparison->names, "\xff");
	*VEC_ADD(comparison->rows) = (struct compared_row){
		.name = "Total", .metric = metric, .unit = unit, .is_total = true, .is_gate = true};
}

static int compare_changes(const void *left, const void *right)
{
	const struct compared_row *a = left;
	const struct compared_row *b = right;

	if (a->is_total != b->is_total)
		return b->is_total - a->is_total;

	int order = COMPARE(fabs(row_difference(b)), fabs(row_difference(a)));

	return order ? order : strcmp(a->name, b->name);
}

void compare_profiles(struct comparison *comparison, struct profile *profiles, const char *event)
{
	add_total(comparison, profiles->events.items[profile_find_event(profiles, event)],
		  FIGURE_COUNT);
	for (int side = 0; side < 2; side++) {
		profile_rows rows CLEANUP_IN_PLACE(profile_rows_free) = {0};
		int index = profile_find_event(&profiles[side], event);

		profile_rows_group(&rows, &profiles[side], GROUP_BY_FUNCTION, false);
		comparison->rows.items->values[side] = (double)profiles[side].totals[index];
		/* Code with no symbol goes by its address, which differs from build to build. */
		VEC_FOR (row, rows)
			add_cost(comparison, text_after(row->name, "0x") ? "???" : row->name, side,
				 row->costs[index]);
	}
	VEC_SORT(comparison->rows, compare_changes);
}

static void divide_by_calls(struct comparison *comparison, const struct profile *profiles)
{
	char *text CLEANUP(free) = format_string("%s/call", comparison->rows.items->metric);
	const char *metric =
		name_text(&comparison->names, name_table_add(&comparison->names, text));

	VEC_FOR (row, comparison->rows) {
		row->metric = metric;
		row->unit = FIGURE_MEAN;
		for (int side = 0; side < 2; side++)
			row->values[side] /= profiles[side].parts.count
						     ? (double)profiles[side].parts.items->calls
						     : NAN;
	}
	VEC_SORT(comparison->rows, compare_changes);
}

void compare_parts(struct comparison *comparison, const struct profile *profiles, bool is_per_call)
{
	for (int side = 0; side < 2; side++)
		if (profiles[side].totals[0] == 0)
			comparison->rows.items->values[side] = NAN;
	if (is_per_call)
		divide_by_calls(comparison, profiles);
	VEC_FOR (part, profiles->parts) {
		const char *name = profile_text(profiles, part->name);

		if (!profile_find_part(&profiles[1], name))
			*VEC_INSERT(comparison->rows, 1) = (struct compared_row){
				.name = name_text(&comparison->names,
						  name_table_add(&comparison->names, name)),
				.metric = "calls",
				.values = {(double)part->calls, NAN},
				.is_of_span = true,
				.is_gate = true};
	}
}

void compare_recordings(struct comparison *comparison, const function_table *tables,
			bool counts_ticks)
{
	add_total(comparison, counts_ticks ? "self_ticks" : "self_ns",
		  counts_ticks ? FIGURE_COUNT : FIGURE_NS);
	for (int side = 0; side < 2; side++) {
		VEC_FOR (row, tables[side]) {
			if (row->sampled_ns && !row->self_ns)
				continue;
			comparison->rows.items->values[side] += (double)row->self_ns;
			add_cost(comparison, row->name, side, row->self_ns);
		}
	}
	VEC_SORT(comparison->rows, compare_changes);
}

void comparison_free(struct comparison *comparison)
{
	name_table_free(&comparison->names);
	VEC_FREE(comparison->rows);
}
