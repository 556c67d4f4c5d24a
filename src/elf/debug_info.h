/* What a file's DWARF says: where an address is in the source, and which functions were inlined. */
#pragma once

#include <elfutils/libdw.h>

#include "base/int_map.h"
#include "elf/elf_file.h"

/* Sorted by address. */
typedef VEC(struct entry_range {
	uint64_t start;
	uint64_t end;
	Dwarf_Die entry;
}) entry_ranges;

/* All zeros is one with no information. */
struct debug_info {
	struct elf_file *separate_file;
	Dwarf *dwarf;
	/* What dwz has moved out. */
	struct elf_file *shared_file;
	Dwarf *shared_dwarf;
	int root_fd;
	/* Why there is none, although the file has some. */
	const char *obstacle;
	/* Made on first use: the units, and for a unit's entry its functions, as a pointer. */
	entry_ranges units;
	struct int_map functions_of_units;
};

/* `file` must outlive it. `root_fd` is as for debug_file_open. */
void debug_info_open(struct debug_info *info, const struct elf_file *file, const char *path,
		     int root_fd);
void debug_info_free(struct debug_info *info);

enum line_form {
	WITHOUT_LINES,
	/* A file is named as the compiler was given it. */
	WITH_LINES,
	WITH_WHOLE_PATHS,
};

/*
 * Appends "name (file:line)", or only the name, for each call that is inlined at the address, and
 * last for `function`. `info` may be NULL.
 */
void debug_info_describe(struct debug_info *info, uint64_t address, enum line_form form,
			 const char *function, string_list *frames);

typedef void inlined_visitor(void *context, const char *name, bool is_async_body);

/*
 * Calls `visit` with the demangled name of each inlined function, and for the body of an `async fn`
 * with that function's. It gives up after a few seconds. Returns why some or all of the information
 * could not be read, or NULL.
 */
const char *debug_info_each_inlined(const struct debug_info *info, inlined_visitor *visit,
				    void *context);
