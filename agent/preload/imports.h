/* Finds what symbols are bound to, and changes that for a loaded object's imported functions. */
#pragma once

#include "agent/preload/loader.h"

struct definition {
	/* NULL if there is none. */
	void *address;
	/* A hash of its version's name, or 0. */
	uint32_t version;
};

/* Call it at the start: only the objects that are there then are searched, since they stay. */
void imports_begin(void);
/* The default version of a function. With `file`: or of a variable, in objects with that in their
 * paths. */
struct definition find_definition(const char *name, const char *file);

struct import_hook {
	/* NULL to leave the import alone. */
	void *function;
	/* A pointer that gets the function which the hook must pass its calls on to. */
	void *real;
};

struct named_hook {
	const char *name;
	struct import_hook hook;
};

/* The list ends with a NULL name. */
struct import_hook find_hook(const struct named_hook *hooks, const char *name);

typedef struct import_hook import_chooser(const char *name);

struct rebinding {
	/* One of the slots that were changed, or NULL, and what it now holds. */
	void *const *slot;
	const void *function;
};

/* The object must be relocated. */
struct rebinding rebind_imports(const struct link_map *map, const struct loaded_object *object,
				import_chooser *choose);

/* Makes later look-ups pass over the object's own definition of a symbol. */
void hide_export(const struct link_map *map, const struct loaded_object *object, const char *name);
