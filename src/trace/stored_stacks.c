#include "trace/stored_stacks.h"

#include <sys/param.h>

#include "trace/call_tree.h"

typedef VEC(uint32_t) number_list;

/* What the walks of all threads share. */
struct stack_facts {
	bool has_spans;
	/* Names. */
	uint32_t marks[STATE_GONE];
	uint64_t stack_count;
};

struct stack_walk {
	struct trace *trace;
	struct stack_facts *facts;
	stack_visitor *visit;
	void *context;
	uint32_t thread;
	/* The open frames' places, and for each frame how many come before its own. */
	number_list places;
	number_list depths;
	/* With filters: the thread's events up to the stack's time, and the calls that they leave
	 * open. */
	bool is_filtered;
	struct thread_walk calls;
	size_t events_used;
	number_list shown_names;
	number_list shown_places;
};

void stored_stacks_add_chunk(struct stored_stacks *stacks, off_t at,
			     const struct chunk_header *header)
{
	offset_list *chunks = header->kind == CHUNK_FRAMES
				      ? &stacks->frame_chunks
				      : VEC_REACH(stacks->chunks_of_threads, header->thread);

	*VEC_PUSH(*chunks) = at;
}

void stored_stacks_free(struct stored_stacks *stacks)
{
	VEC_FREE(stacks->frame_chunks);
	VEC_FOR (chunks, stacks->chunks_of_threads)
		VEC_FREE(*chunks);
	VEC_FREE(stacks->chunks_of_threads);
	frame_table_free(&stacks->table);
}

static void stack_walk_free(struct stack_walk *walk)
{
	thread_walk_free(&walk->calls);
	VEC_FREE(walk->places);
	VEC_FREE(walk->depths);
	VEC_FREE(walk->shown_names);
	VEC_FREE(walk->shown_places);
}

static void warn_of_damage(const struct trace *trace, off_t at)
{
	warn_of_partial_input(trace->options.messages,
			      "%s is damaged at byte %lld; some later samples are left out",
			      trace->path, (long long)at);
}

const struct frame_table *trace_frames(const struct trace *trace)
{
	struct stored_stacks *stacks = trace->stacks;
	struct chunk_header header;

	if (TAKE_LEAVING(stacks->has_table, true))
		return &stacks->table;
	VEC_FOR (at, stacks->frame_chunks) {
		unsigned char *chunk CLEANUP(free) = chunk_file_read(stacks->file, *at, &header);

		if (!chunk || !frame_table_decode(&stacks->table, chunk, header.plain_bytes,
						  stacks->names, stacks->name_count)) {
			warn_of_damage(trace, *at);
			break;
		}
	}
	return &stacks->table;
}

static int follow_calls(struct stack_walk *walk, uint64_t time_ns, struct error *err)
{
	for (;; walk->events_used++) {
		if (walk->events_used == walk->calls.events.count) {
			int result = thread_walk_next(&walk->calls, err);

			walk->events_used = 0;
			if (result <= 0)
				return result;
		}

		const struct event *event = &walk->calls.events.items[walk->events_used];

		if (event->time_ns > time_ns)
			return 0;
		if (event->kind == EVENT_ENTER)
			*VEC_PUSH(walk->shown_names) = event->name;
		else if (event_closes_call(event))
			walk->shown_names.count--;
	}
}

/* The calls that pass the filters at that time are some of the stack's, in the same order. */
static void keep_shown_places(struct stack_walk *walk, struct timed_stack *stack)
{
	const struct source_place *places = walk->trace->stacks->table.places.items;
	number_list *shown = &walk->shown_places;

	shown->count = 0;
	VEC_FOR (place, walk->places)
		if (shown->count < walk->shown_names.count &&
		    places[*place].name == walk->shown_names.items[shown->count])
			*VEC_PUSH(*shown) = *place;
	stack->places = shown->items;
	stack->count = shown->count;
	stack->unchanged = 0;
}

