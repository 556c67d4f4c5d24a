/* Reads the dynamic linker's own lists and tables, without calling it. */
#pragma once

#include "agent/preload/segments.h"

/* False unless the dynamic linker is glibc's. The objects that it has now stay for good. */
bool loader_begin(void);
/* As the process was started, and the value of an AT_ entry or 0. */
char **initial_environment(void);
uintptr_t auxiliary_value(uintptr_t type);

typedef void object_visitor(const struct link_map *map, bool is_in_first_namespace);
void loader_each_object(object_visitor *visit);
const struct link_map *loader_executable(void);
/* No object is half loaded, or about to be unloaded. */
bool loader_is_consistent(void);
/*
 * Has `hook` called, under the dynamic linker's lock, before and after each change of the objects.
 * It takes the place of the empty function where debuggers put their breakpoint.
 */
bool loader_call_on_changes(void (*hook)(void));
/* The page of code that this has changed, or 0. */
uintptr_t loader_hooked_page(void);

bool is_readable(uintptr_t address);
/* False if its headers are not in memory. */
bool loader_describe(const struct link_map *map, struct loaded_object *object);
/* An entry of the dynamic section, as a number and as an address. 0 if there is none. */
uintptr_t dynamic_value(const struct link_map *map, long tag);
const void *dynamic_table(const struct link_map *map, long tag);
