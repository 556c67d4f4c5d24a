#include "engine/call_tracker.h"

#include <inttypes.h>
#include <string.h>
#include <sys/param.h>

#include "base/clock.h"
#include "engine/collector.h"
#include "engine/slow_ranking.h"
#include "process/proc.h"

#define SHORTEST_UPKEEP_NS (20 * NS_PER_MS)
#define LONGEST_UPKEEP_NS NS_PER_SECOND
#define PICKING_PERIOD_NS (50 * NS_PER_MS)

/* The picks are those of one period, of each kind: of all spans, and the fewest of one. */
enum {
	MAX_STUCK_AT_ONCE = 100,
	WANTED_PICKS = 200,
	FEWEST_WANTED_PICKS = 4,
	RAREST_PICK = 1 << 24
};

struct watched_span {
	struct slow_rule rule;
	/* What the picks of this period stand for. */
	uint64_t calls_seen[2];
};

struct call_tracker {
	struct call_source *source;
	struct target *target;
	const struct span_set *spans;
	const struct tracking_options *options;
	struct slow_ranking ranking;
	VEC(struct slow_control *) controls;
	VEC(struct watched_span) watched;
	uint32_t only_span;
	uint64_t listed_ahead;
	/* Taken from the controls in this interval. */
	uint64_t slow_count;
	uint64_t untracked_count;
	uint64_t all_untracked;
	int64_t began_ns;
	int64_t upkeep_ns;
	int64_t picked_since_ns;
	/* The calls that were stuck at the last look, and at this one, by their identities. */
	struct int_map known_stuck;
	struct int_map stuck;
	struct call_reports *new_stuck;
};

static struct call_argument argument_of(struct argument_form form, uint64_t bits, bool is_read)
{
	struct call_argument argument = {form.is_signed ? ARGUMENT_SIGNED : ARGUMENT_UNSIGNED, bits,
					 0};
	float narrow;

	if (form.is_float) {
		argument.kind = ARGUMENT_FLOAT;
		memcpy(&argument.number, &bits, sizeof(argument.number));
		memcpy(&narrow, &bits, sizeof(narrow));
		if (form.size_bytes == sizeof(narrow))
			argument.number = narrow;
	}
	if (!is_read)
		argument.kind = ARGUMENT_UNREAD;
	return argument;
}

/* False for a call whose start is still being written. */
static bool begin_report(const struct call_tracker *tracker, const struct tracked_call *call,
			 uint32_t series, const struct label_table *labels,
			 struct call_report *report)
{
	char *label CLEANUP(free) = NULL;
	uint32_t span = series < MAX_SERIES
				? series_identify(series, tracker->spans, labels, &label)
				: MAX_SPANS;

	if (!call->tid || span >= tracker->spans->spans.count)
		return false;
	*report = (struct call_report){
		.span = tracker->spans->spans.items[span].id,
		.span_index = span,
		.label = !label && call->has_label
				 ? label_text(&tracker->spans->notations, &call->label)
				 : TAKE(label),
		.pid = call->pid,
		.tid = call->tid};
	for (int i = 0; i < MAX_ARGUMENTS && call->forms[i].size_bytes; i++)
		*VEC_ADD(report->arguments) = argument_of(call->forms[i], call->arguments[i],
							  !(call->unread_arguments >> i & 1));
	for (int i = 0; i < MIN(call->value_count, MAX_KEPT_VALUES); i++)
		*VEC_ADD(report->values) =
			name_kept_value(&tracker->spans->notations, &call->values[i]);
	return true;
}

static void set_floor(struct call_tracker *tracker, uint64_t floor_ns)
{
	VEC_FOR (control, tracker->controls)
		(*control)->floor_ns = floor_ns;
}

static char *title_of(const struct call_tracker *tracker, uint32_t series,
		      const struct label_table *labels)
{
	return series_title(series, tracker->spans, labels) ?: copy_string(LABEL_OTHER);
}

static void add_spans_around(const struct call_tracker *tracker, const struct slow_event *event,
			     const struct label_table *labels, struct call_report *report)
{
	bool owns_inner = event->ending == ENDS_FUTURE ||
			  !(event->has_changed_threads || event->was_suspended);

	for (int i = 0; owns_inner && i < INNER_SERIES && event->call.inner[i].count > 0; i++) {
		const struct inner_calls *inner = &event->call.inner[i];

		*VEC_ADD(report->inner) = (struct inner_span){
			title_of(tracker, inner->series, labels), inner->count, inner->sum_ns};
	}
	for (int i = 0; i < TASK_SPANS && event->task[i] < MAX_SERIES; i++)
		*VEC_ADD(report->task) = title_of(tracker, event->task[i], labels);
}

