#include "process/injected_code.h"

#include <fnmatch.h>

#include "base/name_table.h"
#include "core/directory.h"
#include "process/proc.h"

#define DIRECTORY_PATH "/memfd:" DIRECTORY_PREFIX "???????? (deleted)"

/* Of a whole process, which may have written anything. */
enum { MOST_DIRECTORIES = 8, MOST_ROWS = 4 << 20 };

struct search {
	struct injected_code *code;
	pid_t tid;
	const mapping_list *mappings;
};

/* The end of the anonymous code at an address, or 0. */
static uint64_t end_of_code_at(const struct search *search, uint64_t address)
{
	const struct mapping *mapping = mapping_at(search->mappings, address);

	return mapping && mapping->is_code && !mapping->inode && mapping_is_for_jit(mapping)
		       ? mapping->end
		       : 0;
}

/* Takes the map's rows. */
static void add_stubs(struct search *search, uint64_t start, uint32_t size, struct stub_map map)
{
	if (size > 0 && map.rows.count > 0 && start + size > start &&
	    start + size <= end_of_code_at(search, start))
		*VEC_ADD(search->code->stubs) = (struct injected_stubs){start, start + size, map};
	else
		VEC_FREE(map.rows);
}

static struct stub_map read_rows(struct search *search, const struct area_entry *area)
{
	struct patch_file file;
	struct stub_map map = {0};

	if (!proc_read_memory(search->tid, area->tables, &file, sizeof(file)) || !file.row_count ||
	    file.row_count > MOST_ROWS - search->code->row_count)
		return map;
	search->code->row_count += file.row_count;
	map.code_start = area->bias + file.code_start;
	if (proc_read_memory(search->tid, (uintptr_t)patch_parts_at(&file, area->tables).rows,
			     VEC_RESERVE(map.rows, file.row_count),
			     file.row_count * sizeof(struct stub_row)))
		map.rows.count = file.row_count;
	VEC_FOR (row, map.rows)
		row->is_in_call = *(const unsigned char *)&row->is_in_call != 0;
	return map;
}

/* A thunk stands for the start of the function, and its end for what follows the displaced code. */
static struct stub_map map_of_thunk(const struct detour *detour)
{
	struct stub_map map = {.code_start = detour->destination};

	VEC_ADD(map.rows)->kind = ROW_JUMP;
	*VEC_ADD(map.rows) = (struct stub_row){THUNK_TRAMPOLINE_OFFSET + 1, detour->displaced_bytes,
					       .kind = ROW_JUMP};
	return map;
}

/* An area that is free keeps its table, which still explains the samples from just before. */
static void read_directory(struct search *search, const struct mapping *mapping)
{
	struct directory directory;

	if (!proc_read_memory(search->tid, mapping->start, &directory, sizeof(directory)))
		return;
	FOR_EACH_AREA (area, &directory)
		if (area->state != AREA_NONE)
			add_stubs(search, area->start, area->stub_bytes, read_rows(search, area));
	for (const struct detour *detour = directory.detours;
	     detour < directory.detours + DETOUR_KINDS; detour++)
		add_stubs(search, detour->thunk, THUNK_BYTES, map_of_thunk(detour));
	/* A runtime is listed before it is written, and so is whole only once there are stubs. */
	for (size_t instance = 0; instance < MAX_INSTANCES && search->code->stubs.count > 0;
	     instance++) {
		uint64_t start = directory.instances[instance].image;

		if (end_of_code_at(search, start))
			*VEC_ADD(search->code->runtimes) = (struct injected_runtime){
				start, end_of_code_at(search, start), name_hash(mapping->path)};
	}
}

void injected_code_read(struct injected_code *code, pid_t pid, const mapping_list *mappings)
{
	size_t count = 0;

	VEC_FOR (mapping, *mappings)
		if (fnmatch(DIRECTORY_PATH, mapping->path, 0) == 0 && count++ < MOST_DIRECTORIES)
			read_directory(&(struct search){code, proc_live_thread(pid), mappings},
				       mapping);
	code->has_directory = count > 0;
}

void injected_code_free(struct injected_code *code)
{
	VEC_FOR (stubs, code->stubs)
		VEC_FREE(stubs->map.rows);
	VEC_FREE(code->stubs);
	VEC_FREE(code->runtimes);
}
