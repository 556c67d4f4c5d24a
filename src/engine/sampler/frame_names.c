#include "engine/sampler/frame_names.h"

#include <ctype.h>
#include <elfutils/libdwelf.h>
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <string.h>

#include "base/files.h"
#include "base/text.h"
#include "code/async_bodies.h"
#include "code/function_starts.h"
#include "elf/code_origin.h"
#include "elf/frame_text.h"

struct named_file {
	char *path;
	/* Texts of the table. */
	uint32_t object;
	uint32_t build_id;
	bool is_of_system;
	/* NULL if it cannot be read, and once it is retired. */
	struct binary *binary;
	struct frame_rules rules;
	struct function_starts starts;
	/* Read when a task has to be named without debug information. */
	struct code_map map;
	struct statics statics;
	/* For a JIT's code. It is read once in each round that needs it. */
	struct perf_map *jit;
	uint64_t jit_bias;
	uint64_t jit_round;
};

static void close_file(struct frame_names *naming, struct named_file *file)
{
	if (file->jit)
		perf_map_free(TAKE(file->jit));
	if (!file->binary)
		return;
	frame_rules_free(&file->rules);
	function_starts_free(&file->starts);
	code_map_free(&file->map);
	statics_free(&file->statics);
	if (file->binary->code.readers == 1 && !file->binary->is_retired)
		binary_cache_retire(&naming->cache, file->binary);
	binary_end_reading(TAKE(file->binary));
}

/* Returns an errno, or 0. All is read at once, since the file may be overwritten at any time. */
static int open_file(struct frame_names *naming, struct named_file *file,
		     const struct file_news *news)
{
	struct error ignored;
	struct stat status;

	if (news->fd < 0)
		return news->cause;
	file->binary = binary_cache_get(&naming->cache, fcntl(news->fd, F_DUPFD_CLOEXEC, 0),
					&(struct binary_source){.path = news->path}, &ignored);
	if (file->binary && !binary_begin_reading(file->binary, news->fd, news->root_fd))
		file->binary = NULL;
	if (file->binary) {
		file->rules = (struct frame_rules){.file = file->binary->code.file,
						   .path = file->path,
						   .root_fd = file->binary->code.root_fd};
		binary_symbols(file->binary);
		binary_debug_info(file->binary);
	}
	if (fstat(news->fd, &status) != 0 || !is_same_content(&status, &news->status)) {
		close_file(naming, file);
		return ESTALE;
	}
	return file->binary ? 0 : has_spare_descriptors(1) ? ENOEXEC : EMFILE;
}

static const char *why_unnamed(int cause)
{
	switch (cause) {
	case ESTALE:
		return "the file was written to around the time of its run, and may be another program's";
	case ENOENT:
		return "the file was replaced or deleted, and could not be read from the process";
	case EMFILE:
	case ENFILE:
		return "no descriptor is left to read it; raise the limit on open files (ulimit -Hn)";
	case ENOEXEC:
		return "it is no 64-bit ELF file of this machine";
	default:
		return strerror(cause);
	}
}

static uint32_t add_build_id(struct frame_names *naming, const struct elf_file *file)
{
	const void *bytes;
	ssize_t size = dwelf_elf_gnu_build_id(file->elf, &bytes);
	char text[129] = "";

	for (ssize_t i = 0; i < size && i < 64; i++)
		snprintf(text + 2 * i, 3, "%02x", ((const unsigned char *)bytes)[i]);
	return name_table_add(&naming->table.texts, text);
}

void frame_names_add_files(struct frame_names *naming, struct sample_batch *batch)
{
	naming->round++;
	/* So that 0 is the empty text. */
	name_table_add(&naming->table.texts, "");
	VEC_FOR (news, batch->files) {
		if (!news->path)
			continue;

		struct named_file *file = VEC_REACH(naming->files, news->number);

		file->path = copy_string(news->path);
		file->jit = TAKE(news->jit);
		file->jit_bias = news->jit_bias;
		naming->has_jit |= file->jit != NULL;

		int cause = file->jit ? 0 : open_file(naming, file, news);

		file->object = name_table_add(&naming->table.texts, file->jit ? "" : news->path);
		file->is_of_system = is_system_library(news->path);
		if (file->binary)
			file->build_id = add_build_id(naming, file->binary->code.file);
		if (cause)
			report_gap(naming->messages, (struct gap_place){.path = news->path},
				   "samples in %s have no names: %s", news->path,
				   why_unnamed(cause));
		else if (news->is_from_memory)
			report_gap(
				naming->messages, (struct gap_place){.path = news->path},
				"%s was replaced or deleted, so its functions have names only if it exports them or has a debug file; root can read the rest",
				news->path);
	}
}

