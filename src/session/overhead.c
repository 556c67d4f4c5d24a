#include "session/overhead.h"

#include <math.h>
#include <string.h>
#include <sys/param.h>
#include <time.h>

#include "base/clock.h"
#include "base/files.h"
#include "base/text.h"
#include "process/proc.h"

#define WARNING_SHARE 0.05
/* For the kernel engine on a running process, since one option takes that cost away. */
#define AVOIDABLE_SHARE 0.01
/* An estimate above this is more likely too high than true. */
#define MOST_LIKELY_SHARE 0.9
#define FIRST_PERIOD_NS (100 * NS_PER_MS)
#define LONGEST_PERIOD_NS NS_PER_SECOND
/* Less than this is no burden, however short the run. */
#define LEAST_COST_NS (20.0 * NS_PER_MS)
/* No call costs more than this many of an engine's usual pairs. */
#define DEAREST_IN_USUAL_PAIRS 50
#define USUAL_FUNCTION_TRAP_NS 5000

/* Looks take at most this part of our own time. */
enum { LOOKS_IN_ALL = 200, SPANS_BLAMED = 3 };
enum { PROCESSES_ASKED = 8, THREADS_ASKED = 16, LEAST_PART_OF_WALL = 20 };

struct blame {
	uint32_t span;
	uint64_t calls;
	double cost_ns;
	const struct engine_facts *engine;
};

typedef VEC(struct blame) blame_list;

void overhead_watch_free(struct overhead_watch *watch)
{
	VEC_FREE(watch->costs);
	int_map_free(&watch->cpu_ns);
	int_map_free(&watch->waiting_ns);
}

static void measure_new_spans(struct overhead_watch *watch, struct engine *engine)
{
	size_t first = TAKE_LEAVING(watch->spans_measured, watch->spans->spans.count);

	if (first == watch->spans_measured)
		return;
	(void)VEC_REACH(watch->costs, watch->spans_measured - 1);
	VEC_FOR (file, watch->spans->hooks.files) {
		VEC_FOR (action, (*file)->actions) {
			const struct hook_group *group = &(*file)->groups.items[action->group];
			uint32_t span = group->action == ACTION_TIME_SYSTEM_CALL
						? group->id
						: span_of_group(group);

			if (span == NO_SPAN || span < first)
				continue;

			struct span_cost *cost = &watch->costs.items[span];
			struct hit_cost hit = engine->ops->cost_of_hit(
				engine,
				(struct planned_action){watch->spans, &watch->options->query, *file,
							action});
			enum site_role role = action_role(*file, action);
			bool is_end = role == ROLE_END || role == ROLE_POLLED;

			cost->sums[is_end].cost_ns += hit.cost_ns;
			cost->sums[is_end].floor_ns += hit.floor_ns;
			cost->site_counts[is_end]++;
		}
	}
}

double overhead_floor_ns(struct overhead_watch *watch, struct engine *engine, uint32_t span)
{
	measure_new_spans(watch, engine);

	const struct span_cost *cost = &watch->costs.items[span_with_probes(watch->spans, span)];

	return cost->sums->floor_ns / MAX(*cost->site_counts, 1);
}

static double cost_of_call(const struct span_cost *cost)
{
	return cost->sums[0].cost_ns / MAX(cost->site_counts[0], 1) +
	       cost->sums[1].cost_ns / MAX(cost->site_counts[1], 1);
}

