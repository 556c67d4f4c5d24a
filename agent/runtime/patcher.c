#include "agent/runtime/patcher.h"

#include <sys/mman.h>

#include "agent/machine/stub.h"
#include "agent/runtime/segments.h"

/* Where to look for room below an object, and the lowest address worth trying. */
enum { SEARCH_STEP_BYTES = 1024 * 1024, LOWEST_ADDRESS = 0x10000 };

struct patch_area {
	struct patch_area *next;
	struct loaded_object object;
	/* They lie before this, in the same mapping. */
	unsigned char *stubs;
	size_t mapped_bytes;
	size_t count;
	bool is_removed;
	struct patched_site sites[];
};

static struct patch_area *areas;
static bool may_hold_unloaded_objects;
/* Those in find_stub, which cannot take the lock. */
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

static unsigned char *site_of(const struct loaded_object *object, const struct patch *patch)
{
	return (unsigned char *)(object->bias + patch->address);
}

/* The file may have changed since it was loaded, so nothing is taken on trust. */
static bool can_patch(const struct loaded_object *object, const struct patch *patches, size_t count)
{
	for (const struct patch *patch = patches; patch < patches + count; patch++) {
		const unsigned char *site = site_of(object, patch);
		uintptr_t semaphore = object->bias + patch->semaphore_address;

		if (!is_mapped_as(object, (uintptr_t)site, PATCH_BYTES, PF_R | PF_X) ||
		    !site_is_unpatched(site) ||
		    (patch->semaphore_address &&
		     !is_mapped_as(object, semaphore, sizeof(uint16_t), PF_W)))
			return false;
	}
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

static void write_stubs(struct patch_area *area, const struct patch *patches)
{
	for (size_t i = 0; i < area->count; i++) {
		struct patched_site *site = &area->sites[i];
		bool has_next = i + 1 < area->count && patches[i + 1].address == patches[i].address;

		site->spec = patches[i].spec;
		site->address = site_of(&area->object, &patches[i]);
		site->area = area;
		site->next = has_next ? site + 1 : NULL;
		site->handler = runtime_handler_for(site);
	}
	for (size_t i = 0; i < area->count; i++)
		stub_write(area->stubs + i * STUB_BYTES, &area->sites[i]);
}

/* Each change of protection makes every processor drop what it has fetched of the code. */
static bool rewrite_sites(const struct patch_area *area, bool redirects)
{
	bool is_writable = true;

	for (int step = 0; is_writable && step < SITE_WRITING_STEPS; step++) {
		is_writable = protect_code(&area->object, true);
		for (size_t i = 0; is_writable && i < area->count; i++)
			if (i == 0 || !area->sites[i - 1].next)
				site_write(area->sites[i].address,
					   redirects ? area->stubs + i * STUB_BYTES : NULL, step);
		protect_code(&area->object, false);
	}
	return is_writable;
}

bool patch_object(const struct loaded_object *object, const struct patch *patches, size_t count)
{
	struct range code = {(uintptr_t)site_of(object, &patches[0]),
			     (uintptr_t)site_of(object, &patches[count - 1]) + PATCH_BYTES};
	size_t stub_bytes = page_end(count * STUB_BYTES);
	size_t size = stub_bytes +
		      page_end(sizeof(struct patch_area) + count * sizeof(struct patched_site));
	unsigned char *stubs = can_patch(object, patches, count) ? map_near(code, size) : NULL;

	if (!stubs)
		return false;

	struct patch_area *area = (void *)(stubs + stub_bytes);

	*area = (struct patch_area){areas, *object, stubs, size, count, false};
	write_stubs(area, patches);
	if (!safe_mprotect((uintptr_t)stubs, stub_bytes, PROT_READ | PROT_EXEC) ||
	    !rewrite_sites(area, true)) {
		safe_munmap(stubs, size);
		return false;
	}
	for (size_t i = 0; i < count; i++) {
		if (patches[i].semaphore_address) {
			area->sites[i].semaphore =
				(void *)(object->bias + patches[i].semaphore_address);
			__sync_fetch_and_add(area->sites[i].semaphore, 1);
		}
	}
	__atomic_store_n(&areas, area, __ATOMIC_RELEASE);
	return true;
}

bool patches_are_in_place(const struct loaded_object *object)
{
	for (const struct patch_area *area = areas; area; area = area->next)
		if (area->object.segments == object->segments && !area->is_removed)
			return is_mapped_as(object, (uintptr_t)area->sites->address, PATCH_BYTES,
					    PF_R | PF_X) &&
			       site_is_redirected(area->sites->address, area->stubs);
	return true;
}

const struct patched_site *find_stub(const unsigned char *address, const unsigned char **stub)
{
	const struct patched_site *site = NULL;

	__sync_fetch_and_add(&searchers, 1);
	for (const struct patch_area *area = LOAD_ONCE(areas); area && !site;
	     area = LOAD_ONCE(area->next)) {
		size_t index = ((uintptr_t)address - (uintptr_t)area->stubs) / STUB_BYTES;

		if (index < area->count) {
			site = &area->sites[index];
			*stub = area->stubs + index * STUB_BYTES;
		}
	}
	__sync_fetch_and_sub(&searchers, 1);
	return site;
}

void forget_patches(const struct loaded_object *object)
{
	for (struct patch_area **link = &areas, *area; (area = *link);) {
		if (area->object.segments == object->segments) {
			__atomic_store_n(link, area->next, __ATOMIC_SEQ_CST);
			if (!__atomic_load_n(&searchers, __ATOMIC_SEQ_CST))
				safe_munmap(area->stubs, area->mapped_bytes);
		} else {
			link = &area->next;
		}
	}
}

void remove_patches(const struct patch_area *running)
{
	if ((running && LOAD_ONCE(running->is_removed)) ||
	    !__sync_bool_compare_and_swap(&runtime.identity->patch_lock, 0, 1))
		return;
	for (struct patch_area *area = areas; area; area = area->next) {
		if (area->is_removed || (may_hold_unloaded_objects && area != running))
			continue;
		for (size_t i = 0; i < area->count; i++)
			if (area->sites[i].semaphore)
				__sync_fetch_and_sub(area->sites[i].semaphore, 1);
		rewrite_sites(area, false);
		area->is_removed = true;
	}
	patch_unlock(may_hold_unloaded_objects);
}
