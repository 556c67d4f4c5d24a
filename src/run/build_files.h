/* Our own files in the directory that Cargo builds in. */
#pragma once

#include "base/error.h"

/* `mode` is as for fopen. */
int write_build_file(const char *path, const char *mode, const string_list *lines,
		     struct error *err);
/* With all that is in it. It follows no link. */
void remove_build_folder(const char *path);
