#include "session/own_functions.h"

#include "elf/code_origin.h"

/* Of a function. Each package has a number of its own, from the last up. */
enum { ORIGIN_NOT_FOUND_YET, ORIGIN_STANDARD, ORIGIN_PROGRAM, FIRST_PACKAGE };

struct frame_owner {
	bool is_found;
	/* It is a span, a mark, or of a system library. */
	bool is_outside;
	/* NO_NAME if there is no other code than the standard library's. */
	uint32_t name;
};

static uint32_t origin_of_source(struct own_functions *own, uint32_t file)
{
	uint32_t *origin = VEC_REACH(own->origins, file);
	const char *path = name_text(&own->table->texts, file);

	if (*origin != ORIGIN_NOT_FOUND_YET)
		return *origin;

	char *package CLEANUP(free) = copy_bytes(path, package_folder_length(path));

	if (*package)
		return *origin = FIRST_PACKAGE + name_table_add(&own->packages, package);
	return *origin = source_is_standard(path) ? ORIGIN_STANDARD : ORIGIN_PROGRAM;
}

/*
 * A line may be a header's although its function is not, so a symbol goes by its name. But the name
 * of a trait's method does not tell who wrote it, and an inlined function's may lack its scope.
 */
static uint32_t origin_of(struct own_functions *own, const struct source_place *place,
			  bool is_inlined)
{
	const char *name = name_text(own->names, place->name);
	uint32_t origin = origin_of_source(own, place->file);
	bool has_source = *name_text(&own->table->texts, place->file);

	if (origin >= FIRST_PACKAGE || (has_source && *name == '<') ||
	    (is_inlined && origin == ORIGIN_STANDARD))
		return origin;
	return name_is_standard(name) ? ORIGIN_STANDARD : ORIGIN_PROGRAM;
}

/* The innermost function of the program, or of the package whose code this is. */
static struct frame_owner find_owner(struct own_functions *own, const struct code_frame *frame)
{
	const struct source_place *outermost = &own->table->places.items[frame->first_place];
	const char *object = name_text(&own->table->texts, frame->object);
	uint32_t owning = ORIGIN_STANDARD;
	uint32_t name = NO_NAME;

	if (!*object || is_system_library(object))
		return (struct frame_owner){true, true, outermost->name};
	PLACES_FOR (place, own->table, frame) {
		uint32_t origin = origin_of(own, place, place != outermost);

		if (origin == ORIGIN_STANDARD)
			continue;
		if (owning == ORIGIN_STANDARD || origin == ORIGIN_PROGRAM)
			owning = origin;
		if (origin == owning)
			name = place->name;
	}
	return (struct frame_owner){true, false, name};
}

uint32_t own_function_of(struct own_functions *own, const uint32_t *frames, size_t count)
{
	const struct frame_table *table = own->table;

	for (size_t i = count; i-- > 0;) {
		struct frame_owner *owner = VEC_REACH(own->owners, frames[i]);

		if (!owner->is_found)
			*owner = find_owner(own, &table->frames.items[frames[i]]);
		if (owner->is_outside)
			break;
		if (owner->name != NO_NAME)
			return owner->name;
	}
	return table->places.items[table->frames.items[frames[count - 1]].first_place].name;
}

void own_functions_free(struct own_functions *own)
{
	VEC_FREE(own->owners);
	VEC_FREE(own->origins);
	name_table_free(&own->packages);
}
