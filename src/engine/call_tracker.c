#include "engine/call_tracker.h"

#include <bpf/bpf.h>
#include <errno.h>
#include <inttypes.h>
#include <string.h>
#include <sys/param.h>

#include "base/clock.h"
#include "core/tracking_abi.h"
#include "engine/collector.h"
#include "engine/slow_ranking.h"
#include "process/proc.h"
#include "spans.skel.h"

#define SHORTEST_UPKEEP_NS (20 * NS_PER_MS)
#define LONGEST_UPKEEP_NS NS_PER_SECOND

enum { MAX_EVENTS_AT_ONCE = 4096, MAX_STUCK_AT_ONCE = 100, CALLS_IN_A_BATCH = 1024 };

struct call_tracker {
	struct programs *programs;
	struct target *target;
	const struct span_set *spans;
	const struct tracking_options *options;
	struct ring_buffer *events;
	unsigned events_handled;
	struct slow_ranking ranking;
	uint64_t thresholds_ns[MAX_KERNEL_SPANS];
	uint32_t only_span;
	uint64_t listed_ahead;
	int64_t began_ns;
	int64_t upkeep_ns;
	/* The calls that are known to be stuck, by a hash of their keys. */
	struct int_map stuck;
};

static struct call_argument argument_of(const struct arg_spec *spec, uint64_t bits, bool is_read)
{
	struct call_argument argument = {spec->is_signed ? ARGUMENT_SIGNED : ARGUMENT_UNSIGNED,
					 bits, 0};
	float narrow;

	if (spec->is_float) {
		argument.kind = ARGUMENT_FLOAT;
		memcpy(&argument.number, &bits, sizeof(argument.number));
		memcpy(&narrow, &bits, sizeof(narrow));
		if (spec->size_bytes == sizeof(narrow))
			argument.number = narrow;
	}
	if (!is_read)
		argument.kind = ARGUMENT_UNREAD;
	return argument;
}

/* False for a call whose start is still being written. */
static bool begin_report(const struct call_tracker *call_tracker, const struct tracked_call *call,
			 uint32_t series, struct call_report *report)
{
	const struct programs *programs = call_tracker->programs;

	if (!call->tid || call->site >= programs->site_specs.count || series >= MAX_SERIES)
		return false;

	const struct site_spec *site = &programs->site_specs.items[call->site];

	*report = (struct call_report){.span = call_tracker->spans->spans.items[site->span].id,
				       .span_index = site->span,
				       .pid = call->pid,
				       .tid = call->tid};
	series_identify(series, call_tracker->spans, programs->labels, &report->label);
	if (!report->label && call->has_label)
		report->label = label_text(&call->label);
	for (int i = 0; i < MAX_ARGUMENTS && site->arguments[i].size_bytes; i++)
		*VEC_ADD(report->arguments) = argument_of(&site->arguments[i], call->arguments[i],
							  !(call->unread_arguments >> i & 1));
	return true;
}

static void set_floor(struct call_tracker *call_tracker)
{
	call_tracker->programs->skeleton->bss->slow_floor_ns =
		slow_ranking_floor_ns(&call_tracker->ranking);
}

static void complete_slow_report(const struct call_tracker *call_tracker,
				 const struct slow_event *event, struct call_report *report)
{
	uint64_t off_cpu_ns = MIN(event->call.off_cpu_ns, event->duration_ns);

	report->wall_ns = (int64_t)event->end_ns + wall_clock_ns() - monotonic_ns();
	report->duration_ns = event->duration_ns;
	report->thread_name =
		event->has_changed_threads
			? NULL
			: text_valid(event->comm, strnlen(event->comm, sizeof(event->comm)));
	report->off_cpu_ns = event->has_changed_threads ? UNKNOWN_NS : (int64_t)off_cpu_ns;
	report->waiting_ns = event->has_changed_threads || !event->knows_waiting
				     ? UNKNOWN_NS
				     : (int64_t)MIN(event->call.waiting_ns, off_cpu_ns);
	/* Once it has left its thread, what ran there is no part of it. */
	for (int i = 0;
	     i < INNER_SERIES && event->call.inner[i].count > 0 && !event->has_changed_threads;
	     i++) {
		const struct inner_calls *inner = &event->call.inner[i];
		char *name = series_title(inner->series, call_tracker->spans,
					  call_tracker->programs->labels);

		*VEC_ADD(report->inner) = (struct inner_span){
			name ? name : copy_string(LABEL_OTHER), inner->count, inner->sum_ns};
	}
}

