#include "trace/sampled_objects.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/param.h>

#include "base/files.h"
#include "base/text.h"
#include "code/code_names.h"
#include "elf/code_identity.h"
#include "elf/demangle.h"

/* Returns why it is not the file that was sampled, as a new string, or NULL. */
static char *try_file(struct sampled_object *object, const char *path, const char *identity)
{
	int fd CLEANUP(close) = strcmp(path, VDSO_NAME) == 0 ? open_own_vdso() : open_regular(path);
	struct stat status;

	if (fd < 0 || fstat(fd, &status) != 0)
		return format_string("cannot be opened: %s", why_not_regular(errno));

	int root_fd CLEANUP(close) = open("/", O_PATH | O_CLOEXEC);
	struct binary *binary = binary_new(path, &status);
	bool is_elf = binary_begin_reading(binary, fd, root_fd);
	const struct elf_file *file = binary->code.file;

	if (is_elf && elf_has_code(file) && strcmp(code_identity_of(file).text, identity) == 0)
		object->binary = binary;
	else if (is_elf)
		binary_end_reading(binary);
	binary_release(binary);
	return object->binary ? NULL : copy_string("is not the build that was sampled");
}

static void try_given_files(struct sampled_object *object, const char *key, const char *identity)
{
	string_list paths = given_debug_paths(key);

	VEC_FOR (path, paths)
		if (!object->binary)
			free(try_file(object, *path, identity));
}

static void find_file(struct sampled_object *object, const char *identity)
{
	if (!*identity) {
		object->obstacle = copy_string(
			"was recorded with no build id, so it may be another build by now");
		return;
	}
	object->obstacle = try_file(object, object->path, identity);
	try_given_files(object, identity, identity);
	try_given_files(object, path_basename(object->path), identity);
	if (object->binary)
		free(TAKE(object->obstacle));
}

struct sampled_object *sampled_object_of(struct sampled_objects *objects,
					 const struct code_frame *frame)
{
	const struct name_table *texts = &objects->table->texts;
	uint64_t *known =
		int_map_place(&objects->known, (uint64_t)frame->object << 32 | frame->build_id);

	if (!*known) {
		struct sampled_object *object = NEW(struct sampled_object);

		object->path = name_text(texts, frame->object);
		find_file(object, name_text(texts, frame->build_id));
		*known = (uintptr_t)object;
	}
	return (struct sampled_object *)(uintptr_t)*known;
}

void sampled_objects_free(struct sampled_objects *objects)
{
	INT_MAP_FOR (entry, objects->known) {
		struct sampled_object *object = (struct sampled_object *)(uintptr_t)entry->value;

		function_starts_free(&object->starts);
		frame_rules_free(&object->rules);
		references_free(&object->references);
		code_map_free(&object->map);
		if (object->binary)
			binary_end_reading(object->binary);
		free(object->obstacle);
		free(object);
	}
	int_map_free(&objects->known);
}

static void open_code(struct sampled_object *object)
{
	const struct binary_code *code = &object->binary->code;

	code_map_open(&object->map, code->file, binary_symbols(object->binary));
	object->references.map = &object->map;
	object->rules = (struct frame_rules){code->file, code->path, .root_fd = code->root_fd};
}

/* With no symbol and no unwind table, a function lasts until the next one seems to begin. */
static struct code_part guess_function(struct sampled_object *object, uint64_t address)
{
	const unwind_table *known = &object->map.unwind_entries;
	const struct section *section = section_at(&object->map.sections, address);
	uint64_t start = function_start_at(&object->starts, &object->rules, address);
	const struct unwind_entry *own = unwind_table_find(&object->rules.functions, address);
	size_t next_start = VEC_LOWER_BOUND(other, object->starts.list, *other <= address);
	size_t next_entry = VEC_LOWER_BOUND(entry, *known, entry->part.start <= address);

	if (own)
		return own->part;
	if (!start || !section)
		return (struct code_part){0};

	struct code_part part = {start, section->end};

	if (next_start < object->starts.list.count)
		part.end = MIN(part.end, object->starts.list.items[next_start]);
	if (next_entry < known->count)
		part.end = MIN(part.end, known->items[next_entry].part.start);
	return part;
}

struct code_part sampled_object_code_at(struct sampled_object *object, uint64_t address)
{
	if (!object->map.file)
		open_code(object);

	const struct symbol *symbol =
		code_symbol_at(object->binary, address)
			?: symbol_table_find(&object->binary->code.stubs, address);

	return symbol ? (struct code_part){symbol->start, symbol->end}
		      : guess_function(object, address);
}

char *sampled_object_target_of(struct sampled_object *object, const struct listing *listing,
			       const struct instruction *instruction)
{
	struct reference reference = reference_of(&object->references, listing, instruction);

	if (reference.name)
		return demangle(reference.name);

	struct symbol *symbol = symbol_table_find(object->map.symbols, reference.address);

	return symbol && (symbol->start == reference.address || instruction->flow == FLOW_JUMP)
		       ? copy_string(symbol_name(symbol))
		       : NULL;
}
