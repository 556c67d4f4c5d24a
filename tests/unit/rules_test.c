/* The shared rules on plain memory, with a clock that the test sets. */
#include "unit.h"

#include "core/poll_rules.h"

enum { SPANS = 3 };

struct hit {
	uint64_t now;
	uint64_t key;
	bool is_out_of_room;
	struct span_stack span_stacks[SPANS];
	struct deep_frames deep[SPANS];
	struct key_bucket buckets[KEY_BUCKETS];
	struct label_table labels;
	struct octave timed;
	struct octave polled;
	struct poll_stack polls;
	uint64_t counts[COUNTER_KINDS];
};

/* clang-format off */
SHARED const struct hit_settings *hit_settings(struct hit *hit) { static struct hit_settings none; return &none; }
SHARED uint64_t hit_now(struct hit *hit) { return hit->now; }
SHARED uint64_t hit_to_ns(struct hit *hit, uint64_t elapsed) { return elapsed; }
SHARED uint32_t hit_process(struct hit *hit) { return 1; }
SHARED uint32_t hit_pid(struct hit *hit) { return 1; }
SHARED uint32_t hit_tid(struct hit *hit) { return 1; }
SHARED bool hit_may_be_nested(struct hit *hit) { return false; }
SHARED void hit_unwind_scopes(struct hit *hit, uint32_t span, uint32_t position, bool is_end) {}
SHARED uint32_t hit_thread(struct hit *hit) { return 0; }
SHARED void hit_record(struct hit *hit, enum site_role role, const struct frame *frame, uint64_t now) {}
SHARED void hit_track_start(struct hit *hit, const struct site_spec *site, const struct frame *frame) {}
SHARED void hit_track_end(struct hit *hit, uint32_t span, const struct frame *frame, uint32_t series, uint64_t elapsed, enum ending ending) {}
SHARED void hit_track_poll(struct hit *hit, struct open_poll *poll) {}
SHARED void hit_track_polled(struct hit *hit, const struct open_poll *poll, uint64_t elapsed) {}
SHARED struct poll_stack *hit_polls(struct hit *hit, bool create) { return &hit->polls; }
SHARED const struct span_names *hit_names(struct hit *hit) { return NULL; }
SHARED struct octave *hit_poll_octave(struct hit *hit, uint32_t series, uint32_t octave) { return &hit->polled; }
SHARED void hit_forget(struct hit *hit, const struct frame *frame) {}
SHARED uint64_t hit_value_register(struct hit *hit, uint32_t number) { return hit->key; }
SHARED enum value_reading hit_name_file(struct hit *hit, int descriptor, uint64_t path, struct label *label) { return READ_FAILED; }
SHARED struct result_addresses *hit_result_addresses(struct hit *hit, bool create) { return NULL; }
SHARED enum value_reading hit_take_step(struct hit *hit, const struct site_values *values, struct value_stack *stack) { return take_step(hit, values, stack); }
SHARED enum value_reading hit_read_value(struct hit *hit, const struct site_spec *site, uint32_t use, struct label *label) { return read_value(hit, &site->values, &site->values.specs[use], label); }
SHARED bool hit_read_key(struct hit *hit, const struct site_spec *site, uint64_t *key) { return read_key_value(hit, site, key, &(struct label){0}); }
SHARED bool hit_passes(struct hit *hit, const struct site_spec *site, uint32_t span, bool is_at_end) { return conditions_hold(hit, site, span, is_at_end, &(struct label){0}); }
SHARED uint32_t hit_series(struct hit *hit, const struct site_spec *site, uint32_t span) { return labelled_series(hit, site, span, &(struct label){0}); }
SHARED void hit_comm(struct hit *hit, char *to) { *to = '\0'; }
SHARED uint64_t hit_register(struct hit *hit, uint32_t number) { return hit->key; }
SHARED bool hit_read(struct hit *hit, void *to, uint32_t size, uint64_t address, bool is_declared) { return false; }
SHARED long hit_read_string(struct hit *hit, char *to, uint64_t address, bool is_declared) { *to = '\0'; return -1; }
SHARED struct span_stack *hit_span_stack(struct hit *hit, uint32_t span, bool create) { return &hit->span_stacks[span]; }
SHARED struct frame *hit_deep_frame(struct hit *hit, uint32_t span, uint64_t depth, bool create) { return hit->is_out_of_room ? NULL : &hit->deep[span].at[deep_slot(depth)]; }
SHARED void hit_without_octave(struct hit *hit, uint32_t series, bool is_poll, uint64_t duration_ns) {}
SHARED struct key_bucket *hit_key_bucket(struct hit *hit, uint32_t index) { return &hit->buckets[index]; }
SHARED uint32_t hit_claim_at_home(struct hit *hit, struct key_bucket *bucket) { return key_claim_free(bucket, 0); }
SHARED void hit_uses_keys(struct hit *hit) {}
SHARED struct label_table *hit_labels(struct hit *hit) { return &hit->labels; }
SHARED struct octave *hit_octave(struct hit *hit, uint32_t series, uint32_t octave) { return &hit->timed; }
SHARED void hit_count(struct hit *hit, uint32_t series, enum counter counter, int64_t change) { hit->counts[counter] += (uint64_t)change; }
SHARED void hit_add(uint64_t *field, uint64_t amount) { *field += amount; }
/* clang-format on */

