/*
 * Tells the program's unwinders of the runtimes and the stubs, which lie in no loaded object. A
 * thunk calls each function with the program's two arguments, and two of its own.
 *
 * They serve all instances, and use only the directory: an instance's data are zeroed when it is
 * left, and only its code stays.
 */
#pragma once

#include <link.h>

#include "agent/runtime/unwind_rules.h"
#include "core/directory.h"

typedef int find_object_function(uintptr_t address, struct found_object *found);
typedef int phdr_callback(struct dl_phdr_info *object, size_t size, void *data);
typedef int iterate_phdr_function(phdr_callback *callback, void *data);

int detoured_find_object(uintptr_t address, struct found_object *found, struct directory *directory,
			 find_object_function *real);
int detoured_iterate_phdr(phdr_callback *callback, void *data, struct directory *directory,
			  iterate_phdr_function *real);
