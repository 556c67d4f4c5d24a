/* One self-contained HTML page. It holds its figures as JSON, which the scripts of web/ draw. */
#pragma once

#include "base/json.h"
#include "compare/comparison.h"
#include "stats/timeline.h"
#include "trace/call_tree.h"
#include "view/view.h"

/* A latency run, as a page shows it. All zeros is an empty one. */
struct latency_story {
	struct timeline timeline;
	/* Objects of slow and stuck calls: the longest, when there are many. */
	VEC(json_t *) calls;
	uint64_t calls_left_out;
};

/* Takes the reference. */
void story_add_call(struct latency_story *story, json_t *call);
void story_free(struct latency_story *story);

struct page {
	json_t *data;
	/* The flame graphs. */
	FILE *figures;
	char *figure_text;
	size_t figure_bytes;
};

/* Titles may hold any bytes. */
void page_begin(struct page *page, const char *title);
void page_free(struct page *page);

/* A second one is drawn over the first. */
void page_add_latency(struct page *page, const char *title, const struct latency_story *story);
void page_add_recording(struct page *page, const struct trace *trace, const function_table *table,
			const struct call_tree *tree);
void page_add_profile(struct page *page, const char *title, struct profile *profile);
void page_add_comparison(struct page *page, const struct comparison *comparison,
			 double fail_above_percent);

void page_print(struct page *page, FILE *out);

/* A view that gathers a live run, and prints its page at the end. */
struct view *page_view_new(const char *title);
