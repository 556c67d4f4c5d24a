#include "plan/start_places.h"

#include <inttypes.h>
#include <string.h>

#include "base/text.h"
#include "code/code_names.h"
#include "elf/source_frames.h"

/* A new string, or NULL. */
static char *source_line(struct binary *binary, const struct site *site)
{
	source_frames frames CLEANUP_IN_PLACE(source_frames_free) = {0};

	if (site->place)
		return text_valid(site->place, strlen(site->place));
	source_frames_at(binary_namesakes(binary), site->address, PATHS_AS_GIVEN, "", &frames);
	return frames.items->file ? format_string("%s:%u", frames.items->file, frames.items->line)
				  : NULL;
}

static char *function_or_address(struct binary *binary, const struct site *site)
{
	struct symbol *symbol = code_symbol_at(binary, site->address);

	return symbol ? copy_string(namesakes_of_symbol(binary_namesakes(binary), symbol))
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

static void place_span(struct hooked_file *file, struct span_set *spans, struct span *span,
		       struct messages *messages)
{
	struct binary *binary = file->binary;
	struct name_table places CLEANUP_IN_PLACE(name_table_free) = {0};
	const struct span_probe *start = VEC_LAST(span->probes);
	bool is_split = spans->request->wants_places;
	size_t count;
	struct site *sites = site_list_find(&binary->list, start->provider, start->name, &count);

	for (size_t i = 0; i < count && (is_split || (count > 1 && !span->is_instant)); i++) {
		char *place CLEANUP(free) = source_line(binary, &sites[i]);

		if (is_split) {
			place = place ?: function_or_address(binary, &sites[i]);
			*int_map_place(&file->places, (uintptr_t)&sites[i]) =
				name_table_add(&spans->places, place) + 1;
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

void place_starts(struct hooked_file *file, struct span_set *spans, size_t first,
		  struct messages *messages)
{
	for (struct span *span = spans->spans.items + first;
	     span < spans->spans.items + spans->spans.count; span++)
		if (span->probes.count > 0 && VEC_LAST(span->probes)->role != ROLE_END &&
		    !span->report)
			place_span(file, spans, span, messages);
}

void warn_of_shared_names(struct span_set *spans, struct messages *messages)
{
	VEC_FOR (span, spans->spans)
		if (span->is_named && !spans->request->wants_places)
			warn_of_modules(spans, span, messages);
}
