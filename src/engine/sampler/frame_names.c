#include "engine/sampler/frame_names.h"

#include <errno.h>
#include <string.h>

#include "code/code_names.h"
#include "elf/code_identity.h"
#include "elf/code_origin.h"
#include "elf/frame_text.h"

/* What stays of a module that is closed. All zeros for a JIT's code and for marks. */
struct named_file {
	/* Texts of the table. */
	uint32_t object;
	uint32_t build_id;
	bool is_of_system;
	bool has_told_obstacle;
};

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

static void add_file(struct frame_names *naming, struct module *module)
{
	struct named_file *file = VEC_REACH(naming->files, module->number);
	const struct binary *binary = module_read_names(naming->modules, module);
	struct gap_place place = {.path = module->path};

	if (file->object)
		return;
	file->object = name_table_add(&naming->table.texts, module->path);
	file->is_of_system = is_system_library(module->path);
	if (binary)
		file->build_id = name_table_add(&naming->table.texts,
						code_identity_of(binary->code.file).text);
	if (!binary)
		report_gap(naming->messages, place, "samples in %s have no names: %s", module->path,
			   why_unnamed(module->cause));
	else if (module->is_from_memory)
		report_gap(
			naming->messages, place,
			"%s was replaced or deleted, so its functions have names only if it exports them or has a debug file; root can read the rest",
			module->path);
}

void frame_names_prepare(struct frame_names *naming, struct sample_batch *batch)
{
	/* So that 0 is the empty text. */
	name_table_add(&naming->table.texts, "");
	VEC_FOR (frame, batch->frames) {
		struct module *module = module_at(naming->modules, frame_file(*frame));

		if (module && !module->jit)
			add_file(naming, module);
	}
	name_jit_frames(naming->modules, &batch->frames);
}

static void warn_of_obstacle(struct frame_names *naming, const struct module *module,
			     struct named_file *file)
{
	const struct binary *binary = module->names.binary;
	const char *obstacle = binary ? binary->code.namesakes.info.obstacle : NULL;

	if (obstacle && naming->messages && !TAKE_LEAVING(file->has_told_obstacle, true))
		warn_user(
			naming->messages,
			"inlined calls count as their callers: the debug information of %s cannot be used, as %s",
			module->path, obstacle);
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
	bool is_jit = frame_file(frame) == FILE_OF_NAMES;
	const struct module *module = module_at(naming->modules, frame_file(frame));
	struct named_file *file = VEC_REACH(naming->files, is_jit ? 0 : frame_file(frame));
	source_frames frames CLEANUP_IN_PLACE(source_frames_free) = {0};
	char *made_name;

	if (file->object && !module)
		VEC_ADD(frames)->name = made_name =
			unnamed_code(name_text(&naming->table.texts, file->object), 0);
	else
		made_name =
			describe_frame(naming->modules, frame,
				       naming->has_lines ? PATHS_AS_GIVEN : WHOLE_PATHS, &frames);
	if (module)
		warn_of_obstacle(naming, module, file);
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

/* An address must not be kept with a name that may change: a JIT's, or a closed module's. */
static packed_frame lasting_frame(struct frame_names *naming, packed_frame frame)
{
	uint32_t number = frame_file(frame);

	if (number && number != FILE_OF_NAMES && !module_at(naming->modules, number))
		return pack_frame(number, 0);
	return name_jit_frame(naming->modules, &frame) ? frame : FRAME_OF_NO_FILE;
}

uint32_t frame_names_number(struct frame_names *naming, packed_frame frame)
{
	uint64_t known = int_map_get(&naming->known, frame);

	if (!known) {
		frame = lasting_frame(naming, frame);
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
	VEC_FREE(naming->files);
	int_map_free(&naming->known);
	VEC_FREE(naming->facts);
	VEC_FREE(naming->frames_of_names);
	frame_table_free(&naming->table);
}
