#include "agent/injected/unwinding.h"

#include "agent/runtime/text.h"

/* Every seat has a copy of the same file, so ours tells where things lie in each. */
extern const ElfW(Ehdr) own_header __asm__("__ehdr_start") __attribute__((visibility("hidden")));

enum { RING_RECORDS = 2048 };

/*
 * An unwinder reads the rules after we have returned, and never says when it is done. So a record
 * is kept until at least half a ring of others have been made. One that is asked for again is not
 * made again, so that a few hot stubs do not turn the ring at all.
 */
struct rule_ring {
	uint64_t made_count;
	/* By a hash of the address: the number of its latest record. */
	uint64_t latest[RING_RECORDS];
	struct unwind_rules records[RING_RECORDS];
};

_Static_assert(sizeof(struct rule_ring) <= RULE_RING_BYTES, "the room behind the directory");

static const struct unwind_rules *rules_in_ring(struct rule_ring *ring, uintptr_t address,
						struct stub_state state)
{
	uint64_t *latest = &ring->latest[slot_for_key(address, RING_RECORDS)];
	uint64_t number = __atomic_load_n(latest, __ATOMIC_ACQUIRE);
	struct unwind_rules rules;

	write_unwind_rules(&rules, address, state);
	if (LOAD_ONCE(ring->made_count) - number > RING_RECORDS / 2 ||
	    !bytes_equal(&ring->records[number % RING_RECORDS], &rules, sizeof(rules))) {
		number = __sync_fetch_and_add(&ring->made_count, 1);
		ring->records[number % RING_RECORDS] = rules;
		publish(latest, number);
	}
	return &ring->records[number % RING_RECORDS];
}

/* An area is not freed while a thread is inside, and no other has an address in it to ask about. */
static bool find_in_areas(const struct directory *directory, uintptr_t address,
			  struct stub_state *state)
{
	for (const struct area_entry *area = directory->areas; area < directory->areas + MAX_AREAS;
	     area++) {
		if (!area_may_run(area) || address - area->start >= area->stub_bytes)
			continue;

		const struct stub_table *table = (void *)(area->start + area->stub_table_offset);

		*state = stub_state_at(table->rows, table->row_count, table->code_start,
				       (uint32_t)(address - area->start));
		return table->row_count > 0;
	}
	return false;
}

static bool find_in_thunks(const struct directory *directory, uintptr_t address,
			   struct stub_state *state)
{
	for (size_t kind = 0; kind < DETOUR_KINDS; kind++) {
		const struct detour *detour = &directory->detours[kind];

		if (!detour->is_thunk_written || address - detour->thunk >= THUNK_BYTES)
			continue;
		*state = (struct stub_state){.address = detour->destination};
		if (address - detour->thunk > THUNK_TRAMPOLINE_OFFSET)
			state->address += detour->displaced_bytes;
		return true;
	}
	return false;
}

static const ElfW(Phdr) * segments_of(uintptr_t image)
{
	return (const void *)(image + own_header.e_phoff);
}

static const ElfW(Phdr) * own_segment(uint32_t type, uint32_t flag)
{
	const ElfW(Phdr) *segment = segments_of((uintptr_t)&own_header);

	while (segment->p_type != type || !(segment->p_flags & flag))
		segment++;
	return segment;
}

/* The runtime whose code holds the address, or 0. */
static uintptr_t image_at(const struct directory *directory, uintptr_t address)
{
	const ElfW(Phdr) *code = own_segment(PT_LOAD, PF_X);

	for (size_t seat = 0; seat < MAX_SEATS; seat++) {
		uintptr_t image = LOAD_ONCE(directory->seats[seat].image);

		if (image && address - image - code->p_vaddr < code->p_memsz)
			return image;
	}
	return 0;
}

