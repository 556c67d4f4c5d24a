#include "trace/function_table.h"

#include <sys/param.h>

struct builder {
	struct trace *trace;
	/* By name, until the end. */
	function_table *table;
	VEC(uint32_t) open_counts;
	/* For each open call, the time of its callees so far. */
	VEC(uint64_t) callee_ns;
	/* Counts by name and bucket. */
	struct int_map buckets;
};

static inline void add_duration(struct builder *builder, struct function_row *row,
				const struct event *event)
{
	struct histogram *durations = &row->durations;
	uint32_t octave = bucket_octave(event->duration_ns);

	++*int_map_place(&builder->buckets,
			 (uint64_t)event->name << 32 |
				 (octave * OCTAVE_SLOTS + bucket_slot(event->duration_ns, octave)));
	/* Inverted until the end, so that a new row needs no start value. */
	durations->min_ns = MAX(durations->min_ns, ~event->duration_ns);
	durations->max_ns = MAX(durations->max_ns, event->duration_ns);
	durations->sum_ns += event->duration_ns;
	row->calls++;
}

static inline void close_call(struct builder *builder, const struct event *event)
{
	struct function_row *row = &builder->table->items[event->name];
	uint64_t callee_ns = builder->callee_ns.items[--builder->callee_ns.count];
	bool is_outermost = --builder->open_counts.items[event->name] == 0;

	*VEC_LAST(builder->callee_ns) +=
		event->kind == EVENT_WITHDRAWN ? callee_ns : event->duration_ns;
	if (event->kind == EVENT_WITHDRAWN)
		return;
	add_duration(builder, row, event);
	row->total_ns += is_outermost ? event->duration_ns : 0;
	row->self_ns += event->duration_ns - callee_ns;
	row->unwound += event->kind == EVENT_UNWOUND;
	row->unfinished += event->kind == EVENT_UNFINISHED;
}

static bool add_events(void *context, uint32_t thread, const struct event *events, size_t count)
{
	struct builder *builder = context;

	(void)VEC_REACH(*builder->table, builder->trace->names.texts.count);
	(void)VEC_REACH(builder->open_counts, builder->trace->names.texts.count);
	for (const struct event *event = events; event < events + count; event++) {
		struct function_row *row = &builder->table->items[event->name];

		if (event->kind == EVENT_ENTER) {
			builder->open_counts.items[event->name]++;
			*VEC_PUSH(builder->callee_ns) = 0;
		} else if (event_closes_call(event)) {
			close_call(builder, event);
		} else if (event->kind == EVENT_DETACHED) {
			add_duration(builder, row, event);
			row->total_ns += event->duration_ns;
			row->self_ns += event->duration_ns;
		} else if (event->kind == EVENT_INSTANT) {
			row->calls++;
		}
	}
	return true;
}

int function_table_of_trace(function_table *table, struct trace *trace, struct error *err)
{
	struct builder builder = {.trace = trace, .table = table};
	size_t kept = 0;

	(void)VEC_ADD(builder.callee_ns);

	int result = trace_each_event(trace, add_events, &builder, err);

	INT_MAP_FOR (entry, builder.buckets)
		histogram_add_bucket(&table->items[entry->key >> 32].durations,
				     (uint32_t)entry->key, entry->value);
	for (uint32_t name = 0; name < table->count; name++) {
		struct function_row row = table->items[name];

		if (row.calls == 0)
			continue;
		row.name = name_text(&trace->names, name);
		row.durations.min_ns = ~row.durations.min_ns;
		table->items[kept++] = row;
	}
	table->count = kept;
	VEC_FREE(builder.open_counts);
	VEC_FREE(builder.callee_ns);
	int_map_free(&builder.buckets);
	return result;
}

void function_table_free(function_table *table)
{
	VEC_FOR (row, *table)
		histogram_free(&row->durations);
	VEC_FREE(*table);
}
