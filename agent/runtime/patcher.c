#include "agent/runtime/patcher.h"

#include <sys/mman.h>

#include "agent/machine/stub.h"
#include "agent/runtime/ring.h"
#include "agent/runtime/text.h"

/* Where to look for room below an object, and the lowest address worth trying. */
enum { SEARCH_STEP_BYTES = 1024 * 1024, LOWEST_ADDRESS = 0x10000 };

/* It lies behind its stubs and hooks, in the same mapping. */
struct patch_area {
	struct patch_area *next;
	struct loaded_object object;
	const struct patch_file *file;
	size_t file_bytes;
	unsigned char *stubs;
	size_t mapped_bytes;
	/* The news that its hooks were last retired by. */
	uint64_t known_news;
	/* All of the object's. */
	struct range code;
	/* Whole pages, with a bit for each that has an edit. */
	struct range reach;
	unsigned char edited_pages[];
};

#define FOR_EACH_HOOK(hook, area, first, end)                                     \
	for (struct hook *hook = hook_at(area, first); hook < hook_at(area, end); \
	     hook = (void *)((char *)hook + hook_bytes(hook)))
#define FOR_EACH_EDIT(edit, file)                                       \
	for (const struct code_edit *edit = patch_parts_of(file).edits; \
	     edit < patch_parts_of(file).edits + (file)->edit_count; edit++)

static struct patch_area *areas;
static bool may_hold_unloaded_objects;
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
static void *map_near(struct range code, size_t size)
{
	uintptr_t start = page_start(code.start);
	void *area = map_at(0, size, code);

	for (uintptr_t distance = size + SEARCH_STEP_BYTES;
	     !area && distance < JUMP_REACH_BYTES && distance + LOWEST_ADDRESS <= start;
	     distance += SEARCH_STEP_BYTES)
		area = map_at(start - distance, size, code);
	return area ? area : map_at(page_end(code.end) + JUMP_REACH_BYTES / 2, size, code);
}

static struct hook *hook_at(const struct patch_area *area, uint32_t offset)
{
	return (struct hook *)(area->stubs + area->file->hooks_offset + offset);
}

static unsigned char *place_of(const struct loaded_object *object, const struct code_edit *edit)
{
	return (unsigned char *)(object->bias + edit->address);
}

