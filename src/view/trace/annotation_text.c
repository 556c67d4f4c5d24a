#include <inttypes.h>
#include <sys/param.h>

#include "base/clock.h"
#include "code/disassembly.h"
#include "elf/name_forms.h"
#include "view/excerpt.h"
#include "view/trace/annotation.h"

/* A block of up to so many instructions is shown whole. */
enum { SHORT_BLOCK = 40, LINES_IN_SUMMARY = 3, SPANS_IN_SUMMARY = 3 };

struct text_printer {
	FILE *out;
	size_t columns;
	const struct line_times *times;
	bool is_wall;
	const struct timed_function *function;
	const struct function_listing *listing;
};

static void print_safely(FILE *out, const char *before, const char *text, const char *after)
{
	char *printable CLEANUP(free) = text_printable(text);

	fprintf(out, "%s%s%s", before, printable, after);
}

/* Ends a row of which `used` columns are taken. */
static void print_fitted(const struct text_printer *printer, int used, const char *printable)
{
	size_t room = printer->columns - (size_t)used;

	if (text_columns(printable) <= room)
		fprintf(printer->out, "%s\n", printable);
	else
		fprintf(printer->out, "%.*s...\n",
			(int)text_fitting_length(printable, room - strlen("...")), printable);
}

static double percent_of(uint64_t ns, uint64_t whole_ns)
{
	return 100 * (double)ns / (double)MAX(whole_ns, 1);
}

static int print_cell(FILE *out, uint64_t ns)
{
	return fprintf(out, " %9s", ns ? duration_text((double)ns).text : "");
}

/* Returns its columns. `time` may be NULL. */
static int print_figures(const struct text_printer *printer, const struct code_time *time)
{
	time = time ?: &(struct code_time){0};

	int used = time->total_ns
			   ? fprintf(printer->out, "%6.1f%%",
				     percent_of(time->total_ns, printer->function->time.total_ns))
			   : fprintf(printer->out, "%7s", "");

	used += print_cell(printer->out, time->total_ns);
	used += print_cell(printer->out, time->self_ns);
	if (printer->is_wall)
		used += print_cell(printer->out, time->total_ns - time->state_ns[STATE_RUNNING]);
	return used;
}

static void print_titles(const struct text_printer *printer, const char *last)
{
	fprintf(printer->out, "%7s %9s %9s%s%s\n", "Share", "Total", "Self",
		printer->is_wall ? "   Off CPU" : "", last);
}

static void print_gap(const struct text_printer *printer)
{
	print_figures(printer, NULL);
	fputs("    ...\n", printer->out);
}

static int compare_heaviest_first(const void *left, const void *right)
{
	const struct timed_line *a = left;
	const struct timed_line *b = right;

	return COMPARE(b->time.total_ns, a->time.total_ns) ?: COMPARE(a->number, b->number);
}

static void print_heaviest_lines(const struct text_printer *printer)
{
	VEC(struct timed_line) lines CLEANUP_VEC = {0};

	VEC_FOR (line, printer->function->lines)
		if (line->number)
			*VEC_ADD(lines) = *line;
	VEC_SORT(lines, compare_heaviest_first);
	lines.count = MIN(lines.count, LINES_IN_SUMMARY);
	VEC_FOR (line, lines) {
		print_safely(printer->out, line == lines.items ? "  lines: " : ", ",
			     path_basename(name_text(&printer->times->table->texts, line->file)),
			     "");
		fprintf(printer->out, ":%u %.1f%%%s", line->number,
			percent_of(line->time.total_ns, printer->function->time.total_ns),
			line == VEC_LAST(lines) ? "\n" : "");
	}
}

static void print_spans(const struct text_printer *printer)
{
	const struct timed_function *function = printer->function;

	for (size_t i = 0; i < MIN(function->spans.count, SPANS_IN_SUMMARY); i++) {
		const struct span_time *span = &function->spans.items[i];

		print_safely(printer->out, i ? ", " : "  spans: ",
			     name_text(&printer->times->trace->names, span->name), "");
		fprintf(printer->out, " %.1f%%", percent_of(span->ns, function->time.total_ns));
	}
	if (function->spans.count > SPANS_IN_SUMMARY)
		fprintf(printer->out, ", %zu more", function->spans.count - SPANS_IN_SUMMARY);
	if (function->spans.count > 0)
		fputs(function->spans.count > 1 ? " (-F picks one)\n" : "\n", printer->out);
}

