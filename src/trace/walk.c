/* The ways through a trace's events. trace.h declares them. */

#include "trace/trace.h"

void thread_walk_begin(struct thread_walk *walk, struct trace *trace, uint32_t thread)
{
	*walk = (struct thread_walk){
		.trace = trace,
		.state = trace->ops->open_thread(trace, thread),
		.filter.rules = trace->options.rules,
	};
}

/* Appends to `events`. */
static int read_on(struct thread_walk *walk, struct error *err)
{
	struct trace *trace = walk->trace;
	size_t before = walk->events.count;

	while (walk->state && walk->events.count == before) {
		walk->raw.count = 0;

		int result = trace->ops->read(trace, walk->state, &walk->raw, err);

		if (result < 0)
			return -1;
		filter_rules_learn(trace->options.rules, &trace->names);
		if (trace->folding.crates.count > 0)
			crate_folding_run(&trace->folding, &trace->names, &walk->folded,
					  &walk->raw);
		if (walk->raw.count > 0)
			call_filter_run(&walk->filter, walk->raw.items, walk->raw.count,
					&walk->events);
		if (result == 0) {
			call_filter_finish(&walk->filter, &walk->events);
			trace->ops->close_thread(TAKE(walk->state));
		}
	}
	return walk->events.count > before;
}

/* Of its first events. */
static void free_values(const struct thread_walk *walk, size_t count)
{
	if (count > 0 && walk->trace->reads_values)
		events_free_values(walk->events.items, count);
}

int thread_walk_next(struct thread_walk *walk, struct error *err)
{
	free_values(walk, walk->events.count);
	walk->events.count = 0;
	return read_on(walk, err);
}

void thread_walk_free(struct thread_walk *walk)
{
	if (walk->state)
		walk->trace->ops->close_thread(TAKE(walk->state));
	free_values(walk, walk->events.count);
	call_filter_free(&walk->filter);
	VEC_FREE(walk->folded);
	VEC_FREE(walk->raw);
	VEC_FREE(walk->events);
}

int trace_each_event(struct trace *trace, event_visitor *visit, void *context, struct error *err)
{
	int result = 0;

	trace->progress.done = 0;
	for (uint32_t thread = 0; thread < trace->threads.count && result == 0; thread++) {
		struct thread_walk walk CLEANUP_IN_PLACE(thread_walk_free);

		thread_walk_begin(&walk, trace, thread);
		while ((result = thread_walk_next(&walk, err)) > 0 &&
		       visit(context, thread, walk.events.items, walk.events.count))
			;
	}
	progress_end(&trace->progress);
	return result < 0 ? -1 : 0;
}

/* A thread's walk is opened only when its first event is due. */
struct cursor {
	uint64_t time_ns;
	uint32_t thread;
	size_t at;
	struct thread_walk *walk;
};

typedef VEC(struct cursor) cursor_heap;

static void cursor_close(struct cursor *cursor)
{
	if (cursor->walk)
		thread_walk_free(cursor->walk);
	free(cursor->walk);
}

static void cursor_heap_free(cursor_heap *heap)
{
	VEC_FOR (cursor, *heap)
		cursor_close(cursor);
	VEC_FREE(*heap);
}

static int compare_cursors(const void *left, const void *right)
{
	const struct cursor *a = left;
	const struct cursor *b = right;

	return a->time_ns != b->time_ns ? COMPARE(a->time_ns, b->time_ns)
					: COMPARE(a->thread, b->thread);
}

static void sink_first(cursor_heap *heap)
{
	struct cursor *items = heap->items;

	for (size_t at = 0, child; (child = 2 * at + 1) < heap->count; at = child) {
		child += child + 1 < heap->count &&
			 compare_cursors(&items[child + 1], &items[child]) < 0;
		if (compare_cursors(&items[at], &items[child]) <= 0)
			return;

		struct cursor sinking = items[at];

		items[at] = items[child];
		items[child] = sinking;
	}
}

/* Makes sure of two events ahead, if the thread has them. */
static int look_ahead(struct cursor *cursor, struct error *err)
{
	event_list *events = &cursor->walk->events;

	while (cursor->at + 2 > events->count && cursor->walk->state) {
		free_values(cursor->walk, cursor->at);
		if (cursor->at < events->count)
			events->items[0] = events->items[cursor->at];
		events->count -= cursor->at;
		cursor->at = 0;
		if (read_on(cursor->walk, err) < 0)
			return -1;
	}
	return 0;
}

int trace_each_in_time(struct trace *trace, merged_visitor *visit, void *context, struct error *err)
{
	cursor_heap heap CLEANUP_IN_PLACE(cursor_heap_free) = {0};

	for (uint32_t thread = 0; thread < trace->threads.count; thread++)
		*VEC_ADD(heap) = (struct cursor){.time_ns = trace->threads.items[thread].first_ns,
						 .thread = thread};
	VEC_SORT(heap, compare_cursors);
	for (; heap.count > 0; sink_first(&heap)) {
		struct cursor *first = heap.items;

		if (first->walk) {
			const struct event *event = &first->walk->events.items[first->at];
			size_t used =
				visit(context, first->thread, event,
				      first->at + 1 < first->walk->events.count ? event + 1 : NULL);

			if (used == 0)
				break;
			first->at += used;
		} else {
			first->walk = NEW(struct thread_walk);
			thread_walk_begin(first->walk, trace, first->thread);
		}
		if (look_ahead(first, err) != 0)
			return -1;
		if (first->at < first->walk->events.count) {
			first->time_ns = first->walk->events.items[first->at].time_ns;
		} else {
			cursor_close(first);
			*first = heap.items[--heap.count];
		}
	}
	progress_end(&trace->progress);
	return 0;
}
