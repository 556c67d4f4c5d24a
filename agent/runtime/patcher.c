#include "agent/runtime/patcher.h"

#include <stdlib.h>
#include <sys/mman.h>

#include "agent/machine/stub.h"
#include "agent/runtime/segments.h"

/* Where to look for room below an object, and the lowest address worth trying. */
enum { SEARCH_STEP_BYTES = 1024 * 1024, LOWEST_ADDRESS = 0x10000 };

static bool is_in_reach(const void *area, size_t size, struct range code)
{
	return labs((long)((uintptr_t)area + size - code.start)) < JUMP_REACH_BYTES &&
	       labs((long)(code.end - (uintptr_t)area)) < JUMP_REACH_BYTES;
}

static void *map_at(uintptr_t wish, size_t size, struct range code)
{
	void *area = mmap((void *)wish, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS,
			  -1, 0);

	if (area != MAP_FAILED && is_in_reach(area, size, code))
		return area;
	if (area != MAP_FAILED)
		munmap(area, size);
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

static unsigned char *site_of(const struct dl_phdr_info *object, const struct patch *patch)
{
	return (unsigned char *)(object->dlpi_addr + patch->address);
}

/* The file may have changed since it was loaded, so nothing is taken on trust. */
static bool can_patch(const struct dl_phdr_info *object, const struct patch *patches, size_t count)
{
	for (const struct patch *patch = patches; patch < patches + count; patch++) {
		const unsigned char *site = site_of(object, patch);
		uintptr_t semaphore = object->dlpi_addr + patch->semaphore_address;

		if (!is_mapped_as(object, (uintptr_t)site, PATCH_BYTES, PF_R | PF_X) ||
		    !site_is_unpatched(site) ||
		    (patch->semaphore_address &&
		     !is_mapped_as(object, semaphore, sizeof(uint16_t), PF_W)))
			return false;
	}
	return true;
}

static bool protect_code(const struct dl_phdr_info *object, int extra)
{
	bool has_worked = true;

	for (int i = 0; i < object->dlpi_phnum; i++) {
		const ElfW(Phdr) *segment = &object->dlpi_phdr[i];
		struct range range = segment_range(object, segment);
		int own = PROT_READ | PROT_EXEC | (segment->p_flags & PF_W ? PROT_WRITE : 0);

		if (segment->p_type == PT_LOAD && (segment->p_flags & PF_X))
			has_worked &= mprotect((void *)page_start(range.start),
					       page_end(range.end) - page_start(range.start),
					       own | extra) == 0;
	}
	return has_worked;
}

static bool starts_a_site(const struct patch *patches, size_t index)
{
	return index == 0 || patches[index].address != patches[index - 1].address;
}

static void write_stubs(const struct dl_phdr_info *object, const struct patch *patches,
			size_t count, unsigned char *stubs, struct patched_site *patched)
{
	for (size_t i = 0; i < count; i++) {
		bool has_next = i + 1 < count && !starts_a_site(patches, i + 1);

		patched[i].spec = patches[i].spec;
		patched[i].next = has_next ? &patched[i + 1] : NULL;
		patched[i].handler = runtime_handler_for(&patched[i]);
		stub_write(stubs + i * STUB_BYTES, site_of(object, &patches[i]), &patched[i]);
	}
}

static void redirect_sites(const struct dl_phdr_info *object, const struct patch *patches,
			   size_t count, const unsigned char *stubs, struct patched_site *patched)
{
	for (size_t i = 0; i < count; i++) {
		if (patches[i].semaphore_address) {
			patched[i].semaphore =
				(void *)(object->dlpi_addr + patches[i].semaphore_address);
			__sync_fetch_and_add(patched[i].semaphore, 1);
		}
		if (starts_a_site(patches, i))
			site_redirect(site_of(object, &patches[i]), stubs + i * STUB_BYTES);
	}
}

struct patching patch_object(const struct dl_phdr_info *object, const struct patch *patches,
			     size_t count)
{
	struct range code = {(uintptr_t)site_of(object, &patches[0]),
			     (uintptr_t)site_of(object, &patches[count - 1]) + PATCH_BYTES};
	size_t stub_bytes = page_end(count * STUB_BYTES);
	struct patching patching = {
		.area_bytes = stub_bytes + page_end(count * sizeof(struct patched_site)),
	};

	if (can_patch(object, patches, count))
		patching.area = map_near(code, patching.area_bytes);
	if (patching.area) {
		struct patched_site *patched = (void *)((char *)patching.area + stub_bytes);

		write_stubs(object, patches, count, patching.area, patched);
		if (mprotect(patching.area, stub_bytes, PROT_READ | PROT_EXEC) == 0) {
			/* The code stays executable meanwhile, in case a thread is in it. */
			if (protect_code(object, PROT_WRITE)) {
				redirect_sites(object, patches, count, patching.area, patched);
				patching.first_site = site_of(object, &patches[0]);
			}
			protect_code(object, 0);
		}
	}
	if (!patching.first_site) {
		__sync_fetch_and_add(&runtime.shared->sites_not_patched, (uint32_t)count);
		patching_free(&patching);
	}
	return patching;
}

bool patching_is_in_place(const struct patching *patching, const struct dl_phdr_info *object)
{
	const unsigned char *site = patching->first_site;

	return !site || (is_mapped_as(object, (uintptr_t)site, PATCH_BYTES, PF_R | PF_X) &&
			 site_is_redirected(site, patching->area));
}

void patching_free(struct patching *patching)
{
	if (patching->area)
		munmap(patching->area, patching->area_bytes);
	*patching = (struct patching){0};
}
