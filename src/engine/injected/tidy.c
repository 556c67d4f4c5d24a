#include "engine/injected/tidy.h"

#include <linux/futex.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/syscall.h>

#include "base/clock.h"
#include "base/stop.h"
#include "core/machine.h"
#include "engine/injected/detours.h"
#include "engine/injected/live_edits.h"
#include "engine/injected/runtime_image.h"
#include "process/remote/helper.h"
#include "process/remote/leaving.h"

/* A smaller one stays mapped, as a last defence for a thread that we could not see. */
enum { LARGEST_KEPT_AREA_BYTES = 256 * 1024 };

static const struct mapping *counts_of(const struct residence *residence, unsigned seat)
{
	struct memfd_name name = name_of_counts(seat);

	VEC_FOR (mapping, residence->remote->mappings)
		if (mapping->file_offset == 0 && is_mapping_of(mapping, name))
			return mapping;
	return NULL;
}

/* Sets `*calls_vdso` if its hits may be found in there. */
static bool is_alive(const struct residence *residence, unsigned seat, bool *calls_vdso)
{
	const struct mapping *counts = counts_of(residence, seat);
	uint32_t words[3] = {0};

	_Static_assert(offsetof(struct shared_memory, clock) == 2 * sizeof(uint32_t), "the words");
	if (counts)
		remote_read(residence->remote, counts->start, words, sizeof(words));
	*calls_vdso |= words[2] == CLOCK_BY_VDSO;
	return words[0] & FUTEX_TID_MASK;
}

static void idle_hook(const struct residence *residence, const struct area *area, struct hook *hook)
{
	hook->is_idle = true;
	if (!slot_of_hook(hook)->is_shared)
		set_handler(hook, HANDLER_AT(residence->directory.seats[area->entry->owner].image,
					     on_idle_site));
}

void idle_span(struct residence *residence, unsigned seat, uint32_t span)
{
	for (size_t index = 0; index < MAX_AREAS; index++) {
		const struct area_entry *entry = &residence->directory.areas[index];
		const struct area *area = entry->owner == seat && entry->span_count
						  ? area_at(residence, index)
						  : NULL;

		for (struct hook *hook = NULL; area && (hook = next_hook(area, hook));) {
			if (hook->id != span)
				continue;
			idle_hook(residence, area, hook);
			area_save(residence, area, hook, sizeof(*hook));
		}
	}
}

static void evict(const struct residence *residence, struct area *area, unsigned seats)
{
	FOR_EACH_HOOK (hook, area) {
		for (unsigned seat = 0; seat < MAX_SEATS; seat++)
			if (seats >> seat & 1)
				slot_of_hook(hook)->hooks[seat] = 0;
		if ((seats >> area->entry->owner & 1) && area->entry->span_count)
			idle_hook(residence, area, hook);
	}
	area_save(residence, area, area->hooks, area->entry->hook_bytes);
	/* A later tenant of that seat is only a guest here. */
	if (seats >> area->entry->owner & 1)
		area->entry->span_count = 0;
	area->entry->users &= (uint8_t)~seats;
	SAVE_ENTRY(residence, area->entry);
}

/* An island's bytes are about to mean something else. */
static uint64_t move_off_island(const struct code_edit *edit, uint64_t address, const void *unused)
{
	int32_t distance;

	if (edit->address != address || edit->size != PATCH_BYTES || edit->kind != EDIT_SHARED ||
	    *edit->after != 0xe9)
		return address;
	memcpy(&distance, edit->after + 1, sizeof(distance));
	return address + PATCH_BYTES + (uint64_t)(int64_t)distance;
}

static bool has_guests_elsewhere(const struct area *area)
{
	FOR_EACH_HOOK (hook, area)
		if (!slot_of_hook(hook)->is_wired)
			return true;
	return false;
}

static void retire_areas(struct residence *residence, unsigned dead_seats, struct error *err)
{
	for (size_t index = 0; index < MAX_AREAS; index++) {
		struct area_entry *entry = &residence->directory.areas[index];
		bool is_gone = entry->state == AREA_PATCHED && !area_is_in_place(residence, entry);
		struct area *area = is_gone || !entry->users || (entry->users & dead_seats)
					    ? area_at(residence, index)
					    : NULL;

		if (!area)
			continue;
		evict(residence, area,
		      is_gone && !has_guests_elsewhere(area) ? UINT8_MAX : dead_seats);
		if (entry->users || change_code(&(struct code_change){residence, area, UNDO_EDITS,
								      .move = move_off_island},
						err) != 0)
			continue;
		entry->state = AREA_DRAINING;
		SAVE_ENTRY(residence, entry);
	}
}

