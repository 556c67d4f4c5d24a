/* A frame as it is shown: "function (file:line)", or only the function. */
#pragma once

#include <stdbool.h>

/* A new string. */
char *frame_without_line(const char *frame);
/* Whether it is of the language's runtime, or of a crate from a registry. */
bool frame_is_foreign(const char *frame);

/*
 * A new string. With only line tables, Rust gives an inlined function no path, so this makes one of
 * its source file. `unit` is the name of the compilation unit.
 */
char *rust_path_by_file(const char *function, const char *file, const char *unit);
