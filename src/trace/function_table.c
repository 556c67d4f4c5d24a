#include "trace/function_table.h"

#include <sys/param.h>

/* What each event of a function touches, close together. */
struct function_sums {
	uint64_t total_ns;
	uint64_t self_ns;
	uint64_t sum_ns;
	/* So that new sums need no start value. */
	uint64_t inverted_min_ns;
	uint64_t max_ns;
	/* Where each power of two has its counts in the builder's `slots`, or 0. */
	uint32_t octaves[OCTAVE_COUNT];
	uint64_t of_kind[EVENT_LOST + 1];
	uint64_t detached_ns;
};

struct call_sums {
	/* The time of its callees so far. */
	uint64_t callee_ns;
	/* Its function's total at its entry: its own time replaces that of recursive calls. */
	uint64_t earlier_ns;
};

struct builder {
	struct trace *trace;
	VEC(struct function_sums) functions;
	VEC(uint64_t) slots;
	VEC(struct call_sums) open_calls;
};

static uint32_t add_octave(struct builder *builder)
{
	size_t first = MAX(builder->slots.count, 1);

	(void)VEC_REACH(builder->slots, first + OCTAVE_SLOTS - 1);
	return (uint32_t)first;
}

static inline void add_duration(struct builder *builder, struct function_sums *sums,
				uint64_t duration_ns, uint64_t callee_ns)
{
	uint32_t octave = bucket_octave(duration_ns);

	if (!sums->octaves[octave])
		sums->octaves[octave] = add_octave(builder);
	builder->slots.items[sums->octaves[octave] + bucket_slot(duration_ns, octave)]++;
	if (~duration_ns > sums->inverted_min_ns || duration_ns > sums->max_ns) {
		sums->inverted_min_ns = MAX(sums->inverted_min_ns, ~duration_ns);
		sums->max_ns = MAX(sums->max_ns, duration_ns);
	}
	sums->sum_ns += duration_ns;
	sums->self_ns += duration_ns - callee_ns;
}

static bool add_events(void *context, uint32_t thread, const struct event *events, size_t count)
{
	struct builder *builder = context;

	(void)VEC_REACH(builder->functions, builder->trace->names.texts.count);

	struct function_sums *functions = builder->functions.items;
	struct call_sums *call = VEC_RESERVE(builder->open_calls, count) - 1;

	for (const struct event *event = events; event < events + count; event++) {
		struct function_sums *sums = &functions[event->name];
		uint64_t duration_ns = event->duration_ns;
		enum event_kind kind = event->kind;

		if (kind == EVENT_ENTER) {
			*++call = (struct call_sums){0, sums->total_ns};
			continue;
		}
		sums->of_kind[kind]++;
		if (kind < EVENT_WITHDRAWN) {
			add_duration(builder, sums, duration_ns, call->callee_ns);
			sums->total_ns = call->earlier_ns + duration_ns;
			(--call)->callee_ns += duration_ns;
		} else if (kind == EVENT_WITHDRAWN) {
			call--;
			call[0].callee_ns += call[1].callee_ns;
		} else if (kind == EVENT_DETACHED) {
			add_duration(builder, sums, duration_ns, 0);
			sums->detached_ns += duration_ns;
		}
	}
	builder->open_calls.count = (size_t)(call + 1 - builder->open_calls.items);
	return true;
}

static struct function_row row_of(const struct builder *builder, uint32_t name)
{
	const struct function_sums *sums = &builder->functions.items[name];
	struct function_row row = {
		.name = name_text(&builder->trace->names, name),
		.total_ns = sums->total_ns + sums->detached_ns,
		.self_ns = sums->self_ns,
		.unwound = sums->of_kind[EVENT_UNWOUND],
		.unfinished = sums->of_kind[EVENT_UNFINISHED],
		.durations = {.sum_ns = sums->sum_ns,
			      .min_ns = ~sums->inverted_min_ns,
			      .max_ns = sums->max_ns},
	};

	for (uint32_t octave = 0; octave < OCTAVE_COUNT; octave++)
		for (uint32_t slot = 0; sums->octaves[octave] && slot < OCTAVE_SLOTS; slot++)
			histogram_add_bucket(&row.durations, octave * OCTAVE_SLOTS + slot,
					     builder->slots.items[sums->octaves[octave] + slot]);
	row.calls = row.durations.count + sums->of_kind[EVENT_INSTANT];
	return row;
}

static void mark_as_sampled(function_table *table)
{
	uint64_t whole_ns = 0;

	VEC_FOR (row, *table)
		whole_ns += row->self_ns;
	VEC_FOR (row, *table) {
		histogram_free(&row->durations);
		*row = (struct function_row){row->name, .total_ns = row->total_ns,
					     .self_ns = row->self_ns,
					     .sampled_ns = MAX(whole_ns, 1)};
	}
}

int function_table_of_trace(function_table *table, struct trace *trace, struct error *err)
{
	struct builder builder = {.trace = trace};

	(void)VEC_ADD(builder.open_calls);

	int result = trace_each_event(trace, add_events, &builder, err);

	for (uint32_t name = 0; name < MIN(builder.functions.count, trace->names.texts.count);
	     name++) {
		struct function_row row = row_of(&builder, name);

		if (row.calls > 0)
			*VEC_ADD(*table) = row;
	}
	if (trace->is_sampled)
		mark_as_sampled(table);
	VEC_FREE(builder.functions);
	VEC_FREE(builder.slots);
	VEC_FREE(builder.open_calls);
	return result;
}

void function_table_free(function_table *table)
{
	VEC_FOR (row, *table)
		histogram_free(&row->durations);
	VEC_FREE(*table);
}
