#include "view/page/page.h"

#include <inttypes.h>
#include <stdarg.h>
#include <string.h>
#include <sys/param.h>

#include "base/embed.h"
#include "elf/demangle.h"
#include "version.h"
#include "view/comparison_table.h"
#include "view/objects.h"
#include "view/profile/profile_views.h"
#include "view/trace/trace_views.h"

EMBED_TEXT(page_template, "web/page.html");
EMBED_TEXT(page_style, "web/page.css");
EMBED_TEXT(page_flame_style, "web/flame.css");
EMBED_TEXT(page_flame_script, "web/flame.js");
EMBED_TEXT(page_parts_script, "web/parts.js");
EMBED_TEXT(page_charts_script, "web/charts.js");
EMBED_TEXT(page_lines_script, "web/lines.js");
EMBED_TEXT(page_script, "web/page.js");

enum { MAX_TABLE_ROWS = 10000 };

void page_begin(struct page *page, const char *title)
{
	page->data = checked(json_pack("{so ss s[] s[] s[]}", "title", json_from_bytes(title),
				       "version", RUST_PERF_VERSION, "cautions", "runs", "tables"));
	page->figures = checked(open_memstream(&page->figure_text, &page->figure_bytes));
}

void page_free(struct page *page)
{
	json_decref(page->data);
	if (page->figures)
		fclose(page->figures);
	free(page->figure_text);
}

static char *sided(const struct page *page, const char *text)
{
	return page->side ? format_string("%s: %s", page->side, text) : copy_string(text);
}

void page_add_caution(struct page *page, const char *format, ...)
{
	char text[4096];
	va_list args;

	va_start(args, format);
	vsnprintf(text, sizeof(text), format, args);
	va_end(args);

	char *caution CLEANUP(free) = sided(page, text);

	json_array_append_new(json_object_get(page->data, "cautions"), json_from_bytes(caution));
}

void page_add_warnings(struct page *page, const struct messages *messages)
{
	VEC_FOR (warning, messages->running)
		page_add_caution(page, "%s", warning->text);
	VEC_FOR (warning, messages->warnings)
		page_add_caution(page, "%s", *warning);
	if (messages->has_more_warnings)
		page_add_caution(page, "Further warnings are not listed.");
}

void page_add_gaps(struct page *page, const json_t *gaps, uint64_t count)
{
	size_t listed = MIN(json_array_size(gaps), MAX_GAPS_ON_A_PAGE);

	for (size_t i = 0; i < listed; i++) {
		const json_t *gap = json_array_get(gaps, i);
		json_int_t pid = json_integer_value(json_object_get(gap, "pid"));
		const char *reason = json_string_value(json_object_get(gap, "reason")) ?: "";

		if (pid)
			page_add_caution(page, "Gap in pid %" JSON_INTEGER_FORMAT ": %s", pid,
					 reason);
		else
			page_add_caution(page, "Gap: %s", reason);
	}
	if (count > listed)
		page_add_caution(page, "%" PRIu64 " more gaps are not listed.", count - listed);
}

void page_add_flame_graph(struct page *page, const struct call_tree *tree, const char *title)
{
	char *heading CLEANUP(free) = sided(page, title);

	fputs("<div class=\"flames-box\">", page->figures);
	print_flame_graph(page->figures, tree, heading, true);
	fputs("</div>\n", page->figures);
	page->figure_count++;
}

/* Returns the array for its rows. */
static json_t *add_table(struct page *page, const char *kind, const char *title, size_t row_count,
			 json_t *facts)
{
	json_t *rows = checked(json_array());
	char *heading CLEANUP(free) = sided(page, title);

	json_array_append_new(json_object_get(page->data, "tables"),
			      json_pack("{ss so so so so}", "kind", kind, "title",
					json_from_bytes(heading), "rows", rows, "row_count",
					json_count(row_count), "facts", facts));
	return rows;
}

