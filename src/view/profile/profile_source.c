/* The source lines of the chosen functions, with their costs. */

#include "view/excerpt.h"
#include "view/objects.h"
#include "view/profile/profile_views.h"
#include "view/source_file.h"

struct source_line {
	uint32_t file;
	uint32_t number;
	/* Its own, and then those of its calls. */
	const uint64_t *costs;
	bool is_inlined;
};

struct listing {
	FILE *out;
	const struct profile *profile;
	const struct profile_style *style;
	const char *path;
	struct source_file source;
	struct table_writer writer;
};

static int compare_lines(const void *left, const void *right)
{
	const struct source_line *a = left;
	const struct source_line *b = right;

	if (a->is_inlined != b->is_inlined)
		return a->is_inlined - b->is_inlined;
	return COMPARE(pair_key(a->file, a->number), pair_key(b->file, b->number));
}

static void print_cost(FILE *out, uint64_t cost)
{
	fprintf(out, "%15s ", cost ? grouped_digits(cost).text : ".");
}

static void print_text_line(struct listing *listing, uint32_t number, const uint64_t *costs)
{
	char *text CLEANUP(free) =
		source_line_printable(source_file_line(&listing->source, number) ?: "");
	size_t event = listing->style->sort_event;

	print_cost(listing->out, costs ? costs[event] : 0);
	print_cost(listing->out, costs ? costs[listing->profile->events.count + event] : 0);
	fprintf(listing->out, "%6u  %s\n", number, text);
}

static void print_text_lines(struct listing *listing, const struct source_line *lines, size_t count)
{
	char *path CLEANUP(free) = text_printable(listing->path);
	char *event CLEANUP(free) =
		text_printable(listing->profile->events.items[listing->style->sort_event]);
	const struct source_line *end = lines + count;
	excerpt shown CLEANUP_VEC = {0};

	fprintf(listing->out, "%s%s\n%15s %15s %6s\n", path,
		listing->source.path ? "" : " (cannot be read here)", event, "in calls", "line");
	for (const struct source_line *line = lines; line < end; line++)
		excerpt_add(&shown, line->number,
			    (struct row_range){1, listing->source.starts.count + 1});
	VEC_FOR (range, shown) {
		if (range > shown.items && listing->source.path)
			fputs("                                   ...\n", listing->out);
		for (uint64_t number = range->start; number < range->end; number++)
			print_text_line(listing, (uint32_t)number,
					lines < end && lines->number == number ? lines++->costs
									       : NULL);
	}
	fputc('\n', listing->out);
}

static void print_objects(struct listing *listing, const struct source_line *lines, size_t count)
{
	const struct profile *profile = listing->profile;

	for (const struct source_line *line = lines; line < lines + count; line++) {
		const char *text = source_file_line(&listing->source, line->number);

		table_write_object(
			&listing->writer,
			checked(json_pack(
				"{ss ss sI so so so}", "type", "line", "file", listing->path,
				"line", (json_int_t)line->number, "text",
				text ? json_from_bytes(text) : json_null(), "events",
				events_object_new(profile, line->costs), "call_events",
				events_object_new(profile, line->costs + profile->events.count))));
	}
}

void print_annotated_source(FILE *out, const struct profile *profile,
			    const struct profile_style *style, const struct invoking_user *user)
{
	const struct cost_table *table = &profile->lines;
	struct source_line *lines CLEANUP(free) = allocate(table->keys.count, sizeof(*lines));
	bool *is_own_file CLEANUP(free) = allocate(profile->texts.texts.count, sizeof(bool));
	struct listing listing = {.out = out,
				  .profile = profile,
				  .style = style,
				  .writer = {out, style->format, .flatten = spread_events}};

	VEC_FOR (function, profile->functions)
		is_own_file[function->file] |= function->is_chosen;
	for (size_t i = 0; i < table->keys.count; i++) {
		uint64_t key = table->keys.items[i];

		lines[i] = (struct source_line){(uint32_t)(key >> 32), (uint32_t)key,
						costs_at(table, i), !is_own_file[key >> 32]};
	}
	qsort(lines, table->keys.count, sizeof(*lines), compare_lines);
	for (size_t first = 0, last = 0; first < table->keys.count; first = last) {
		while (last < table->keys.count && lines[last].file == lines[first].file)
			last++;
		listing.path = profile_text(profile, lines[first].file);
		source_file_read(&listing.source, listing.path, user);
		(style->format == FORMAT_TEXT ? print_text_lines : print_objects)(
			&listing, lines + first, last - first);
		source_file_free(&listing.source);
	}
}
