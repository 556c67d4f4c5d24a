#include "trace/line_times.h"

/* Where the time of one of the table's places goes. */
struct place_use {
	/* Indexes of a function, plus one, and of one of its lines. */
	uint32_t function;
	uint32_t line;
	bool was_seen;
};

struct counting {
	struct line_times *times;
	struct place_use *uses;
	/* Each gives an index, plus one: by a name, and by a function with a line or a span. */
	uint32_t *functions_of_names;
	struct int_map files;
	struct int_map lines;
	struct int_map spans;
};

static void counting_free(struct counting *counting)
{
	free(counting->uses);
	free(counting->functions_of_names);
	int_map_free(&counting->files);
	int_map_free(&counting->lines);
	int_map_free(&counting->spans);
}

bool code_time_add(struct code_time *time, const struct timed_stack *stack, bool is_innermost)
{
	bool is_new = TAKE_LEAVING(time->last_stack, stack->number) != stack->number;

	if (is_new) {
		time->total_ns += stack->ns;
		time->state_ns[stack->state] += stack->ns;
	}
	time->self_ns += is_innermost ? stack->ns : 0;
	return is_new;
}

static struct place_use use_of(struct counting *counting, struct source_place place)
{
	struct line_times *times = counting->times;
	uint32_t *function = &counting->functions_of_names[place.name];

	if (!*function) {
		VEC_ADD(times->functions)->name = name_text(&times->trace->names, place.name);
		*function = (uint32_t)times->functions.count;
	}
	if (!place.file || !place.line)
		place.file = place.line = 0;

	struct timed_function *owner = &times->functions.items[*function - 1];
	uint64_t *file = int_map_place(&counting->files, (uint64_t)*function << 32 | place.file);

	*file = *file ?: counting->files.count;

	uint64_t *line = int_map_place(&counting->lines, *file << 32 | place.line);

	if (!*line) {
		*VEC_ADD(owner->lines) = (struct timed_line){place.file, .number = place.line};
		*line = owner->lines.count;
	}
	return (struct place_use){*function, .line = (uint32_t)*line - 1};
}

static void choose_places(struct counting *counting, struct name_pattern *pattern)
{
	const struct frame_table *table = counting->times->table;
	const string_list *names = &counting->times->trace->names.texts;
	bool *is_chosen CLEANUP(free) = allocate(names->count + 1, sizeof(bool));

	for (size_t i = 0; i < names->count; i++)
		is_chosen[i] = !pattern || pattern_try(pattern, names->items[i]);
	VEC_FOR (frame, table->frames)
		PLACES_FOR (place, table, frame)
			if (frame->object && is_chosen[place->name])
				counting->uses[place - table->places.items] =
					use_of(counting, *place);
}

static void add_to_span(struct counting *counting, uint32_t function,
			const struct timed_stack *stack)
{
	struct timed_function *owner = &counting->times->functions.items[function - 1];
	uint64_t *index = int_map_place(&counting->spans, (uint64_t)function << 32 | stack->span);

	if (!*index) {
		VEC_ADD(owner->spans)->name = stack->span;
		*index = owner->spans.count;
	}
	owner->spans.items[*index - 1].ns += stack->ns;
}

static void add_stack(void *context, const struct timed_stack *stack)
{
	struct counting *counting = context;

	counting->times->sampled_ns += stack->count ? stack->ns : 0;
	for (size_t i = 0; i < stack->count; i++) {
		struct place_use *use = &counting->uses[stack->places[i]];

		if (!use->function)
			continue;

		struct timed_function *function =
			&counting->times->functions.items[use->function - 1];
		bool is_innermost = i + 1 == stack->count;

		if (!TAKE_LEAVING(use->was_seen, true))
			*VEC_ADD(function->places) = stack->places[i];
		code_time_add(&function->lines.items[use->line].time, stack, is_innermost);
		if (code_time_add(&function->time, stack, is_innermost) && stack->span != NO_NAME)
			add_to_span(counting, use->function, stack);
	}
}

static int compare_lines(const void *left, const void *right)
{
	const struct timed_line *a = left;
	const struct timed_line *b = right;

	return COMPARE(a->file, b->file) ?: COMPARE(a->number, b->number);
}

static int compare_spans(const void *left, const void *right)
{
	return COMPARE(((const struct span_time *)right)->ns, ((const struct span_time *)left)->ns);
}

static int compare_functions(const void *left, const void *right)
{
	const struct timed_function *a = left;
	const struct timed_function *b = right;

	return COMPARE(b->time.total_ns, a->time.total_ns) ?: strcmp(a->name, b->name);
}

static void timed_function_free(struct timed_function *function)
{
	VEC_FREE(function->lines);
	VEC_FREE(function->places);
	VEC_FREE(function->spans);
}

/* Drops what no sample has, and sorts the rest. */
static void settle(struct line_times *times)
{
	size_t function_count = 0;

	VEC_FOR (function, times->functions) {
		size_t line_count = 0;

		VEC_FOR (line, function->lines)
			if (line->time.total_ns)
				function->lines.items[line_count++] = *line;
		function->lines.count = line_count;
		VEC_SORT(function->lines, compare_lines);
		VEC_SORT(function->spans, compare_spans);
		if (line_count)
			times->functions.items[function_count++] = *function;
		else
			timed_function_free(function);
	}
	times->chosen_count = TAKE_LEAVING(times->functions.count, function_count);
	VEC_SORT(times->functions, compare_functions);
}

int line_times_of_trace(struct line_times *times, struct trace *trace, struct name_pattern *pattern,
			struct error *err)
{
	*times = (struct line_times){trace, .table = trace_frames(trace)};

	struct counting counting CLEANUP_IN_PLACE(counting_free) = {
		times, allocate(times->table->places.count + 1, sizeof(struct place_use)),
		.functions_of_names = allocate(trace->names.texts.count + 1, sizeof(uint32_t))};

	choose_places(&counting, pattern);

	int result =
		times->functions.count ? trace_each_stack(trace, add_stack, &counting, err) : 0;

	settle(times);
	return result;
}

void line_times_free(struct line_times *times)
{
	VEC_FOR (function, times->functions)
		timed_function_free(function);
	VEC_FREE(times->functions);
}
