#include "agent/preload/patcher.h"

#include <sys/mman.h>

#include "agent/machine/stub.h"
#include "agent/preload/loader.h"
#include "agent/preload/objects.h"
#include "agent/runtime/dispatch.h"
#include "agent/runtime/known_pages.h"
#include "agent/runtime/ring.h"
#include "agent/runtime/text.h"

/* Where to look for room below an object, and the lowest address worth trying. */
enum { SEARCH_STEP_BYTES = 1024 * 1024 };

#define FOR_EACH_UNIT(unit, file)                                  \
	for (struct patch_unit *unit = patch_parts_of(file).units; \
	     unit < patch_parts_of(file).units + (file)->unit_count; unit++)
#define FOR_EACH_EDIT(edit, file, unit)                                                      \
	for (const struct code_edit *edit = patch_parts_of(file).edits + (unit)->first_edit; \
	     edit < patch_parts_of(file).edits + (unit)[1].first_edit; edit++)
#define FOR_EACH_HOOK(hook, area, unit)                             \
	for (struct hook *hook = hook_at(area, (unit)->first_hook); \
	     hook < hook_at(area, (unit)[1].first_hook);            \
	     hook = (void *)((char *)hook + hook_bytes(hook)))
#define FOR_EACH_OWN_AREA(area)                 \
	FOR_EACH_AREA (area, runtime.directory) \
		if (is_own(area))

static bool may_hold_unloaded_objects;
/* By area: the tracer state that its hooks were last retired by, plus one. */
static uint64_t acted_on[MAX_AREAS];
/* Those that look through the areas without the lock. */
static uint32_t searchers;

void patch_lock(void)
{
	while (!__sync_bool_compare_and_swap(&runtime.identity->patch_lock, 0, 1))
		safe_syscall(SYS_sched_yield, 0, 0, 0, 0, 0);
}

void patch_unlock(bool objects_may_go)
{
	may_hold_unloaded_objects = objects_may_go;
	__atomic_store_n(&runtime.identity->patch_lock, 0, __ATOMIC_RELEASE);
}

static bool is_in_reach(const void *area, size_t size, struct range code)
{
	return __builtin_labs((long)((uintptr_t)area + size - code.start)) < JUMP_REACH_BYTES &&
	       __builtin_labs((long)(code.end - (uintptr_t)area)) < JUMP_REACH_BYTES;
}

static void *map_at(uintptr_t wish, size_t size, struct range code)
{
	void *area = safe_mmap(wish, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1);

	if (area && is_in_reach(area, size, code))
		return area;
	if (area)
		safe_munmap(area, size);
	return NULL;
}

/* Below the code first: above an executable lies the room that its heap will grow into. */
static void *map_near(uintptr_t object_start, struct range code, size_t size)
{
	uintptr_t start = page_start(object_start);
	void *area = map_at(0, size, code);

	for (uintptr_t distance = size + SEARCH_STEP_BYTES;
	     !area && distance < JUMP_REACH_BYTES && distance + LOWEST_ADDRESS <= start;
	     distance += SEARCH_STEP_BYTES)
		area = map_at(start - distance, size, code);
	return area ? area
		    : map_at(start + JUMP_REACH_BYTES / 2 / SEARCH_STEP_BYTES * SEARCH_STEP_BYTES,
			     size, code);
}

static size_t number_of(const struct area_entry *area)
{
	return (size_t)(area - runtime.directory->areas);
}

/* rust_perf adds areas from outside too. */
static bool is_own(const struct area_entry *area)
{
	return LOAD_ONCE(area->state) == AREA_PATCHED && area->owner == PRELOADED_INSTANCE &&
	       !runtime.directory->is_unloaded[number_of(area)];
}

static const struct patch_file *file_of(const struct area_entry *area)
{
	return (const void *)area->tables;
}

static struct hook *hook_at(const struct area_entry *area, uint32_t offset)
{
	return (struct hook *)(area->start + area->stub_bytes + offset);
}

static unsigned char *place_of(const struct area_entry *area, const struct code_edit *edit)
{
	return (unsigned char *)(area->bias + edit->address);
}

