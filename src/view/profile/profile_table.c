/* Totals, and a row for each function, caller or callee. */
#include <string.h>
#include <sys/param.h>

#include "view/objects.h"
#include "view/profile/profile_views.h"

#define RULE "-----------------------------------------------------------------------\n"

const char *const cache_events[9] = {"Ir",   "I1mr", "ILmr", "Dr",  "D1mr",
				     "DLmr", "Dw",   "D1mw", "DLmw"};

static const struct {
	const char *total_amount;
	const char *total_times;
	const char *amount;
	const char *times;
} dhat_words[] = {
	[DHAT_HEAP] = {"Total Bytes Allocated", "Total Allocations", "bytes", "blocks"},
	[DHAT_COPY] = {"Total Bytes Copied", "Total Copies", "bytes", "copies"},
	[DHAT_AD_HOC] = {"Total Units", "Total Events", "units", "events"},
};

struct table {
	FILE *out;
	const struct profile *profile;
	const struct profile_style *style;
	struct table_writer writer;
	/* Of the rows that are being written. */
	const char *type;
	bool has_calls;
};

static uint64_t count_of(const struct profile *profile, const uint64_t *costs, const char *event)
{
	int index = profile_find_event(profile, event);

	return index < 0 ? 0 : costs[index];
}

static double share_of(uint64_t part, uint64_t whole)
{
	return whole ? (double)part / (double)whole : 0;
}

json_t *events_object_new(const struct profile *profile, const uint64_t *costs)
{
	json_t *events = checked(json_object());

	for (size_t i = 0; i < profile->events.count; i++)
		json_object_set_new(events, profile->events.items[i], json_count(costs[i]));
	return events;
}

void spread_events(json_t *row)
{
	json_object_update_missing(row, json_object_get(row, "events"));
	json_object_del(row, "events");
	json_object_del(row, "call_events");
}

static void print_cache_totals(const struct table *table)
{
	static const char *const misses[][3] = {
		{"L1 I", "I1mr", ""},
		{"LL I", "ILmr", ""},
		{"L1 D", "D1mr", "D1mw"},
		{"LL D", "DLmr", "DLmw"},
	};
	const struct profile *profile = table->profile;
	const uint64_t *totals = profile->totals;
	uint64_t accesses = count_of(profile, totals, "Ir") + count_of(profile, totals, "Dr") +
			    count_of(profile, totals, "Dw");

	fprintf(table->out, "Total Memory Accesses...%s\n\n", grouped_digits(accesses).text);
	for (size_t i = 0; i < COUNT_OF(misses); i++) {
		uint64_t count = count_of(profile, totals, misses[i][1]) +
				 count_of(profile, totals, misses[i][2]);

		fprintf(table->out, "Total %s-Cache Misses...%s (%.0f%%)\n", misses[i][0],
			grouped_digits(count).text, 100 * share_of(count, accesses));
	}
}

static void print_total(const struct table *table, size_t event)
{
	const char *const titles[][2] = {
		{"Ir", "Total Instructions"},
		{"PeakBytes", "Peak Heap Bytes"},
		{"Bytes", dhat_words[table->profile->dhat_mode].total_amount},
		{"Blocks", dhat_words[table->profile->dhat_mode].total_times},
		{"EndBytes", "Bytes Left At Exit"},
	};
	char *name CLEANUP(free) = text_printable(table->profile->events.items[event]);
	const char *title = NULL;

	for (size_t i = 0; i < COUNT_OF(titles); i++)
		if (strcmp(name, titles[i][0]) == 0)
			title = titles[i][1];
	if (title || event == table->style->sort_event)
		fprintf(table->out, "%s%s...%s\n", title ? title : "Total ", title ? "" : name,
			grouped_digits(table->profile->totals[event]).text);
}

static void print_totals(const struct table *table)
{
	const struct profile *profile = table->profile;
	size_t event = table->style->sort_event;

	if (table->style->format == FORMAT_JSON) {
		json_print_line(table->out,
				json_pack("{ss ss ss* so}", "type", "totals", "tool",
					  tool_name(table->style->table), "mode",
					  profile->tool == TOOL_DHAT
						  ? dhat_mode_name(profile->dhat_mode)
						  : NULL,
					  "events", events_object_new(profile, profile->totals)));
		for (size_t i = 0; profile->processes.count > 1 && i < profile->processes.count;
		     i++) {
			const struct profiled_process *process = &profile->processes.items[i];

			json_print_line(
				table->out,
				json_pack("{ss so ss so}", "type", "process", "pid",
					  process->pid ? json_integer(process->pid) : json_null(),
					  "command", process->command, "events",
					  events_object_new(profile, process->totals)));
		}
	}
	if (table->style->format != FORMAT_TEXT)
		return;
	if (table->style->table == TOOL_CACHEGRIND)
		print_cache_totals(table);
	for (size_t i = 0; table->style->table != TOOL_CACHEGRIND && i < profile->events.count; i++)
		print_total(table, i);
	fputc('\n', table->out);
	if (profile->processes.count < 2)
		return;
	VEC_FOR (process, profile->processes) {
		char *command CLEANUP(free) = text_printable(process->command);

		fprintf(table->out, "Process %zu...%s (%.1f%%) %s\n",
			(size_t)(process - profile->processes.items) + 1,
			grouped_digits(process->totals[event]).text,
			100 * share_of(process->totals[event], profile->totals[event]), command);
	}
	fputc('\n', table->out);
}