/* Returns the most that the calls since the last look can have cost. */
static double count_new_calls(struct overhead_watch *watch, const struct snapshot *total,
			      blame_list *blames)
{
	double most_ns = 0;

	VEC_FOR (entry, total->tallies) {
		const struct tally *tally = *entry;

		if (!blames->count || VEC_LAST(*blames)->span != tally->span_index)
			*VEC_ADD(*blames) =
				(struct blame){tally->span_index, .engine = tally->engine};
		VEC_LAST(*blames)->calls += tally->figures.count +
					    tally->figures.counts[COUNT_FILTERED] +
					    tally->figures.counts[COUNT_ABANDONED] +
					    tally->figures.counts[COUNT_DROPPED];
		if (!watch->spans->spans.items[tally->span_index].is_function)
			VEC_LAST(*blames)->calls += tally->polls.count;
	}
	VEC_FOR (blame, *blames) {
		uint64_t before =
			TAKE_LEAVING(VEC_REACH(watch->costs, blame->span)->calls, blame->calls);

		blame->calls = watch->spans->spans.items[blame->span].is_shed
				       ? 0
				       : blame->calls - MIN(before, blame->calls);
		most_ns += (double)(blame->calls * blame->engine->usual_pair_ns) *
			   DEAREST_IN_USUAL_PAIRS;
	}
	return most_ns;
}

/* Of its first threads, since a look must stay cheap. */
static int64_t waiting_ns_of(pid_t pid)
{
	pid_list tids = {0};
	int64_t waiting_ns = 0;
	char text[96];

	proc_list_threads(pid, &tids);
	for (size_t i = 0; i < MIN(tids.count, THREADS_ASKED); i++)
		if (read_small_file(proc_path(tids.items[i], "schedstat").text, text,
				    sizeof(text)) > 0)
			waiting_ns += strtoll(skip_fields(text, 1), NULL, 10);
	VEC_FREE(tids);
	return waiting_ns;
}

/* Notes a process's reading in `now`, and returns its rise. */
static int64_t take_rise_ns(const struct overhead_watch *watch, const struct int_map *before,
			    struct int_map *now, pid_t pid, int64_t reading_ns)
{
	int64_t known_ns = (int64_t)int_map_get(before, (uint64_t)pid);

	*int_map_place(now, (uint64_t)pid) = (uint64_t)reading_ns + 1;
	return known_ns || watch->target->launch ? MAX(reading_ns + 1 - known_ns, 0) : 0;
}

/*
 * The target's time since the last look. It has more than the wall's if it keeps several processors
 * busy, and less if others keep it from one.
 */
static double take_time_ns(struct overhead_watch *watch, struct engine *engine)
{
	struct int_map cpu_before CLEANUP_IN_PLACE(int_map_free) =
		TAKE_LEAVING(watch->cpu_ns, (struct int_map){0});
	struct int_map waiting_before CLEANUP_IN_PLACE(int_map_free) =
		TAKE_LEAVING(watch->waiting_ns, (struct int_map){0});
	int64_t now_ns = monotonic_ns();
	int64_t wall_ns =
		now_ns - (TAKE_LEAVING(watch->looked_ns, now_ns) ?: engine->live_since_ns);
	process_ids pids = {0};
	int64_t cpu_ns = 0;
	int64_t waiting_ns = 0;

	engine->ops->list_processes(engine, &pids);
	VEC_FOR (pid, pids) {
		int64_t spent_ns = proc_cpu_ns(*pid);

		if (!spent_ns)
			continue;
		cpu_ns += take_rise_ns(watch, &cpu_before, &watch->cpu_ns, *pid, spent_ns);
		if (watch->waiting_ns.count < PROCESSES_ASKED)
			waiting_ns += take_rise_ns(watch, &waiting_before, &watch->waiting_ns, *pid,
						   waiting_ns_of(*pid));
	}
	VEC_FREE(pids);
	/* A target that has ended is taken to have gone on as before. */
	if (watch->cpu_ns.count > 0 || !watch->time_per_wall)
		watch->time_per_wall = (double)MAX(MAX(wall_ns - waiting_ns, cpu_ns),
						   wall_ns / LEAST_PART_OF_WALL + 1) /
				       (double)MAX(wall_ns, 1);
	return watch->time_per_wall * (double)wall_ns;
}

static int compare_dearest_first(const void *left, const void *right)
{
	return COMPARE(((const struct blame *)right)->cost_ns,
		       ((const struct blame *)left)->cost_ns);
}