bool protect_code(const struct loaded_object *object, bool is_writable)
{
	bool has_worked = true;

	for (size_t i = 0; i < object->segment_count; i++) {
		const ElfW(Phdr) *segment = &object->segments[i];
		struct range range = segment_range(object, segment);
		/* The code stays executable meanwhile, in case a thread is in it. */
		int protection = PROT_READ | PROT_EXEC |
				 (is_writable || (segment->p_flags & PF_W) ? PROT_WRITE : 0);

		if (segment->p_type == PT_LOAD && (segment->p_flags & PF_X))
			has_worked &= safe_mprotect(page_start(range.start),
						    page_end(range.end) - page_start(range.start),
						    protection);
	}
	return has_worked;
}

static bool has_page_for_relay(uintptr_t address)
{
	uintptr_t page = page_start(address);
	uint64_t *mark = (uint64_t *)(page + RELAY_MARK_AT);
	void *mapped = safe_mmap(page, X86_PAGE_BYTES, PROT_READ | PROT_WRITE,
				 MAP_PRIVATE | MAP_ANONYMOUS, -1);

	if (mapped == (void *)page) {
		*mark = ~page;
		return safe_mprotect(page, X86_PAGE_BYTES, PROT_READ | PROT_EXEC);
	}
	if (mapped)
		safe_munmap(mapped, X86_PAGE_BYTES);
	return is_readable(page) && *mark == ~page;
}

static void write_relay(unsigned char *place, const unsigned char *bytes, size_t size)
{
	if (safe_mprotect(page_start((uintptr_t)place), 1, PROT_READ | PROT_WRITE | PROT_EXEC))
		put_bytes(place, bytes, size);
	safe_mprotect(page_start((uintptr_t)place), 1, PROT_READ | PROT_EXEC);
}

/* The file may have changed since it was loaded, and another tracer may have changed the code. */
static bool can_make(const struct loaded_object *object, const struct code_edit *edit)
{
	uintptr_t address = object->bias + edit->address;

	return (edit->kind == EDIT_RELAY
			? has_page_for_relay(address)
			: is_mapped_as(object, address, edit->checked_bytes, PF_R | PF_X)) &&
	       checksum_of_code((const unsigned char *)address, edit->checked_bytes) ==
		       edit->checksum;
}

static bool can_patch(const struct loaded_object *object, const struct patch_file *file,
		      struct request *request)
{
	bool can_all = true;

	FOR_EACH_UNIT (unit, file) {
		bool can = true;

		FOR_EACH_EDIT (edit, file, unit)
			can = can && can_make(object, edit);
		if (!can && request->taken_count < MOST_TAKEN_PLACES)
			request->taken[request->taken_count++] = wanted_address(
				(const void *)(patch_parts_of(file).hooks + unit->first_hook));
		can_all &= can;
	}
	return can_all;
}

static bool link_hooks(const struct area_entry *area, const struct loaded_object *object)
{
	const struct patch_file *file = file_of(area);

	put_bytes(hook_at(area, 0), patch_parts_of(file).hooks, file->hook_bytes);
	hook_at(area, 0)->handler = FIRST_HOOKS_HANDLER;
	hook_at(area, 0)->id = true;
	FOR_EACH_UNIT (unit, file) {
		FOR_EACH_HOOK (hook, area, unit) {
			move_hook(hook, area->bias);
			hook->handler = runtime_handler_for(hook);
			if (semaphore_of(hook) &&
			    !is_mapped_as(object, semaphore_of(hook), sizeof(uint16_t), PF_W))
				return false;
		}
	}
	return true;
}

static void set_semaphore(struct hook *hook, bool is_up)
{
	if (semaphore_of(hook) &&
	    __sync_bool_compare_and_swap(&((struct patched_site *)hook)->semaphore_state,
					 is_up ? SEMAPHORE_DOWN : SEMAPHORE_UP,
					 is_up ? SEMAPHORE_UP : SEMAPHORE_DOWN))
		__sync_fetch_and_add((uint16_t *)semaphore_of(hook), is_up ? 1 : -1);
}

