/* A file's static data, as a process has it if the file is loaded where it was linked. */
#pragma once

#include "base/int_map.h"
#include "code/sections.h"

struct statics {
	struct sections sections;
	/* What the dynamic linker writes, by address. */
	struct int_map relocated;
};

/* `file` must outlive them. */
void statics_read(struct statics *statics, const struct elf_file *file);
void statics_free(struct statics *statics);

/* These give 0 or NULL where the file has no data. */
uint64_t statics_number(const struct statics *statics, uint64_t address, size_t size);
uint64_t statics_pointer(const struct statics *statics, uint64_t address);
/* A new string, of valid UTF-8. */
char *statics_text(const struct statics *statics, uint64_t address, uint64_t length);
