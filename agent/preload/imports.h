/* Changes what a loaded object's imported functions are bound to. */
#pragma once

#include <link.h>

/* Gives the function to put in place of an import, or NULL to leave it. */
typedef void *import_chooser(const char *name, const void *context);

struct rebinding {
	/* One of the slots that were changed, or NULL, and what it now holds. */
	void *const *slot;
	const void *function;
};

struct rebinding rebind_imports(const struct dl_phdr_info *object, import_chooser *choose,
				const void *context);

/* Makes later look-ups pass over the object's own definition of a symbol. */
void hide_export(const struct dl_phdr_info *object, const char *name);