static void make_edits(struct area_entry *area)
{
	const struct patch_file *file = file_of(area);
	unsigned char patched[MAX_EDIT_BYTES];

	FOR_EACH_UNIT (unit, file) {
		FOR_EACH_EDIT (edit, file, unit) {
			link_edit(IS_ARM64, edit, area->start, area->bias, patched);
			if (edit->kind == EDIT_RELAY) {
				write_relay(place_of(area, edit), patched, edit->size);
			} else if (edit->size) {
				write_code(place_of(area, edit), patched, edit->size);
				area->patch_mark = (struct patch_mark){
					(uintptr_t)place_of(area, edit), .size = edit->size};
				put_bytes(area->patch_mark.bytes, patched, sizeof(patched));
			}
		}
		FOR_EACH_HOOK (hook, area, unit)
			set_semaphore(hook, true);
	}
}

static struct area_entry *find_unused_entry(void)
{
	struct directory *directory = runtime.directory;

	for (uint32_t number = BY_RUNTIME; number < MAX_AREAS; number += AREA_MAKERS) {
		if (directory->areas[number].start)
			continue;
		if (number >= directory->area_ends[BY_RUNTIME])
			directory->area_ends[BY_RUNTIME] = number + 1;
		return &directory->areas[number];
	}
	return NULL;
}

bool patch_object(const struct loaded_object *object, struct patch_file *file, uint64_t inode,
		  struct request *request)
{
	struct range reach = {object->bias + file->reach_start,
			      object->bias + file->reach_end + MAX_EDIT_BYTES};
	size_t size = page_end(file->hooks_offset + file->hook_bytes);
	struct area_entry *area = can_patch(object, file, request) ? find_unused_entry() : NULL;
	unsigned char *stubs = area ? map_near(object->bias + file->code_start, reach, size) : NULL;

	if (!stubs)
		return false;
	*area = (struct area_entry){(uintptr_t)stubs,
				    object->bias,
				    inode,
				    (uintptr_t)file,
				    .stub_bytes = file->hooks_offset,
				    .whole_bytes = (uint32_t)size,
				    .version = file->version,
				    .owner = PRELOADED_INSTANCE};
	put_bytes(stubs, patch_parts_of(file).stubs, file->stub_bytes);
	link_stubs(IS_ARM64, file, stubs, area->start, area->bias);
	publish_code(stubs, file->stub_bytes);
	if (!link_hooks(area, object) ||
	    !safe_mprotect(area->start, file->hooks_offset, PROT_READ | PROT_EXEC) ||
	    !protect_code(object, true)) {
		protect_code(object, false);
		safe_munmap(stubs, size);
		area->start = 0;
		return false;
	}
	make_edits(area);
	protect_code(object, false);
	__atomic_store_n(&area->state, AREA_PATCHED, __ATOMIC_RELEASE);
	/* Some of its spans may have been shed. */
	acted_on[number_of(area)] = 0;
	runtime.known_state = UINT64_MAX;
	return true;
}

static bool has_hook_like(const struct area_entry *area, const struct patch_unit *unit,
			  unsigned mask, unsigned state)
{
	FOR_EACH_HOOK (hook, area, unit)
		if ((hook->state & mask) == state)
			return true;
	return false;
}

/* A pun on a long jump may write just the bytes that are there. */
static bool is_lost(const struct area_entry *area, const struct loaded_object *object,
		    const struct code_edit *edit)
{
	const unsigned char *place = place_of(area, edit);

	return !is_mapped_as(object, (uintptr_t)place, edit->size, PF_R | PF_X) ||
	       (bytes_equal(place, edit->before, edit->size) &&
		(edit->stub != NO_STUB || !bytes_equal(place, edit->after, edit->size)));
}

/* Whether it, or with `is_thorough` any other, is as in the file again. */
static bool has_lost_an_edit(const struct area_entry *area, const struct loaded_object *object,
			     bool is_thorough)
{
	FOR_EACH_UNIT (unit, file_of(area)) {
		if (unit->is_out || has_hook_like(area, unit, HOOK_IS_IDLE, HOOK_IS_IDLE))
			continue;
		FOR_EACH_EDIT (edit, file_of(area), unit)
			if (edit->size && edit->kind != EDIT_RELAY && is_lost(area, object, edit))
				return true;
		if (!is_thorough)
			break;
	}
	return false;
}

