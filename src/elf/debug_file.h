/* The separate file that holds a stripped program's symbols and debug information. */
#pragma once

#include "elf/elf_file.h"

/*
 * Finds it by build id or by debug link, under `root_fd` (-1 for none) and then under our own root.
 * NULL if there is none that belongs to this very build.
 */
struct elf_file *debug_file_open(const struct elf_file *file, const char *path, int root_fd);
