#include "session/sample_recorder.h"

#include <string.h>

#include "base/clock.h"
#include "base/text.h"
#include "core/portable.h"
#include "plan/span_code.h"

/* What a killed rust_perf loses. */
#define FLUSH_PERIOD_NS ((uint64_t)(500 * NS_PER_MS))
#define JIT_PATIENCE_NS ((uint64_t)(60 * NS_PER_SECOND))
#define JIT_PATIENCE_WITH_SPANS_NS ((uint64_t)NS_PER_SECOND)

enum { MOST_HELD_FRAMES = 4 << 20 };

void sample_recorder_begin(struct sample_recorder *samples, struct recorder *recorder,
			   bool has_spans, long hz, struct messages *messages)
{
	*samples = (struct sample_recorder){
		recorder,
		.naming = {&recorder->names, .messages = messages},
		.writer = {&recorder->writer, &samples->naming.table,
			   .period_ns = (uint64_t)(NS_PER_SECOND / hz)},
		.own = {.table = &samples->naming.table, .names = &recorder->names},
	};
	recorder->open_spans = has_spans ? &samples->spans : NULL;
	explain(messages, "a sample stands for %s on the CPU",
		duration_text((double)samples->writer.period_ns).text);
}

static void count_running(struct sample_recorder *samples, uint64_t ns)
{
	const struct frame_table *table = &samples->naming.table;
	uint64_t number = ++samples->sample_count;

	(void)VEC_REACH(samples->functions, samples->recorder->names.texts.count);

	struct sampled_function *functions = samples->functions.items;

	VEC_FOR (frame, samples->frames)
		PLACES_FOR (place, table, &table->frames.items[*frame])
			if (TAKE_LEAVING(functions[place->name].last_sample, number) != number)
				functions[place->name].total_ns += ns;
	if (samples->frames.count == 0)
		return;

	uint32_t own = own_function_of(&samples->own, samples->frames.items, samples->frames.count);
	const struct code_frame *innermost = &table->frames.items[*VEC_LAST(samples->frames)];

	functions[own].self_ns += ns;
	samples->has_folded |=
		own !=
		table->places.items[innermost->first_place + innermost->place_count - 1].name;
}

static void count_off(struct sample_recorder *samples, enum thread_state state, uint64_t ns)
{
	const struct frame_table *table = &samples->naming.table;
	name_numbers *stack = &samples->stack;

	stack->count = 0;
	VEC_FOR (frame, samples->frames)
		PLACES_FOR (place, table, &table->frames.items[*frame])
			*VEC_PUSH(*stack) = place->name;

	size_t own = frame_names_own_depth(&samples->naming, stack);
	struct off_place place = {
		state, stack->items[own - 1],
		own < stack->count && state == STATE_BLOCKED ? stack->items[own] : NO_NAME, 0};
	uint64_t *index =
		int_map_place(&samples->off_indexes,
			      hash_mix((uint64_t)place.caller << 32 | place.callee, state));

	if (!*index) {
		*VEC_ADD(samples->off_places) = place;
		*index = samples->off_places.count;
	}
	samples->off_places.items[*index - 1].ns += ns;
}

static void push_name(struct sample_recorder *samples, uint32_t name)
{
	*VEC_PUSH(samples->frames) = frame_names_number_of_name(&samples->naming, name);
}

struct judged_stack {
	struct sample_recorder *samples;
	const struct sample *sample;
	const packed_frame *frames;
};

static uint32_t span_index_of(const struct sample_recorder *samples, uint32_t name)
{
	return (uint32_t)int_map_get(&samples->recorder->name_spans, name) - 1;
}

static enum presence presence_in_stack(void *context, uint32_t name)
{
	const struct judged_stack *stack = context;
	uint32_t span = span_index_of(stack->samples, name);

	return stack->sample->guessed_from_ns
		       ? SPAN_IS_UNSEEN
		       : span_presence_in(&stack->samples->presence, span, stack->frames,
					  stack->sample->frame_count);
}

/* The innermost of the open span, which may be NO_NAME, and the inlined functions with no hooks. */
static uint32_t innermost_root(const struct judged_stack *stack, uint32_t open_name)
{
	struct sample_recorder *samples = stack->samples;
	const struct span_set *spans = samples->presence.spans;
	uint32_t index = span_index_of(samples, open_name);
	const struct span *open = index < spans->spans.count ? &spans->spans.items[index] : NULL;

	inlined_code_update(&samples->inlined, &spans->request->functions);
	for (size_t i = 0; samples->inlined.ranges.count > 0 && i < stack->sample->frame_count;
	     i++) {
		uint64_t file_id = file_id_of_frame(&samples->presence, stack->frames[i]);
		uint64_t address = frame_address(stack->frames[i]);

		inlined_code_find(&samples->inlined, file_id, address);
		VEC_FOR (range, samples->inlined.found) {
			const char *id = name_text(&samples->inlined.ids, (*range)->function);

			if (open && strcmp(open->id, id) == 0)
				return open_name;
			if (!(*range)->is_hooked)
				return name_table_add(&samples->recorder->names,
						      text_after(id, FUNCTION_PROVIDER ":"));
		}
		/* The code of a span with copies is all of the functions around them. */
		if (open && !open->has_copies && span_code_holds(open, file_id, address))
			break;
	}
	return open_name;
}

