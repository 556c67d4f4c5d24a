/* What the views write, the readers must read: whole, cut off anywhere, or damaged. */
#include "unit.h"

#include <fcntl.h>
#include <math.h>
#include <sys/mman.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/files.h"
#include "saved/join.h"
#include "saved/spelling.h"
#include "view/latency/view.h"

enum { INTERVALS = 4, LABELS = 2, ROWS = INTERVALS * LABELS };

static uint64_t count_of_row(size_t row)
{
	return 11 + 97 * row;
}

/* Each is different, so that two fields cannot change places unseen. */
static uint64_t gain_of_counter(int counter)
{
	return 1000 + (uint64_t)counter;
}

static void add_interval(struct snapshot *total, size_t interval)
{
	static const struct engine_facts engine = {.name = "kernel"};
	static const char *const labels[LABELS] = {"-1", "=a, \"b\""};

	total->length_ns += NS_PER_SECOND;
	total->end_wall_ns += NS_PER_SECOND;
	for (size_t i = 0; i < LABELS; i++) {
		uint64_t count = count_of_row(interval * LABELS + i);
		struct octave octave = {count, count * 10000000, ~10000000ULL, 10000000, {0}};
		struct tally *tally = snapshot_tally(
			total, &(struct tally){.span = "t:x", .engine = &engine}, labels[i]);

		octave.slots[bucket_slot(10000000, bucket_octave(10000000))] = count;
		histogram_add_octave(&tally->figures.durations, bucket_octave(10000000), &octave);
		for (int counter = 0; counter < ALL_COUNTERS; counter++)
			figures_set(&tally->figures, counter,
				    gain_of_counter(counter) * (interval + 1));
	}
}

static char *written_as(enum format format)
{
	struct view_options options = {.format = format};
	struct snapshot total CLEANUP_IN_PLACE(snapshot_free) = {.end_wall_ns = 20000 * NS_PER_DAY};
	struct error err;
	char *text;
	size_t size;
	FILE *out = open_memstream(&text, &size);
	struct view *view CLEANUP(view_free) = view_new(&options);

	view->options = &options;
	view->out = out;
	view_begin(view, &(struct run_info){.engine = "kernel",
					    .start_wall_ns = total.end_wall_ns,
					    .interval_ns = NS_PER_SECOND,
					    .spans = (const char *[]){"t:x"},
					    .span_count = 1,
					    .is_labelled = true});
	for (size_t i = 0; i < INTERVALS; i++) {
		struct snapshot before CLEANUP_IN_PLACE(snapshot_free) =
			snapshot_since(&total, &(struct snapshot){0});

		add_interval(&total, i);

		struct snapshot interval CLEANUP_IN_PLACE(snapshot_free) =
			snapshot_since(&total, &before);

		assert_int_equal(view_interval(view, &interval, &total, &err), 0);
	}
	fclose(out);
	return text;
}

static int read_runs(const char *text, size_t size, saved_run_list *runs)
{
	/* The runs keep pointing to it. */
	static struct fd_path path;
	int fd CLEANUP(close) = memfd_create("saved", 0);
	struct messages messages CLEANUP_IN_PLACE(messages_free) = {.is_quiet = true};
	struct error err;

	path = fd_path(fd);
	assert_int_equal(write(fd, text, size), size);
	return saved_read(path.text,
			  &(struct saved_options){.keeps_buckets = true, .messages = &messages},
			  runs, &err);
}

/* Returns the number of rows, or -1. With `is_intact`, each must be the one that was written. */
static int read_back(const char *text, size_t size, bool is_intact)
{
	saved_run_list runs CLEANUP_IN_PLACE(saved_run_list_free) = {0};
	struct joined joined CLEANUP_IN_PLACE(joined_free) = {0};
	struct error err;

	if (read_runs(text, size, &runs) != 0 ||
	    saved_join(&runs, NS_PER_SECOND, &joined, &err) != 0)
		return -1;
	for (size_t i = 0; is_intact && i < joined.rows.count; i++) {
		const struct saved_row *row = joined.rows.items[i].row;

		assert_int_equal(row->figures.count, count_of_row(i));
		assert_string_equal(row->label, i % LABELS ? "=a, \"b\"" : "-1");
		assert_true(fabs(row->sum_ns / (double)row->figures.count - 1e7) < 1);
		assert_true(joined.rows.items[i].seconds == 1);
	}
	return (int)joined.rows.count;
}

