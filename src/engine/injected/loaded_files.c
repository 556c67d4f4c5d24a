#include "engine/injected/loaded_files.h"

#include <sys/param.h>
#include <unistd.h>

#include "plan/memory_watch.h"

static bool is_noted(const struct tracee *tracee, uint64_t area_start)
{
	VEC_FOR (known, tracee->patched_files)
		if (known->area_start == area_start)
			return true;
	return false;
}

static void note_patches(struct tracee *tracee, struct area *area, const struct binary *binary)
{
	uint64_t page = 0;
	struct patched_file *patched = VEC_ADD(tracee->patched_files);

	*patched = (struct patched_file){area->entry->start, area->entry->bias,
					 .path = copy_string(binary->path)};
	*VEC_ADD(patched->patch_marks) = area->entry->patch_mark;
	FOR_EACH_UNIT (unit, area)
		FOR_EACH_EDIT (edit, unit)
			if (!unit.head->is_out && edit->size && edit->kind != EDIT_RELAY &&
			    TAKE_LEAVING(page, edit->address / (uint64_t)getpagesize()) != page)
				*VEC_ADD(patched->patch_marks) = patch_mark_of(edit);
}

static void drop_patch_marks(struct patched_file *file, const struct patch_wish *wish)
{
	size_t kept = 0;

	VEC_FOR (patch_mark, file->patch_marks) {
		uint64_t address = patch_mark->address - file->bias;

		if (!parts_hold(&wish->scope, (struct code_part){address, address + 1}))
			file->patch_marks.items[kept++] = *patch_mark;
	}
	file->patch_marks.count = kept;
}

void note_change(struct tracee *tracee, struct change *change)
{
	for (size_t i = tracee->patched_files.count; i-- > 0;) {
		struct patched_file *file = &tracee->patched_files.items[i];

		if (file->bias == change->bias)
			drop_patch_marks(file, &change->wish);
		if (file->patch_marks.count == 0) {
			patched_file_free(file);
			VEC_REMOVE(tracee->patched_files, i);
		}
	}
	if (change->file && file_has_own_hooks(change->wish.file))
		note_patches(tracee, &change->draft, change->wish.file->binary);
}

void patched_file_free(struct patched_file *file)
{
	free(file->path);
	VEC_FREE(file->patch_marks);
}

static const struct patch_mark *find_lost_patch(const struct tracee *tracee,
						const struct patched_file *file)
{
	VEC_FOR (patch_mark, file->patch_marks)
		if (!patch_mark_holds(&tracee->remote, patch_mark))
			return patch_mark;
	return NULL;
}

/* Its areas are then taken for gone, so that what is left of them comes out, and all goes in anew.
 */
static void note_loss(struct tracee *tracee, const struct patched_file *file,
		      const struct patch_mark *lost)
{
	if (remote_lock(&tracee->remote, &(struct error){0}) != 0)
		return;

	struct injection *injection = injection_open(&tracee->remote);

	FOR_EACH_AREA (entry, &injection->directory) {
		if (entry->bias != file->bias || entry->state != AREA_PATCHED ||
		    entry->owner != tracee->fork_group->instance ||
		    patch_mark_holds(&tracee->remote, lost))
			continue;
		entry->patch_mark = *lost;
		SAVE_ENTRY(injection, &entry->patch_mark);
	}
	injection_free(injection);
	remote_unlock(&tracee->remote);
}

bool check_patch_marks(struct tracee *tracee, struct messages *messages)
{
	size_t before = tracee->patched_files.count;

	for (size_t i = before; i-- > 0;) {
		struct patched_file *file = &tracee->patched_files.items[i];
		const struct patch_mark *lost = find_lost_patch(tracee, file);

		if (!lost || !remote_is_current(&tracee->remote))
			continue;
		report_gap(
			messages, (struct gap_place){tracee->pid, file->path, NULL},
			"process %d has unloaded %s, or dropped its code from memory; calls are missed until that is patched again",
			tracee->pid, file->path);
		note_loss(tracee, file, lost);
		patched_file_free(file);
		VEC_REMOVE(tracee->patched_files, i);
	}
	return tracee->patched_files.count < before;
}