static void add_sample(struct sample_recorder *samples, const struct sample *sample,
		       const packed_frame *frames)
{
	uint64_t ns = sample->end_ns - sample->start_ns;

	samples->frames.count = 0;
	if (samples->recorder->open_spans) {
		struct judged_stack stack = {samples, sample, frames};
		uint32_t span = open_spans_at(&samples->spans, sample->tid, sample->end_ns,
					      &samples->recorder->held_names,
					      (struct stack_judge){presence_in_stack, &stack});

		span = innermost_root(&stack, span);
		if (span == NO_NAME)
			return;
		push_name(samples, span);
	}
	for (size_t i = sample->frame_count; i-- > 0;)
		*VEC_PUSH(samples->frames) = frame_names_number(&samples->naming, frames[i]);
	samples->state_ns[sample->state] += ns;
	if (sample->state == STATE_RUNNING) {
		count_running(samples, ns);
	} else {
		count_off(samples, sample->state, ns);
		push_name(samples, name_table_add(&samples->recorder->names,
						  state_frame_name(sample->state)));
	}
	sample_writer_add(&samples->writer, sample, samples->frames.items, samples->frames.count);
}

static void write_oldest(struct sample_recorder *samples)
{
	struct sample_batch *batch = &samples->held.items->batch;

	VEC_FOR (sample, batch->samples) {
		if (sample->state != STATE_GONE) {
			add_sample(samples, sample, batch->frames.items + sample->first_frame);
			continue;
		}
		sample_writer_end_thread(&samples->writer, sample->tid);
		open_spans_end_thread(&samples->spans, sample->tid);
	}
	samples->held_frames -= batch->frames.count;
	sample_batch_free(batch);
	open_spans_pass(&samples->spans, samples->held.items->until_ns);
	VEC_REMOVE(samples->held, 0);
}

/* A JIT compiler may write its perf map late. The spans' events pile up meanwhile too. */
static bool is_oldest_due(struct sample_recorder *samples, uint64_t now_ns)
{
	bool has_spans = samples->recorder->open_spans;
	struct held_batch *oldest = samples->held.items;

	return samples->held.count > has_spans &&
	       (name_jit_frames(samples->naming.modules, &oldest->batch.frames) ||
		samples->held_frames > MOST_HELD_FRAMES ||
		now_ns - oldest->until_ns >
			(has_spans ? JIT_PATIENCE_WITH_SPANS_NS : JIT_PATIENCE_NS));
}

void sample_recorder_add(struct sample_recorder *samples, struct sample_batch batch,
			 uint64_t until_ns)
{
	frame_names_prepare(&samples->naming, &batch);
	*VEC_ADD(samples->held) = (struct held_batch){batch, until_ns};
	samples->held_frames += batch.frames.count;
	while (is_oldest_due(samples, until_ns))
		write_oldest(samples);
	modules_prune(
		samples->naming.modules,
		(int64_t)(samples->held.count > 0 ? samples->held.items->until_ns : until_ns));
	if (until_ns - samples->flushed_ns >= FLUSH_PERIOD_NS) {
		samples->flushed_ns = until_ns;
		sample_writer_flush(&samples->writer);
	}
}

static int compare_longest_first(const void *left, const void *right)
{
	return COMPARE(((const struct off_place *)right)->ns, ((const struct off_place *)left)->ns);
}

void sample_recorder_finish(struct sample_recorder *samples)
{
	while (samples->held.count > 0)
		write_oldest(samples);
	sample_writer_finish(&samples->writer);
	VEC_SORT(samples->off_places, compare_longest_first);
}

void sample_recorder_table(const struct sample_recorder *samples, function_table *table)
{
	for (uint32_t name = 0; name < samples->functions.count; name++) {
		const struct sampled_function *function = &samples->functions.items[name];

		if (function->self_ns)
			*VEC_ADD(*table) = (struct function_row){
				name_text(&samples->recorder->names, name),
				.total_ns = function->total_ns, .self_ns = function->self_ns,
				.sampled_ns = samples->state_ns[STATE_RUNNING]};
	}
}

void sample_recorder_free(struct sample_recorder *samples)
{
	sample_writer_free(&samples->writer);
	VEC_FOR (held, samples->held)
		sample_batch_free(&held->batch);
	VEC_FREE(samples->held);
	frame_names_free(&samples->naming);
	span_presence_free(&samples->presence);
	inlined_code_free(&samples->inlined);
	open_spans_free(&samples->spans);
	own_functions_free(&samples->own);
	VEC_FREE(samples->frames);
	VEC_FREE(samples->stack);
	VEC_FREE(samples->functions);
	VEC_FREE(samples->off_places);
	int_map_free(&samples->off_indexes);
}
