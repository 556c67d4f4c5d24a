/* Futures that move among threads, whose events are read one thread after another. */
#include "unit.h"

#include "base/files.h"
#include "trace/call_tree.h"
#include "trace/recorder.h"

enum { THREADS = 3, LEVELS = 4, MOST_FUTURES = 30 };

enum step { STARTS, IS_POLLED, WAS_POLLED, ENDS };

struct play {
	struct recorder *recorder;
	uint64_t seed;
	uint64_t now_ns;
	/* A future's name is its level: it began in a poll of one from the level before. */
	VEC(struct span_identity) futures;
	uint64_t counts[LEVELS];
	VEC(struct unread {
		enum step step;
		uint64_t time_ns;
		struct span_identity span;
	}) unread[THREADS];
};

static void note(struct play *play, uint32_t thread, enum step step, struct span_identity span)
{
	*VEC_ADD(play->unread[thread]) = (struct unread){step, play->now_ns, span};
	/* Some times repeat, as with a coarse clock, and some spans outlast the hold. */
	play->now_ns += random_below(&play->seed, 3) * 10000000;
}

static void start(struct play *play, uint32_t thread, uint32_t level)
{
	if (level == LEVELS || play->futures.count == MOST_FUTURES)
		return;
	play->counts[level]++;
	note(play, thread, STARTS,
	     *VEC_ADD(play->futures) = (struct span_identity){thread, level, play->now_ns});
}

static void read_round(struct play *play)
{
	for (uint32_t key = 0; key < THREADS; key++) {
		struct recorded_thread *thread = recorder_find_thread(play->recorder, key);

		VEC_FOR (event, play->unread[key]) {
			if (event->step == STARTS)
				recorder_start_span(play->recorder, thread, event->time_ns,
						    event->span.name, true, 0);
			else if (event->step == ENDS)
				recorder_end_span(play->recorder, thread, event->time_ns,
						  event->span, true);
			else
				recorder_mark_poll(play->recorder, thread, event->time_ns,
						   event->span, event->step == WAS_POLLED);
		}
		VEC_FREE(play->unread[key]);
	}
	recorder_end_round(play->recorder);
}

static void play_a_step(struct play *play, bool only_ends)
{
	uint32_t thread = (uint32_t)random_below(&play->seed, THREADS);
	uint64_t choice = only_ends ? 99 : random_below(&play->seed, 100);

	if (choice < 5) {
		read_round(play);
		return;
	}
	if (choice < 15 || play->futures.count == 0) {
		start(play, thread, 0);
		return;
	}

	size_t index = random_below(&play->seed, play->futures.count);
	struct span_identity future = play->futures.items[index];

	if (choice >= 60) {
		note(play, thread, ENDS, future);
		VEC_REMOVE(play->futures, index);
		return;
	}
	note(play, thread, IS_POLLED, future);
	start(play, thread, future.name + 1);
	note(play, thread, WAS_POLLED, future);
}

static void record(struct play *play, FILE *file)
{
	for (int level = 0; level < LEVELS; level++)
		name_table_add(&play->recorder->names, (char[]){(char)('a' + level), '\0'});
	recorder_begin(play->recorder, file, json_pack("{ss}", "type", "start"));
	for (uint32_t key = 0; key < THREADS; key++)
		recorder_add_thread(play->recorder, key, 1, key + 1);
	for (int step = 0; step < 2000; step++)
		play_a_step(play, false);
	while (play->futures.count > 0)
		play_a_step(play, true);
	read_round(play);
	recorder_end_threads(play->recorder, play->now_ns);
	recorder_finish(play->recorder, json_pack("{ss}", "type", "end"));
	recorder_free(play->recorder);
	VEC_FREE(play->futures);
}

static void every_future_is_read_back_once_inside_its_parent(void **state)
{
	for (uint64_t seed = 0; seed < 30; seed++) {
		struct error err;
		struct filter_rules rules = {0};
		struct messages messages = {0};
		struct play play = {.recorder = recorder_new(&rules), .seed = seed, .now_ns = 1};
		FILE *file CLEANUP(fclose) = open_scratch_file(&err);
		struct fd_path path = fd_path(fileno(file));
		struct call_tree tree CLEANUP_IN_PLACE(call_tree_free) = {0};

		record(&play, file);

		struct trace *trace CLEANUP(trace_free) =
			trace_open(path.text, &(struct trace_options){.messages = &messages}, &err);

		assert_int_equal(call_tree_of_trace(&tree, trace, &err), 0);
		assert_int_equal(tree.nodes.count, 1 + LEVELS);
		for (uint32_t level = 0; level < LEVELS; level++) {
			assert_int_equal(tree.nodes.items[level + 1].parent, level);
			assert_int_equal(tree.nodes.items[level + 1].calls, play.counts[level]);
		}
	}
}

RUN_TESTS(TEST(every_future_is_read_back_once_inside_its_parent))
