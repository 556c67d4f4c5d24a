#include "view/top/board.h"

#include <math.h>
#include <sys/param.h>

#include "base/clock.h"
#include "base/text.h"

/* For an engine that traps, since the kernel single-steps a return. */
enum { PAIRS_FOR_A_FUNCTION = 3 };

void board_add_span(struct board *board, uint32_t span_index, const char *name)
{
	struct board_row *row = VEC_REACH(board->rows, span_index);

	if (row->name)
		return;
	row->name = text_printable(name);
	row->span_index = span_index;
	row->history = allocate(HISTORY, sizeof(*row->history));
	for (int column = 0; column < COLUMN_COUNT; column++)
		row->figures[column] = NAN;
}

static void drop_labels(struct board_row *row, size_t keep)
{
	while (row->labels.count > keep)
		free(row->labels.items[--row->labels.count].text);
}

static void add_label(struct board_row *row, const struct tally *tally, double rate)
{
	size_t at = VEC_LOWER_BOUND(line, row->labels, line->rate >= rate);

	if (!tally->label || rate == 0 || at == KEPT_LABELS)
		return;
	*VEC_INSERT(row->labels, at) = (struct label_line){
		text_printable(tally->label),
		rate,
		statistic_ns(STAT_P99, &tally->figures.durations),
	};
	drop_labels(row, KEPT_LABELS);
}

static void set_figures(struct board *board, struct board_row *row, const struct tally *sum,
			const struct snapshot *interval)
{
	const struct histogram *durations = &sum->figures.durations;
	const uint64_t *counts = sum->figures.counts;
	struct moment *moment = &row->history[board->moment_count % HISTORY];
	bool has_calls = durations->count > 0;
	double allocating_calls = has_calls && sum->figures.is_known[COUNT_ALLOCATIONS]
					  ? (double)durations->count
					  : NAN;
	double *figures = row->figures;

	figures[COLUMN_RATE] = tally_rate(sum, interval);
	figures[COLUMN_MEAN] = statistic_ns(STAT_MEAN, durations);
	figures[COLUMN_P50] = statistic_ns(STAT_P50, durations);
	figures[COLUMN_P99] = statistic_ns(STAT_P99, durations);
	figures[COLUMN_MAX] = statistic_ns(STAT_MAX, durations);
	figures[COLUMN_IN_FLIGHT] = (double)counts[COUNT_IN_FLIGHT];
	figures[COLUMN_SHARE] =
		100 * (double)durations->sum_ns / (double)MAX(interval->length_ns, 1);
	figures[COLUMN_ALLOCATIONS] = (double)counts[COUNT_ALLOCATIONS] / allocating_calls;
	figures[COLUMN_BYTES] = (double)counts[COUNT_ALLOCATED_BYTES] / allocating_calls;
	*moment = (struct moment){.p99_ns = has_calls ? figures[COLUMN_P99] : 0};
	VEC_FOR (bucket, durations->buckets)
		moment->counts[MIN(floor_log2(bucket_lowest_ns(bucket->index)), POWERS - 1)] +=
			(uint32_t)bucket->count;

	double pairs = figures[COLUMN_RATE] +
		       (double)counts[COUNT_FILTERED] * 1e9 / (double)MAX(interval->length_ns, 1);

	if (sum->is_instant)
		pairs /= 2;
	else if (text_after(sum->span, "fn:") && sum->engine->usual_pair_ns >= NS_PER_US)
		pairs *= PAIRS_FOR_A_FUNCTION;
	board->cost_ns_per_second += pairs * (double)sum->engine->usual_pair_ns;
}

void board_add_interval(struct board *board, const struct snapshot *interval,
			const struct snapshot *total)
{
	struct tally *const *tallies = interval->tallies.items;

	board->cost_ns_per_second = 0;
	for (size_t at = 0; at < interval->tallies.count;) {
		struct tally sum = {.span_index = tallies[at]->span_index,
				    .span = tallies[at]->span,
				    .engine = tallies[at]->engine,
				    .is_instant = tallies[at]->is_instant};

		board_add_span(board, sum.span_index, sum.span);

		struct board_row *row = &board->rows.items[sum.span_index];

		drop_labels(row, 0);
		row->lost = 0;
		for (; at < interval->tallies.count && tallies[at]->span_index == sum.span_index;
		     at++) {
			tally_merge(&sum, tallies[at]);
			row->has_inlined_calls |= *inlining_mark(tallies[at]);
			add_label(row, tallies[at], tally_rate(tallies[at], interval));
		}
		set_figures(board, row, &sum, interval);
		tally_free(&sum);
	}
	VEC_FOR (tally, total->tallies)
		VEC_REACH(board->rows, (*tally)->span_index)->lost +=
			(*tally)->figures.counts[COUNT_DROPPED] +
			(*tally)->figures.counts[COUNT_ABANDONED];
	board->moment_count++;
}

static char *line_of(const struct call_report *call)
{
	const char *caller = call->stack.count > 1 ? call->stack.items[1] : "";
	char *split CLEANUP(free) =
		call->is_stuck || call->off_cpu_ns == UNKNOWN_NS
			? copy_string(call->is_stuck		  ? "stuck"
				      : call->has_changed_threads ? "changed threads"
								  : "slow")
			: format_string("%.0f%% on CPU",
					100 - 100 * (double)call->off_cpu_ns /
							(double)MAX(call->duration_ns, 1));
	char *line CLEANUP(free) = format_string(
		"%s %9s, %s, tid %u%s%s%s%s", local_time_text(call->wall_ns, false).text,
		duration_text((double)call->duration_ns).text, split, call->tid,
		call->label ? ", " : "", call->label ? call->label : "", *caller ? ", from " : "",
		caller);

	return text_printable(line);
}

void board_add_calls(struct board *board, const struct call_reports *calls)
{
	for (size_t i = calls->list.count; i-- > 0;) {
		const struct call_report *call = &calls->list.items[i];

		board_add_span(board, call->span_index, call->span);

		string_list *lines = &board->rows.items[call->span_index].slow_calls;

		*VEC_INSERT(*lines, 0) = line_of(call);
		if (lines->count > KEPT_SLOW_CALLS)
			free(lines->items[--lines->count]);
	}
}

const struct moment *board_moment(const struct board *board, const struct board_row *row,
				  size_t age)
{
	return age < MIN(board->moment_count, HISTORY)
		       ? &row->history[(board->moment_count - 1 - age) % HISTORY]
		       : NULL;
}

void board_free(struct board *board)
{
	VEC_FOR (row, board->rows) {
		drop_labels(row, 0);
		VEC_FREE(row->labels);
		string_list_free(&row->slow_calls);
		free(row->history);
		free(row->name);
	}
	VEC_FREE(board->rows);
}