void page_add_recording(struct page *page, const struct trace *trace, const function_table *table,
			const struct call_tree *tree)
{
	json_t *rows = add_table(page, trace->is_sampled ? "samples" : "recording", trace->path,
				 table->count,
				 trace->is_sampled ? json_copy(trace->facts) : json_object());
	char *filters CLEANUP(free) = trace_filters(trace);
	char *heading CLEANUP(free) = trace_heading(trace);
	const json_t *warning;
	size_t index;

	for (size_t i = 0; i < MIN(table->count, MAX_TABLE_ROWS); i++) {
		json_t *row = function_object_new(&table->items[i], trace->counts_ticks);
		char *label CLEANUP(free) =
			tree->has_short_labels ? short_name(table->items[i].name) : NULL;

		if (label)
			json_object_set_new(row, "label", json_from_bytes(label));
		json_array_append_new(rows, row);
	}
	if (filters)
		page_add_caution(page, "The calls of %s are filtered by %s.", trace->path, filters);
	if (trace_is_cut(trace))
		page_add_caution(page, "%s is cut off.", trace->path);
	json_array_foreach (json_object_get(trace->facts, "warnings"), index, warning)
		page_add_caution(page, "in the run of %s: %s", trace->path,
				 json_string_value(warning) ?: "");
	page_add_gaps(page, trace->gaps, trace->gap_count);
	page_add_flame_graph(page, tree, heading);
}

void page_add_profile(struct page *page, const char *title, struct profile *profile)
{
	profile_rows functions CLEANUP_IN_PLACE(profile_rows_free) = {0};
	struct call_tree tree CLEANUP_IN_PLACE(call_tree_free) = {0};
	char *heading CLEANUP(free) = format_string("%s (stacks are estimated)", title);

	profile_rows_group(&functions, profile, GROUP_BY_FUNCTION, false);
	profile_rows_sort(&functions, 0);

	json_t *rows = add_table(page, "profile", title, functions.count,
				 json_pack("{so ss}", "totals",
					   events_object_new(profile, profile->totals), "mode",
					   dhat_mode_name(profile->dhat_mode)));

	for (size_t i = 0; i < MIN(functions.count, MAX_TABLE_ROWS); i++)
		json_array_append_new(
			rows, json_pack("{ss ss so}", "name", functions.items[i].name, "file",
					path_basename(functions.items[i].file), "events",
					events_object_new(profile, functions.items[i].costs)));
	if (profile->tool != TOOL_CALLGRIND)
		return;
	call_tree_of_profile(&tree, profile);
	page_add_flame_graph(page, &tree, heading);
}

void page_add_comparison(struct page *page, const struct comparison *comparison,
			 double fail_above_percent)
{
	json_t *rows = add_table(page, "comparison", "Before and after", comparison->rows.count,
				 json_object());

	for (size_t i = 0; i < MIN(comparison->rows.count, MAX_TABLE_ROWS); i++) {
		json_t *row = compared_object_new(&comparison->rows.items[i], fail_above_percent);

		json_object_set_new(
			row, "unit",
			json_string((const char *[]){"count", "ns", "rate",
						     "count"}[comparison->rows.items[i].unit]));
		json_array_append_new(rows, row);
	}
}

/* With no "<" in it, no text can end the script that holds it. */
static void print_data(FILE *out, const json_t *data)
{
	char *text CLEANUP(free) = json_text(data);

	for (const char *at = text; *at; at++) {
		if (*at == '<')
			fputs("\\u003c", out);
		else
			fputc(*at, out);
	}
}

void page_print(struct page *page, FILE *out)
{
	fflush(page->figures);

	/* In the order of the template. */
	const char *const parts[][6] = {
		{"/* STYLE */", page_style, page_flame_style},
		{"<!-- FIGURES -->", page->figure_text},
		{"\"DATA\""},
		{"/* SCRIPT */", page_parts_script, page_charts_script, page_lines_script,
		 page_script, page_flame_script},
	};
	const char *at = page_template;

	for (size_t i = 0; i < COUNT_OF(parts); i++) {
		const char *mark = strstr(at, parts[i][0]);

		fwrite(at, 1, (size_t)(mark - at), out);
		at = mark + strlen(parts[i][0]);
		if (!parts[i][1])
			print_data(out, page->data);
		for (size_t j = 1; j < COUNT_OF(*parts) && parts[i][j]; j++)
			fputs(parts[i][j], out);
	}
	fputs(at, out);
}
