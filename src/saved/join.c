#include "saved/join.h"

#include <math.h>
#include <sys/param.h>

#include "base/clock.h"

enum { MAX_COLUMNS = 16384, MAX_MILLIONS_OF_CELLS = 500 };

struct time_range {
	int64_t first_ns;
	int64_t last_ns;
};

static int fail_different_intervals(const struct saved_run *run, double seconds, const char *other,
				    int64_t other_interval_ns, struct error *err)
{
	const struct saved_row *first = &run->rows.items[0];

	return fail_with(err, "record them again with the same -i",
			 "%s:%zu: different intervals: %g s here, and %g s in %s", run->path,
			 first->line, seconds, (double)other_interval_ns / 1e9, other);
}

static int agree_on_interval(const saved_run_list *runs, int64_t *interval_ns, struct error *err)
{
	const char *source = "the -i option";
	const struct saved_run *unmeasured = NULL;
	double longest = 0;

	VEC_FOR (run, *runs) {
		if (run->rows.count == 0 || !run->interval_ns)
			continue;
		if (!*interval_ns) {
			*interval_ns = run->interval_ns;
			source = run->path;
		}
		if (run->interval_ns != *interval_ns)
			return fail_different_intervals(run, (double)run->interval_ns / 1e9, source,
							*interval_ns, err);
	}
	/* A run of one row is a summary, or was stopped early. */
	VEC_FOR (run, *runs) {
		if (run->rows.count == 0 || run->interval_ns)
			continue;

		const struct saved_row *row = &run->rows.items[0];

		if (*interval_ns && row->seconds * 1e9 > 1.5 * (double)*interval_ns)
			return fail_different_intervals(run, row->seconds, source, *interval_ns,
							err);
		if (isnan(row->seconds) && row->figures.count > 0)
			unmeasured = run;
		longest = fmax(longest, row->seconds);
	}
	if (*interval_ns)
		return 0;
	if (unmeasured)
		return fail_with(err, "give the length of its interval with -i SEC",
				 "%s:%zu: one cumulative line does not tell how long it took",
				 unmeasured->path, unmeasured->rows.items[0].line);
	*interval_ns = MAX(llround(longest), 1) * NS_PER_SECOND;
	return 0;
}

static struct time_range range_of(const struct saved_run *run)
{
	struct time_range range = {INT64_MAX, INT64_MIN};

	VEC_FOR (row, run->rows) {
		range.first_ns = MIN(range.first_ns, row->time_ns);
		range.last_ns = MAX(range.last_ns, row->time_ns);
	}
	return range;
}

/* Text has no dates. Its day is the one that puts it nearest to the reference. */
static int64_t day_shift_ns(struct time_range range, struct time_range reference)
{
	int64_t days =
		divide_down(reference.first_ns - range.first_ns + NS_PER_DAY / 2, NS_PER_DAY);
	int64_t best_ns = 0;
	int64_t least_gap_ns = INT64_MAX;

	/* The nearest start comes first, and so wins where several days overlap. */
	for (const int *step = (const int[]){0, 1, -1, 2}; *step != 2; step++) {
		int64_t shift_ns = (days + *step) * NS_PER_DAY;
		int64_t gap_ns = MAX(MAX(range.first_ns + shift_ns - reference.last_ns,
					 reference.first_ns - range.last_ns - shift_ns),
				     0);

		if (gap_ns < least_gap_ns) {
			least_gap_ns = gap_ns;
			best_ns = shift_ns;
		}
	}
	return best_ns;
}

static double settle_seconds(const struct saved_row *row, int64_t interval_ns)
{
	double interval = (double)interval_ns / 1e9;
	double count = (double)row->figures.count;

	if (isnan(row->seconds))
		return fmax(round((double)row->step_ns / (double)interval_ns), 1) * interval;
	if (row->seconds > 0 &&
	    fabs(count / row->seconds - count / interval) > row->rate_error * 1.01)
		return row->seconds;
	return interval;
}

/* Numbers the spans and the columns in the order in which they come. */
struct numbering {
	struct name_table spans;
	struct name_table columns;
};

static uint32_t column_of(struct joined *joined, struct numbering *numbering,
			  const struct saved_row *row)
{
	/* No valid text has this byte, so no two series get one key. */
	char *key CLEANUP(free) = row->label ? format_string("%s\xff%s", row->span, row->label)
					     : copy_string(row->span);
	uint32_t column = name_table_add(&numbering->columns, key);

	if (column == joined->columns.count)
		*VEC_ADD(joined->columns) = (struct joined_column){
			name_table_add(&numbering->spans, row->span), row->span, row->label};
	return column;
}

