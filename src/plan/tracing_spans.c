/*
 * Each `tracing` span has a static Metadata, which points at its callsite, and that back at it. The
 * compiler chooses their layouts, so the layer brings a sample: a mark, the size of a Metadata, and
 * then those of a span and an event that are otherwise alike. A layer with reports adds a
 * span of another level.
 */
#include "plan/tracing_spans.h"

#include <string.h>
#include <sys/param.h>

#include "base/text.h"
#include "code/statics.h"
#include "core/portable.h"

#define SAMPLE_MARK "rust_perf sample"
#define SAMPLE_NAME "sample name"
#define SAMPLE_MODULE "sample module"
/* The crate `tracing` has this one for its macros, and never makes it. */
#define PLACEHOLDER_NAME "__fake_tracing_callsite"

enum { WORD = 8, CALLSITE_WORDS = 4, MAX_METADATA_BYTES = 512 };

/* Where a Metadata has its parts. */
struct layout {
	uint64_t size;
	struct text_place {
		uint64_t pointer;
		uint64_t length;
	} name, module;
	uint64_t callsite;
	uint64_t kind;
	uint64_t kind_of_span;
	uint64_t level;
	/* How that level is encoded. The others follow it, upwards or downwards. */
	int error_code;
	/* What the file's layer can report. */
	bool may_leave_out;
	bool reports_levels;
};

static char *text_of(const struct statics *image, uint64_t metadata, struct text_place place)
{
	return statics_text(image, statics_pointer(image, metadata + place.pointer),
			    statics_number(image, metadata + place.length, WORD));
}

static bool has_callsite_at(const struct statics *image, uint64_t metadata, uint64_t offset)
{
	uint64_t callsite = statics_pointer(image, metadata + offset);

	for (uint64_t word = 0; callsite && word < CALLSITE_WORDS; word++)
		if (statics_pointer(image, callsite + word * WORD) == metadata)
			return true;
	return false;
}

static struct text_place find_text(const struct statics *image, uint64_t sample, uint64_t size,
				   const char *wanted)
{
	struct text_place place = {0};

	for (uint64_t at = 0; at < size; at += WORD) {
		char *text CLEANUP(free) =
			statics_text(image, statics_pointer(image, sample + at), strlen(wanted));

		if (text && strcmp(text, wanted) == 0)
			place.pointer = at;
		if (statics_number(image, sample + at, WORD) == strlen(wanted))
			place.length = at;
	}
	return place;
}

/* The offset of the first byte in which the sample differs from a later one, or `size`. */
static uint64_t find_difference(const struct statics *image, uint64_t sample, uint64_t other,
				uint64_t size)
{
	uint64_t at = 0;

	while (at < size &&
	       statics_number(image, sample + at, 1) == statics_number(image, other + at, 1))
		at++;
	return at;
}

/* `mark` is the sample's address. */
static bool learn_layout(const struct statics *image, uint64_t mark, struct layout *layout)
{
	uint64_t size = statics_number(image, mark + strlen(SAMPLE_MARK), WORD);
	uint64_t sample = mark + strlen(SAMPLE_MARK) + WORD;

	if (size > MAX_METADATA_BYTES)
		return false;
	*layout = (struct layout){size, find_text(image, sample, size, SAMPLE_NAME),
				  find_text(image, sample, size, SAMPLE_MODULE), .kind = 0};
	while (layout->callsite < size && !has_callsite_at(image, sample, layout->callsite))
		layout->callsite += WORD;
	layout->kind = find_difference(image, sample, sample + size, size);
	layout->level = find_difference(image, sample, sample + 2 * size, size);
	layout->kind_of_span = statics_number(image, sample + layout->kind, 1);
	layout->error_code = (int)statics_number(image, sample + 2 * size + layout->level, 1);
	return layout->callsite < size && layout->kind < size;
}

/* All zeros unless the section may hold statics. */
static struct cursor data_of(const struct statics *image, const struct section *section)
{
	bool is_movable = image->sections.file->header.e_type == ET_DYN;

	return text_after(section->name, ".data") ||
			       (!is_movable && text_after(section->name, ".rodata"))
		       ? data_at(&image->sections, section->start)
		       : (struct cursor){0};
}

