#include "plan/start_places.h"

#include <inttypes.h>
#include <string.h>

#include "base/text.h"
#include "elf/frame_text.h"

/* One file's. Its tables are read only for a site that has no note of its place. */
struct source_finder {
	const struct binary *binary;
	bool has_debug_info;
	struct debug_info info;
	symbol_table symbols;
};

/* A new string, or NULL. */
static char *source_line(struct source_finder *finder, const struct site *site)
{
	string_list frames CLEANUP_IN_PLACE(string_list_free) = {0};

	if (site->place)
		return text_valid(site->place, strlen(site->place));
	if (!TAKE_LEAVING(finder->has_debug_info, true))
		debug_info_open(&finder->info, finder->binary->file, finder->binary->path, -1);
	debug_info_describe(&finder->info, site->address, true, "", &frames);

	char *function CLEANUP(free) = frame_without_line(*frames.items);
	const char *line = text_after(*frames.items + strlen(function), " (");

	return line ? text_valid(line, strlen(line) - 1) : NULL;
}

static char *function_or_address(struct source_finder *finder, const struct site *site)
{
	if (finder->symbols.count == 0)
		symbol_table_read(&finder->symbols, finder->binary->file, finder->binary->path, -1);

	struct symbol *symbol = symbol_table_find(&finder->symbols, site->address);

	return symbol ? copy_string(symbol_name(symbol))
		      : format_string("0x%" PRIx64, site->address);
}

static void warn_if_several(struct span *span, const struct name_table *places,
			    struct messages *messages)
{
	const string_list *texts = &places->texts;

	if (texts->count > 1 && messages && !TAKE_LEAVING(span->was_warned_of_places, true))
		warn_user(
			messages,
			"%s starts in %zu places, whose calls are counted together: %s, %s%s; --by site tells them apart",
			span->id, texts->count, texts->items[0], texts->items[1],
			texts->count > 2 ? " and others" : "");
}

static void place_span(struct source_finder *finder, struct span_set *spans, struct span *span,
		       struct messages *messages)
{
	struct name_table places CLEANUP_IN_PLACE(name_table_free) = {0};
	const struct span_probe *start = VEC_LAST(span->probes);
	bool is_split = spans->request->wants_places;
	size_t count;
	struct site *sites =
		site_list_find(&finder->binary->list, start->provider, start->name, &count);

	for (size_t i = 0; i < count && (is_split || (count > 1 && !span->is_instant)); i++) {
		char *place CLEANUP(free) = source_line(finder, &sites[i]);

		if (is_split) {
			place = place ?: function_or_address(finder, &sites[i]);
			sites[i].place_number = name_table_add(&spans->places, place) + 1;
		} else if (place) {
			name_table_add(&places, place);
		}
	}
	warn_if_several(span, &places, messages);
}

static void warn_of_modules(const struct span_set *spans, struct span *span,
			    struct messages *messages)
{
	struct name_table modules CLEANUP_IN_PLACE(name_table_free) = {0};

	VEC_FOR (known, spans->tracing_catalogue)
		if (strcmp(known->name, strchr(span->id, ':') + 1) == 0)
			name_table_add(&modules, known->module);
	warn_if_several(span, &modules, messages);
}

void place_starts(const binary_list *files, struct span_set *spans, struct messages *messages)
{
	VEC_FOR (binary, *files) {
		struct source_finder finder = {.binary = *binary};

		if (!(*binary)->file)
			continue;
		VEC_FOR (span, spans->spans)
			if (!span->is_function && !span->is_named)
				place_span(&finder, spans, span, messages);
		if (finder.has_debug_info)
			debug_info_free(&finder.info);
		symbol_table_free(&finder.symbols);
	}
	VEC_FOR (span, spans->spans)
		if (span->is_named && !spans->request->wants_places)
			warn_of_modules(spans, span, messages);
}
