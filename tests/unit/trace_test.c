#include "unit.h"

#include <unistd.h>

#include "base/files.h"
#include "trace/function_table.h"
#include "trace/recorder.h"

enum { CALL_NAME, SPAN_NAME, THREADS = 3, MOST_SPANS = 40 };

struct play {
	struct recorder *recorder;
	uint64_t seed;
	uint64_t now_ns;
	uint32_t depths[THREADS];
	VEC(struct span_identity) spans;
	uint64_t counts[2];
};

static void end_some_span(struct play *play, struct recorded_thread *thread)
{
	size_t index = random_below(&play->seed, 2) ? play->spans.count - 1
						    : random_below(&play->seed, play->spans.count);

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
				(struct open_call){place, CALL_NAME, .sort = CALL_PLAIN});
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
		play_plain(&thread->nester, play->now_ns, 1000000 - ++*depth, true);
		play->counts[CALL_NAME]++;
	} else if (choice < 58 && *depth > 0) {
		play_plain(&thread->nester, play->now_ns, 1000000 - (*depth)--, false);
	} else if (choice < 60) {
		*depth /= 2;
		nester_unwind(&thread->nester, play->now_ns, 1000000 - *depth);
	} else if (choice < 78 && play->spans.count < MOST_SPANS) {
		nester_span_start(&thread->nester, play->now_ns, SPAN_NAME);
		*VEC_ADD(play->spans) = (struct span_identity){key, SPAN_NAME, play->now_ns};
		play->counts[SPAN_NAME]++;
	} else if (choice < 98 && play->spans.count > 0) {
		end_some_span(play, thread);
	} else {
		recorder_end_round(play->recorder);
		recorder_flush_thread(play->recorder, thread);
	}
}

/* The clock starts at 0 or far ahead, so that entries are passed on at once, or held back. */
static void every_call_and_span_is_read_back_once(void **state)
{
	for (uint64_t seed = 0; seed < 40; seed++) {
		struct error err;
		struct filter_rules rules = {0};
		struct messages messages = {0};
		struct play play = {
			.recorder = recorder_new(&rules), .seed = seed, .now_ns = seed % 2 << 61};
		FILE *file CLEANUP(fclose) = open_scratch_file(&err);
		struct fd_path path = fd_path(fileno(file));

		name_table_add(&play.recorder->names, "call");
		name_table_add(&play.recorder->names, "span");
		recorder_begin(play.recorder, file, json_pack("{ss}", "type", "start"));
		for (uint32_t key = 0; key < THREADS; key++)
			recorder_add_thread(play.recorder, key, 1, key + 1);
		for (int step = 0; step < 3000; step++)
			play_a_step(&play);
		while (play.spans.count > 0)
			end_some_span(&play, recorder_find_thread(play.recorder, 0));
		recorder_end_threads(play.recorder, play.now_ns);
		recorder_finish(play.recorder, json_pack("{ss}", "type", "end"));
		recorder_free(play.recorder);
		VEC_FREE(play.spans);

		struct trace *trace CLEANUP(trace_free) =
			trace_open(path.text, &(struct trace_options){.messages = &messages}, &err);
		function_table table CLEANUP_IN_PLACE(function_table_free) = {0};

		assert_int_equal(function_table_of_trace(&table, trace, &err), 0);
		assert_int_equal(table.items[CALL_NAME].calls, play.counts[CALL_NAME]);
		assert_int_equal(table.items[SPAN_NAME].calls, play.counts[SPAN_NAME]);
		assert_int_equal(table.items[SPAN_NAME].unfinished + messages.printed, 0);
	}
}

RUN_TESTS(TEST(every_call_and_span_is_read_back_once))