static const char *cheaper_way(const struct overhead_watch *watch, const struct blame *dearest)
{
	if (strcmp(dearest->engine->name, KERNEL_ENGINE) != 0)
		return "time fewer or longer spans, or set --max-overhead";
	if (!watch->target->launch || watch->options->choice == ENGINE_KERNEL)
		return "use --engine inproc, which is far cheaper, time fewer spans, or set --max-overhead";
	return "use the far cheaper in-process engine (--verbose says why not), time fewer spans, or set --max-overhead";
}

static void warn(struct overhead_watch *watch, const blame_list *blames, double cost_ns,
		 double time_ns)
{
	char *names CLEANUP(free) = copy_string("");

	for (size_t i = 0; i < MIN(blames->count, SPANS_BLAMED); i++) {
		const struct blame *blame = &blames->items[i];
		char *before CLEANUP(free) = blame->cost_ns < cost_ns / 20 && i > 0 ? NULL : names;

		if (before)
			names = format_string(
				"%s%s%s (%s calls at %s)", before, i ? ", " : "",
				watch->spans->spans.items[blame->span].id,
				grouped_digits(blame->calls).text,
				duration_text(blame->cost_ns / (double)blame->calls).text);
	}

	/* The program's own work may run while a hit waits for the clock, and so hide its cost. */
	char *share CLEANUP(free) =
		cost_ns > MOST_LIKELY_SHARE * time_ns
			? copy_string("most")
			: format_string("about %.*f%%", cost_ns < time_ns / 100 ? 2 : 0,
					100 * cost_ns / time_ns);

	watch->has_warned = true;
	warn_with_figures(watch->target->messages, 0,
			  "the timing costs the target %s of its time, above all in %s; %s", share,
			  names, cheaper_way(watch, blames->items));
}

/* A span that tail-calls a shed one would never see its calls end. */
static void shed(struct overhead_watch *watch, uint32_t dearest, double share)
{
	bool is_of_tracing =
		span_with_probes(watch->spans, dearest) + 1 == watch->spans->layer_span;
	span_indexes shed = {0};

	*VEC_ADD(shed) = dearest;
	add_tail_callers(watch->spans, &shed);
	for (uint32_t index = 0; is_of_tracing && index < watch->spans->spans.count; index++)
		if (span_with_probes(watch->spans, index) + 1 == watch->spans->layer_span)
			*VEC_ADD(shed) = index;
	VEC_FOR (index, shed) {
		struct span *span = &watch->spans->spans.items[*index];
		struct gap_place place = {.span = span->id};

		if (TAKE_LEAVING(span->is_shed, true))
			continue;
		if (*index == dearest)
			report_gap(
				watch->target->messages, place,
				"%s is no longer timed: it cost the target about %.1f%% of its time, and --max-overhead is %g%%",
				span->id, MIN(100 * share, 100),
				100 * watch->options->max_overhead);
		else if (span_is_listed(watch->spans, *index))
			report_gap(watch->target->messages, place,
				   "%s is no longer timed: it %s %s, which cost too much", span->id,
				   is_of_tracing ? "shares its probes with"
						 : "ends in a tail call to",
				   watch->spans->spans.items[dearest].id);
	}
	VEC_FREE(shed);
}

static double warning_share(const struct overhead_watch *watch, const struct engine *engine)
{
	return !watch->target->launch && strcmp(engine->kind->facts.name, KERNEL_ENGINE) == 0
		       ? AVOIDABLE_SHARE
		       : WARNING_SHARE;
}

/* Such as a last `free`, all of whose other calls are then trapped too. */
static void judge_tail_callees(struct overhead_watch *watch, const struct snapshot *total,
			       double least_ns)
{
	uint64_t traps = total->tail_callee_traps -
			 TAKE_LEAVING(watch->tail_callee_traps, total->tail_callee_traps);

	watch->has_warned_of_tail_callees |= (double)traps * USUAL_FUNCTION_TRAP_NS > least_ns;
	if (watch->has_warned_of_tail_callees)
		warn_with_figures(
			watch->target->messages, 0,
			"the timing slows the target: a timed function ends by a jump to a busy one, whose other calls were trapped %s times, and --max-overhead cannot stop that; use --engine inproc",
			grouped_digits(total->tail_callee_traps).text);
}