bool is_patched(const struct loaded_object *object)
{
	FOR_EACH_OWN_AREA (area)
		if (area->bias == object->bias && !has_lost_an_edit(area, object, false))
			return true;
	return false;
}

bool has_lost_patches(const struct loaded_object *object)
{
	FOR_EACH_OWN_AREA (area)
		if (area->bias == object->bias && has_lost_an_edit(area, object, false))
			return true;
	return false;
}

bool patches_were_dropped(void)
{
	bool were_dropped = false;

	/* A signal handler may end the process while its thread has the lock. */
	if (!__sync_bool_compare_and_swap(&runtime.identity->patch_lock, 0, 1))
		return false;
	FOR_EACH_OWN_AREA (area)
		were_dropped |= !may_hold_unloaded_objects && object_with_bias(area->bias) &&
				has_lost_an_edit(area, object_with_bias(area->bias), true);
	patch_unlock(may_hold_unloaded_objects);
	return were_dropped;
}

bool has_patches_around(const void *function)
{
	bool has_any = false;

	__sync_fetch_and_add(&searchers, 1);
	FOR_EACH_OWN_AREA (area)
		has_any |=
			!function || (uintptr_t)function - area->bias - file_of(area)->code_start <
					     file_of(area)->code_bytes;
	__sync_fetch_and_sub(&searchers, 1);
	return has_any;
}

uintptr_t first_patched_page(struct range range)
{
	__sync_fetch_and_add(&searchers, 1);
	FOR_EACH_OWN_AREA (area) {
		const struct patch_unit *unit = patch_parts_of(file_of(area)).units;
		const struct patch_unit *end = unit + file_of(area)->unit_count;
		uintptr_t base = area->bias + file_of(area)->code_start;

		for (const struct patch_unit *high = end; unit < high;) {
			const struct patch_unit *middle = unit + (high - unit) / 2;

			if (base + middle->end <= range.start)
				unit = middle + 1;
			else
				high = middle;
		}
		if (unit < end && page_start(base + unit->start) < range.end)
			range.end = base + unit->start > range.start
					    ? page_start(base + unit->start)
					    : range.start;
	}
	__sync_fetch_and_sub(&searchers, 1);
	return range.end;
}

/* They outlast the object, and would be in the way when it is loaded again. */
static void clear_relays(const struct area_entry *area)
{
	FOR_EACH_UNIT (unit, file_of(area))
		FOR_EACH_EDIT (edit, file_of(area), unit)
			if (edit->kind == EDIT_RELAY && !unit->is_out)
				write_relay(place_of(area, edit), edit->before, edit->size);
}

/* Those that somebody may still be looking at wait for the next unloading. */
static void free_forgotten_areas(void)
{
	if (__atomic_load_n(&searchers, __ATOMIC_SEQ_CST) ||
	    __atomic_load_n(&runtime.directory->is_being_changed, __ATOMIC_SEQ_CST))
		return;
	FOR_EACH_AREA (area, runtime.directory) {
		const struct patch_file *file = file_of(area);

		if (number_of(area) % AREA_MAKERS != BY_RUNTIME || area->state != AREA_NONE ||
		    !area->start)
			continue;
		unmap_own_memory((void *)area->start, area->whole_bytes);
		unmap_own_memory(file, (size_t)(patch_parts_of(file).hooks + file->hook_bytes -
						(const unsigned char *)file));
		area->start = 0;
	}
}

void forget_patches(const struct loaded_object *object)
{
	++*unloadings_at(runtime.directory, object->bias);
	FOR_EACH_AREA (area, runtime.directory) {
		if (area->bias != object->bias || area->owner != PRELOADED_INSTANCE ||
		    !area_may_run(area))
			continue;
		if (is_own(area))
			clear_relays(area);
		if (number_of(area) % AREA_MAKERS == BY_RUST_PERF)
			runtime.directory->is_unloaded[number_of(area)] = true;
		else
			__atomic_store_n(&area->state, AREA_NONE, __ATOMIC_SEQ_CST);
	}
	free_forgotten_areas();
}

static bool is_shed(const struct hook *hook)
{
	return is_of_span(hook->action) && hook->id < MAX_SPANS &&
	       LOAD_ONCE(runtime.shared->shed_spans[hook->id / 8]) >> hook->id % 8 & 1;
}

