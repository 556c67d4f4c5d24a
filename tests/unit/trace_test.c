#include "unit.h"

#include <unistd.h>

#include "base/files.h"
#include "engine/inproc/ring_values.h"
#include "trace/function_table.h"
#include "trace/recorder.h"

enum { CALL_NAME, SPAN_NAME, THREADS = 3, MOST_SPANS = 40, MOST_DEPTH = 3000, CALLEE = 7 };

struct play {
	struct recorder *recorder;
	uint64_t seed;
	uint64_t now_ns;
	uint32_t depths[THREADS];
	VEC(struct span_identity) spans;
	uint64_t counts[2];
	/* By thread and depth. */
	uint64_t call_starts[THREADS][MOST_DEPTH];
};

/* A call's argument and its result are both the time of its start. */
static struct call_values *values_of(const struct play *play, uint64_t start_ns, bool is_at_end)
{
	struct call_values *values = play->recorder->has_values ? call_values_new() : NULL;
	char *text CLEANUP(free) = format_string("%llu", (unsigned long long)start_ns);

	if (values)
		call_values_add(&values, (struct call_value){FORM_PLAIN, is_at_end, "start", text});
	return values;
}

static void end_some_span(struct play *play, struct recorded_thread *thread)
{
	size_t index = random_below(&play->seed, 2) ? play->spans.count - 1
						    : random_below(&play->seed, play->spans.count);

	thread->values = values_of(play, play->spans.items[index].start_ns, true);
	recorder_end_span(play->recorder, thread, play->now_ns, play->spans.items[index], false);
	VEC_REMOVE(play->spans, index);
}

/* As the engine does: in a run if that takes it, and else the slow way. */
static void play_plain(struct nester *nester, uint64_t now_ns, uint32_t place, bool is_call)
{
	struct nester_run run;

	if (nester_begin_run(nester, 1, &run) &&
	    (is_call ? nester_run_call(&run, now_ns, place, CALL_NAME)
		     : nester_run_return(&run, now_ns, place)))
		nester_end_run(nester, &run);
	else if (is_call)
		nester_any_call(nester, now_ns,
				(struct open_call){place, CALL_NAME, .sort = CALL_PLAIN}, NULL);
	else
		nester_any_return(nester, now_ns, place);
}

static void play_a_step(struct play *play)
{
	uint32_t key = (uint32_t)random_below(&play->seed, THREADS);
	struct recorded_thread *thread = recorder_find_thread(play->recorder, key);
	uint32_t *depth = &play->depths[key];
	uint64_t choice = random_below(&play->seed, 100);

	play->now_ns += 1 + random_below(&play->seed, 9000);
	if (choice < 30) {
		play->call_starts[key][++*depth] = play->now_ns;
		if (play->recorder->has_values)
			nester_any_call(&thread->nester, play->now_ns,
					(struct open_call){1000000 - *depth, CALL_NAME,
							   .destination = CALLEE},
					values_of(play, play->now_ns, false));
		else
			play_plain(&thread->nester, play->now_ns, 1000000 - *depth, true);
		play->counts[CALL_NAME]++;
	} else if (choice < 58 && *depth > 0) {
		nester_expect_result(&thread->nester, 1000000 - *depth, CALLEE,
				     values_of(play, play->call_starts[key][*depth], true));
		if (play->recorder->has_values)
			nester_any_return(&thread->nester, play->now_ns, 1000000 - *depth);
		else
			play_plain(&thread->nester, play->now_ns, 1000000 - *depth, false);
		--*depth;
	} else if (choice < 60) {
		*depth /= 2;
		nester_unwind(&thread->nester, play->now_ns, 1000000 - *depth);
	} else if (choice < 78 && play->spans.count < MOST_SPANS) {
		thread->values = values_of(play, play->now_ns, false);
		recorder_start_span(play->recorder, thread, play->now_ns, SPAN_NAME, false, 0);
		*VEC_ADD(play->spans) = (struct span_identity){key, SPAN_NAME, play->now_ns};
		play->counts[SPAN_NAME]++;
	} else if (choice < 98 && play->spans.count > 0) {
		end_some_span(play, thread);
	} else {
		recorder_end_round(play->recorder);
		recorder_flush_thread(play->recorder, thread);
	}
}