/* Sorts them by their costs, and returns the sum. */
static double price(struct overhead_watch *watch, struct engine *engine, blame_list *blames)
{
	double cost_ns = 0;

	measure_new_spans(watch, engine);
	VEC_FOR (blame, *blames)
		cost_ns += blame->cost_ns =
			(double)blame->calls *
			cost_of_call(
				&watch->costs.items[span_with_probes(watch->spans, blame->span)]);
	VEC_SORT(*blames, compare_dearest_first);
	return cost_ns;
}

/* The first warning is of the time since the look before it, and later ones of the whole run. */
static void warn_of_whole_run(struct overhead_watch *watch, struct engine *engine,
			      blame_list *blames)
{
	VEC_FOR (blame, *blames)
		blame->calls = watch->costs.items[blame->span].calls;

	double cost_ns = price(watch, engine, blames);

	if (blames->count > 0 && cost_ns > 0)
		warn(watch, blames, cost_ns, watch->time_ns);
}

static void judge(struct overhead_watch *watch, struct engine *engine, const struct snapshot *total,
		  double limit)
{
	double time_ns = take_time_ns(watch, engine);
	double least_ns = limit ? limit * time_ns
				: MAX(warning_share(watch, engine) * time_ns, LEAST_COST_NS);
	blame_list blames = {0};
	double cost_ns = 0;
	double most_ns = count_new_calls(watch, total, &blames);

	watch->time_ns += time_ns;
	judge_tail_callees(watch, total, MAX(least_ns, LEAST_COST_NS));
	if (watch->has_warned)
		warn_of_whole_run(watch, engine, &blames);
	else if (most_ns > least_ns)
		cost_ns = price(watch, engine, &blames);
	if (!limit && cost_ns > least_ns && blames.count > 0)
		warn(watch, &blames, cost_ns, time_ns);
	/*
	 * The time shrinks with the cost, so what is left weighs more. But a target that got little
	 * time is not judged by a handful of calls.
	 */
	for (size_t i = 0; limit && i < blames.count && blames.items[i].calls &&
			   cost_ns > limit * MAX(time_ns, FIRST_PERIOD_NS);
	     i++) {
		shed(watch, blames.items[i].span, blames.items[i].cost_ns / time_ns);
		cost_ns -= blames.items[i].cost_ns;
		time_ns = MAX(time_ns - blames.items[i].cost_ns, time_ns / 10);
	}
	if (limit && span_set_follow_shedding(watch->spans))
		engine->ops->apply(engine);
	VEC_FREE(blames);
}

int overhead_look(struct overhead_watch *watch, struct engine *engine, struct error *err)
{
	struct snapshot total CLEANUP_IN_PLACE(snapshot_free) = {0};
	int64_t start_ns = monotonic_ns();

	if (!watch->due_ns)
		watch->due_ns = start_ns + FIRST_PERIOD_NS;
	if (start_ns < watch->due_ns)
		return 0;
	if (engine->ops->read(engine, &total, err) != 0)
		return -1;

	int64_t read_ns = monotonic_ns() - start_ns;
	int64_t period_ns = MIN(MAX((start_ns - engine->live_since_ns) / 2, FIRST_PERIOD_NS),
				LONGEST_PERIOD_NS);

	judge(watch, engine, &total, watch->options->max_overhead);
	watch->due_ns = monotonic_ns() + MAX(period_ns, MIN(LOOKS_IN_ALL * read_ns, 5 * period_ns));
	return 0;
}

void overhead_conclude(struct overhead_watch *watch, struct engine *engine,
		       const struct snapshot *total)
{
	if (watch->due_ns == NEVER)
		return;
	if (watch->options->max_overhead) {
		judge_tail_callees(watch, total, INFINITY);
		return;
	}

	bool had_warned = watch->has_warned;

	judge(watch, engine, total, 0);
	/* A first warning that comes only now has seen only the last moments. */
	if (watch->has_warned && !had_warned)
		judge(watch, engine, total, 0);
}