static void complete_slow_report(const struct call_tracker *tracker, const struct slow_event *event,
				 const struct label_table *labels, struct call_report *report)
{
	const struct tracked_polls *polls = &event->call.polls;
	uint64_t off_cpu_ns = MIN(event->call.off_cpu_ns, event->duration_ns);

	report->end_ns = event->end_ns;
	report->wall_ns = (int64_t)(event->end_ns + (uint64_t)(wall_clock_ns() - monotonic_ns()));
	report->duration_ns = event->duration_ns;
	report->has_changed_threads = event->has_changed_threads;
	report->was_suspended = event->was_suspended;
	report->is_poll = event->ending == ENDS_POLL;
	report->off_cpu_ns = report->waiting_ns = UNKNOWN_NS;
	report->polls = (__typeof__(report->polls)){polls->count, polls->busy_ns, polls->longest_ns,
						    polls->longest_start, polls->longest_tid};
	add_spans_around(tracker, event, labels, report);
	if (!report->has_changed_threads)
		report->thread_name =
			text_valid(event->comm, strnlen(event->comm, sizeof(event->comm)));
	/* Once it has left its thread, what ran there is no part of it. */
	if (report->has_changed_threads || report->was_suspended || !tracker->source->knows_split)
		return;
	report->off_cpu_ns = (int64_t)off_cpu_ns;
	if (event->knows_waiting)
		report->waiting_ns = (int64_t)MIN(event->call.waiting_ns, off_cpu_ns);
}

void call_tracker_add_slow(struct call_tracker *tracker, const struct slow_event *event,
			   const struct slow_event_with_stack *whole,
			   const struct label_table *labels)
{
	struct call_report report;

	if (event->duration_ns <= slow_ranking_floor_ns(&tracker->ranking) ||
	    !begin_report(tracker, &event->call, event->series, labels, &report))
		return;
	complete_slow_report(tracker, event, labels, &report);
	slow_ranking_add(&tracker->ranking, report, whole);
	set_floor(tracker, slow_ranking_floor_ns(&tracker->ranking));
}

/* With a percentile, calls are picked once there is a threshold. */
static struct slow_rule first_rule(const struct tracking_options *options)
{
	uint32_t one_in = options->profiler && !options->slow_per_mille;

	return (struct slow_rule){options->only_span ? UINT64_MAX : options->slow_ns,
				  {one_in, one_in}};
}

static struct watched_span *watched_at(struct call_tracker *tracker, uint32_t span)
{
	while (tracker->watched.count <= span)
		VEC_ADD(tracker->watched)->rule = first_rule(tracker->options);
	return &tracker->watched.items[span];
}

static void publish_rule(struct call_tracker *tracker, uint32_t span)
{
	VEC_FOR (control, tracker->controls)
		if (span < MAX_RULED_SPANS)
			(*control)->rules[span] = watched_at(tracker, span)->rule;
}

void call_tracker_add_control(struct call_tracker *tracker, struct slow_control *control)
{
	struct slow_rule first = first_rule(tracker->options);

	if (!tracker->options->finds_slow)
		return;
	*VEC_ADD(tracker->controls) = control;
	for (size_t span = 0; span < MAX_RULED_SPANS; span++)
		control->rules[span] =
			span < tracker->watched.count ? tracker->watched.items[span].rule : first;
	control->rules[MAX_RULED_SPANS].threshold_ns = first.threshold_ns;
}

static void take_counts(struct call_tracker *tracker, struct slow_control *control)
{
	tracker->slow_count += __atomic_exchange_n(&control->slow_count, 0, __ATOMIC_SEQ_CST);
	tracker->untracked_count +=
		__atomic_exchange_n(&control->untracked_count, 0, __ATOMIC_SEQ_CST);
}

void call_tracker_remove_control(struct call_tracker *tracker, struct slow_control *control)
{
	take_counts(tracker, control);
	for (size_t i = tracker->controls.count; i-- > 0;)
		if (tracker->controls.items[i] == control)
			VEC_REMOVE(tracker->controls, i);
}

static uint64_t threshold_of(struct call_tracker *tracker, uint32_t span)
{
	return watched_at(tracker, span)->rule.threshold_ns;
}

static void set_threshold(struct call_tracker *tracker, uint32_t span, uint64_t threshold_ns)
{
	struct slow_rule *rule = &watched_at(tracker, span)->rule;

	rule->threshold_ns = threshold_ns;
	if (tracker->options->profiler && !*rule->pick_one_in)
		rule->pick_one_in[0] = rule->pick_one_in[1] = 1;
	publish_rule(tracker, span);
}

void call_tracker_add_picked(struct call_tracker *tracker, const struct picked_call *call)
{
	struct call_profiler *profiler = tracker->options->profiler;

	if (!profiler || call->span >= tracker->spans->spans.count)
		return;
	watched_at(tracker, call->span)->calls_seen[call->is_slow] += call->weight;
	profiler->take_picked(profiler, call);
}