static FILE *begin_play(struct play *play, struct filter_rules *rules, bool has_values)
{
	FILE *file = open_scratch_file(&(struct error){0});

	play->recorder = recorder_new(rules);
	play->recorder->has_values = has_values;
	name_table_add(&play->recorder->names, "call");
	name_table_add(&play->recorder->names, "span");
	recorder_begin(play->recorder, file, json_pack("{ss}", "type", "start"));
	for (uint32_t key = 0; key < THREADS; key++)
		recorder_add_thread(play->recorder, key, 1, key + 1);
	return file;
}

static void end_play(struct play *play)
{
	while (play->spans.count > 0)
		end_some_span(play, recorder_find_thread(play->recorder, 0));
	recorder_end_threads(play->recorder, play->now_ns);
	recorder_finish(play->recorder, json_pack("{ss}", "type", "end"));
	recorder_free(play->recorder);
	VEC_FREE(play->spans);
}

/* The clock starts at 0 or far ahead, so that entries are passed on at once, or held back. */
static FILE *play_at_random(struct play *play, uint64_t seed, struct filter_rules *rules,
			    bool has_values)
{
	*play = (struct play){.seed = seed, .now_ns = seed % 2 << 61};

	FILE *file = begin_play(play, rules, has_values);

	for (int step = 0; step < MOST_DEPTH - 1; step++)
		play_a_step(play);
	end_play(play);
	return file;
}

static void every_call_and_span_is_read_back_once(void **state)
{
	for (uint64_t seed = 0; seed < 40; seed++) {
		struct error err;
		struct filter_rules rules = {0};
		struct messages messages = {0};
		struct play play;
		FILE *file CLEANUP(fclose) = play_at_random(&play, seed, &rules, seed % 8 >= 6);
		struct fd_path path = fd_path(fileno(file));
		struct trace *trace CLEANUP(trace_free) =
			trace_open(path.text, &(struct trace_options){.messages = &messages}, &err);
		function_table table CLEANUP_IN_PLACE(function_table_free) = {0};

		assert_int_equal(function_table_of_trace(&table, trace, &err), 0);
		assert_int_equal(table.items[CALL_NAME].calls, play.counts[CALL_NAME]);
		assert_int_equal(table.items[SPAN_NAME].calls, play.counts[SPAN_NAME]);
		assert_int_equal(table.items[SPAN_NAME].unfinished + messages.printed, 0);
	}
}

/* 0 if it has none. */
static uint64_t start_in(const struct call_values *values, bool is_at_end)
{
	struct call_value value;

	return call_values_next(values, is_at_end, &(size_t){0}, &value)
		       ? strtoull(value.text, NULL, 10)
		       : 0;
}

static size_t check_event(void *counts, uint32_t thread, const struct event *event,
			  const struct event *next)
{
	uint64_t start_ns = event->time_ns - event->duration_ns;
	uint64_t argument = start_in(event->values, false);
	uint64_t result = start_in(event->values, true);

	((uint64_t *)counts)[event->kind]++;
	/* One that has waited for a call inside it is written late. */
	if (event->kind == EVENT_DETACHED) {
		assert_in_range(argument, 1, start_ns);
		assert_int_equal(result, argument);
		return 1;
	}
	assert_int_equal(argument, event->kind == EVENT_ENTER ? start_ns : 0);
	assert_int_equal(result, event->kind == EVENT_EXIT ? start_ns : 0);
	return 1;
}

static void check_values(FILE *file, struct filter_rules *rules, uint64_t counts[EVENT_LOST])
{
	struct error err;
	struct messages messages = {0};
	struct fd_path path = fd_path(fileno(file));
	struct trace *trace CLEANUP(trace_free) = trace_open(
		path.text, &(struct trace_options){.rules = rules, .messages = &messages}, &err);

	trace->reads_values = trace->has_values;
	assert_int_equal(trace_each_in_time(trace, check_event, counts, &err), 0);
	assert_int_equal(messages.printed, 0);
}

