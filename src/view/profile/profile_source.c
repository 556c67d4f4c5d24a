/* The source lines of the chosen functions, with their costs. */

#include "base/lines.h"
#include "view/objects.h"
#include "view/profile/profile_views.h"

enum { CONTEXT_LINES = 2, MAX_GAP_LINES = 12 };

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
	struct lines source;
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

/* Lines are asked for in order. NULL if the file is missing, or shorter. */
static const char *text_of_line(struct listing *listing, uint32_t number)
{
	while (listing->source.number < number && lines_next(&listing->source))
		;
	return listing->source.number == number ? listing->source.current : NULL;
}

static void print_cost(FILE *out, uint64_t cost)
{
	fprintf(out, "%15s ", cost ? grouped_digits(cost).text : ".");
}

static void print_text_line(struct listing *listing, uint32_t number, const uint64_t *costs)
{
	const char *text = text_of_line(listing, number);
	string_list pieces CLEANUP_IN_PLACE(string_list_free) = {0};
	size_t event = listing->style->sort_event;

	if (!text && !costs)
		return;
	print_cost(listing->out, costs ? costs[event] : 0);
	print_cost(listing->out, costs ? costs[listing->profile->events.count + event] : 0);
	fprintf(listing->out, "%6u  ", number);
	string_list_split(&pieces, text ? text : "", '\t');
	VEC_FOR (piece, pieces) {
		char *printable CLEANUP(free) = text_printable(*piece);

		fprintf(listing->out, "%s%s", piece == pieces.items ? "" : "    ", printable);
	}
	fputc('\n', listing->out);
}

static void print_text_lines(struct listing *listing, const struct source_line *lines, size_t count)
{
	char *path CLEANUP(free) = text_printable(listing->path);
	char *event CLEANUP(free) =
		text_printable(listing->profile->events.items[listing->style->sort_event]);
	uint64_t next = 1;

	fprintf(listing->out, "%s%s\n%15s %15s %6s\n", path,
		listing->source.text ? "" : " (cannot be read here)", event, "in calls", "line");
	for (size_t i = 0; i < count; i++) {
		uint64_t number = lines[i].number;

		if (number > next + (i ? MAX_GAP_LINES : CONTEXT_LINES)) {
			fputs(i && listing->source.text ? "                                   ...\n"
							: "",
			      listing->out);
			next = number - CONTEXT_LINES;
		}
		for (; next < number; next++)
			print_text_line(listing, (uint32_t)next, NULL);
		print_text_line(listing, (uint32_t)number, lines[i].costs);
		next = number + 1;
	}
	fputc('\n', listing->out);
}

static void print_objects(struct listing *listing, const struct source_line *lines, size_t count)
{
	const struct profile *profile = listing->profile;

	for (const struct source_line *line = lines; line < lines + count; line++) {
		const char *text = text_of_line(listing, line->number);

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
	struct error ignored;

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
		begin_file_access_as(user);
		lines_read_regular(&listing.source, listing.path, &ignored);
		end_file_access_as(user);
		(style->format == FORMAT_TEXT ? print_text_lines : print_objects)(
			&listing, lines + first, last - first);
		lines_free(&listing.source);
	}
}
