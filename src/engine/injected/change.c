#include "engine/injected/change.h"

#include <string.h>
#include <sys/mman.h>
#include <sys/param.h>

#include "core/machine.h"
#include "engine/injected/live_edits.h"
#include "engine/inproc/agent_room.h"
#include "process/proc.h"

enum { MOST_BUILDS = 8 };

#define FOR_EACH_AREA_OF_OBJECT(entry, change)                 \
	FOR_EACH_AREA (entry, &(change)->injection->directory) \
		if ((entry)->state == AREA_PATCHED && (entry)->bias == (change)->bias)

uint32_t version_in_process(const struct injection *injection, unsigned instance, uint64_t bias)
{
	uint32_t version = 0;

	FOR_EACH_AREA (entry, &injection->directory)
		if (entry->owner == instance && entry->bias == bias && entry->version > version &&
		    area_is_in_place(injection, entry))
			version = entry->version;
	return version;
}

static int compare_parts(const void *left, const void *right)
{
	return COMPARE(((const struct code_part *)left)->start,
		       ((const struct code_part *)right)->start);
}

static void join_parts(code_parts *parts)
{
	size_t kept = 0;

	VEC_SORT(*parts, compare_parts);
	VEC_FOR (part, *parts) {
		if (kept > 0 && part->start <= parts->items[kept - 1].end)
			parts->items[kept - 1].end = MAX(parts->items[kept - 1].end, part->end);
		else
			parts->items[kept++] = *part;
	}
	parts->count = kept;
}

/* A small function may need some bytes of its neighbours. */
static struct code_part code_around(struct hooked_file *file, const struct hook_action *action)
{
	const struct site *site = action_site(file, action);
	const struct branch_targets *branch_targets =
		site && site->patch_distance ? NULL : file_branch_targets(file, false);
	const struct code_region *first =
		branch_targets ? region_at(branch_targets, action->address) : NULL;
	const struct code_region *last = first;

	if (!first)
		return (struct code_part){action->address, action->address + 1};
	if (!IS_ARM64 && is_wanted(&file->groups.items[action->group]) &&
	    first->padded_end - first->part.start < SHORT_JUMP_REACH) {
		while (first > branch_targets->regions.items &&
		       first->part.start + SHORT_JUMP_REACH > action->address)
			first--;
		while (last < VEC_LAST(branch_targets->regions) &&
		       last->padded_end < action->address + SHORT_JUMP_REACH)
			last++;
	}
	return (struct code_part){first->part.start, last->padded_end};
}

/* `changed` has the keys of the hooks that the table has changed. */
static void replace_unit(struct change *change, struct unit unit, const struct int_map *changed)
{
	bool stays = unit.head->is_out || any_hook_is(unit, HOOK_HAS_GUESTS, HOOK_HAS_GUESTS);

	if (unit.head->is_out && !any_hook_is(unit, HOOK_IS_GUEST, HOOK_IS_GUEST))
		return;
	if (!stays)
		*VEC_PUSH(change->undone) = unit;
	*VEC_PUSH(change->wish.scope) = code_of_unit(unit);
	FOR_EACH_HOOK (hook, unit) {
		uint64_t key =
			hook_key(wanted_address(hook) - change->bias, hook->action, hook->id);

		if (hook->state & HOOK_IS_IDLE)
			continue;
		if (stays && int_map_get(changed, key))
			*VEC_PUSH(change->idled) = (struct idled_hook){unit.area, hook};
		else
			*int_map_place(&change->wish.present, key) =
				stays ? HOOK_STAYS : HOOK_IS_REPLACED;
	}
}

/* A unit is replaced as a whole, so its other hooks are made anew with those that have changed. */
static void find_scope(struct change *change)
{
	struct patch_wish *wish = &change->wish;
	struct hooked_file *file = wish->file;
	struct int_map keys CLEANUP_IN_PLACE(int_map_free) = {0};
	code_parts changed = {0};

	VEC_FOR (action, file->actions) {
		const struct hook_group *group = &file->groups.items[action->group];

		if (group->version <= wish->since ||
		    (!wish->takes_guards && group->kind == GROUP_GUARD))
			continue;
		*VEC_PUSH(changed) = code_around(file, action);
		*int_map_place(&keys, hook_key(action->address, group->action, group->id)) = true;
	}
	join_parts(&changed);
	FOR_EACH_AREA_OF_OBJECT (entry, change) {
		const struct patch_unit *last = NULL;

		for (size_t i = 0;
		     entry->owner == change->instance && entry->version && i < changed.count; i++)
			FOR_EACH_UNIT_IN (unit, area_of(change->injection, entry), changed.items[i])
				if (TAKE_LEAVING(last, MAX(last, unit.head)) < unit.head)
					replace_unit(change, unit, &keys);
	}
	VEC_FOR (part, changed)
		*VEC_PUSH(wish->scope) = *part;
	join_parts(&wish->scope);
	VEC_FREE(changed);
}