int detoured_find_object(uintptr_t address, struct found_object *found, struct directory *directory,
			 find_object_function *real)
{
	int result = real(address, found);

	if (result == 0)
		return 0;

	uintptr_t image = image_at(directory, address);
	struct stub_state state = {.address = (uintptr_t)real};
	const void *rules;

	if (image)
		rules = (void *)(image + own_segment(PT_GNU_EH_FRAME, PF_R)->p_vaddr);
	else if (find_in_areas(directory, address, &state) ||
		 find_in_thunks(directory, address, &state))
		rules = rules_in_ring((struct rule_ring *)(directory + 1), address, state);
	else
		return result;
	/* A caller may count on a link map, so it gets that of a real object. */
	if (real(state.address, found) != 0)
		return result;
	*found =
		(struct found_object){0, (void *)address, (void *)(address + 1), found->map, rules};
	return 0;
}

/*
 * Most callers of dl_iterate_phdr are no unwinders, and must not see an object that was never
 * loaded. An unwinder passes a struct from its own frame, with the address that it seeks near the
 * start. Returns the runtime that such an address lies in, or 0.
 */
static uintptr_t sought_image(const struct directory *directory, const void *data)
{
	enum { NEARBY_BYTES = 4096, LEADING_WORDS = 3 };
	uintptr_t image = 0;

	if ((uintptr_t)data - (uintptr_t)__builtin_frame_address(0) > NEARBY_BYTES ||
	    (uintptr_t)data % sizeof(uintptr_t) != 0)
		return 0;
	for (size_t i = 0; !image && i < LEADING_WORDS; i++)
		image = image_at(directory, ((const uintptr_t *)data)[i]);
	return image;
}

struct iteration {
	phdr_callback *callback;
	void *data;
	bool is_by_unwinder;
};

static bool object_holds(const struct dl_phdr_info *object, uintptr_t address)
{
	for (const ElfW(Phdr) *segment = object->dlpi_phdr;
	     segment < object->dlpi_phdr + object->dlpi_phnum; segment++)
		if (segment->p_type == PT_LOAD &&
		    address - object->dlpi_addr - segment->p_vaddr < segment->p_memsz)
			return true;
	return false;
}

static int pass_object_on(struct dl_phdr_info *object, size_t size, void *context)
{
	struct iteration *iteration = context;

	if (object->dlpi_name && object_holds(object, (uintptr_t)iteration->callback))
		iteration->is_by_unwinder |= text_contains(object->dlpi_name, LIBUNWIND_NAME) ||
					     text_contains(object->dlpi_name, LIBGCC_NAME);
	return iteration->callback(object, size, iteration->data);
}

/* The word that matched may be stale, so the callback too must be an unwinder's. */
__attribute__((noinline)) static int iterate_with_image(phdr_callback *callback, void *data,
							const struct directory *directory,
							iterate_phdr_function *real,
							uintptr_t image)
{
	struct iteration iteration = {.callback = callback, .data = data};
	struct dl_phdr_info object = {.dlpi_addr = image,
				      .dlpi_name = "rust_perf",
				      .dlpi_phdr = segments_of(image),
				      .dlpi_phnum = own_header.e_phnum};
	int result = real(pass_object_on, &iteration);

	for (size_t i = 0; i < KNOWN_UNWINDERS; i++)
		iteration.is_by_unwinder |= directory->unwinder_callbacks[i] == (uintptr_t)callback;
	if (result != 0 || !iteration.is_by_unwinder)
		return result;
	/* Without the counts of loads libgcc leaves its cache alone, for which we hold no lock. */
	return callback(&object, offsetof(struct dl_phdr_info, dlpi_adds), data);
}

/* Stubs are left out: libunwind would keep their rules after their area has been used anew. */
int detoured_iterate_phdr(phdr_callback *callback, void *data, const struct directory *directory,
			  iterate_phdr_function *real)
{
	uintptr_t image = sought_image(directory, data);

	/* The second must be a tail call: glibc picks the namespace by its return address. */
	return image ? iterate_with_image(callback, data, directory, real, image)
		     : real(callback, data);
}
