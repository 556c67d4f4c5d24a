#include "trace/open_spans.h"

#include <string.h>

#include "core/portable.h"

/* Past this many, the outermost is taken for one that will never end. */
enum { MOST_NESTED_SPANS = 1024 };

struct thread_spans {
	uint32_t tid;
	/* Those from `applied` on are still to come. */
	VEC(struct span_edge) edges;
	size_t applied;
	/* An end on another thread comes out of turn. */
	bool is_out_of_order;
	VEC(struct span_edge) open;
};

struct late_name {
	uint64_t future;
	uint32_t name;
	/* 0 while it is open. */
	uint64_t end_ns;
};

static struct late_name *find_late_name(const struct open_spans *spans, uint64_t future)
{
	size_t place = int_map_get(&spans->late_places, future);

	return place ? &spans->late_names.items[place - 1] : NULL;
}

static uint64_t future_of(uint64_t start_ns, uint32_t name)
{
	return hash_mix(hash_mix(0, start_ns), name);
}

static void add_late_name(struct open_spans *spans, struct late_name late)
{
	*VEC_ADD(spans->late_names) = late;
	*int_map_place(&spans->late_places, late.future) = spans->late_names.count;
}

void open_spans_rename(struct open_spans *spans, uint64_t start_ns, uint32_t name,
		       uint32_t shown_name)
{
	struct late_name *known = find_late_name(spans, future_of(start_ns, name));

	if (known)
		known->name = shown_name;
	else
		add_late_name(spans, (struct late_name){future_of(start_ns, name), shown_name, 0});
}

void open_spans_end_future(struct open_spans *spans, uint64_t start_ns, uint32_t name,
			   uint64_t time_ns)
{
	struct late_name *late = find_late_name(spans, future_of(start_ns, name));

	if (late) {
		late->end_ns = time_ns;
		spans->ended_late_names++;
	}
}

/* The map has no removal, so it is made anew when half of it has ended. */
static void forget_late_names(struct open_spans *spans, uint64_t time_ns)
{
	if (2 * spans->ended_late_names <= spans->late_names.count)
		return;

	__typeof__(spans->late_names) all =
		TAKE_LEAVING(spans->late_names, (__typeof__(spans->late_names)){0});

	int_map_free(&spans->late_places);
	spans->ended_late_names = 0;
	VEC_FOR (late, all) {
		if (late->end_ns && late->end_ns < time_ns)
			continue;
		add_late_name(spans, *late);
		spans->ended_late_names += late->end_ns != 0;
	}
	VEC_FREE(all);
}

void open_spans_add(struct open_spans *spans, uint32_t tid, struct span_edge edge)
{
	struct thread_spans *thread =
		VEC_FIND(spans->threads, tid, tid)
			?: VEC_INSERT(spans->threads, VEC_INDEX(spans->threads, tid, tid));

	thread->tid = tid;
	thread->is_out_of_order |=
		thread->edges.count > 0 && VEC_LAST(thread->edges)->time_ns > edge.time_ns;
	*VEC_PUSH(thread->edges) = edge;
}

static int compare_edges(const void *left, const void *right)
{
	const struct span_edge *a = left;
	const struct span_edge *b = right;

	return COMPARE(a->time_ns, b->time_ns) ?: a->is_end - b->is_end;
}

static void apply(struct thread_spans *thread, const struct span_edge *edge)
{
	size_t at = thread->open.count;
	bool has_inner_poll = false;

	if (!edge->is_end) {
		if (at == MOST_NESTED_SPANS)
			VEC_REMOVE(thread->open, 0);
		*VEC_PUSH(thread->open) = *edge;
		return;
	}
	while (at > 0 && (thread->open.items[at - 1].start_ns != edge->start_ns ||
			  thread->open.items[at - 1].name != edge->name))
		has_inner_poll |= thread->open.items[--at].is_poll;
	/* What a poll leaves open is suspended with it, unless it is left out of turn. */
	if (at > 0 && edge->is_poll && !has_inner_poll)
		thread->open.count = at - 1;
	else if (at > 0)
		VEC_REMOVE(thread->open, at - 1);
}

static void advance(struct thread_spans *thread, uint64_t time_ns)
{
	if (TAKE_LEAVING(thread->is_out_of_order, false))
		qsort(thread->edges.items + thread->applied, thread->edges.count - thread->applied,
		      sizeof(struct span_edge), compare_edges);
	while (thread->applied < thread->edges.count &&
	       thread->edges.items[thread->applied].time_ns <= time_ns)
		apply(thread, &thread->edges.items[thread->applied++]);
}

uint32_t open_spans_at(struct open_spans *spans, uint32_t tid, uint64_t time_ns,
		       const struct int_map *held_names, struct stack_judge judge)
{
	struct thread_spans *thread = VEC_FIND(spans->threads, tid, tid);
	size_t outside_polls = 0;

	if (!thread)
		return NO_NAME;
	advance(thread, time_ns);
	while (outside_polls < thread->open.count && !thread->open.items[outside_polls].is_poll)
		outside_polls++;
	for (size_t i = thread->open.count; i-- > 0;) {
		struct span_edge *span = &thread->open.items[i];

		if (i < outside_polls && int_map_get(held_names, span->name))
			continue;

		enum presence presence = judge.presence_of(judge.context, span->name);

		if (presence != SPAN_IS_UNSEEN)
			span->is_absent = presence == SPAN_IS_ABSENT;
		if (span->is_absent)
			continue;

		const struct late_name *late =
			find_late_name(spans, future_of(span->start_ns, span->name));

		return late ? late->name : span->name;
	}
	return NO_NAME;
}

void open_spans_pass(struct open_spans *spans, uint64_t time_ns)
{
	VEC_FOR (thread, spans->threads) {
		advance(thread, time_ns);
		thread->edges.count -= thread->applied;
		memmove(thread->edges.items, thread->edges.items + thread->applied,
			thread->edges.count * sizeof(struct span_edge));
		thread->applied = 0;
	}
	forget_late_names(spans, time_ns);
}

static void thread_free(struct thread_spans *thread)
{
	VEC_FREE(thread->edges);
	VEC_FREE(thread->open);
}

void open_spans_end_thread(struct open_spans *spans, uint32_t tid)
{
	struct thread_spans *thread = VEC_FIND(spans->threads, tid, tid);

	if (thread) {
		thread_free(thread);
		VEC_REMOVE(spans->threads, VEC_INDEX(spans->threads, tid, tid));
	}
}

void open_spans_free(struct open_spans *spans)
{
	VEC_FOR (thread, spans->threads)
		thread_free(thread);
	VEC_FREE(spans->threads);
	VEC_FREE(spans->late_names);
	int_map_free(&spans->late_places);
}