static struct site_spec site_of(uint32_t span)
{
	return (struct site_spec){.span = span,
				  .key = {.kind = ARG_REGISTER, .size_bytes = 8},
				  .values = {.specs[VALUE_OF_KEY] = {VALUE_NUMBER, .step_count = 1},
					     .steps = {{STEP_REGISTER}}}};
}

static void start(struct hit *hit, uint32_t span, enum pairing pairing)
{
	struct site_spec site = site_of(span);

	on_start(hit, &site, pairing);
}

/* The duration that was recorded, or -1. */
static int64_t end(struct hit *hit, uint32_t span, enum pairing pairing)
{
	struct site_spec site = site_of(span);
	struct octave before = hit->timed;

	on_end(hit, &site, pairing, hit->now);
	return hit->timed.count > before.count ? (int64_t)(hit->timed.sum_ns - before.sum_ns) : -1;
}

static void assert_every_start_is_counted(const struct hit *hit, uint64_t starts)
{
	assert_int_equal(hit->timed.count + hit->counts[COUNT_IN_FLIGHT] +
				 hit->counts[COUNT_DROPPED] + hit->counts[COUNT_ABANDONED],
			 starts);
}

static void any_nesting_times_a_call_right_or_counts_it_as_dropped(void **state)
{
	struct hit *hit CLEANUP(free) = NEW(struct hit);
	VEC(uint64_t) stacks[SPANS] = {0};
	uint64_t starts = 0;
	uint64_t unmatched = 0;
	uint64_t seed = 2;

	for (; hit->now < 200000; hit->now++) {
		uint32_t span = (uint32_t)random_below(&seed, SPANS);
		uint64_t start_percent = hit->now / 10000 % 2 ? 40 : 58;

		if (random_below(&seed, 100) < start_percent) {
			*VEC_ADD(stacks[span]) = hit->now;
			start(hit, span, PAIR_BY_THREAD);
			starts++;
			continue;
		}

		int64_t duration = end(hit, span, PAIR_BY_THREAD);

		if (stacks[span].count == 0) {
			unmatched++;
			continue;
		}

		uint64_t expected = hit->now - stacks[span].items[--stacks[span].count];

		if (duration >= 0 || stacks[span].count < OUTER_FRAMES || expected < RING_FRAMES)
			assert_int_equal(duration, expected);
	}
	assert_true(hit->counts[COUNT_DROPPED] > 0 && unmatched > 0);
	assert_int_equal(hit->counts[COUNT_UNMATCHED], unmatched);
	assert_every_start_is_counted(hit, starts);
	for (int span = 0; span < SPANS; span++) {
		span_stack_abandon(hit, &hit->span_stacks[span], &hit->deep[span]);
		VEC_FREE(stacks[span]);
	}
	assert_int_equal(hit->counts[COUNT_IN_FLIGHT], 0);
	assert_every_start_is_counted(hit, starts);
}

static void an_end_before_its_start_takes_no_time(void **state)
{
	struct hit *hit CLEANUP(free) = NEW(struct hit);

	hit->now = 1000;
	start(hit, 0, PAIR_BY_THREAD);
	hit->now = 999;
	assert_int_equal(end(hit, 0, PAIR_BY_THREAD), 0);
}

static void a_nested_call_with_no_room_does_not_spoil_the_outer_one(void **state)
{
	struct hit *hit CLEANUP(free) = NEW(struct hit);

	hit->is_out_of_room = true;
	start(hit, 0, PAIR_BY_THREAD);
	hit->now = 10;
	start(hit, 0, PAIR_BY_THREAD);
	hit->is_out_of_room = false;
	assert_int_equal(end(hit, 0, PAIR_BY_THREAD), -1);
	assert_int_equal(end(hit, 0, PAIR_BY_THREAD), 10);
	assert_int_equal(hit->counts[COUNT_DROPPED], 1);
	assert_int_equal(hit->counts[COUNT_UNMATCHED], 0);
}

static void thirty_thousand_open_keys_all_find_their_start(void **state)
{
	enum { OPEN = 30000 };

	for (enum pairing pairing = PAIR_BY_KEY; pairing <= PAIR_BY_GUARD; pairing++) {
		struct hit *hit CLEANUP(free) = NEW(struct hit);

		for (; hit->now < OPEN; hit->now++) {
			hit->key = hit->now << 8;
			start(hit, 0, pairing);
		}
		for (uint64_t i = 0; i < OPEN; i++) {
			uint64_t started = i * 7 % OPEN;

			hit->key = started << 8;
			assert_int_equal(end(hit, 0, pairing), OPEN - started);
		}
		assert_int_equal(hit->counts[COUNT_IN_FLIGHT], 0);
	}
}