/* The code of the process as it will be once the old units are undone. */
struct code_reader {
	const struct change *change;
	VEC(const struct code_edit *) undone;
	uint64_t start;
	VEC(unsigned char) bytes;
	/* The units that are to be undone, by their heads. */
	struct int_map leaving;
};

static int compare_edits(const void *left, const void *right)
{
	return COMPARE((*(const struct code_edit *const *)left)->address,
		       (*(const struct code_edit *const *)right)->address);
}

static void put_back(struct code_reader *reader, uint64_t address, const void *bytes, size_t size)
{
	for (size_t i = 0; i < size; i++)
		if (address + i - reader->start < reader->bytes.count)
			reader->bytes.items[address + i - reader->start] =
				((const uint8_t *)bytes)[i];
}

static const unsigned char *read_code(struct code_reader *reader, uint64_t address, size_t size)
{
	const struct injection *injection = reader->change->injection;

	if (address >= reader->start && address + size <= reader->start + reader->bytes.count)
		return reader->bytes.items + (address - reader->start);
	reader->start = address & -(uint64_t)X86_PAGE_BYTES;
	reader->bytes.count = 0;
	size = roundup(address + size - reader->start, X86_PAGE_BYTES);
	if (!remote_read(injection->remote, reader->start, VEC_RESERVE(reader->bytes, size), size))
		return NULL;
	reader->bytes.count = size;
	for (size_t i = VEC_LOWER_BOUND(edit, reader->undone,
					(*edit)->address + MAX_EDIT_BYTES < reader->start);
	     i < reader->undone.count && reader->undone.items[i]->address < reader->start + size;
	     i++)
		put_back(reader, reader->undone.items[i]->address, reader->undone.items[i]->before,
			 reader->undone.items[i]->size);
	/* One that is in the way is taken out. */
	FOR_EACH_ENTRY (detour, injection->directory.detours)
		put_back(reader, detour->address, &detour->before,
			 MIN(detour->size, sizeof(detour->before)));
	return reader->bytes.items + (address - reader->start);
}

static bool is_untouched(struct code_reader *reader, const struct code_edit *edit)
{
	const struct remote *remote = reader->change->injection->remote;
	uint64_t address = reader->change->bias + edit->address;

	if (edit->kind == EDIT_RELAY && !is_page_of_relays(remote, address))
		return !mapping_at(&remote->mappings, address) &&
		       (int64_t)address >= LOWEST_ADDRESS;

	const unsigned char *code = read_code(reader, address, edit->checked_bytes);

	return code && checksum_of_code(code, edit->checked_bytes) == edit->checksum;
}

/* Another patch may rely on bytes that it has not changed. */
static bool share_bytes(const struct change *change, struct unit new, struct unit old)
{
	FOR_EACH_EDIT (ours, new)
		FOR_EACH_EDIT (theirs, old)
			if (change->bias + ours->address <
				    theirs->address + theirs->checked_bytes &&
			    theirs->address < change->bias + ours->address + ours->checked_bytes)
				return true;
	return false;
}

static void find_neighbours(const struct code_reader *reader, struct unit new,
			    unit_list *neighbours)
{
	const struct change *change = reader->change;

	neighbours->count = 0;
	FOR_EACH_AREA_OF_OBJECT (entry, change)
		FOR_EACH_UNIT_IN (old, area_of(change->injection, entry), code_of_unit(new))
			if (!old.head->is_out &&
			    !int_map_get(&reader->leaving, (uintptr_t)old.head))
				*VEC_PUSH(*neighbours) = old;
}

