#include "view/latency/view.h"

#include <string.h>

#include "base/text.h"
#include "view/latency/calls.h"
#include "view/objects.h"

enum { MAX_SPANS_NAMED = 8 };

struct view *view_new(const struct view_options *options)
{
	static const struct view_ops *const of_format[] = {
		[FORMAT_TEXT] = &text_ops, [FORMAT_JSON] = &json_ops, [FORMAT_CSV] = &csv_ops};
	const struct view_ops *ops = options->is_matrix ? &matrix_ops : of_format[options->format];

	if (options->is_summary)
		ops = &summary_ops;

	struct view *view = allocate(1, ops->size);

	view->ops = ops;
	return view;
}

void view_free(struct view *view)
{
	if (view->ops->release)
		view->ops->release(view);
	free(view);
}

void view_begin(struct view *view, const struct run_info *run)
{
	view->run = *run;
	view->run.spans = NULL;
	view->run.span_indexes = NULL;
	view->ops->begin(view, run);
}

/* A matrix needs the same columns in every row, and a summary ranks by time, so they apply --top by
 * themselves. */
static const struct snapshot *limited(const struct view *view, const struct snapshot *snapshot,
				      struct snapshot *storage)
{
	if (!view->options->top || view->options->is_matrix || view->options->is_summary)
		return snapshot;
	*storage = snapshot_top(snapshot, view->options->top, view->run.is_labelled, NULL);
	return storage;
}

int view_interval(struct view *view, const struct snapshot *interval, const struct snapshot *total,
		  struct error *err)
{
	struct snapshot top CLEANUP_IN_PLACE(snapshot_free) = {0};

	return view->ops->interval(view, limited(view, interval, &top), total, err);
}

int view_end(struct view *view, const struct snapshot *total, struct error *err)
{
	struct snapshot top CLEANUP_IN_PLACE(snapshot_free) = {0};

	return view->ops->end ? view->ops->end(view, limited(view, total, &top), err) : 0;
}

void view_calls(struct view *view, const struct call_reports *calls)
{
	if (calls->list.count + calls->more_count + calls->contrasts.count == 0)
		return;
	if (view->ops->calls) {
		view->ops->calls(view, calls);
	} else if (view->options->format == FORMAT_JSON) {
		print_call_objects(view->out, calls);
	} else if (view->options->format == FORMAT_TEXT && !view->options->is_matrix) {
		print_calls(view->out, calls);
	} else {
		print_calls(stderr, calls);
		view->messages->printed++;
	}
}

void view_gap(struct view *view, const struct gap *gap)
{
	if (view->ops->gap)
		view->ops->gap(view, gap);
	else if (view->options->format == FORMAT_JSON)
		json_print_line(view->out, gap_object_new(gap));
}

void print_tracing_line(FILE *out, const struct run_info *run)
{
	fputs("Tracing function ", out);
	for (size_t i = 0; i < run->span_count && i < MAX_SPANS_NAMED; i++) {
		char *name CLEANUP(free) = text_printable(run->spans[i]);
		char *colon = strchr(name, ':');

		if (colon)
			*colon = '.';
		fprintf(out, "%s%s", i ? ", " : "", name);
	}
	if (run->span_count > MAX_SPANS_NAMED)
		fprintf(out, " and %zu more", run->span_count - MAX_SPANS_NAMED);
	if (run->has_more_system_calls)
		fputs(run->span_count ? ", syscall.*" : "syscall.*", out);
	fputs(" functions ... Hit Ctrl-C to end.\n", out);
	if (run->has_more_system_calls)
		fputs("System calls made while a program is loaded, and those that never return, are not counted.\n",
		      out);
	if (run->timed != TIMED_WALL)
		fputs(run->timed == TIMED_BUSY ? "A future's time is that inside its polls.\n"
					       : "Each poll of a future counts as a call.\n",
		      out);
}

void explain_inlining(struct view *view, const struct snapshot *snapshot, FILE *out)
{
	VEC_FOR (tally, snapshot->tallies)
		if (*inlining_mark(*tally) && !TAKE_LEAVING(view->has_explained_inlining, true))
			fputs("~ marks counts of inlined copies. They rest on the compiler's debug information, and a few are off.\n",
			      out);
}
