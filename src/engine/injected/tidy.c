/*
 * Patches leave a process in three steps, and each is safe by itself:
 *
 * 1. Hooks turn idle. They still run, but touch nothing of their instance. That happens to all
 * hooks of an instance whose rust_perf has gone, as its counts tell, and of an object that was
 * unloaded.
 * 2. A unit whose hooks are all idle, and have no guests, is undone. Once that goes for all of an
 *    area, no code leads to it, and it is draining: a thread may still be inside.
 * 3. When each thread has been seen outside all runtimes and draining areas, those are freed.
 *
 * The directory tells how far that has come, so any later rust_perf can go on with it. What a
 * preloaded runtime has mapped itself is never freed, since that runtime goes on using it.
 */
#include "engine/injected/tidy.h"

#include <linux/futex.h>
#include <string.h>
#include <sys/mman.h>

#include "base/clock.h"
#include "base/stop.h"
#include "engine/injected/detours.h"
#include "engine/injected/live_edits.h"
#include "engine/injected/runtime_image.h"
#include "process/remote/helper.h"
#include "process/remote/leaving.h"

/* A smaller one stays mapped, as a last defence for a thread that we could not see. */
enum { LARGEST_KEPT_AREA_BYTES = 256 * 1024 };
/* To wait for the threads takes stops, so the areas that a run has replaced go in batches. */
enum { MOST_DRAINING_AREAS = 64, LONGEST_GUEST_LIST = 1024 };

struct instance_survey {
	/* A bit for each that is taken, and whose rust_perf has gone. */
	unsigned dead;
	/* Hits may be found in the vDSO. */
	bool calls_vdso;
};

static struct instance_survey survey_instances(const struct injection *injection)
{
	struct instance_survey survey = {0};

	_Static_assert(offsetof(struct shared_memory, clock) == 2 * sizeof(uint32_t), "the words");
	FOR_EACH_ENTRY (instance, injection->directory.instances) {
		uint32_t words[3] = {0};

		if (!instance->is_taken)
			continue;
		remote_read(injection->remote, instance->shared, words, sizeof(words));
		survey.calls_vdso |= words[2] == CLOCK_BY_VDSO;
		if (!(words[0] & FUTEX_TID_MASK))
			survey.dead |= 1U << (instance - injection->directory.instances);
	}
	return survey;
}

static bool can_be_freed(const struct directory *directory, const struct area_entry *entry)
{
	return entry->state == AREA_DRAINING &&
	       (entry - directory->areas) % AREA_MAKERS == BY_RUST_PERF;
}

static size_t count_draining(const struct directory *directory)
{
	size_t count = 0;

	FOR_EACH_AREA (entry, directory)
		count += can_be_freed(directory, entry);
	return count;
}

bool is_untidy(const struct injection *injection)
{
	FOR_EACH_AREA (entry, &injection->directory)
		if (entry->state == AREA_PATCHED && !area_is_in_place(injection, entry))
			return true;
	return survey_instances(injection).dead ||
	       count_draining(&injection->directory) >= MOST_DRAINING_AREAS;
}

static void idle_area(struct area *area)
{
	FOR_EACH_UNIT (unit, area)
		FOR_EACH_HOOK (hook, unit)
			idle_hook(area, hook);
	area_save(area, area->hooks + area->units->first_hook,
		  area->file.hook_bytes - area->units->first_hook);
	/* A later instance of that number is only a guest here. */
	area->entry->version = 0;
	SAVE_ENTRY(area->injection, &area->entry->version);
}

/* A guest keeps its own link, for a thread that is about to follow it. Returns whether any stay. */
static bool dismiss_guests_of(struct area *area, struct hook *host, bool is_gone)
{
	struct hook *last = host;
	struct area *last_area = area;
	struct area *home;
	struct hook *guest;

	for (int steps = 0; steps < LONGEST_GUEST_LIST &&
			    (guest = hook_at_address(area->injection, last->next_guest, &home));
	     steps++) {
		if (!is_gone && !(guest->state & HOOK_IS_IDLE)) {
			last = guest;
			last_area = home;
			continue;
		}
		last->next_guest = guest->next_guest;
		SAVE_FIELD(last_area, last->next_guest);
		guest->state = HOOK_IS_IDLE;
		SAVE_FIELD(home, guest->state);
	}
	if (last != host)
		return true;
	host->state &= ~HOOK_HAS_GUESTS;
	SAVE_FIELD(area, host->state);
	return false;
}

