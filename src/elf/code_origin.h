/* Whose code a function is, by its name, its source file or the file that holds it. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

/* libc, the dynamic linker, a shared standard library or an allocator. */
bool is_system_library(const char *path);
/* Of Rust's or C++'s standard library, or of our probes. */
bool name_is_standard(const char *name);
/* The same for a source file. The system's and the compiler's headers count too. */
bool source_is_standard(const char *path);
/* That, or a file or folder of a package from a registry. */
bool source_is_foreign(const char *path);
/* How much of the path is the folder of a package that Cargo has fetched. 0 if it is in none. */
size_t package_folder_length(const char *path);