static bool find_host(struct change *change, const unit_list *neighbours, struct hook *hook)
{
	VEC_FOR (unit, *neighbours) {
		FOR_EACH_HOOK (host, *unit) {
			if (wanted_address(host) != change->bias + wanted_address(hook) ||
			    host->place != hook->place)
				continue;
			*VEC_ADD(change->guests) = (struct guest){hook, *unit, host};
			return true;
		}
	}
	return false;
}

/* The units that others' patches are in the way of become guests, or else their hooks are taken. */
static void find_places(struct change *change, struct code_reader *reader)
{
	unit_list neighbours = {0};

	FOR_EACH_UNIT (unit, &change->draft) {
		find_neighbours(reader, unit, &neighbours);
		VEC_FOR (neighbour, neighbours)
			unit.head->is_out |= share_bytes(change, unit, *neighbour);
		FOR_EACH_EDIT (edit, unit)
			if (!unit.head->is_out && !is_untouched(reader, edit))
				unit.head->is_out = true;
		if (!unit.head->is_out) {
			*VEC_PUSH(change->made) = unit;
			continue;
		}
		FOR_EACH_HOOK (hook, unit)
			if (!find_host(change, &neighbours, hook))
				*VEC_ADD(change->wish.taken) = wanted_address(hook);
	}
	VEC_FREE(neighbours);
}

static void drop_draft(struct change *change)
{
	if (change->file)
		munmap(TAKE(change->file), change->file_bytes);
	change->draft = (struct area){0};
	VEC_FREE(change->made);
	VEC_FREE(change->guests);
}

static void make_draft(struct change *change, struct patch_maker *maker)
{
	struct patch_wish *wish = &change->wish;
	int fd CLEANUP(close) = agent_room_admit_patches(make_patches(maker, wish), wish->pid,
							 wish->file->binary->path, maker->messages);
	struct stat status;

	if (fstat(fd, &status) != 0)
		return;
	change->file_bytes = (size_t)status.st_size;
	change->file = mmap(NULL, change->file_bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE, fd, 0);
	checked(change->file == MAP_FAILED ? NULL : change->file);

	struct patch_parts parts = patch_parts_of(change->file);

	change->draft =
		(struct area){change->injection, &change->draft_entry, *change->file,
			      parts.units,	 parts.edits,	       .hooks = parts.hooks};
}

bool check_is_unloaded(struct change *change, uint64_t address)
{
	struct remote *remote = change->injection->remote;
	const struct binary *binary = change->wish.file->binary;

	proc_mappings(remote->pid, &remote->mappings);

	const struct mapping *home = mapping_at(&remote->mappings, address);

	change->was_unloaded = remote_is_current(remote) &&
			       (!home || was_unloaded_since_read(change->injection, change->bias) ||
				home->inode != binary->status.st_ino ||
				!has_bias(home, binary->file, change->bias));
	return change->was_unloaded;
}

void plan_change(struct change *change, struct patch_maker *maker)
{
	struct code_reader reader = {.change = change};

	change->version = maker->spans->hooks.version;
	change->wish.since = version_in_process(change->injection, change->instance, change->bias);
	if (change->wish.since)
		find_scope(change);
	VEC_FOR (unit, change->undone) {
		*int_map_place(&reader.leaving, (uintptr_t)unit->head) = true;
		FOR_EACH_EDIT (edit, *unit)
			*VEC_PUSH(reader.undone) = edit;
	}
	VEC_SORT(reader.undone, compare_edits);
	for (size_t builds = 0; builds < MOST_BUILDS; builds++) {
		size_t taken_before = change->wish.taken.count;

		make_draft(change, maker);
		find_places(change, &reader);
		if (change->wish.taken.count == taken_before)
			break;
		drop_draft(change);
		if (!elf_is_executable(change->wish.file->binary->file) &&
		    check_is_unloaded(change, change->bias + *VEC_LAST(change->wish.taken)))
			break;
		/* With nothing to take their place, the old units stay. */
		if (builds + 1 == MOST_BUILDS)
			change->undone.count = 0;
	}
	VEC_FREE(reader.undone);
	VEC_FREE(reader.bytes);
	int_map_free(&reader.leaving);
}

void change_free(struct change *change)
{
	drop_draft(change);
	patch_wish_free(&change->wish);
	VEC_FREE(change->undone);
	VEC_FREE(change->idled);
}