static bool find_layout(const struct statics *image, struct layout *layout)
{
	VEC_FOR (section, image->sections.list) {
		struct cursor data = data_of(image, section);

		for (const unsigned char *at = data.at;
		     at &&
		     (at = memmem(at, (size_t)(data.end - at), SAMPLE_MARK, strlen(SAMPLE_MARK)));
		     at++)
			if (learn_layout(image, section->start + (uint64_t)(at - data.at), layout))
				return true;
	}
	return false;
}

static int compare_spans(const struct tracing_span *span, const char *name, const char *module)
{
	return strcmp(span->name, name) ?: strcmp(span->module, module);
}

static void add_span(const struct statics *image, const struct layout *layout, uint64_t metadata,
		     tracing_spans *spans)
{
	char *name CLEANUP(free) = text_of(image, metadata, layout->name);
	char *module CLEANUP(free) = text_of(image, metadata, layout->module) ?: copy_string("");

	if (!name || strcmp(module, SAMPLE_MODULE) == 0 || strcmp(name, PLACEHOLDER_NAME) == 0)
		return;

	size_t at = VEC_LOWER_BOUND(known, *spans, compare_spans(known, name, module) < 0);

	if (at == spans->count || compare_spans(&spans->items[at], name, module) != 0)
		*VEC_INSERT(*spans, at) =
			(struct tracing_span){.name = TAKE(name), .module = TAKE(module)};

	struct tracing_span *span = &spans->items[at];
	uint8_t level = (uint8_t)statics_number(image, metadata + layout->level, 1);

	if (layout->reports_levels)
		span->highest_level = MAX(
			span->highest_level,
			MIN(LEVEL_TRACE, LEVEL_ERROR + (unsigned)abs(level - layout->error_code)));
	if (!layout->may_leave_out)
		return;
	span->has_several_levels |= span->may_be_left_out && span->level != level;
	span->may_be_left_out = true;
	span->level = level;
}

static void search(const struct statics *image, const struct layout *layout, tracing_spans *spans)
{
	VEC_FOR (section, image->sections.list) {
		struct cursor data = data_of(image, section);

		for (uint64_t at = -section->start % WORD;
		     data.at && at + layout->size <= (uint64_t)(data.end - data.at); at += WORD)
			if (data.at[at + layout->kind] == layout->kind_of_span &&
			    has_callsite_at(image, section->start + at, layout->callsite))
				add_span(image, layout, section->start + at, spans);
	}
}

bool is_of_layer(const struct site *site)
{
	return strcmp(site->provider, LAYER_PROVIDER) == 0;
}

static bool has_layer_probe(const struct binary *binary, const char *name)
{
	size_t count;

	return site_list_find(&binary->list, LAYER_PROVIDER, name, &count);
}

bool has_layer(const struct binary *binary)
{
	return has_layer_probe(binary, LAYER_SPAN "__start");
}

bool has_reporting_layer(const struct binary *binary)
{
	return has_layer_probe(binary, LAYER_SEES_ALL) ||
	       has_layer_probe(binary, LAYER_FILTER_VARIES);
}

const char *level_probe_name(enum level level)
{
	static const char *const names[] = {[LEVEL_WARN] = "has_warn",
					    [LEVEL_INFO] = "has_info",
					    [LEVEL_DEBUG] = "has_debug",
					    [LEVEL_TRACE] = "has_trace"};

	return names[level];
}

bool has_level_reports(const struct binary *binary)
{
	return has_layer_probe(binary, level_probe_name(LEVEL_TRACE));
}

void find_tracing_spans(const struct binary *binary, tracing_spans *spans)
{
	struct statics image;
	struct layout layout;

	if (!binary->file || !has_layer(binary))
		return;
	statics_read(&image, binary->file);
	if (find_layout(&image, &layout)) {
		layout.may_leave_out = has_layer_probe(binary, LAYER_FILTER_VARIES);
		layout.reports_levels = has_level_reports(binary);
		search(&image, &layout, spans);
	}
	statics_free(&image);
}

void tracing_spans_free(tracing_spans *spans)
{
	VEC_FOR (span, *spans) {
		free(span->name);
		free(span->module);
	}
	VEC_FREE(*spans);
}

uint64_t tracing_name_hash(const char *name)
{
	size_t length = strlen(name);
	uint64_t hash = length;

	for (size_t at = 0; at <= length; at += WORD) {
		uint64_t word = 0;

		memcpy(&word, name + at, length - at < WORD ? length - at : WORD);
		hash = hash_mix(hash, word);
	}
	return hash_mix(hash, 0);
}