static bool can_undo(const struct area_entry *area, const struct code_edit *edit)
{
	unsigned char patched[MAX_EDIT_BYTES];
	unsigned char *place = place_of(area, edit);

	if (edit->kind == EDIT_NO_OP)
		return !bytes_equal(place, edit->before, edit->size);
	link_edit(IS_ARM64, edit, area->start, area->bias, patched);
	return edit->kind == EDIT_ALONE && edit->size && can_write_at_once(place, edit->size) &&
	       bytes_equal(place, patched, edit->size);
}

/* Each change of protection makes every processor drop what it has fetched of the code. */
static void undo_idle_units(const struct area_entry *area, const struct loaded_object *object)
{
	for (int step = 0; step <= LAST_WRITING_STEP && protect_code(object, true); step++) {
		FOR_EACH_UNIT (unit, file_of(area)) {
			if (unit->is_out || has_hook_like(area, unit, HOOK_IS_IDLE, 0) ||
			    has_hook_like(area, unit, HOOK_HAS_GUESTS, HOOK_HAS_GUESTS))
				continue;
			FOR_EACH_EDIT (edit, file_of(area), unit) {
				if (!can_undo(area, edit))
					continue;
				if (edit->kind == EDIT_NO_OP)
					write_no_op_step(place_of(area, edit), edit->before, step);
				else if (step == LAST_WRITING_STEP)
					write_code(place_of(area, edit), edit->before, edit->size);
			}
		}
		protect_code(object, false);
	}
}

static void retire_in(const struct area_entry *area, const struct loaded_object *object,
		      bool is_over)
{
	bool has_changed = false;

	FOR_EACH_UNIT (unit, file_of(area)) {
		FOR_EACH_HOOK (hook, area, unit) {
			if ((hook->state & HOOK_IS_IDLE) || !(is_over || is_shed(hook)))
				continue;
			has_changed = true;
			if (!(__sync_fetch_and_or(&hook->state, HOOK_IS_IDLE) &
			      (HOOK_HAS_GUESTS | HOOK_IS_GUEST))) {
				__atomic_store_n(&hook->handler, instance_handlers.on_idle_site,
						 __ATOMIC_RELEASE);
				set_semaphore(hook, false);
			}
		}
	}
	/* Until then the code is rust_perf's to change. */
	if (is_over && has_changed)
		undo_idle_units(area, object);
}

bool retire_hooks(const struct hook *running)
{
	uint64_t tracer_state = LOAD_ONCE(*runtime.tracer_state);
	bool is_over = !(tracer_state & FUTEX_TID_MASK);
	bool is_whole = true;

	if (!is_over && tracer_state >> 32 == 0)
		return true;
	if (!__sync_bool_compare_and_swap(&runtime.identity->patch_lock, 0, 1))
		return false;
	FOR_EACH_OWN_AREA (area) {
		const struct loaded_object *object = object_with_bias(area->bias);
		bool is_loaded = !may_hold_unloaded_objects ||
				 (uintptr_t)running - area->start < area->whole_bytes;

		if (object && is_loaded && acted_on[number_of(area)] != tracer_state + 1)
			retire_in(area, object, is_over);
		acted_on[number_of(area)] = is_loaded ? tracer_state + 1 : 0;
		is_whole &= is_loaded;
	}
	patch_unlock(may_hold_unloaded_objects);
	return is_whole;
}

/* One frame takes less stack than four. */
SLOW_PATH __attribute__((flatten)) bool follow_tracer(const struct hook *hook)
{
	uint64_t tracer_state = __atomic_load_n(runtime.tracer_state, __ATOMIC_ACQUIRE);

	if (is_concurrent_child(own_thread()))
		return false;
	if (retire_hooks(hook) && (tracer_state & FUTEX_TID_MASK) && !runtime.has_concurrent_child)
		runtime.known_state = tracer_state;
	return tracer_is_there() && !(hook->state & HOOK_IS_IDLE);
}

void runtime_withdraw(void)
{
	static const uint64_t nobody;

	ring_close(own_thread());
	runtime.tracer_state = &nobody;
	retire_hooks(NULL);
}