static int on_slow_event(void *context, void *data, size_t size)
{
	struct call_tracker *call_tracker = context;
	const struct slow_event *event = data;
	struct slow_event_with_stack *whole = NULL;
	struct stack_copy stack = {0};
	struct call_report report;

	if (event->duration_ns > slow_ranking_floor_ns(&call_tracker->ranking) &&
	    begin_report(call_tracker, &event->call, event->series, &report)) {
		complete_slow_report(call_tracker, event, &report);
		if (size >= sizeof(*whole)) {
			whole = memcpy(checked(malloc(sizeof(*whole))), data, sizeof(*whole));
			stack = (struct stack_copy){whole->registers, whole->stack_address,
						    *whole->stack, whole->stack_bytes};
		}
		slow_ranking_add(&call_tracker->ranking, report, stack, whole);
		set_floor(call_tracker);
	}
	return ++call_tracker->events_handled < MAX_EVENTS_AT_ONCE ? 0 : -EAGAIN;
}

static void set_threshold(struct call_tracker *call_tracker, uint32_t span, uint64_t threshold_ns)
{
	call_tracker->thresholds_ns[span] = threshold_ns;
	bpf_map_update_elem(bpf_map__fd(call_tracker->programs->skeleton->maps.slow_thresholds),
			    &span, &threshold_ns, 0);
}

struct call_tracker *call_tracker_new(struct programs *programs, struct target *target,
				      const struct span_set *spans,
				      const struct tracking_options *options, struct error *err)
{
	struct call_tracker *call_tracker = NEW(struct call_tracker);

	call_tracker->programs = programs;
	call_tracker->target = target;
	call_tracker->spans = spans;
	call_tracker->options = options;
	call_tracker->ranking.limit = options->slow_limit;
	call_tracker->ranking.unwinder.target = target;
	call_tracker->began_ns = monotonic_ns();
	call_tracker->events = ring_buffer__new(bpf_map__fd(programs->skeleton->maps.slow_events),
						on_slow_event, call_tracker, NULL);
	for (uint32_t span = 0; span < MAX_KERNEL_SPANS && options->finds_slow; span++)
		set_threshold(call_tracker, span,
			      options->only_span && span > 0 ? UINT64_MAX : options->slow_ns);
	if (call_tracker->events)
		return call_tracker;
	fail_with(err, "raise the limits on memory and open files",
		  "cannot read the kernel's slow calls: %s", strerror(errno));
	call_tracker_free(call_tracker);
	return NULL;
}

void call_tracker_free(struct call_tracker *call_tracker)
{
	slow_ranking_free(&call_tracker->ranking);
	ring_buffer__free(call_tracker->events);
	int_map_free(&call_tracker->stuck);
	free(call_tracker);
}

int call_tracker_fd(const struct call_tracker *call_tracker)
{
	return bpf_map__fd(call_tracker->programs->skeleton->maps.slow_events);
}