static void a_file_that_is_cut_anywhere_gives_only_right_rows(void **state)
{
	for (enum format format = FORMAT_TEXT; format <= FORMAT_CSV; format++) {
		char *text CLEANUP(free) = written_as(format);
		int most_rows = -1;

		for (size_t size = 0; size <= strlen(text); size++) {
			int rows = read_back(text, size, true);

			assert_true(rows >= most_rows);
			most_rows = rows;
		}
		assert_int_equal(most_rows, ROWS);
	}
}

static void any_damage_gives_rows_or_an_error(void **state)
{
	static const char noise[] = "09-.,;:\"{}[]\\\n e\xff";
	uint64_t seed = 8;

	for (enum format format = FORMAT_TEXT; format <= FORMAT_CSV; format++) {
		char *text CLEANUP(free) = written_as(format);
		size_t size = strlen(text);
		int refused = 0;

		for (int i = 0; i < 1500; i++) {
			char *damaged CLEANUP(free) = copy_string(text);

			for (int n = 0; n < 3; n++)
				damaged[random_below(&seed, size)] =
					noise[random_below(&seed, sizeof(noise))];
			refused += read_back(damaged, size, false) < 0;
		}
		assert_in_range(refused, 100, 1499);
	}
}

static void every_counter_reads_back_from_json_and_csv(void **state)
{
	for (enum format format = FORMAT_JSON; format <= FORMAT_CSV; format++) {
		char *text CLEANUP(free) = written_as(format);
		saved_run_list runs CLEANUP_IN_PLACE(saved_run_list_free) = {0};

		assert_int_equal(read_runs(text, strlen(text), &runs), 0);

		const struct figures *first = &runs.items->rows.items->figures;

		/* Instant events have no field but `count`. */
		for (int counter = 0; counter < ALL_COUNTERS; counter++)
			assert_int_equal(first->counts[counter],
					 counter == COUNT_INSTANTS ? 0 : gain_of_counter(counter));
	}
}

static void numbers_read_as_a_spreadsheet_meant_them(void **state)
{
	static const struct {
		const char *text;
		bool is_whole;
		bool prefers_comma;
		double number;
	} cases[] = {
		{"1,234", true, false, 1234},
		{"1.234", true, true, 1234},
		{"1.234", false, false, 1.234},
		{"1,234", false, true, 1.234},
		{"1.234,5", false, true, 1234.5},
		{"1'234 567", true, false, 1234567},
		{"33.000", true, false, 33},
		{"1,02E+08", true, true, 1.02e8},
		{"0,050", false, false, 0.05},
		{"1,23,4", true, false, NAN},
		{"12,234E+08", true, false, 12.234e8},
		{"1234,567.5", false, false, NAN},
		{"inf", false, false, NAN},
		{"12 ms", false, false, NAN},
	};

	for (size_t i = 0; i < COUNT_OF(cases); i++) {
		double number;
		bool is_read = parse_spelled_number(cases[i].text, cases[i].is_whole,
						    cases[i].prefers_comma, &number);

		assert_true(is_read ? number == cases[i].number : isnan(cases[i].number));
	}
}

static void times_read_back_in_any_unambiguous_form(void **state)
{
	static const char *const same[] = {"2026-01-22 16:23:31",      "2026-01-22T18:53:31+02:30",
					   "22.01.2026 16:23:31,0",    "1/22/26 4:23:31 PM",
					   "22/01/2026, 16:23:31 UTC", "2026/01/22 11:23:31 -0500"};
	uint64_t seed = 9;
	int64_t wall_ns;

	for (size_t i = 0; i < COUNT_OF(same); i++) {
		assert_true(parse_date_and_time(same[i], &wall_ns));
		assert_string_equal(utc_time_text(wall_ns).text, "2026-01-22T16:23:31.000Z");
	}
	assert_false(parse_date_and_time("2026-02-30T00:00:00Z", &wall_ns));
	assert_false(parse_date_and_time("01/02/2026 00:00:00", &wall_ns));
	assert_false(parse_date_and_time("2026-01-22 16:23", &wall_ns));
	for (int i = 0; i < 1000; i++) {
		int64_t written_ns = (int64_t)random_below(&seed, 4000000000000) * NS_PER_MS;

		assert_true(parse_date_and_time(utc_time_text(written_ns).text, &wall_ns));
		assert_int_equal(wall_ns, written_ns);
	}
}

RUN_TESTS(TEST(a_file_that_is_cut_anywhere_gives_only_right_rows),
	  TEST(any_damage_gives_rows_or_an_error), TEST(every_counter_reads_back_from_json_and_csv),
	  TEST(numbers_read_as_a_spreadsheet_meant_them),
	  TEST(times_read_back_in_any_unambiguous_form))
