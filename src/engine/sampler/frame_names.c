#include "engine/sampler/frame_names.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>

#include "base/files.h"
#include "base/text.h"
#include "code/async_bodies.h"
#include "code/code_names.h"
#include "code/function_starts.h"
#include "elf/code_origin.h"
#include "elf/debug_file.h"
#include "elf/frame_text.h"

struct named_file {
	char *path;
	/* Texts of the table. */
	uint32_t object;
	uint32_t build_id;
	bool is_of_system;
	bool has_told_obstacle;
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
		namesakes_debug_info(binary_namesakes(file->binary));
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
			file->build_id = name_table_add(&naming->table.texts,
							build_id_of(file->binary->code.file).text);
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
static char *name_task(struct named_file *file, struct symbol *symbol)
{
	if (!text_after(symbol_name(symbol), "tokio::runtime::task::") ||
	    file->binary->code.namesakes.info.units.count > 0)
		return NULL;
	if (!file->map.file) {
		code_map_open(&file->map, file->binary->code.file, binary_symbols(file->binary));
		statics_read(&file->statics, file->binary->code.file);
	}
	return inlined_async_frame(&file->map, &file->statics, symbol);
}

/* Returns a new string or NULL, to which one of the frames may refer. */
static char *describe(struct frame_names *naming, struct named_file *file, uint64_t address,
		      source_frames *frames)
{
	if (!file->binary)
		return (char *)(VEC_ADD(*frames)->name = unnamed_code(file->path, 0));

	struct symbol *symbol = code_symbol_at(file->binary, address);
	char *text = symbol ? name_task(file, symbol)
			    : unnamed_code(file->path,
					   function_start_at(&file->starts, &file->rules, address));
	const struct debug_info *info = &file->binary->code.namesakes.info;

	if (symbol && text)
		VEC_ADD(*frames)->name = text;
	code_frames_at(file->binary, address, naming->has_lines ? PATHS_AS_GIVEN : WHOLE_PATHS,
		       text, frames);
	if (symbol && !text &&
	    (text = name_owners_claim(&naming->owners, VEC_LAST(*frames)->name, symbol,
				      file->binary, file->path)))
		VEC_LAST(*frames)->name = text;
	if (info->obstacle && naming->messages && !TAKE_LEAVING(file->has_told_obstacle, true))
		warn_user(
			naming->messages,
			"inlined calls count as their callers: the debug information of %s cannot be used, as %s",
			file->path, info->obstacle);
	return text;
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
	source_frames frames CLEANUP_IN_PLACE(source_frames_free) = {0};
	char *made_name = NULL;

	if (is_jit)
		VEC_ADD(frames)->name =
			name_text(&naming->jit_names, (uint32_t)frame_address(frame));
	else if (file->path && *file->path)
		made_name = describe(naming, file, frame_address(frame), &frames);
	else
		VEC_ADD(frames)->name = special[frame < COUNT_OF(special) ? frame : 0];
	frame_table_add(&naming->table, file->object, file->build_id,
			file->object ? frame_address(frame) : 0);
	for (size_t i = frames.count; i-- > 0;) {
		const struct source_frame *source = &frames.items[i];
		char *text CLEANUP(free) = naming->has_lines ? source_frame_text(source) : NULL;
		struct source_place place = {
			.name = name_table_add(naming->names, text ?: source->name)};

		if (!naming->has_lines && source->file) {
			place.file = name_table_add(&naming->table.texts, source->file);
			place.line = source->line;
		}
		frame_table_add_place(&naming->table, place);
		learn_facts(naming, place, file->object ? file->is_of_system : !is_jit,
			    i < frames.count - 1);
	}
	free(made_name);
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
	name_owners_free(&naming->owners);
	name_table_free(&naming->jit_names);
	VEC_FREE(naming->facts);
	VEC_FREE(naming->frames_of_names);
	frame_table_free(&naming->table);
}