/* Picks become rare at once when calls are many, and frequent again step by step. */
static void adjust_picking(struct call_tracker *tracker, int64_t elapsed_ns)
{
	size_t busy_spans = 0;

	VEC_FOR (span, tracker->watched)
		busy_spans += span->calls_seen[0] + span->calls_seen[1] > 0;

	uint64_t wanted = MAX(WANTED_PICKS / MAX(busy_spans, 1), FEWEST_WANTED_PICKS) *
			  (uint64_t)(elapsed_ns / PICKING_PERIOD_NS);

	VEC_FOR (span, tracker->watched) {
		for (int is_slow = 0; is_slow < 2; is_slow++) {
			uint64_t seen = TAKE_LEAVING(span->calls_seen[is_slow], 0);
			uint32_t before = span->rule.pick_one_in[is_slow];
			uint32_t one_in = MAX(before / 2, 1);

			while (seen / one_in > wanted && one_in < RAREST_PICK)
				one_in *= 2;
			if (!before || one_in == before)
				continue;
			span->rule.pick_one_in[is_slow] = one_in;
			publish_rule(tracker, (uint32_t)(span - tracker->watched.items));
		}
	}
}

void call_tracker_begin(struct call_source *source, struct target *target,
			const struct span_set *spans, const struct tracking_options *options)
{
	struct call_tracker *tracker = source->tracker = NEW(struct call_tracker);

	*tracker = (struct call_tracker){
		source,
		target,
		spans,
		options,
		.ranking = {options->slow_limit, options->profiler, .spaces = &target->spaces},
		.began_ns = monotonic_ns(),
		.picked_since_ns = monotonic_ns(),
	};
	if (options->only_span && options->finds_slow)
		set_threshold(tracker, 0, options->slow_ns);
}

void call_tracker_free(struct call_tracker *tracker)
{
	slow_ranking_free(&tracker->ranking);
	VEC_FREE(tracker->controls);
	VEC_FREE(tracker->watched);
	int_map_free(&tracker->known_stuck);
	free(tracker);
}

/* Each span's threshold becomes the percentile of all its calls so far. */
static void follow_percentile(struct call_tracker *tracker, const struct snapshot *total)
{
	unsigned per_mille = tracker->options->slow_per_mille;

	for (size_t first = 0, last = 0; first < total->tallies.count; first = last) {
		struct histogram merged CLEANUP_IN_PLACE(histogram_free) = {0};
		uint32_t span = total->tallies.items[first]->span_index;

		for (;
		     last < total->tallies.count && total->tallies.items[last]->span_index == span;
		     last++)
			histogram_merge(&merged, &total->tallies.items[last]->figures.durations);
		/* With fewer calls the percentile is the maximum, which nothing exceeds. */
		if ((!tracker->options->only_span || span == tracker->only_span) &&
		    merged.count * (1000 - per_mille) >= 1000)
			set_threshold(tracker, span, histogram_percentile_ns(&merged, per_mille));
	}
	for (size_t i = tracker->ranking.calls.count; i-- > 0;) {
		const struct call_report *report = &tracker->ranking.calls.items[i].report;

		if (report->duration_ns <= threshold_of(tracker, report->span_index))
			slow_ranking_drop(&tracker->ranking, i);
	}
	set_floor(tracker, slow_ranking_floor_ns(&tracker->ranking));
}

bool call_tracker_look_at_open(struct call_tracker *tracker, int64_t age_ns, uint64_t identity)
{
	bool is_new = !int_map_get(&tracker->known_stuck, identity);

	if (age_ns < (int64_t)tracker->options->stuck_ns ||
	    (is_new && tracker->new_stuck->list.count >= MAX_STUCK_AT_ONCE))
		return false;
	*int_map_place(&tracker->stuck, identity) = true;
	return is_new;
}

void call_tracker_add_stuck(struct call_tracker *tracker, const struct tracked_call *call,
			    const struct label_table *labels)
{
	struct call_report report;

	if (!begin_report(tracker, call, call->key.series, labels, &report))
		return;
	report.is_stuck = true;
	report.stack_pointer = call->stack_pointer;
	report.wall_ns = wall_clock_ns();
	report.duration_ns = (uint64_t)monotonic_ns() - call->key.start_ns;
	proc_describe_thread((pid_t)call->pid, (pid_t)call->tid, &report.thread_name, &report.state,
			     &report.wait_channel);
	*VEC_ADD(tracker->new_stuck->list) = report;
}

static void find_stuck(struct call_tracker *tracker, struct call_reports *stuck)
{
	tracker->new_stuck = stuck;
	tracker->source->list_open(tracker->source);
	int_map_free(&tracker->known_stuck);
	tracker->known_stuck = TAKE_LEAVING(tracker->stuck, (struct int_map){0});
}