static void starts_with_one_key_nest(void **state)
{
	struct hit *hit CLEANUP(free) = NEW(struct hit);

	for (; hit->now < 3; hit->now++)
		start(hit, 0, PAIR_BY_KEY);
	for (int64_t duration = 1; duration <= 3; duration++)
		assert_int_equal(end(hit, 0, PAIR_BY_KEY), duration);
	assert_int_equal(end(hit, 0, PAIR_BY_KEY), -1);
}

static void at_future(struct hit *hit, enum site_role role, uint64_t key, uint64_t now)
{
	struct site_spec site = site_of(0);

	site.sort = SORT_FUTURE;
	hit->key = key;
	hit->now = now;
	if (role == ROLE_START)
		on_future_start(hit, &site);
	else if (role == ROLE_POLL)
		on_poll(hit, &site);
	else if (role == ROLE_POLLED)
		on_polled(hit, &site, now);
	else
		on_future_end(hit, &site, now);
}

static void a_poll_that_is_not_left_in_turn_ends_with_the_one_around_it(void **state)
{
	struct hit *hit CLEANUP(free) = NEW(struct hit);

	at_future(hit, ROLE_POLL, 1, 10);
	at_future(hit, ROLE_POLL, 2, 20);
	at_future(hit, ROLE_POLLED, 1, 50);
	at_future(hit, ROLE_POLLED, 2, 900);
	assert_int_equal(hit->polled.count, 2);
	assert_int_equal(hit->polled.sum_ns, 40 + 30);
	assert_int_equal(hit->polls.depth, 0);
}

static void polls_that_were_left_elsewhere_do_not_fill_a_thread_for_good(void **state)
{
	struct hit *hit CLEANUP(free) = NEW(struct hit);

	for (uint64_t key = 1; key <= 3 * MAX_OPEN_POLLS; key++) {
		at_future(hit, ROLE_START, key, key);
		at_future(hit, ROLE_POLL, key, key);
		at_future(hit, ROLE_END, key, key);
	}
	assert_int_equal(hit->timed.count, 3 * MAX_OPEN_POLLS);
	assert_int_equal(hit->counts[COUNT_DROPPED], 0);
	at_future(hit, ROLE_START, 1, 1000);
	for (uint64_t depth = 0; depth <= MAX_OPEN_POLLS; depth++)
		at_future(hit, ROLE_POLL, 1, 1000);
	assert_int_equal(hit->counts[COUNT_DROPPED], 1);
}

static void a_label_keeps_its_number_until_the_table_is_full(void **state)
{
	struct label_table *table CLEANUP(free) = NEW(struct label_table);

	for (int pass = 0; pass < 2; pass++) {
		for (uint32_t i = 0; i < 2 * MAX_LABELS; i++) {
			struct label label = {0};

			label_set_number(&label, LABEL_UNSIGNED, (uint64_t)i << 12);
			assert_int_equal(label_intern(table, &label),
					 i < MAX_LABELS ? i : MAX_LABELS);
		}
	}
}

/* A labelled hit uses both its span's block and its label's. */
static void the_first_spans_and_labels_share_no_slot_of_the_cache(void **state)
{
	for (uint32_t span = 0; span < 32; span++)
		for (uint32_t label = 0; label < 32; label++)
			assert_int_not_equal(span % CACHED_BLOCKS,
					     (SERIES_LABEL + label) % CACHED_BLOCKS);
}

/* Keys are packed from fields, and two that differ in one field are often in use together. */
static void keys_one_bit_apart_have_different_slots(void **state)
{
	uint64_t seed = 1;

	for (int round = 0; round < 1000; round++) {
		uint64_t key = random_next(&seed);

		assert_in_range(slot_for_key(key, 1024), 0, 1023);
		for (int bit = 0; bit < 64; bit++)
			assert_int_not_equal(slot_for_key(key, 1024),
					     slot_for_key(key ^ 1ULL << bit, 1024));
	}
}

RUN_TESTS(TEST(any_nesting_times_a_call_right_or_counts_it_as_dropped),
	  TEST(an_end_before_its_start_takes_no_time),
	  TEST(a_nested_call_with_no_room_does_not_spoil_the_outer_one),
	  TEST(thirty_thousand_open_keys_all_find_their_start), TEST(starts_with_one_key_nest),
	  TEST(a_poll_that_is_not_left_in_turn_ends_with_the_one_around_it),
	  TEST(polls_that_were_left_elsewhere_do_not_fill_a_thread_for_good),
	  TEST(a_label_keeps_its_number_until_the_table_is_full),
	  TEST(the_first_spans_and_labels_share_no_slot_of_the_cache),
	  TEST(keys_one_bit_apart_have_different_slots))