void dismiss_idle_guests(struct injection *injection)
{
	FOR_EACH_AREA (entry, &injection->directory) {
		struct area *area = entry->has_guests ? area_of(injection, entry) : NULL;
		bool is_gone = area && !area_is_in_place(injection, entry);

		if (!area)
			continue;
		entry->has_guests = false;
		FOR_EACH_UNIT (unit, area)
			FOR_EACH_HOOK (hook, unit)
				if (hook->state & HOOK_HAS_GUESTS)
					entry->has_guests |= dismiss_guests_of(area, hook, is_gone);
		SAVE_ENTRY(injection, &entry->has_guests);
	}
}

static bool choose_patch_mark(struct area *area)
{
	for (size_t i = 0; i < area->file.unit_count; i++) {
		if (area->units[i].is_out)
			continue;

		struct unit unit = unit_at(area, i);

		FOR_EACH_EDIT (edit, unit)
			if (edit->size && edit->kind != EDIT_RELAY)
				area->entry->patch_mark = patch_mark_of(edit);
		return true;
	}
	area->entry->patch_mark.size = 0;
	FOR_EACH_UNIT (unit, area)
		if (any_hook_is(unit, HOOK_IS_GUEST, HOOK_IS_GUEST))
			return true;
	return false;
}

/* It must not be written whole, since a preloaded runtime may have seen its object go meanwhile. */
void settle_area(struct area *area)
{
	bool is_in_use = choose_patch_mark(area);

	SAVE_ENTRY(area->injection, &area->entry->patch_mark);
	if (is_in_use)
		return;
	area->entry->state = AREA_DRAINING;
	SAVE_ENTRY(area->injection, &area->entry->state);
}

static void undo_idle_units(struct area *area, struct error *err)
{
	struct code_change change = {area->injection, .entry = area->entry};

	FOR_EACH_UNIT (unit, area)
		if (!unit.head->is_out && !any_hook_is(unit, HOOK_IS_IDLE, 0) &&
		    !any_hook_is(unit, HOOK_HAS_GUESTS, HOOK_HAS_GUESTS))
			*VEC_PUSH(change.undone) = unit;
	if (change_code(&change, err) == 0)
		settle_area(area);
	VEC_FREE(change.undone);
}

static void retire_areas(struct injection *injection, unsigned dead_instances, struct error *err)
{
	FOR_EACH_AREA (entry, &injection->directory)
		if (entry->version && entry->state == AREA_PATCHED &&
		    (!area_is_in_place(injection, entry) || (dead_instances >> entry->owner & 1)) &&
		    area_of(injection, entry))
			idle_area(area_of(injection, entry));
	dismiss_idle_guests(injection);
	FOR_EACH_AREA (entry, &injection->directory)
		if (!entry->version && area_of(injection, entry))
			undo_idle_units(area_of(injection, entry), err);
}

static bool is_out_of_room(const struct directory *directory)
{
	bool has_instance = false;
	bool has_area = false;

	FOR_EACH_ENTRY (instance, directory->instances)
		has_instance |= !instance->is_taken && !instance->is_preloaded;
	for (size_t i = BY_RUST_PERF; i < MAX_AREAS; i += AREA_MAKERS)
		has_area |= !area_may_run(&directory->areas[i]);
	return !has_instance || !has_area;
}

/*
 * A green thread that was preempted inside a hit may come back at any time, so all that it could
 * touch stays as it is. But what looks like one may be a dead signal frame that is never written
 * over. So when the room runs out, one that has not moved for a second is taken for that.
 */