/* False if it is of a JIT's code that has no name yet. */
static bool name_if_jit(struct frame_names *naming, packed_frame *frame)
{
	struct named_file *file = frame_file(*frame) < naming->files.count
					  ? &naming->files.items[frame_file(*frame)]
					  : NULL;

	if (!file || !file->jit)
		return true;
	if (TAKE_LEAVING(file->jit_round, naming->round) != naming->round)
		perf_map_refresh(file->jit);

	const char *name = perf_map_name(file->jit, file->jit_bias + frame_address(*frame));

	if (name)
		*frame = (uint64_t)FILE_OF_NAMES << FRAME_FILE_SHIFT |
			 name_table_add(&naming->jit_names, name);
	return name;
}

bool frame_names_settle_jit(struct frame_names *naming, struct sample_batch *batch)
{
	bool are_all_named = true;

	for (size_t i = 0; naming->has_jit && i < batch->frames.count; i++)
		are_all_named &= name_if_jit(naming, &batch->frames.items[i]);
	return are_all_named;
}

void frame_names_retire_files(struct frame_names *naming, const struct sample_batch *batch)
{
	VEC_FOR (news, batch->files)
		if (!news->path)
			close_file(naming, VEC_REACH(naming->files, news->number));
}

/* A task's future is often inlined into tokio's own function, whose symbol does not name it. */
static void name_task(struct named_file *file, struct symbol *symbol, string_list *texts)
{
	if (!text_after(symbol_name(symbol), "tokio::runtime::task::") ||
	    binary_debug_info(file->binary)->dwarf)
		return;
	if (!file->map.file) {
		code_map_open(&file->map, file->binary->code.file, binary_symbols(file->binary));
		statics_read(&file->statics, file->binary->code.file);
	}

	char *frame = inlined_async_frame(&file->map, &file->statics, symbol);

	if (frame)
		*VEC_ADD(*texts) = frame;
}

static uint64_t start_of_function(struct named_file *file, uint64_t address)
{
	return frame_rules_function_at(&file->rules, address)
		       ?: function_start_at(&file->starts, file->rules.file, &file->rules.functions,
					    address);
}

/* Code with no symbol goes by where its function begins, so that its samples add up. */
static void describe(struct frame_names *naming, struct named_file *file, uint64_t address,
		     string_list *texts)
{
	const char *base = path_basename(file->path);
	struct symbol *symbol =
		file->binary ? symbol_table_find(binary_symbols(file->binary), address) : NULL;
	uint64_t start = file->binary && !symbol ? start_of_function(file, address) : 0;
	char *place CLEANUP(free) =
		start ? format_string("%s+0x%" PRIx64, base, start) : copy_string(base);

	if (symbol)
		name_task(file, symbol, texts);
	debug_info_describe(file->binary ? binary_debug_info(file->binary) : NULL, address,
			    naming->has_lines ? WITH_LINES : WITH_WHOLE_PATHS,
			    symbol ? symbol_name(symbol) : place, texts);
}

/* Cuts " (file:line)" off the text. A folder's name may hold " (" too. */
static void take_source(struct frame_names *naming, char *text, struct source_place *place)
{
	char *colon = strrchr(text, ':');
	char *end = NULL;
	uint32_t line = colon && isdigit((unsigned char)colon[1])
				? (uint32_t)strtoul(colon + 1, &end, 10)
				: 0;
	char *start = strstr(text, " (/");

	if (!end || strcmp(end, ")") != 0)
		return;
	for (char *at = colon; !start && at > text; at--)
		start = text_after(at, " (") ? at : NULL;
	if (!start)
		return;
	*start = *colon = '\0';
	place->file = name_table_add(&naming->table.texts, start + strlen(" ("));
	place->line = line;
}