/* A process may end right after its slow call, before that can be unwound. */
void call_tracker_look_at_process(struct call_tracker *tracker, pid_t pid)
{
	if (tracker->options->finds_slow)
		address_spaces_look(&tracker->target->spaces, pid);
}

static void look_at_processes(struct call_tracker *tracker)
{
	VEC_FOR (process, tracker->target->processes) {
		if (!TAKE_LEAVING(process->was_inspected, false) &&
		    address_spaces_looked_ns(&tracker->target->spaces, process->pid))
			continue;
		if (process->exec_count > 0)
			slow_ranking_study(&tracker->ranking);
		call_tracker_look_at_process(tracker, process->pid);
	}
}

static void keep_up(struct call_tracker *tracker, struct call_reports *stuck, int64_t now_ns)
{
	const struct tracking_options *options = tracker->options;
	struct snapshot total CLEANUP_IN_PLACE(snapshot_free) = {0};
	int64_t period_ns = MIN(now_ns - tracker->began_ns,
				options->stuck_ns ? (int64_t)options->stuck_ns / 4 : NEVER);

	/* With one span to watch, the threshold of each interval's end will do. */
	if (options->slow_per_mille && !options->only_span &&
	    tracker->source->read(tracker->source, &total) == 0)
		follow_percentile(tracker, &total);
	if (options->stuck_ns)
		find_stuck(tracker, stuck);
	slow_ranking_study(&tracker->ranking);
	address_spaces_prune(&tracker->target->spaces);
	modules_prune(&tracker->target->modules, now_ns);
	tracker->upkeep_ns = now_ns + MIN(MAX(period_ns, SHORTEST_UPKEEP_NS), LONGEST_UPKEEP_NS);
}

int64_t call_tracker_serve(struct call_tracker *tracker, struct call_reports *stuck)
{
	const struct tracking_options *options = tracker->options;
	int64_t now_ns = monotonic_ns();

	tracker->source->take_events(tracker->source);
	if (options->finds_slow)
		look_at_processes(tracker);
	if (options->only_span && *options->only_span != tracker->only_span) {
		set_threshold(tracker, tracker->only_span, UINT64_MAX);
		tracker->only_span = *options->only_span;
		set_threshold(tracker, tracker->only_span, options->slow_ns);
	}
	if (now_ns - tracker->picked_since_ns >= PICKING_PERIOD_NS)
		adjust_picking(tracker, now_ns - TAKE_LEAVING(tracker->picked_since_ns, now_ns));
	if (now_ns >= tracker->upkeep_ns)
		keep_up(tracker, stuck, now_ns);
	return MIN(tracker->upkeep_ns,
		   options->profiler ? tracker->picked_since_ns + PICKING_PERIOD_NS : NEVER);
}

/* The engine's count was made against thresholds that have moved since. */
static uint64_t count_above_thresholds(struct call_tracker *tracker,
				       const struct snapshot *interval)
{
	uint64_t count = 0;

	VEC_FOR (tally, interval->tallies) {
		uint64_t threshold_ns = threshold_of(tracker, (*tally)->span_index);

		VEC_FOR (bucket, (*tally)->figures.durations.buckets)
			if (threshold_ns && bucket_lowest_ns(bucket->index) > threshold_ns)
				count += bucket->count;
	}
	return count;
}

void call_tracker_take_slow(struct call_tracker *tracker, const struct snapshot *interval,
			    const struct snapshot *total, struct call_reports *slow)
{
	bool has_percentile = tracker->options->slow_per_mille;

	VEC_FOR (control, tracker->controls)
		take_counts(tracker, *control);

	uint64_t count = TAKE_LEAVING(tracker->slow_count, 0);
	uint64_t untracked = TAKE_LEAVING(tracker->untracked_count, 0);

	tracker->source->take_events(tracker->source);
	if (has_percentile) {
		follow_percentile(tracker, total);
		count = count_above_thresholds(tracker, interval);
	}
	set_floor(tracker, 0);
	/* A span with too few calls has no percentile yet. */
	for (size_t i = tracker->ranking.calls.count; has_percentile && i-- > 0;)
		if (!threshold_of(tracker, tracker->ranking.calls.items[i].report.span_index))
			slow_ranking_drop(&tracker->ranking, i);
	slow_ranking_take(&tracker->ranking, slow);
	/* A call that ended just now is listed here, and counted in the next interval. */
	tracker->listed_ahead += slow->list.count;
	slow->more_count = count - MIN(count, tracker->listed_ahead);
	tracker->listed_ahead -= has_percentile ? tracker->listed_ahead : count - slow->more_count;
	tracker->all_untracked += untracked;
	if (untracked && !has_percentile)
		warn_with_figures(
			tracker->target->messages, 0,
			"%" PRIu64
			" slow calls were counted but not kept, so the list may lack some; raise --slow",
			tracker->all_untracked);
}