static void print_summary(const struct text_printer *printer)
{
	const struct code_time *time = &printer->function->time;

	print_safely(printer->out, "", printer->function->name, "\n");
	fprintf(printer->out, "  time:  %s in total, %.1f%% of the samples; %s self\n",
		duration_text((double)time->total_ns).text,
		percent_of(time->total_ns, printer->times->sampled_ns),
		duration_text((double)time->self_ns).text);
	print_heaviest_lines(printer);
	if (!function_has_lines(printer->function))
		fputs("  lines: none, as its file had no debug information for it\n", printer->out);
	print_spans(printer);
}

/* A line with time goes on in a second row before it is cut. */
static void print_source_row(const struct text_printer *printer, const struct source_row *row)
{
	enum { CONTINUATION_INDENT = 8 };
	const char *text = row->text;
	int used = print_figures(printer, row->time);

	if (!row->number) {
		fputs("         (code to which the compiler gave no line)\n", printer->out);
		return;
	}
	used += fprintf(printer->out, " %6u%s", row->number, *text ? "  " : "");

	size_t fitting = text_fitting_length(text, printer->columns - (size_t)used);
	const char *space = memrchr(text, ' ', fitting);

	if (row->time && text[fitting]) {
		fitting = space && space > text + strspn(text, " ") ? (size_t)(space - text)
								    : fitting;
		used += CONTINUATION_INDENT;
		fprintf(printer->out, "%.*s\n%*s", (int)fitting, text, used, "");
		text += fitting + strspn(text + fitting, " ");
	}
	print_fitted(printer, used, text);
}

static void print_source(const struct text_printer *printer, const struct source_listing *file)
{
	if (file->path) {
		print_safely(printer->out, "\n", file->source ? file->source->path : file->path,
			     "\n");
		if (file->caution)
			fprintf(printer->out, "  %s\n", file->caution);
	}
	if (file->path || printer->listing->files.items->rows.count == 0)
		print_titles(printer, "   Line");
	VEC_FOR (row, file->rows) {
		if (row->follows_gap)
			print_gap(printer);
		print_source_row(printer, row);
	}
}

static void print_left_out(const struct text_printer *printer, size_t count, const char *what)
{
	if (count > 0)
		fprintf(printer->out, "%zu lighter %s%s left out; --format json has all.\n", count,
			what, count == 1 ? " is" : "s are");
}

static bool is_same_origin(const struct timed_instruction *a, const struct timed_instruction *b)
{
	return a->line == b->line && text_compare_optional(a->file, b->file) == 0 &&
	       text_compare_optional(a->inlined, b->inlined) == 0;
}

/* The line's source, or in inlined code what it calls. */
static void print_origin(const struct text_printer *printer, const struct timed_instruction *at)
{
	const char *source = function_listing_source(printer->listing, at->file, at->line) ?: "";
	char *callee CLEANUP(free) = at->inlined ? plain_name(at->inlined) : NULL;
	char *place CLEANUP(free) =
		at->file ? format_string("%s:%u", path_basename(at->file), at->line)
			 : copy_string("(no line)");
	char *text CLEANUP(free) = format_string("%s  %s%s", place, callee ? "inlined: " : "",
						 callee ?: source + strspn(source, " \t"));
	char *printable CLEANUP(free) = source_line_printable(text);
	int used = print_figures(printer, NULL);

	print_fitted(printer, used + fprintf(printer->out, "  "), printable);
}

static void print_instruction(const struct text_printer *printer, const struct decoded_code *code,
			      const struct timed_instruction *at)
{
	const struct instruction *decoded = at->decoded;
	char *spelt CLEANUP(free) =
		disassemble(code->object->map.file->header.e_machine,
			    listing_bytes(&code->listing, decoded->address), decoded);
	char *target CLEANUP(free) =
		sampled_object_target_of(code->object, &code->listing, decoded);
	char *brief CLEANUP(free) = target ? plain_name(target) : NULL;
	char *text CLEANUP(free) = brief ? format_string("%s <%s>", spelt, brief) : TAKE(spelt);
	char *printable CLEANUP(free) = text_printable(text);
	int used = print_figures(printer, &at->time);

	used += fprintf(printer->out, "  %8" PRIx64 " %c ", decoded->address,
			at->is_branch_target ? '>' : ' ');
	print_fitted(printer, used, printable);
}

