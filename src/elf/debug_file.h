/* The separate file that holds a stripped program's symbols and debug information. */
#pragma once

#include <elfutils/libdw.h>

#include "elf/elf_file.h"

/*
 * Finds it by build id or by debug link, under `root_fd` (-1 for none) and then under our own root.
 * NULL if there is none that belongs to this very build.
 */
struct elf_file *debug_file_open(const struct elf_file *file, const char *path, int root_fd);
/* The small file of symbols that some distributions pack into .gnu_debugdata, or NULL. */
struct elf_file *embedded_symbols_open(const struct elf_file *file);
/* A regular ELF file at a path that the target chose, which means nothing outside its root. */
struct elf_file *debug_file_open_at(const char *path, int root_fd);
/* The file into which dwz has moved what several share, or NULL. `path` is the debug file's. */
struct elf_file *shared_debug_file_open(Dwarf *dwarf, const char *path, int root_fd);