/* Each span's threshold becomes the percentile of all its calls so far. */
static void follow_percentile(struct call_tracker *call_tracker, const struct snapshot *total)
{
	for (size_t first = 0, last = 0; first < total->tallies.count; first = last) {
		struct histogram merged CLEANUP_IN_PLACE(histogram_free) = {0};
		uint32_t span = total->tallies.items[first]->span_index;

		for (;
		     last < total->tallies.count && total->tallies.items[last]->span_index == span;
		     last++)
			histogram_merge(&merged, &total->tallies.items[last]->durations);
		/* With fewer calls the percentile is the maximum, which nothing exceeds. */
		if ((!call_tracker->options->only_span || span == call_tracker->only_span) &&
		    merged.count * (1000 - call_tracker->options->slow_per_mille) >= 1000)
			set_threshold(call_tracker, span,
				      histogram_percentile_ns(
					      &merged, call_tracker->options->slow_per_mille));
	}
	for (size_t i = call_tracker->ranking.calls.count; i-- > 0;)
		if (call_tracker->ranking.calls.items[i].report.duration_ns <=
		    call_tracker
			    ->thresholds_ns[call_tracker->ranking.calls.items[i].report.span_index])
			slow_ranking_drop(&call_tracker->ranking, i);
	set_floor(call_tracker);
}

static void report_stuck(struct call_tracker *call_tracker, const struct tracked_call *call,
			 int64_t now_ns, struct call_reports *stuck)
{
	struct call_report report;

	if (!begin_report(call_tracker, call, call->key.series, &report))
		return;
	report.is_stuck = true;
	report.wall_ns = wall_clock_ns();
	report.duration_ns = (uint64_t)now_ns - call->key.start_ns;
	proc_describe_thread((pid_t)call->pid, (pid_t)call->tid, &report.thread_name, &report.state,
			     &report.wait_channel);
	*VEC_ADD(stuck->list) = report;
}

/* `known` has the calls that were stuck at the last look. */
static void find_stuck_in(struct call_tracker *call_tracker, const struct bpf_map *map,
			  const struct int_map *known, struct call_reports *stuck)
{
	void *keys CLEANUP(free) = allocate(CALLS_IN_A_BATCH, bpf_map__key_size(map));
	struct tracked_call *calls CLEANUP(free) = allocate(CALLS_IN_A_BATCH, sizeof(*calls));
	int64_t now_ns = monotonic_ns();
	uint64_t position = 0;
	int result = 0;

	for (void *from = NULL; result == 0; from = &position) {
		uint32_t count = CALLS_IN_A_BATCH;

		result = bpf_map_lookup_batch(bpf_map__fd(map), from, &position, keys, calls,
					      &count, NULL);
		for (uint32_t i = 0; i < count && (result == 0 || result == -ENOENT); i++) {
			uint64_t start_ns = calls[i].key.start_ns;
			uint64_t identity = hash_mix(start_ns, (uint64_t)calls[i].thread << 32);
			bool is_new = !int_map_get(known, identity);

			if (!start_ns ||
			    now_ns - (int64_t)start_ns < (int64_t)call_tracker->options->stuck_ns ||
			    (is_new && stuck->list.count >= MAX_STUCK_AT_ONCE))
				continue;
			*int_map_place(&call_tracker->stuck, identity) = true;
			if (is_new)
				report_stuck(call_tracker, &calls[i], now_ns, stuck);
		}
	}
}

static void find_stuck(struct call_tracker *call_tracker, struct call_reports *stuck)
{
	struct int_map known CLEANUP_IN_PLACE(int_map_free) =
		TAKE_LEAVING(call_tracker->stuck, (struct int_map){0});

	find_stuck_in(call_tracker, call_tracker->programs->skeleton->maps.call_slots, &known,
		      stuck);
	find_stuck_in(call_tracker, call_tracker->programs->skeleton->maps.spilled_calls, &known,
		      stuck);
}

static void take_events(struct call_tracker *call_tracker)
{
	call_tracker->events_handled = 0;
	ring_buffer__consume(call_tracker->events);
}