/* A span is a stack's first place, and the mark of a state off the CPU its last. */
static void read_marks(struct stack_facts *facts, const struct frame_table *table,
		       struct timed_stack *stack)
{
	stack->number = ++facts->stack_count;
	stack->span = NO_NAME;
	if (stack->count == 0)
		return;
	if (facts->has_spans)
		stack->span = table->places.items[*stack->places].name;
	for (enum thread_state off = STATE_WAITING; off <= STATE_BLOCKED; off++)
		if (table->places.items[stack->places[stack->count - 1]].name == facts->marks[off])
			stack->state = off;
}

/* False if it is damaged. */
static bool take_frames(struct stack_walk *walk, const unsigned char **at, const unsigned char *end,
			struct timed_stack *stack)
{
	const struct frame_table *table = &walk->trace->stacks->table;
	uint64_t dropped = take_varint(at);
	uint64_t added = take_varint(at);

	if (dropped > walk->depths.count || added > MAX_CALL_DEPTH - walk->depths.count)
		return false;
	walk->depths.count -= dropped;
	if (dropped)
		walk->places.count = walk->depths.items[walk->depths.count];
	stack->unchanged = walk->places.count;
	while (added-- > 0) {
		uint64_t number = *at < end ? take_varint(at) : UINT64_MAX;

		if (number >= table->frames.count)
			return false;

		const struct code_frame *frame = &table->frames.items[number];
		size_t count = MIN(frame->place_count, MAX_TREE_DEPTH - walk->places.count);

		*VEC_PUSH(walk->depths) = (uint32_t)walk->places.count;
		for (uint32_t i = 0; i < count; i++)
			*VEC_PUSH(walk->places) = frame->first_place + i;
	}
	stack->places = walk->places.items;
	stack->count = walk->places.count;
	return true;
}

/* Returns 1, 0 if it is damaged, or -1. */
static int walk_chunk(struct stack_walk *walk, off_t offset, struct error *err)
{
	struct chunk_header header;
	unsigned char *chunk CLEANUP(free) =
		chunk_file_read(walk->trace->stacks->file, offset, &header);

	if (!chunk)
		return 0;

	const unsigned char *end = chunk + header.plain_bytes;
	uint64_t time_ns = header.base_ns;

	walk->places.count = walk->depths.count = 0;
	for (const unsigned char *at = chunk; at < end;) {
		uint64_t start_ns = time_ns + take_varint(&at);
		struct timed_stack stack = {walk->thread, .ns = take_varint(&at)};

		if (at >= end || !take_frames(walk, &at, end, &stack) ||
		    __builtin_add_overflow(start_ns, stack.ns, &time_ns))
			return 0;
		read_marks(walk->facts, &walk->trace->stacks->table, &stack);
		if (walk->is_filtered) {
			if (follow_calls(walk, start_ns, err) != 0)
				return -1;
			keep_shown_places(walk, &stack);
		}
		walk->visit(walk->context, &stack);
	}
	return 1;
}

int trace_each_stack(struct trace *trace, stack_visitor *visit, void *context, struct error *err)
{
	struct stack_facts facts = {
		.has_spans = json_is_true(json_object_get(trace->facts, "has_spans"))};

	for (enum thread_state off = STATE_WAITING; off <= STATE_BLOCKED; off++)
		facts.marks[off] = name_table_find(&trace->names, state_frame_name(off));
	trace_frames(trace);
	for (uint32_t thread = 0; thread < trace->stacks->chunks_of_threads.count; thread++) {
		struct stack_walk walk CLEANUP_IN_PLACE(stack_walk_free) = {
			trace,
			&facts,
			visit,
			context,
			thread,
			.is_filtered = !filter_rules_are_empty(trace->options.rules) ||
				       trace->folding.crates.count > 0};

		if (walk.is_filtered)
			thread_walk_begin(&walk.calls, trace, thread);
		VEC_FOR (at, trace->stacks->chunks_of_threads.items[thread]) {
			int result = walk_chunk(&walk, *at, err);

			if (result < 0)
				return -1;
			if (result == 0) {
				warn_of_damage(trace, *at);
				break;
			}
		}
	}
	progress_end(&trace->progress);
	return 0;
}