static void print_block_heading(const struct text_printer *printer,
				const struct instruction_block *block)
{
	const struct sampled_object *object = block->code->object;
	char *host CLEANUP(free) = block->host ? short_name(block->host) : NULL;

	print_safely(printer->out, "\n", object->binary->path, host ? "" : "\n");
	if (host)
		print_safely(printer->out, ", inlined in ", host, "\n");
	if (!can_disassemble(object->map.file->header.e_machine))
		fputs("  only a rust_perf for arm64 spells these out; objdump -d has the same addresses\n",
		      printer->out);
	print_titles(printer, "   Address");
}

/* Returns how many instructions with time it leaves out. */
static size_t print_block(const struct text_printer *printer, const struct instruction_block *block,
			  uint64_t least_ns)
{
	const struct timed_instruction *all = block->instructions.items;
	struct row_range bounds = {0, block->instructions.count};
	excerpt shown CLEANUP_VEC = {0};
	size_t left_out_count = 0;

	for (size_t i = 0; i < bounds.end; i++) {
		left_out_count += all[i].time.total_ns > 0;
		if (all[i].time.total_ns >= least_ns)
			excerpt_add(&shown, i, bounds);
	}
	if (shown.count == 0)
		return left_out_count;
	if (bounds.end <= SHORT_BLOCK) {
		*shown.items = bounds;
		shown.count = 1;
	}
	print_block_heading(printer, block);
	VEC_FOR (range, shown) {
		const struct timed_instruction *origin = NULL;

		if (range->start > 0)
			print_gap(printer);
		for (const struct timed_instruction *at = all + range->start; at < all + range->end;
		     at++) {
			if (origin ? !is_same_origin(origin, at) : at->file != NULL)
				print_origin(printer, origin = at);
			print_instruction(printer, block->code, at);
			left_out_count -= at->time.total_ns > 0;
		}
	}
	if (VEC_LAST(shown)->end < bounds.end)
		print_gap(printer);
	return left_out_count;
}

static void print_instructions(const struct text_printer *printer,
			       const struct function_instructions *instructions)
{
	row_weights weights CLEANUP_VEC = {0};
	size_t left_out_count = 0;

	VEC_FOR (block, instructions->blocks)
		VEC_FOR (at, block->instructions)
			*VEC_PUSH(weights) = at->time.total_ns;

	uint64_t least_ns = least_weight_to_show(&weights);

	VEC_FOR (block, instructions->blocks)
		left_out_count += print_block(printer, block, least_ns);
	print_left_out(printer, left_out_count, "instruction");
	if (instructions->obstacle)
		print_safely(printer->out, "\nInstructions are left out: ", instructions->obstacle,
			     "\n");
}

/* Whether two of the functions are instances of one. */
static bool has_instances(const struct line_times *times)
{
	struct name_table names CLEANUP_IN_PLACE(name_table_free) = {0};

	VEC_FOR (function, times->functions) {
		char *brief CLEANUP(free) = short_name(function->name);

		name_table_add(&names, brief);
	}
	return names.texts.count < times->functions.count;
}

void print_annotation_text(const struct annotation *annotation, size_t columns)
{
	const struct line_times *times = annotation->files->times;
	FILE *out = annotation->out;

	if (times->functions.count > 1)
		fprintf(out, "%zu functions match, the heaviest first.%s\n", times->functions.count,
			has_instances(times) ? " --short adds up the instances of each." : "");
	VEC_FOR (function, times->functions) {
		struct function_listing listing CLEANUP_IN_PLACE(function_listing_free) = {0};
		struct text_printer printer = {
			out, columns, times, trace_is_wall(times->trace), function, &listing};

		function_listing_make(&listing, annotation->files, function);
		fputs(times->functions.count > 1 ? "\n" : "", out);
		print_summary(&printer);
		VEC_FOR (file, listing.files)
			if (file->rows.count > 0 && function_has_lines(function))
				print_source(&printer, file);
		print_left_out(&printer, listing.left_out_count, "line");
		if (annotation->instructions)
			print_instructions(&printer,
					   &annotation->instructions->functions
						    .items[function - times->functions.items]);
		if (ferror(out))
			return;
	}
}