int64_t call_tracker_serve(struct call_tracker *call_tracker, struct call_reports *stuck)
{
	const struct tracking_options *options = call_tracker->options;
	int64_t now_ns = monotonic_ns();
	struct error ignored;

	take_events(call_tracker);
	/* A process may end right after its slow call, before that can be unwound. */
	VEC_FOR (process, call_tracker->target->processes) {
		if (options->finds_slow &&
		    (TAKE_LEAVING(process->was_inspected, false) ||
		     !unwinder_knows(&call_tracker->ranking.unwinder, process->pid))) {
			if (process->exec_count > 0)
				slow_ranking_unwind(&call_tracker->ranking);
			unwinder_look_at(&call_tracker->ranking.unwinder, process->pid);
		}
	}
	if (options->only_span && *options->only_span != call_tracker->only_span) {
		set_threshold(call_tracker, call_tracker->only_span, UINT64_MAX);
		call_tracker->only_span = *options->only_span;
		set_threshold(call_tracker, call_tracker->only_span, options->slow_ns);
	}
	if (now_ns < call_tracker->upkeep_ns)
		return call_tracker->upkeep_ns;
	/* With one span to watch, the threshold of each interval's end will do. */
	if (options->slow_per_mille && !options->only_span) {
		struct snapshot total CLEANUP_IN_PLACE(snapshot_free) = {0};

		if (programs_read(call_tracker->programs, call_tracker->spans, &total, &ignored) ==
		    0)
			follow_percentile(call_tracker, &total);
	}
	if (options->stuck_ns)
		find_stuck(call_tracker, stuck);
	slow_ranking_unwind(&call_tracker->ranking);
	unwinder_prune(&call_tracker->ranking.unwinder);

	int64_t period_ns = MIN(now_ns - call_tracker->began_ns,
				options->stuck_ns ? (int64_t)options->stuck_ns / 4 : NEVER);

	return call_tracker->upkeep_ns =
		       now_ns + MIN(MAX(period_ns, SHORTEST_UPKEEP_NS), LONGEST_UPKEEP_NS);
}

/* The kernel's count was made against thresholds that have moved since. */
static uint64_t count_above_thresholds(const struct call_tracker *call_tracker,
				       const struct snapshot *interval)
{
	uint64_t count = 0;

	VEC_FOR (tally, interval->tallies)
		VEC_FOR (bucket, (*tally)->durations.buckets)
			if (call_tracker->thresholds_ns[(*tally)->span_index] &&
			    bucket_lowest_ns(bucket->index) >
				    call_tracker->thresholds_ns[(*tally)->span_index])
				count += bucket->count;
	return count;
}

void call_tracker_take_slow(struct call_tracker *call_tracker, const struct snapshot *interval,
			    const struct snapshot *total, struct call_reports *slow)
{
	struct spans_bpf__bss *shared = call_tracker->programs->skeleton->bss;
	uint64_t count = __atomic_exchange_n(&shared->slow_count, 0, __ATOMIC_SEQ_CST);
	uint64_t untracked = __atomic_exchange_n(&shared->untracked_count, 0, __ATOMIC_SEQ_CST);

	take_events(call_tracker);
	if (call_tracker->options->slow_per_mille) {
		follow_percentile(call_tracker, total);
		count = count_above_thresholds(call_tracker, interval);
	}
	shared->slow_floor_ns = 0;
	/* A span with too few calls has no percentile yet. */
	for (size_t i = call_tracker->ranking.calls.count;
	     call_tracker->options->slow_per_mille && i-- > 0;)
		if (!call_tracker->thresholds_ns[call_tracker->ranking.calls.items[i]
							 .report.span_index])
			slow_ranking_drop(&call_tracker->ranking, i);
	slow_ranking_take(&call_tracker->ranking, slow);
	/* A call that ended just now is listed here, and counted in the next interval. */
	call_tracker->listed_ahead += slow->list.count;
	slow->more_count = count - MIN(count, call_tracker->listed_ahead);
	call_tracker->listed_ahead -= call_tracker->options->slow_per_mille
					      ? call_tracker->listed_ahead
					      : count - slow->more_count;
	if (untracked && !call_tracker->options->slow_per_mille)
		warn_user(
			call_tracker->target->messages,
			"%" PRIu64
			" slow calls were counted but not kept, so the list may lack some; raise --slow",
			untracked);
}