/* The file may have changed since it was loaded, and another tracer may have changed the code. */
static bool can_patch(const struct loaded_object *object, const struct patch_file *file,
		      bool may_be_running)
{
	FOR_EACH_EDIT (edit, file)
		if ((may_be_running && edit->kind != EDIT_NO_OP) ||
		    !is_mapped_as(object, (uintptr_t)place_of(object, edit), edit->checked_bytes,
				  PF_R | PF_X) ||
		    checksum_of_code(place_of(object, edit), edit->checked_bytes) != edit->checksum)
			return false;
	return true;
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

static void copy_stubs(const struct patch_area *area)
{
	put_bytes(area->stubs, patch_parts_of(area->file).stubs, area->file->stub_bytes);
	link_stubs(IS_ARM64, area->file, area->stubs, (uintptr_t)area->stubs, area->object.bias);
	publish_code(area->stubs, area->file->stub_bytes);
}

static bool link_hooks(const struct patch_area *area)
{
	put_bytes(hook_at(area, 0), patch_parts_of(area->file).hooks, area->file->hook_bytes);
	hook_at(area, 0)->handler = FIRST_HOOKS_HANDLER;
	FOR_EACH_HOOK (hook, area, sizeof(struct hook), area->file->hook_bytes) {
		move_hook(hook, area->object.bias);
		hook->handler = runtime_handler_for(hook);
		if (hook_has_spec(hook) && site_of(hook)->semaphore_address &&
		    !is_mapped_as(&area->object, site_of(hook)->semaphore_address, sizeof(uint16_t),
				  PF_W))
			return false;
	}
	return true;
}

static void change_semaphore(const struct hook *hook, int change)
{
	if (hook->kind == HOOK_PROBE && site_of(hook)->semaphore_address)
		__sync_fetch_and_add((uint16_t *)site_of(hook)->semaphore_address, change);
}

static void patched_bytes(const struct patch_area *area, const struct code_edit *edit,
			  unsigned char bytes[static MAX_EDIT_BYTES])
{
	link_edit(IS_ARM64, edit, (uintptr_t)area->stubs, area->object.bias, bytes);
}

static bool is_unwanted(const struct patch_area *area, const struct code_edit *edit)
{
	unsigned char patched[MAX_EDIT_BYTES];
	unsigned char *place = place_of(&area->object, edit);

	FOR_EACH_HOOK (hook, area, edit->first_hook, edit->end_of_hooks)
		if (!hook->is_idle)
			return false;
	if (edit->kind == EDIT_NO_OP)
		return !bytes_equal(place, edit->before, edit->size);
	patched_bytes(area, edit, patched);
	return edit->kind == EDIT_ALONE && edit->first_hook < edit->end_of_hooks &&
	       can_write_at_once(place, edit->size) && bytes_equal(place, patched, edit->size);
}

/* Each change of protection makes every processor drop what it has fetched of the code. */
static bool rewrite_code(const struct patch_area *area, bool patches, bool may_be_running)
{
	unsigned char patched[MAX_EDIT_BYTES];
	bool is_writable = true;

	for (int step = may_be_running ? 0 : LAST_WRITING_STEP;
	     is_writable && step <= LAST_WRITING_STEP; step++) {
		is_writable = protect_code(&area->object, true);
		FOR_EACH_EDIT (edit, area->file) {
			unsigned char *place = place_of(&area->object, edit);

			if (!is_writable || !edit->size || (!patches && !is_unwanted(area, edit)))
				continue;
			patched_bytes(area, edit, patched);
			if (may_be_running && edit->kind == EDIT_NO_OP)
				write_no_op_step(place, patches ? patched : edit->before, step);
			else if (step == LAST_WRITING_STEP)
				write_code(place, patches ? patched : edit->before, edit->size);
		}
		protect_code(&area->object, false);
	}
	return is_writable;
}

static struct range code_of(const struct loaded_object *object)
{
	struct range code = {0};

	for (size_t i = 0; i < object->segment_count; i++) {
		struct range range = segment_range(object, &object->segments[i]);

		if (object->segments[i].p_type == PT_LOAD && (object->segments[i].p_flags & PF_X))
			code = (struct range){code.start ?: range.start, range.end};
	}
	return code;
}

static size_t page_number(const struct patch_area *area, uintptr_t address)
{
	return (address - area->reach.start) / runtime.page_bytes;
}

static void mark_edited_pages(struct patch_area *area)
{
	FOR_EACH_EDIT (edit, area->file) {
		uintptr_t place = (uintptr_t)place_of(&area->object, edit);

		for (size_t page = page_number(area, place);
		     edit->size && page <= page_number(area, place + edit->size - 1); page++)
			area->edited_pages[page / 8] |= 1 << page % 8;
	}
}

bool patch_object(const struct loaded_object *object, const struct patch_file *file,
		  size_t file_bytes, bool may_be_running)
{
	struct range reach = {page_start(object->bias + file->reach_start),
			      page_end(object->bias + file->reach_end + MAX_EDIT_BYTES)};
	size_t used = file->hooks_offset + file->hook_bytes;
	size_t size = page_end(used + sizeof(struct patch_area) +
			       (reach.end - reach.start) / runtime.page_bytes / 8 + 1);
	unsigned char *stubs =
		can_patch(object, file, may_be_running) ? map_near(reach, size) : NULL;

	if (!stubs)
		return false;

	struct patch_area *area = (void *)(stubs + used);

	*area = (struct patch_area){areas,	*object,	 file, file_bytes, stubs, size,
				    UINT64_MAX, code_of(object), reach};
	mark_edited_pages(area);
	copy_stubs(area);
	if (!link_hooks(area) ||
	    !safe_mprotect((uintptr_t)stubs, file->hooks_offset, PROT_READ | PROT_EXEC) ||
	    !rewrite_code(area, true, may_be_running)) {
		safe_munmap(stubs, size);
		return false;
	}
	FOR_EACH_HOOK (hook, area, 0, file->hook_bytes)
		change_semaphore(hook, 1);
	__atomic_store_n(&areas, area, __ATOMIC_RELEASE);
	/* Some of its spans may have been shed. */
	runtime.known_news = UINT64_MAX;
	return true;
}

static bool has_idle_hook(const struct patch_area *area, const struct code_edit *edit)
{
	FOR_EACH_HOOK (hook, area, edit->first_hook, edit->end_of_hooks)
		if (hook->is_idle)
			return true;
	return false;
}

bool patches_are_in_place(const struct loaded_object *object)
{
	for (const struct patch_area *area = areas; area; area = area->next) {
		if (area->object.segments != object->segments)
			continue;
		FOR_EACH_EDIT (edit, area->file)
			if (edit->size && !has_idle_hook(area, edit))
				return is_mapped_as(object, (uintptr_t)place_of(object, edit),
						    edit->size, PF_R | PF_X) &&
				       !bytes_equal(place_of(object, edit), edit->before,
						    edit->size);
	}
	return true;
}

bool has_patches_around(const void *function)
{
	const struct patch_area *area;

	__sync_fetch_and_add(&searchers, 1);
	for (area = LOAD_ONCE(areas);
	     area && function &&
	     ((uintptr_t)function < area->code.start || (uintptr_t)function >= area->code.end);)
		area = LOAD_ONCE(area->next);
	__sync_fetch_and_sub(&searchers, 1);
	return area;
}

uintptr_t first_patched_page(struct range range)
{
	__sync_fetch_and_add(&searchers, 1);
	for (const struct patch_area *area = LOAD_ONCE(areas); area; area = LOAD_ONCE(area->next)) {
		for (uintptr_t at = range.start > area->reach.start ? range.start
								    : area->reach.start;
		     at < range.end && at < area->reach.end; at += runtime.page_bytes) {
			size_t page = page_number(area, at);

			if (area->edited_pages[page / 8] >> page % 8 & 1)
				range.end = at;
		}
	}
	__sync_fetch_and_sub(&searchers, 1);
	return range.end;
}

static bool has_lost_an_edit(const struct patch_area *area)
{
	FOR_EACH_EDIT (edit, area->file)
		if (edit->size &&
		    bytes_equal(place_of(&area->object, edit), edit->before, edit->size) &&
		    !has_idle_hook(area, edit))
			return true;
	return false;
}

bool patches_were_dropped(void)
{
	bool were_dropped = false;

	/* A signal handler may end the process while its thread has the lock. */
	if (!__sync_bool_compare_and_swap(&runtime.identity->patch_lock, 0, 1))
		return false;
	for (const struct patch_area *area = areas; area && !may_hold_unloaded_objects;
	     area = area->next)
		were_dropped |= has_lost_an_edit(area);
	patch_unlock(may_hold_unloaded_objects);
	return were_dropped;
}

bool find_stub_state(uintptr_t address, struct stub_state *state)
{
	const struct patch_area *area;

	__sync_fetch_and_add(&searchers, 1);
	for (area = LOAD_ONCE(areas);
	     area && address - (uintptr_t)area->stubs >= area->file->stub_bytes;)
		area = LOAD_ONCE(area->next);
	if (area)
		*state = stub_state_at(patch_parts_of(area->file).rows, area->file->row_count,
				       area->object.bias + area->file->code_start,
				       (uint32_t)(address - (uintptr_t)area->stubs));
	__sync_fetch_and_sub(&searchers, 1);
	return area;
}

void forget_patches(const struct loaded_object *object)
{
	for (struct patch_area **link = &areas, *area; (area = *link);) {
		if (area->object.segments != object->segments) {
			link = &area->next;
			continue;
		}
		__atomic_store_n(link, area->next, __ATOMIC_SEQ_CST);
		if (!__atomic_load_n(&searchers, __ATOMIC_SEQ_CST)) {
			safe_munmap(area->file, area->file_bytes);
			safe_munmap(area->stubs, area->mapped_bytes);
		}
	}
}

static bool is_shed(const struct hook *hook)
{
	return hook->kind < HOOK_CALL && hook->id < MAX_SPANS &&
	       LOAD_ONCE(runtime.shared->shed_spans[hook->id / 8]) >> hook->id % 8 & 1;
}

static void retire_in(struct patch_area *area, uint64_t news)
{
	bool is_over = !(news & FUTEX_TID_MASK);
	bool has_changed = false;

	area->known_news = news;
	if (!is_over && news >> 32 == 0)
		return;
	FOR_EACH_HOOK (hook, area, sizeof(struct hook), area->file->hook_bytes) {
		if (hook->is_idle || !(is_over || is_shed(hook)))
			continue;
		hook->is_idle = has_changed = true;
		__atomic_store_n(&hook->handler, runtime_handler_for(hook), __ATOMIC_RELEASE);
		change_semaphore(hook, -1);
	}
	if (has_changed)
		rewrite_code(area, false, true);
}

bool retire_hooks(const struct hook *running)
{
	uint64_t news = LOAD_ONCE(*runtime.news);
	bool is_whole = true;

	if (!__sync_bool_compare_and_swap(&runtime.identity->patch_lock, 0, 1))
		return false;
	for (struct patch_area *area = areas; area; area = area->next) {
		bool is_loaded = !may_hold_unloaded_objects ||
				 (uintptr_t)running - (uintptr_t)area->stubs < area->mapped_bytes;

		if (area->known_news == news)
			continue;
		if (is_loaded)
			retire_in(area, news);
		is_whole &= is_loaded || (news >> 32 == 0 && (news & FUTEX_TID_MASK));
	}
	patch_unlock(may_hold_unloaded_objects);
	return is_whole;
}

/* One frame takes less stack than four. */
SLOW_PATH __attribute__((flatten)) bool take_news(const struct hook *hook)
{
	uint64_t news = __atomic_load_n(runtime.news, __ATOMIC_ACQUIRE);

	if (is_concurrent_child(own_thread()))
		return false;
	if (retire_hooks(hook) && (news & FUTEX_TID_MASK) && !runtime.has_concurrent_child)
		runtime.known_news = news;
	return tracer_is_there() && !hook->is_idle;
}

void runtime_withdraw(void)
{
	static const uint64_t nobody;

	ring_close(own_thread());
	runtime.news = &nobody;
	retire_hooks(NULL);
}
