#include "view/trace/sample_summary.h"

#include <sys/param.h>

#include "base/clock.h"
#include "elf/demangle.h"
#include "view/trace/trace_text.h"
#include "view/trace/trace_views.h"

static char *brief_name(const struct sample_recorder *samples, uint32_t name)
{
	char *brief CLEANUP(free) = short_name(name_text(&samples->recorder->names, name));

	return text_printable(brief);
}

static void print_off_place(struct printer *printer, const struct sample_recorder *samples,
			    const struct off_place *place)
{
	char *caller CLEANUP(free) = brief_name(samples, place->caller);
	char *callee CLEANUP(free) =
		place->callee == NO_NAME ? NULL : brief_name(samples, place->callee);

	print_text(printer, "  ");
	print_duration(printer, place->ns, false);
	print_text(printer, place->state == STATE_BLOCKED ? "  blocked    " : "  preempted  ");
	print_text(printer, caller);
	print_text(printer, callee ? ", in " : "");
	print_text(printer, callee ?: "");
	print_text(printer, "\n");
}

static void print_time_off(FILE *out, const struct sample_recorder *samples, size_t row_limit)
{
	struct printer printer = {.out = out};

	fprintf(out, "\nOff the CPU: %s blocked, %s preempted\n",
		duration_text((double)samples->state_ns[STATE_BLOCKED]).text,
		duration_text((double)samples->state_ns[STATE_WAITING]).text);
	fputs("        Time  State      Function\n  ==========  =========  ====================\n",
	      out);
	for (size_t i = 0; i < MIN(samples->off_places.count, row_limit); i++)
		print_off_place(&printer, samples, &samples->off_places.items[i]);
	printer_flush(&printer);
}

/* Rows that would then read alike keep their generic arguments. */
static void shorten_names(function_table *table, struct name_table *names)
{
	VEC(size_t) uses CLEANUP_VEC = {0};

	for (int pass = 0; pass < 2; pass++) {
		VEC_FOR (row, *table) {
			char *brief CLEANUP(free) = short_name(row->name);
			uint32_t number = name_table_add(names, brief);

			if (pass == 0)
				++*VEC_REACH(uses, number);
			else if (*VEC_REACH(uses, number) == 1)
				row->name = name_text(names, number);
		}
	}
}

void print_sample_summary(FILE *out, const struct sample_recorder *samples,
			  struct sample_counts counts, size_t row_limit)
{
	function_table table CLEANUP_IN_PLACE(function_table_free) = {0};
	struct name_table names CLEANUP_IN_PLACE(name_table_free) = {0};

	sample_recorder_table(samples, &table);
	sort_function_table(&table, BY_SELF);
	table.count = MIN(table.count, row_limit);
	shorten_names(&table, &names);
	fprintf(out, "%s samples taken, %s lost, %s with a stack that is cut short\n",
		grouped_digits(counts.taken).text, grouped_digits(counts.lost).text,
		grouped_digits(counts.cut_short).text);
	fprintf(out, "\nOn the CPU%s: %s\n",
		samples->recorder->open_spans ? ", inside the spans" : "",
		duration_text((double)samples->state_ns[STATE_RUNNING]).text);
	if (table.count > 0)
		print_function_table(out, &table, FORMAT_TEXT, false);
	if (samples->has_folded)
		fputs("\nSelf time includes the standard library and inlined code of packages; `rust_perf report` shows them apart.\n",
		      out);
	if (samples->off_places.count > 0)
		print_time_off(out, samples, MAX(row_limit / 2, 1));
}
