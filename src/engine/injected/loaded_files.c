#include "engine/injected/loaded_files.h"

#include <unistd.h>

void plan_file(site_plan *plan, const struct attendance *attendance, struct loaded_file file,
	       struct messages *messages)
{
	const struct families *families = attendance->families;

	site_plan_add(plan, file.binary,
		      (struct span_choice){families->spans, file.first_span, INPROC_ENGINE},
		      &families->options->query, messages);
}

static bool has_sites(const struct attendance *attendance, struct loaded_file file)
{
	site_plan plan CLEANUP_IN_PLACE(site_plan_free) = {0};

	if (file.first_span < attendance->families->spans->spans.count)
		plan_file(&plan, attendance, file, NULL);
	return plan.sites.count > 0;
}

static bool is_noted(const struct member *member, uint64_t area_start)
{
	VEC_FOR (known, member->patched_files)
		if (known->area_start == area_start)
			return true;
	return false;
}

static void note_patches(struct member *member, const struct area *area, struct loaded_file file)
{
	uint64_t page = 0;
	struct patched_file *patched = VEC_ADD(member->patched_files);

	*patched =
		(struct patched_file){area->entry->start, .path = copy_string(file.binary->path)};
	*VEC_ADD(patched->witnesses) = area->entry->witness;
	FOR_EACH_EDIT (edit, area)
		if (edit->size &&
		    TAKE_LEAVING(page, edit->address / (uint64_t)getpagesize()) != page)
			*VEC_ADD(patched->witnesses) = witness_of(edit);
}

void note_new_patches(struct member *member, uint64_t area_start, struct loaded_file file)
{
	struct residence *residence CLEANUP(residence_free) = residence_read(&member->remote);

	for (size_t index = 0; index < MAX_AREAS; index++)
		if (residence->directory.areas[index].start == area_start &&
		    area_at(residence, index))
			note_patches(member, area_at(residence, index), file);
}

void patched_file_free(struct patched_file *file)
{
	free(file->path);
	VEC_FREE(file->witnesses);
}

static const struct witness *find_lost_patch(const struct member *member,
					     const struct patched_file *file)
{
	VEC_FOR (witness, file->witnesses)
		if (!witness_holds(&member->remote, witness))
			return witness;
	return NULL;
}

/* The area is then taken for gone, so that what is left of it comes out, and all goes in anew. */
static void note_loss(struct member *member, const struct patched_file *file,
		      const struct witness *lost)
{
	if (remote_lock(&member->remote, &(struct error){0}) != 0)
		return;

	struct residence *residence CLEANUP(residence_free) = residence_read(&member->remote);

	FOR_EACH_ENTRY (entry, residence->directory.areas) {
		if (entry->start != file->area_start || entry->state != AREA_PATCHED ||
		    !(entry->users >> member->family->seat & 1) ||
		    witness_holds(&member->remote, lost))
			continue;
		entry->witness = *lost;
		SAVE_ENTRY(residence, entry);
	}
	remote_unlock(&member->remote);
}

bool check_witnesses(struct member *member, struct messages *messages)
{
	size_t before = member->patched_files.count;

	for (size_t i = before; i-- > 0;) {
		struct patched_file *file = &member->patched_files.items[i];
		const struct witness *lost = find_lost_patch(member, file);

		if (!lost || !remote_is_current(&member->remote))
			continue;
		report_gap(
			messages, (struct gap_place){member->pid, file->path, NULL},
			"process %d has unloaded %s, or dropped its code from memory; calls are missed until that is patched again",
			member->pid, file->path);
		note_loss(member, file, lost);
		patched_file_free(file);
		VEC_REMOVE(member->patched_files, i);
	}
	return member->patched_files.count < before;
}

static uint32_t spans_patched(struct member *member, struct residence *residence,
			      struct loaded_file file)
{
	uint32_t count = 0;

	FOR_EACH_ENTRY (entry, residence->directory.areas) {
		if (!member->family || entry->state != AREA_PATCHED ||
		    entry->owner != member->family->seat || entry->bias != file.bias ||
		    entry->span_count <= count || !area_is_in_place(residence, entry))
			continue;
		count = entry->span_count;

		const struct area *area =
			is_noted(member, entry->start)
				? NULL
				: area_at(residence, (size_t)(entry - residence->directory.areas));

		if (area)
			note_patches(member, area, file);
	}
	member->is_patched |= count > 0;
	return count;
}

static uint64_t key_of(struct loaded_file file)
{
	return hash_mix(file.bias + (file.first_span == MAX_SPANS), file.binary->status.st_ino);
}

void give_up_file(struct member *member, struct loaded_file file)
{
	*int_map_place(&member->refused_objects, key_of(file)) = true;
}

bool is_given_up(const struct member *member, struct loaded_file file)
{
	return int_map_get(&member->refused_objects, key_of(file));
}

static bool has_site_in(const struct attendance *attendance, struct loaded_file file,
			const struct mapping *code)
{
	site_plan plan CLEANUP_IN_PLACE(site_plan_free) = {0};

	plan_file(&plan, attendance, file, NULL);
	VEC_FOR (planned, plan.sites)
		if (planned->site->file_offset - code->file_offset < code->end - code->start)
			return true;
	return false;
}

/* V8, for one, maps a part of its code a second time, where nothing else of the file is near. */
static bool is_whole_load(struct member *member, const struct attendance *attendance,
			  struct loaded_file file, const struct mapping *code)
{
	const struct mapping *head = mapping_at(&member->remote.mappings,
						file.bias + elf_lowest_address(file.binary->file));
	const struct mapping *tail = mapping_at(
		&member->remote.mappings, file.bias + elf_last_segment_address(file.binary->file));

	/* The head alone proves nothing where the code begins with it, as on arm64. */
	if (head && head->inode == code->inode && head->file_offset == 0 &&
	    (head != code || (tail && tail->inode == code->inode)))
		return true;
	give_up_file(member, file);
	if (has_site_in(attendance, file, code))
		report_gap(
			attendance->target->messages,
			(struct gap_place){member->pid, file.binary->path, NULL},
			"process %d runs a second copy of part of %s, whose calls are not timed; use --engine kernel",
			member->pid, file.binary->path);
	return false;
}

void find_unpatched(struct member *member, const struct process *process,
		    const struct attendance *attendance, loaded_files *files)
{
	struct residence *residence CLEANUP(residence_free) = residence_read(&member->remote);
	struct int_map seen CLEANUP_IN_PLACE(int_map_free) = {0};

	VEC_FOR (mapping, member->remote.mappings) {
		for (size_t i = 0; mapping->is_code && i < process->binaries.count; i++) {
			struct loaded_file file = {.binary = process->binaries.items[i]};
			uint64_t linked_at;

			if (file.binary->status.st_ino != mapping->inode || !file.binary->file ||
			    !elf_code_address(file.binary->file, mapping->file_offset, &linked_at))
				continue;
			file.bias = mapping->start - linked_at;
			if (TAKE_LEAVING(*int_map_place(&seen, key_of(file)), true))
				continue;
			file.first_span = spans_patched(member, residence, file);
			if (!is_given_up(member, file) && has_sites(attendance, file) &&
			    is_whole_load(member, attendance, file, mapping))
				*VEC_ADD(*files) = file;
		}
	}
	/* It ended after its mappings were read, so its patches only seem to be missing. */
	if (member->family && !remote_is_current(&member->remote))
		files->count = 0;
}

bool has_any_sites(const struct process *process, const struct attendance *attendance)
{
	VEC_FOR (binary, process->binaries)
		if (has_sites(attendance, (struct loaded_file){.binary = *binary}))
			return true;
	return false;
}