static void learn_facts(struct frame_names *naming, struct source_place place, bool is_of_system,
			bool is_inlined)
{
	struct name_facts *facts = VEC_REACH(naming->facts, place.name);
	const char *name = name_text(naming->names, place.name);

	if (facts->function)
		return;

	char *function CLEANUP(free) = frame_without_line(name);

	facts->function = name_hash(function);
	facts->is_foreign =
		is_of_system || frame_is_foreign(name) ||
		(is_inlined && source_is_standard(name_text(&naming->table.texts, place.file)));
}

static void look_up(struct frame_names *naming, packed_frame frame)
{
	static const char *const special[] = {
		[FRAME_OF_NO_FILE] = "[unknown]",    [FRAME_IN_KERNEL] = "[kernel]",
		[FRAME_IN_AGENT] = "[rust_perf]",    [FRAME_CUT_SHORT] = "[cut short]",
		[FRAME_UNSEEN] = "[stack not seen]",
	};
	bool is_jit = frame_file(frame) == FILE_OF_NAMES;
	struct named_file *file = VEC_REACH(naming->files, is_jit ? 0 : frame_file(frame));
	string_list texts CLEANUP_IN_PLACE(string_list_free) = {0};

	if (is_jit)
		*VEC_ADD(texts) =
			copy_string(name_text(&naming->jit_names, (uint32_t)frame_address(frame)));
	else if (file->path && *file->path)
		describe(naming, file, frame_address(frame), &texts);
	else
		*VEC_ADD(texts) = copy_string(special[frame < COUNT_OF(special) ? frame : 0]);
	frame_table_add(&naming->table, file->object, file->build_id,
			file->object ? frame_address(frame) : 0);
	for (size_t i = texts.count; i-- > 0;) {
		struct source_place place = {0};

		if (!naming->has_lines && file->object)
			take_source(naming, texts.items[i], &place);
		place.name = name_table_add(naming->names, texts.items[i]);
		frame_table_add_place(&naming->table, place);
		learn_facts(naming, place, file->object ? file->is_of_system : !is_jit,
			    i < texts.count - 1);
	}
}

uint32_t frame_names_number(struct frame_names *naming, packed_frame frame)
{
	uint64_t known = int_map_get(&naming->known, frame);

	/* A JIT's address may get a name later, or another, so it is never kept. */
	if (!known && naming->has_jit) {
		frame = name_if_jit(naming, &frame) ? frame : FRAME_OF_NO_FILE;
		known = int_map_get(&naming->known, frame);
	}
	if (!known) {
		look_up(naming, frame);
		known = *int_map_place(&naming->known, frame) = naming->table.frames.count;
	}
	return (uint32_t)known - 1;
}

uint32_t frame_names_number_of_name(struct frame_names *naming, uint32_t name)
{
	uint32_t *known = VEC_REACH(naming->frames_of_names, name);

	if (!*known) {
		*known = frame_table_add(&naming->table, 0, 0, 0) + 1;
		frame_table_add_place(&naming->table, (struct source_place){.name = name});
	}
	return *known - 1;
}

void frame_names_append(struct frame_names *naming, packed_frame frame, name_numbers *numbers)
{
	uint32_t number = frame_names_number(naming, frame);

	PLACES_FOR (place, &naming->table, &naming->table.frames.items[number])
		*VEC_PUSH(*numbers) = place->name;
}

struct name_facts frame_names_facts(const struct frame_names *naming, uint32_t name)
{
	return name < naming->facts.count ? naming->facts.items[name] : (struct name_facts){0};
}

size_t frame_names_own_depth(const struct frame_names *naming, const name_numbers *stack)
{
	size_t depth = stack->count;

	while (depth > 0 && frame_names_facts(naming, stack->items[depth - 1]).is_foreign)
		depth--;
	return depth ?: stack->count;
}

void frame_names_free(struct frame_names *naming)
{
	VEC_FOR (file, naming->files) {
		close_file(naming, file);
		free(file->path);
	}
	VEC_FREE(naming->files);
	binary_list_free(&naming->cache);
	int_map_free(&naming->known);
	name_table_free(&naming->jit_names);
	VEC_FREE(naming->facts);
	VEC_FREE(naming->frames_of_names);
	frame_table_free(&naming->table);
}
