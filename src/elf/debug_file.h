/* The separate file that holds a stripped program's symbols and debug information. */
#pragma once

#include "elf/elf_file.h"

enum { MAX_BUILD_ID_BYTES = 64 };

/* In hexadecimal, and empty if the file has none. */
struct build_id {
	char text[2 * MAX_BUILD_ID_BYTES + 1];
};

struct build_id build_id_of(const struct elf_file *file);

/*
 * Takes the files in a directory, at any depth, as candidates for all that follows. That holds for
 * the whole process, as the places that the environment names do.
 */
int debug_directory_add(const char *directory, struct error *err);
/* Those of its files that have this build id, or this name. The list is borrowed. */
string_list given_debug_paths(const char *key);

/*
 * Finds it by build id or by debug link: under `root_fd` (-1 for none), and then under our own
 * root, in debuginfod's cache and in the given directories. NULL if none belongs to this very
 * build.
 */
struct elf_file *debug_file_open(const struct elf_file *file, const char *path, int root_fd);
/* The small file of symbols that some distributions pack into .gnu_debugdata, or NULL. */
struct elf_file *embedded_symbols_open(const struct elf_file *file);
/* A regular ELF file at a path that the target chose, which means nothing outside its root. */
struct elf_file *debug_file_open_at(const char *path, int root_fd);
/* The file of the given directories whose name is the last part of `path`, or NULL. */
struct elf_file *given_debug_file_open(const char *path);
/* The file into which dwz has moved what `file` shares with others, or NULL. */
struct elf_file *shared_debug_file_open(const struct elf_file *file, int root_fd);
