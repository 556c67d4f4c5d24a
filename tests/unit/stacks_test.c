#include "unit.h"

#include "base/files.h"
#include "trace/call_tree.h"
#include "trace/sample_writer.h"
#include "trace/stored_stacks.h"

enum { NAMES = 6, FRAMES = 20, THREADS = 3, MOST_FRAMES = 7, PERIOD_NS = 100 };

struct tallies {
	struct trace *trace;
	/* Of the innermost place. A frame's lines are its address, so this checks those too. */
	uint64_t ns_by_line[FRAMES];
	struct call_tree tree;
};

static void make_frames(uint64_t *seed, struct name_table *names, struct frame_table *table)
{
	for (int i = 0; i < NAMES; i++)
		name_table_add(names, (char[]){(char)('a' + i), '\0'});
	name_table_add(&table->texts, "");
	for (uint32_t line = 0; line < FRAMES; line++) {
		frame_table_add(table, 0, 0, line);
		for (uint64_t left = 1 + random_below(seed, 3); left > 0; left--)
			frame_table_add_place(
				table,
				(struct source_place){(uint32_t)random_below(seed, NAMES),
						      name_table_add(&table->texts, "a.c"), line});
	}
}

static void write_samples(uint64_t *seed, FILE *file, uint64_t *ns_by_line)
{
	struct name_table names CLEANUP_IN_PLACE(name_table_free) = {0};
	struct frame_table table CLEANUP_IN_PLACE(frame_table_free) = {0};
	struct trace_writer writer CLEANUP_IN_PLACE(trace_writer_free);
	struct sample_writer samples CLEANUP_IN_PLACE(sample_writer_free) = {
		&writer, &table, .period_ns = PERIOD_NS};
	uint32_t stacks[THREADS][MOST_FRAMES] = {0};
	uint64_t now_ns = 1;

	make_frames(seed, &names, &table);
	trace_writer_begin(&writer, file, &names, VERSION_OF_SAMPLES);
	for (int step = 0; step < 1000; step++) {
		uint32_t tid = (uint32_t)random_below(seed, THREADS);
		size_t count = 1 + random_below(seed, MOST_FRAMES);
		uint64_t ns = 1 + random_below(seed, 2 * PERIOD_NS);

		stacks[tid][random_below(seed, MOST_FRAMES)] = (uint32_t)random_below(seed, FRAMES);
		now_ns += random_below(seed, PERIOD_NS);
		sample_writer_add(&samples, &(struct sample){now_ns, now_ns + ns, .tid = tid},
				  stacks[tid], count);
		ns_by_line[stacks[tid][count - 1]] += ns;
		if (random_below(seed, 100) == 0)
			sample_writer_flush(&samples);
		if (random_below(seed, 100) == 0)
			sample_writer_end_thread(&samples, tid);
	}
	sample_writer_finish(&samples);
	trace_writer_note(&writer, json_pack("{ss}", "type", "end"));
}

static void add_stack(void *context, const struct timed_stack *stack)
{
	struct tallies *tallies = context;
	const struct source_place *places = tallies->trace->stacks->table.places.items;
	uint32_t node = 0;

	for (size_t i = 0; i < stack->count; i++) {
		node = call_tree_child(&tallies->tree, node, places[stack->places[i]].name);
		tallies->tree.nodes.items[node].total += stack->ns;
	}
	if (stack->count > 0)
		tallies->ns_by_line[places[stack->places[stack->count - 1]].line] += stack->ns;
}

static void choose_filters(uint64_t *seed, struct filter_rules *rules)
{
	struct error err;

	rules->depth_limit = (uint32_t)random_below(seed, 4);
	rules->shortest_ns = random_below(seed, 3) * PERIOD_NS;
	if (random_below(seed, 2))
		pattern_list_add(&rules->only_under, "-F", "a", &err);
	if (random_below(seed, 2))
		pattern_list_add(&rules->not_under, "-N", "b", &err);
}

static void stacks_keep_their_lines_and_agree_with_the_events_under_any_filter(void **state)
{
	for (uint64_t round = 0, seed = 1; round < 60; round++) {
		struct messages messages CLEANUP_IN_PLACE(messages_free) = {0};
		struct filter_rules rules CLEANUP_IN_PLACE(filter_rules_free) = {0};
		struct call_tree tree CLEANUP_IN_PLACE(call_tree_free) = {0};
		uint64_t ns_by_line[FRAMES] = {0};
		struct error err;
		FILE *file CLEANUP(fclose) = open_scratch_file(&err);
		struct fd_path path = fd_path(fileno(file));

		write_samples(&seed, file, ns_by_line);
		if (round % 4)
			choose_filters(&seed, &rules);

		struct trace *trace CLEANUP(trace_free) = trace_open(
			path.text, &(struct trace_options){.rules = &rules, .messages = &messages},
			&err);
		struct tallies tallies = {.trace = trace};

		call_tree_begin(&tallies.tree, &trace->names, COST_NS);
		assert_int_equal(trace_each_stack(trace, add_stack, &tallies, &err), 0);
		assert_int_equal(call_tree_of_trace(&tree, trace, &err), 0);
		assert_int_equal(tallies.tree.nodes.count, tree.nodes.count);
		for (size_t i = 1; i < tree.nodes.count; i++) {
			assert_int_equal(tallies.tree.nodes.items[i].name,
					 tree.nodes.items[i].name);
			assert_int_equal(tallies.tree.nodes.items[i].total,
					 tree.nodes.items[i].total);
		}
		if (round % 4 == 0)
			assert_memory_equal(tallies.ns_by_line, ns_by_line, sizeof(ns_by_line));
		assert_int_equal(messages.printed, 0);
		call_tree_free(&tallies.tree);
	}
}

RUN_TESTS(TEST(stacks_keep_their_lines_and_agree_with_the_events_under_any_filter))