static int compare_rows(const void *left, const void *right)
{
	const struct joined_row *a = left;
	const struct joined_row *b = right;

	if (a->slot != b->slot)
		return COMPARE(a->slot, b->slot);
	if (a->column != b->column)
		return COMPARE(a->column, b->column);
	if (a->run != b->run)
		return COMPARE(a->run, b->run);
	return a->local_ns != b->local_ns ? COMPARE(a->local_ns, b->local_ns)
					  : COMPARE(a->row, b->row);
}

/* A partial last interval is stamped with its real end, which may lie in the slot before its own.
 */
static int separate_repeats(struct joined *joined, struct error *err)
{
	const struct joined_row *kept = NULL;

	VEC_FOR (entry, joined->rows) {
		if (!kept || kept->slot != entry->slot || kept->column != entry->column ||
		    kept->run != entry->run) {
			kept = entry;
			continue;
		}

		const struct saved_run *run = entry->run;
		bool is_last = entry->row->time_ns == run->rows.items[run->rows.count - 1].time_ns;
		bool is_whole = entry->row->seconds * 1e9 >= 0.99 * (double)joined->interval_ns;

		if (!is_last || is_whole || entry != kept + 1)
			return fail_with(
				err, "remove one of the two, or give each run a file of its own",
				"%s:%zu: a second row for %s in the interval of line %zu",
				run->path, entry->row->line, entry->row->span, kept->row->line);
		entry->slot++;
	}
	VEC_SORT(joined->rows, compare_rows);
	return 0;
}

/* A small file whose spans each have times of their own makes a vast table of gaps. */
static int check_size(const struct joined *joined, struct error *err)
{
	size_t cells = 0;

	VEC_FOR (row, joined->rows)
		if (row == joined->rows.items || row[-1].slot != row->slot)
			cells += joined->columns.count;
	if (cells / 1000000 < MAX_MILLIONS_OF_CELLS)
		return 0;
	return fail_with(err, "join fewer or shorter files",
			 "the matrix is over the limit of %d million cells", MAX_MILLIONS_OF_CELLS);
}

static const struct saved_run *pick_reference(const saved_run_list *runs)
{
	const struct saved_run *reference = NULL;

	VEC_FOR (run, *runs)
		if (run->rows.count > 0 &&
		    (!reference || (run->has_dates && !reference->has_dates)))
			reference = run;
	return reference;
}

int saved_join(const saved_run_list *runs, int64_t interval_ns, struct joined *joined,
	       struct error *err)
{
	const struct saved_run *reference = pick_reference(runs);
	struct numbering numbering = {0};

	*joined = (struct joined){.interval_ns = interval_ns};
	if (!reference || agree_on_interval(runs, &joined->interval_ns, err) != 0)
		return reference ? -1 : 0;

	struct time_range range = range_of(reference);
	int64_t zone_ns = reference->has_dates ? local_offset_ns(range.first_ns) : 0;
	int64_t midnight_ns =
		divide_down(range.first_ns + zone_ns, NS_PER_DAY) * NS_PER_DAY - zone_ns;

	range = (struct time_range){range.first_ns - midnight_ns, range.last_ns - midnight_ns};
	VEC_FOR (run, *runs) {
		if (run->rows.count == 0)
			continue;

		int64_t shift_ns =
			run->has_dates ? -midnight_ns : day_shift_ns(range_of(run), range);

		for (size_t i = 0; i < run->rows.count && joined->columns.count <= MAX_COLUMNS;
		     i++) {
			const struct saved_row *row = &run->rows.items[i];
			int64_t time_ns = row->time_ns + shift_ns;
			int64_t summer_ns =
				run->has_dates ? local_offset_ns(row->time_ns) - zone_ns : 0;

			*VEC_ADD(joined->rows) =
				(struct joined_row){divide_down(time_ns, joined->interval_ns),
						    column_of(joined, &numbering, row),
						    time_ns + summer_ns,
						    settle_seconds(row, joined->interval_ns),
						    run,
						    row};
		}
	}
	name_table_free(&numbering.spans);
	name_table_free(&numbering.columns);
	if (joined->columns.count > MAX_COLUMNS)
		return fail_with(err, "join fewer files",
				 "too many spans and labels: the limit is %d", MAX_COLUMNS);
	VEC_SORT(joined->rows, compare_rows);
	return separate_repeats(joined, err) == 0 ? check_size(joined, err) : -1;
}

void joined_free(struct joined *joined)
{
	VEC_FREE(joined->columns);
	VEC_FREE(joined->rows);
}