static void values_stay_with_their_calls_under_any_filter(void **state)
{
	uint64_t counts[EVENT_LOST] = {0};

	for (uint64_t seed = 0; seed < 18; seed++) {
		struct filter_rules recording CLEANUP_IN_PLACE(filter_rules_free) = {
			.shortest_ns = seed % 3 * 20000};
		struct filter_rules viewing = {.depth_limit = (uint32_t)seed / 6 * 4,
					       .shortest_ns = seed / 12 * 50000};
		struct play play;
		FILE *file CLEANUP(fclose) = play_at_random(&play, seed, &recording, true);

		check_values(file, &viewing, counts);
	}
	for (int kind = EVENT_ENTER; kind <= EVENT_DETACHED; kind++)
		assert_true(counts[kind] > 0 || kind == EVENT_INSTANT);
}

static void an_end_that_is_read_before_its_start_gets_the_arguments(void **state)
{
	uint64_t counts[EVENT_LOST] = {0};
	struct filter_rules rules = {0};
	struct play play = {.now_ns = 20};
	FILE *file CLEANUP(fclose) = begin_play(&play, &rules, true);
	struct recorded_thread *starter = recorder_find_thread(play.recorder, 0);
	struct recorded_thread *ender = recorder_find_thread(play.recorder, 1);

	*VEC_ADD(play.spans) = (struct span_identity){0, SPAN_NAME, 10};
	end_some_span(&play, ender);
	recorder_end_thread(play.recorder, ender);
	recorder_end_round(play.recorder);
	starter->values = values_of(&play, 10, false);
	recorder_start_span(play.recorder, starter, 10, SPAN_NAME, false, 0);
	recorder_end_round(play.recorder);
	end_play(&play);
	check_values(file, NULL, counts);
	assert_int_equal(counts[EVENT_DETACHED], 1);
}

static void add_number(value_words *words, uint64_t hit, uint64_t number)
{
	struct label label = {.kind = LABEL_UNSIGNED, .length = sizeof(number)};

	value_words_add(words, (struct ring_item){label.head, hit << STAMP_TIME_SHIFT});
	value_words_add(words, (struct ring_item){number, hit << STAMP_TIME_SHIFT});
}

/* The numbers as digits of one, or 0 if the hit has no values. */
static uint64_t take_numbers(value_words *words, uint64_t hit, uint64_t word_count)
{
	const struct notation_table notations = {0};
	struct value_speller speller CLEANUP_IN_PLACE(value_speller_free) = {.notations =
										     &notations};
	struct call_values *values CLEANUP(free) =
		value_words_take(words, (union value_receipt){.hit = hit, .word_count = word_count},
				 false, &speller);
	uint64_t digits = 0;

	CALL_VALUES_FOR (value, values, false)
		digits = 10 * digits + strtoull(value.text, NULL, 10);
	return digits;
}

static void a_hit_gets_all_of_its_own_words_or_none(void **state)
{
	value_words words CLEANUP_VEC = {0};

	add_number(&words, 1, 9);
	add_number(&words, 2, 1);
	add_number(&words, 3, 5);
	assert_int_equal(take_numbers(&words, 3, 2), 5);
	add_number(&words, 4, 8);
	add_number(&words, 2, 2);
	assert_int_equal(take_numbers(&words, 2, 4), 12);
	add_number(&words, 5, 3);
	assert_int_equal(take_numbers(&words, 5, 4), 0);
	assert_int_equal(take_numbers(&words, 6, 2), 0);
}

RUN_TESTS(TEST(every_call_and_span_is_read_back_once),
	  TEST(values_stay_with_their_calls_under_any_filter),
	  TEST(an_end_that_is_read_before_its_start_gets_the_arguments),
	  TEST(a_hit_gets_all_of_its_own_words_or_none))