/* Such as those that a fork has inherited. */
static void note_unknown_patches(struct tracee *tracee, struct injection *injection,
				 struct loaded_file file)
{
	FOR_EACH_AREA (entry, &injection->directory)
		if (entry->owner == tracee->fork_group->instance && entry->bias == file.bias &&
		    entry->version && !is_noted(tracee, entry->start) &&
		    area_is_in_place(injection, entry) && area_of(injection, entry))
			note_patches(tracee, area_of(injection, entry), file.file->binary);
}

static uint64_t key_of(struct loaded_file file)
{
	return hash_mix(file.bias, file.file->binary->status.st_ino);
}

void give_up_file(struct tracee *tracee, struct loaded_file file)
{
	*int_map_place(&tracee->refused_objects, key_of(file)) = file.file->version;
	if (tracee->fork_group && !file.version && has_memory_watch(file.file))
		fork_group_forbid_loads(tracee->fork_group);
}

static bool has_span_in(struct loaded_file file, const struct mapping *code)
{
	VEC_FOR (action, file.file->actions)
		if (has_own_id(&file.file->groups.items[action->group]) &&
		    file.bias + action->address - code->start < code->end - code->start)
			return true;
	return false;
}

/* V8, for one, maps a part of its code a second time, where nothing else of the file is near. */
static bool is_whole_load(struct tracee *tracee, const struct patching *patching,
			  struct loaded_file file, const struct mapping *code)
{
	const struct binary *binary = file.file->binary;
	const struct mapping *head =
		mapping_at(&tracee->remote.mappings, file.bias + elf_lowest_address(binary->file));
	const struct mapping *tail = mapping_at(&tracee->remote.mappings,
						file.bias + elf_last_segment_address(binary->file));

	/* The head alone proves nothing where the code begins with it, as on arm64. */
	if (head && head->inode == code->inode && head->file_offset == 0 &&
	    (head != code || (tail && tail->inode == code->inode)))
		return true;
	give_up_file(tracee, file);
	if (has_span_in(file, code))
		report_gap(
			patching->target->messages,
			(struct gap_place){tracee->pid, binary->path, NULL},
			"process %d runs a second copy of part of %s, whose calls are not timed; use --engine kernel",
			tracee->pid, binary->path);
	return false;
}

static bool is_outdated(struct tracee *tracee, struct injection *injection, struct loaded_file file)
{
	if (file.version && file_has_own_hooks(file.file)) {
		tracee->is_patched = true;
		if (!tracee->fork_group->is_preloaded && !tracee->was_entered)
			note_unknown_patches(tracee, injection, file);
	}
	return MAX(file.version, int_map_get(&tracee->refused_objects, key_of(file))) <
	       file.file->version;
}

void find_outdated(struct tracee *tracee, const struct process *process,
		   const struct patching *patching, loaded_files *files)
{
	struct injection *injection CLEANUP(injection_free) = injection_read(&tracee->remote);
	struct int_map seen CLEANUP_IN_PLACE(int_map_free) = {0};

	/* Its runtime has not started, or has given up. */
	if (tracee->fork_group && tracee->fork_group->is_preloaded &&
	    !injection->directory.instances[PRELOADED_INSTANCE].is_taken)
		return;
	VEC_FOR (mapping, tracee->remote.mappings) {
		for (size_t i = 0; mapping->is_code && i < process->binaries.count; i++) {
			const struct binary *binary = process->binaries.items[i];
			struct loaded_file file = {0};
			uint64_t linked_at;

			if (binary->status.st_ino != mapping->inode ||
			    !(file.file = hook_table_find(&patching->fork_groups->spans->hooks,
							  binary)) ||
			    !elf_code_address(binary->file, mapping->file_offset, &linked_at))
				continue;
			file.bias = mapping->start - linked_at;
			file.version = tracee->fork_group
					       ? version_in_process(injection,
								    tracee->fork_group->instance,
								    file.bias)
					       : 0;
			if (!TAKE_LEAVING(*int_map_place(&seen, key_of(file)), true) &&
			    is_outdated(tracee, injection, file) &&
			    is_whole_load(tracee, patching, file, mapping))
				*VEC_ADD(*files) = file;
		}
	}
	/* It ended after its mappings were read, so its patches only seem to be missing. */
	if (tracee->fork_group && !remote_is_current(&tracee->remote))
		files->count = 0;
}

bool has_own_hooks(const struct process *process, const struct hook_table *table)
{
	VEC_FOR (binary, process->binaries)
		if (file_has_own_hooks(hook_table_find(table, *binary)))
			return true;
	return false;
}