static void print_text_row(void *context, const void *source)
{
	struct table *table = context;
	const struct profile_row *row = source;
	const struct profile *profile = table->profile;
	size_t event = table->style->sort_event;
	char *name CLEANUP(free) = text_printable(row->name);
	char *file CLEANUP(free) = text_printable(row->file ? path_basename(row->file) : "");

	if (table->style->table == TOOL_CACHEGRIND) {
		if (!table->writer.has_header)
			fputs(" Ir  I1mr ILmr  Dr  D1mr DLmr  Dw  D1mw DLmw\n", table->out);
		table->writer.has_header = true;
		for (size_t i = 0; i < COUNT_OF(cache_events); i++)
			fprintf(table->out, "%.2f ",
				share_of(count_of(profile, row->costs, cache_events[i]),
					 count_of(profile, profile->totals, cache_events[i])));
	} else {
		fprintf(table->out, "%s (%.1f%%) ", grouped_digits(row->costs[event]).text,
			100 * share_of(row->costs[event], profile->totals[event]));
	}
	if (table->style->table == TOOL_DHAT) {
		bool is_by_blocks = strcmp(profile->events.items[event], "Blocks") == 0;

		fprintf(table->out, "%s %s %s ", is_by_blocks ? "of" : "in",
			grouped_digits(
				count_of(profile, row->costs, is_by_blocks ? "Bytes" : "Blocks"))
				.text,
			is_by_blocks ? dhat_words[profile->dhat_mode].amount
				     : dhat_words[profile->dhat_mode].times);
	}
	fprintf(table->out, "%s%s%s", file, row->file ? ":" : "", name);
	if (row->line)
		fprintf(table->out, " (line %u)", row->line);
	if (text_after(table->type, "call"))
		fprintf(table->out, " (%s %s)", grouped_digits(row->calls).text,
			row->calls == 1 ? "call" : "calls");
	fputs("\n" RULE, table->out);
}

static json_t *object_of_row(void *context, const void *source)
{
	const struct table *table = context;
	const struct profile_row *row = source;
	json_t *object = checked(json_pack("{ss ss ss?}", "type", table->type, "name", row->name,
					   "file", row->file));

	if (table->profile->tool >= TOOL_MASSIF)
		json_object_set_new(object, "line",
				    row->line ? json_integer(row->line) : json_null());
	if (table->has_calls)
		json_object_set_new(object, "calls", json_count(row->calls));
	json_object_set_new(object, "events", events_object_new(table->profile, row->costs));
	return object;
}

static void print_row(struct table *table, const struct profile_row *row, const char *type,
		      bool has_calls)
{
	table->writer = (struct table_writer){
		table->out, table->style->format,    print_text_row, spread_events, object_of_row,
		table,	    table->writer.has_header};
	table->type = type;
	table->has_calls = has_calls;
	table_write_row(&table->writer, row);
}

static void print_rows(struct table *table, profile_rows *rows, const char *type)
{
	size_t limit =
		table->style->row_limit ? MIN(table->style->row_limit, rows->count) : rows->count;

	profile_rows_sort(rows, table->style->sort_event);
	for (size_t i = 0; i < limit; i++)
		print_row(table, &rows->items[i], type, text_after(type, "call"));
}

void print_profile(FILE *out, struct profile *profile, const struct profile_style *style)
{
	profile_rows rows CLEANUP_IN_PLACE(profile_rows_free) = {0};
	struct table table = {.out = out, .profile = profile, .style = style};

	profile_rows_group(&rows, profile, style->grouping, style->is_inclusive);
	print_totals(&table);
	print_rows(&table, &rows, style->grouping == GROUP_BY_CRATE ? "crate" : "function");
}

static void print_title(struct table *table, const char *title)
{
	if (table->style->format != FORMAT_TEXT)
		return;
	fprintf(table->out, "%s\n", title);
	table->writer.has_header = false;
}

void print_callers(FILE *out, struct profile *profile, const struct profile_style *style)
{
	profile_rows functions CLEANUP_IN_PLACE(profile_rows_free) = {0};
	struct table table = {.out = out, .profile = profile, .style = style};

	profile_rows_group(&functions, profile, GROUP_BY_FUNCTION, true);
	profile_rows_sort(&functions, style->sort_event);
	print_totals(&table);
	VEC_FOR (function, functions) {
		if (!profile->functions.items[function->function].is_chosen)
			continue;

		profile_rows callers CLEANUP_IN_PLACE(profile_rows_free) = {0};
		profile_rows callees CLEANUP_IN_PLACE(profile_rows_free) = {0};

		profile_rows_of_calls(&callers, profile, function->function, true);
		profile_rows_of_calls(&callees, profile, function->function, false);
		VEC_FOR (caller, callers)
			function->calls += caller->calls;
		print_title(&table, "Function, with what it calls:");
		print_row(&table, function, "function", true);
		print_title(&table, "\nCallers:");
		print_rows(&table, &callers, "caller");
		print_title(&table, "\nCallees:");
		print_rows(&table, &callees, "callee");
		print_title(&table, "");
	}
}
