/* Stores in an area what its stubs stand for, from which the runtime makes unwind rules. */
#pragma once

#include "core/directory.h"
#include "process/remote/remote.h"

/* From the start of the area of that file. Nothing lies behind the table. */
uint32_t stub_table_offset(const struct patch_file *file);
size_t stub_table_end(const struct patch_file *file);

bool stub_table_write(const struct remote *remote, const struct area_entry *entry,
		      const struct patch_file *file);
