/* Opening files that others may own: never a device, never waiting on a FIFO. */
#pragma once

#include <stdio.h>
#include <sys/types.h>

#include "base/error.h"

DEFINE_CLEANUP(FILE, fclose)

/* In one path, as the kernel has it. */
enum { MAX_SYMLINKS = 40 };

struct fd_path {
	char text[32];
};

/* A path that names exactly the open file, even one that was deleted or replaced. */
struct fd_path fd_path(int fd);

/* Opens for reading the regular file behind an O_PATH descriptor. Anything else gives ENOEXEC. */
int reopen_regular(int path_fd);
/* The same from a path. */
int open_regular(const char *path);
/* The same, with `root_fd` as the root of the path and of every symlink on it. */
int open_regular_in_root(int root_fd, const char *path);

/* The errno of one of those three, as text. */
const char *why_not_regular(int cause);

bool has_elf_magic(int fd);

/* Reads the start of a small file as a string, and returns its length or -1. */
ssize_t read_small_file(const char *path, char *text, size_t size);

/* To the hard limit. Each file of a target takes a descriptor, and each perf-event link. */
void raise_descriptor_limit(void);
bool has_spare_descriptors(unsigned count);

/* A file for reading and writing that has no name, so nothing is left behind. */
FILE *open_scratch_file(struct error *err);