static bool is_vacated(const struct injection *injection, const address_ranges *ranges)
{
	int64_t start_ns = monotonic_ns();
	enum presence found;

	while ((found = find_who_is_inside(injection->remote, ranges)) == CONTEXT_IS_INSIDE) {
		if (injection->is_leaving || !is_out_of_room(&injection->directory) ||
		    stop_is_requested())
			return false;
		if (monotonic_ns() > helper_deadline_ns(start_ns))
			return true;
		sleep_ns(100 * NS_PER_MS);
	}
	return found == NOBODY_IS_INSIDE || (found == NOBODY_WAS_FOUND && !injection->is_leaving);
}

/* From any instance's runtime, a thread may go on to a dead one's, or return to a stub. */
static bool await_quiet(struct injection *injection, bool calls_vdso)
{
	address_ranges ranges = {0};

	FOR_EACH_ENTRY (instance, injection->directory.instances)
		if (instance->image)
			*VEC_ADD(ranges) = (struct address_range){
				instance->image, instance->image + instance->code_bytes};
	FOR_EACH_AREA (entry, &injection->directory)
		if (entry->state == AREA_DRAINING)
			*VEC_ADD(ranges) = (struct address_range){entry->start,
								  entry->start + entry->stub_bytes};
	VEC_FOR (mapping, injection->remote->mappings)
		if (calls_vdso && strcmp(mapping->path, "[vdso]") == 0)
			*VEC_ADD(ranges) = (struct address_range){mapping->start, mapping->end};

	bool is_quiet = is_vacated(injection, &ranges);

	VEC_FREE(ranges);
	return is_quiet;
}

static void free_instance(struct injection *injection, unsigned number)
{
	struct instance_entry *instance = &injection->directory.instances[number];
	struct memfd_name name = name_of_counts(number);
	const struct runtime_image *image = runtime_image();

	/* Its place is about to be the program's again. */
	instance->shared = 0;
	if (!SAVE_ENTRY(injection, &instance->shared))
		return;
	VEC_FOR (mapping, injection->remote->mappings)
		if (is_mapping_of(mapping, name) &&
		    !injection_unmap(injection, mapping->start, mapping->end - mapping->start,
				     &(struct error){0}))
			return;
	if (!instance->is_preloaded &&
	    map_in_process(injection, instance->image + image->code_bytes, image->data_bytes,
			   PROT_READ | PROT_WRITE, MAP_FIXED, &(struct error){0}) < 0)
		return;
	instance->is_taken = false;
	SAVE_ENTRY(injection, instance);
}

static void free_area(struct injection *injection, struct area_entry *entry)
{
	bool is_large = entry->whole_bytes > LARGEST_KEPT_AREA_BYTES &&
			borrow_thread(&injection->borrowed, &(struct error){0}) == 0;

	area_free(TAKE(injection->areas[entry - injection->directory.areas]));
	entry->state = is_large ? AREA_NONE : AREA_FREE;
	if (SAVE_ENTRY(injection, entry) && is_large)
		injection_unmap(injection, entry->start, entry->whole_bytes, &(struct error){0});
}

struct tidiness tidy(struct injection *injection)
{
	struct instance_survey survey = survey_instances(injection);
	struct tidiness result = {0};

	retire_areas(injection, survey.dead, &result.leftovers);
	if ((!survey.dead && count_draining(&injection->directory) == 0) ||
	    !await_quiet(injection, survey.calls_vdso))
		return result;
	/* A hit may have mapped more of the counts meanwhile. */
	proc_mappings(injection->remote->pid, &injection->remote->mappings);
	for (unsigned instance = 0; instance < MAX_INSTANCES; instance++)
		if (survey.dead >> instance & 1)
			free_instance(injection, instance);
	FOR_EACH_AREA (entry, &injection->directory)
		if (can_be_freed(&injection->directory, entry))
			free_area(injection, entry);
	return_thread(&injection->borrowed);
	detours_undo_if_unused(injection);
	proc_mappings(injection->remote->pid, &injection->remote->mappings);
	return result;
}
