#include "engine/injected/stub_table.h"

#include <sys/param.h>

uint32_t stub_table_offset(const struct patch_file *file)
{
	size_t end_of_edits =
		file->hooks_offset + file->hook_bytes + file->edit_count * sizeof(struct code_edit);

	return (uint32_t)roundup(end_of_edits, _Alignof(struct stub_table));
}

size_t stub_table_end(const struct patch_file *file)
{
	return stub_table_offset(file) + sizeof(struct stub_table) +
	       file->row_count * sizeof(struct stub_row);
}

bool stub_table_write(const struct remote *remote, const struct area_entry *entry,
		      const struct patch_file *file)
{
	struct stub_table table = {entry->bias + file->code_start, file->row_count};
	uint64_t address = entry->start + entry->stub_table_offset;

	return remote_write(remote, address, &table, sizeof(table)) &&
	       remote_write(remote, address + sizeof(table), patch_parts_of(file).rows,
			    file->row_count * sizeof(struct stub_row));
}
