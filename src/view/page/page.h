/* One self-contained HTML page. It holds its figures as JSON, which the scripts of web/ draw. */
#pragma once

#include "base/json.h"
#include "compare/comparison.h"
#include "stats/timeline.h"
#include "trace/call_tree.h"
#include "view/latency/view.h"
#include "view/trace/source_listing.h"

enum { MAX_GAPS_ON_A_PAGE = 100 };

/* The longest of some calls, as objects. */
struct longest_calls {
	VEC(json_t *) list;
	uint64_t left_out;
};

/* A latency run, as a page shows it. All zeros is an empty one. */
struct latency_content {
	struct timeline timeline;
	struct longest_calls slow;
	struct longest_calls stuck;
	VEC(json_t *) contrasts;
	uint64_t contrasts_left_out;
	/* Its --time, or NULL if that is not known. */
	char *timed;
	size_t run_count;
	/* The first gaps' objects, and the number of all. */
	json_t *gaps;
	uint64_t gap_count;
	/* The different sets of options that left calls out. */
	struct name_table filters;
};

/* Takes the reference of any object of the JSON output, and keeps what a page shows of it. */
void latency_content_take_object(struct latency_content *content, json_t *object);
void latency_content_free(struct latency_content *content);

struct page {
	json_t *data;
	/* In a comparison, "Before" or "After" for what is added next. */
	const char *side;
	/* The flame graphs. */
	FILE *figures;
	char *figure_text;
	size_t figure_bytes;
	size_t figure_count;
	bool has_lines;
};

/* Titles may hold any bytes. */
void page_begin(struct page *page, const char *title);
void page_free(struct page *page);

/* These stand at the top, since the page is read without the terminal that showed them. */
void page_add_warnings(struct page *page, const struct messages *messages);
/* `gaps` may be NULL. */
void page_add_gaps(struct page *page, const json_t *gaps, uint64_t count);
void page_add_caution(struct page *page, const char *format, ...) PRINTF_LIKE(2);

/* A second one is drawn over the first. */
void page_add_latency(struct page *page, const char *title, const struct latency_content *content);
void page_add_recording(struct page *page, const struct trace *trace, const function_table *table,
			const struct call_tree *tree);
/* For the recording that was added last. */
void page_add_lines(struct page *page, const struct line_times *times,
		    const struct source_options *options);
void page_add_flame_graph(struct page *page, const struct call_tree *tree, const char *title);
/* From a "slow_against_usual" object. */
void page_add_contrast(struct page *page, const json_t *object);
void page_add_profile(struct page *page, const char *title, struct profile *profile);
void page_add_comparison(struct page *page, const struct comparison *comparison,
			 double fail_above_percent);

void page_print(struct page *page, FILE *out);

/* A view that gathers a live run, and prints its page at the end. `top` is 0 without --top. */
struct view *page_view_new(const char *title, size_t top);
