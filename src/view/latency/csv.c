/* RFC 4180, with one row for each span and interval, and the fields of the JSON form. */
#include "view/csv_row.h"
#include "view/latency/view.h"
#include "view/objects.h"

struct csv_view {
	struct view base;
	/* With those of the interval that is being printed. */
	uint64_t row_count;
};

static json_t *row_new(const struct view *view, const struct snapshot *snapshot,
		       const struct tally *tally)
{
	int64_t interval_ns = view->run.interval_ns;
	json_t *interval = interval_ns ? json_real((double)interval_ns / 1e9) : json_null();
	/* By this a reader can tell a file that is cut off. */
	json_t *rows = view->is_ending ? json_count(((const struct csv_view *)view)->row_count)
				       : json_null();

	return interval_object_new(NULL, snapshot, tally,
				   json_pack("{so so}", "interval", interval, "rows_in_run", rows));
}

static void begin(struct view *view, const struct run_info *run)
{
	csv_print_row(view->out, row_new(view, &(struct snapshot){0}, &(struct tally){.span = ""}),
		      true);
}

static int show_interval(struct view *view, const struct snapshot *interval,
			 const struct snapshot *total, struct error *err)
{
	((struct csv_view *)view)->row_count += interval->tallies.count;
	VEC_FOR (tally, interval->tallies)
		csv_print_row(view->out, row_new(view, interval, *tally), false);
	return 0;
}

const struct view_ops csv_ops = {
	.size = sizeof(struct csv_view),
	.begin = begin,
	.interval = show_interval,
};