static bool is_out_of_room(const struct directory *directory)
{
	bool has_seat = false;
	bool has_area = false;

	FOR_EACH_ENTRY (seat, directory->seats)
		has_seat |= !seat->is_taken;
	FOR_EACH_ENTRY (entry, directory->areas)
		has_area |= entry->state == AREA_NONE;
	return !has_seat || !has_area;
}

/*
 * A green thread that was preempted inside a hit may come back at any time, so all that it could
 * touch stays as it is. But what looks like one may be a dead signal frame that is never written
 * over. So when the room runs out, one that has not moved for a second is taken for that.
 */
static bool is_vacated(const struct residence *residence, const address_ranges *ranges)
{
	int64_t start_ns = monotonic_ns();
	enum presence found;

	while ((found = find_who_is_inside(residence->remote, ranges)) == CONTEXT_IS_INSIDE) {
		if (residence->is_leaving || !is_out_of_room(&residence->directory) ||
		    stop_is_requested())
			return false;
		if (monotonic_ns() > helper_deadline_ns(start_ns))
			return true;
		sleep_ns(100 * NS_PER_MS);
	}
	return found == NOBODY_IS_INSIDE || (found == NOBODY_WAS_FOUND && !residence->is_leaving);
}

/* From any seat's runtime, a thread may go on to a dead one's, or return to a stub. */
static bool await_quiet(struct residence *residence, bool calls_vdso)
{
	address_ranges ranges = {0};

	FOR_EACH_ENTRY (seat, residence->directory.seats)
		if (seat->image)
			*VEC_ADD(ranges) = (struct address_range){
				seat->image, seat->image + runtime_image()->code_bytes};
	FOR_EACH_ENTRY (entry, residence->directory.areas)
		if (entry->state == AREA_DRAINING)
			*VEC_ADD(ranges) = (struct address_range){entry->start,
								  entry->start + entry->stub_bytes};
	VEC_FOR (mapping, residence->remote->mappings)
		if (calls_vdso && strcmp(mapping->path, "[vdso]") == 0)
			*VEC_ADD(ranges) = (struct address_range){mapping->start, mapping->end};

	bool is_quiet = is_vacated(residence, &ranges);

	VEC_FREE(ranges);
	return is_quiet;
}

static bool unmap(struct residence *residence, uint64_t start, uint64_t size)
{
	return remote_call(&residence->borrowed, SYS_munmap, NULL, (uint64_t[6]){start, size},
			   &(struct error){0}) == 0;
}

static void free_seat(struct residence *residence, unsigned number)
{
	struct seat_entry *seat = &residence->directory.seats[number];
	struct memfd_name name = name_of_counts(number);
	const struct runtime_image *image = runtime_image();

	VEC_FOR (mapping, residence->remote->mappings)
		if (is_mapping_of(mapping, name) &&
		    !unmap(residence, mapping->start, mapping->end - mapping->start))
			return;
	if (map_in_process(residence, seat->image + image->code_bytes, image->data_bytes,
			   PROT_READ | PROT_WRITE, MAP_FIXED, &(struct error){0}) < 0)
		return;
	seat->is_taken = false;
	SAVE_ENTRY(residence, seat);
}

static void free_area(struct residence *residence, struct area_entry *entry)
{
	bool is_large = entry->whole_bytes > LARGEST_KEPT_AREA_BYTES &&
			borrow_thread(&residence->borrowed, &(struct error){0}) == 0;

	entry->state = is_large ? AREA_NONE : AREA_FREE;
	if (SAVE_ENTRY(residence, entry) && is_large)
		unmap(residence, entry->start, entry->whole_bytes);
}

struct tidiness tidy(struct residence *residence)
{
	struct tidiness result = {0};
	unsigned dead_seats = 0;
	bool calls_vdso = false;
	bool has_draining = false;

	for (unsigned seat = 0; seat < MAX_SEATS; seat++)
		if (residence->directory.seats[seat].is_taken &&
		    !is_alive(residence, seat, &calls_vdso))
			dead_seats |= 1U << seat;
	retire_areas(residence, dead_seats, &result.leftovers);
	FOR_EACH_ENTRY (entry, residence->directory.areas)
		has_draining |= entry->state == AREA_DRAINING;
	if (!dead_seats && !has_draining)
		return result;
	if (!await_quiet(residence, calls_vdso))
		return result;
	/* A hit may have mapped more of the counts meanwhile. */
	proc_mappings(residence->remote->pid, &residence->remote->mappings);
	for (unsigned seat = 0; seat < MAX_SEATS; seat++)
		if (dead_seats >> seat & 1)
			free_seat(residence, seat);
	FOR_EACH_ENTRY (entry, residence->directory.areas)
		if (entry->state == AREA_DRAINING)
			free_area(residence, entry);
	return_thread(&residence->borrowed);
	detours_undo_if_unused(residence);
	proc_mappings(residence->remote->pid, &residence->remote->mappings);
	return result;
}
