#include "agent/injected/unwinding.h"

#include "agent/runtime/text.h"

/* Every instance has a copy of the same file, so ours tells where things lie in each. */
extern const Elf64_Ehdr own_header __asm__("__ehdr_start") __attribute__((visibility("hidden")));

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

static const struct unwind_rules *rules_in_ring(struct directory *directory, uintptr_t address,
						struct stub_state state)
{
	struct rule_ring *ring = (struct rule_ring *)(directory + 1);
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

static const struct detour *thunk_at(const struct directory *directory, uintptr_t address)
{
	for (const struct detour *detour = directory->detours;
	     detour < directory->detours + DETOUR_KINDS; detour++)
		if (detour->is_thunk_written && address - detour->thunk < THUNK_BYTES)
			return detour;
	return NULL;
}

static bool find_state(const struct directory *directory, uintptr_t address,
		       struct stub_state *state)
{
	const struct detour *detour = thunk_at(directory, address);
	const struct area_entry *area = area_at(directory, address);

	if (detour) {
		*state = (struct stub_state){.address = detour->destination};
		if (address - detour->thunk > THUNK_TRAMPOLINE_OFFSET)
			state->address += detour->displaced_bytes;
	} else if (area) {
		*state = state_in_area(area, address);
	}
	return detour || area;
}

static const Elf64_Phdr *segments_of(uintptr_t image)
{
	return (const void *)(image + own_header.e_phoff);
}

static const Elf64_Phdr *own_segment(uint32_t type, uint32_t flag)
{
	const Elf64_Phdr *segment = segments_of((uintptr_t)&own_header);

	while (segment->p_type != type || !(segment->p_flags & flag))
		segment++;
	return segment;
}

/* The runtime whose code holds the address, or 0. */
static uintptr_t image_at(const struct directory *directory, uintptr_t address)
{
	const Elf64_Phdr *code = own_segment(PT_LOAD, PF_X);

	for (size_t instance = 0; instance < MAX_INSTANCES; instance++) {
		uintptr_t image = LOAD_ONCE(directory->instances[instance].image);

		if (image && !directory->instances[instance].is_preloaded &&
		    address - image - code->p_vaddr < code->p_memsz)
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
	else if (find_state(directory, address, &state))
		rules = rules_in_ring(directory, address, state);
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
 * start; libgcc has it first. Returns such an address if it is one of ours, or 0.
 */
static uintptr_t sought_address(const struct directory *directory, const uintptr_t *data)
{
	enum { NEARBY_BYTES = 4096, LEADING_WORDS = 3 };

	if ((uintptr_t)data - (uintptr_t)__builtin_frame_address(0) > NEARBY_BYTES ||
	    (uintptr_t)data % sizeof(*data) != 0)
		return 0;
	if (area_at(directory, *data) || thunk_at(directory, *data))
		return *data;
	for (size_t i = 0; i < LEADING_WORDS; i++)
		if (image_at(directory, data[i]))
			return data[i];
	return 0;
}

struct iteration {
	phdr_callback *callback;
	void *data;
	bool is_by_libgcc;
	bool is_by_libunwind;
};

static bool object_holds(const struct dl_phdr_info *object, uintptr_t address)
{
	for (const Elf64_Phdr *segment = object->dlpi_phdr;
	     segment < object->dlpi_phdr + object->dlpi_phnum; segment++)
		if (segment->p_type == PT_LOAD &&
		    address - object->dlpi_addr - segment->p_vaddr < segment->p_memsz)
			return true;
	return false;
}

static int pass_object_on(struct dl_phdr_info *object, size_t size, void *context)
{
	struct iteration *iteration = context;

	if (object->dlpi_name && object_holds(object, (uintptr_t)iteration->callback)) {
		iteration->is_by_libgcc |= text_contains(object->dlpi_name, LIBGCC_NAME);
		iteration->is_by_libunwind |= text_contains(object->dlpi_name, LIBUNWIND_NAME);
	}
	return iteration->callback(object, size, iteration->data);
}

static int show_object(const struct iteration *iteration, uintptr_t bias,
		       const Elf64_Phdr *segments, uint16_t segment_count)
{
	struct dl_phdr_info object = {.dlpi_addr = bias,
				      .dlpi_name = "rust_perf",
				      .dlpi_phdr = segments,
				      .dlpi_phnum = segment_count};

	/* Without the counts of loads libgcc leaves its cache alone, for which we hold no lock. */
	return iteration->callback(&object, offsetof(struct dl_phdr_info, dlpi_adds),
				   iteration->data);
}

static int show_stub(const struct iteration *iteration, struct directory *directory,
		     uintptr_t address)
{
	struct stub_state state;

	if (!find_state(directory, address, &state))
		return 0;

	const Elf64_Phdr segments[] = {
		{.p_type = PT_LOAD, .p_vaddr = address, .p_memsz = 1},
		{.p_type = PT_GNU_EH_FRAME,
		 .p_vaddr = (uintptr_t)rules_in_ring(directory, address, state),
		 .p_memsz = sizeof(struct unwind_rules)},
	};

	return show_object(iteration, 0, segments, sizeof(segments) / sizeof(*segments));
}

/* The word that matched may be stale, so the callback too must be an unwinder's. */
__attribute__((noinline)) static int iterate_and_show(phdr_callback *callback, void *data,
						      struct directory *directory,
						      iterate_phdr_function *real,
						      uintptr_t address)
{
	const uint64_t *known = directory->unwinder_callbacks;
	struct iteration iteration = {callback, data, (uintptr_t)callback == known[UNWINDER_LIBGCC],
				      (uintptr_t)callback == known[UNWINDER_LIBUNWIND] ||
					      (uintptr_t)callback ==
						      known[UNWINDER_LLVM_LIBUNWIND]};
	int result = real(pass_object_on, &iteration);
	uintptr_t image = image_at(directory, address);

	if (result != 0)
		return result;
	if (image && (iteration.is_by_libgcc || iteration.is_by_libunwind))
		return show_object(&iteration, image, segments_of(image), own_header.e_phnum);
	/* libunwind would keep a stub's rules, and follow them after its area has been used anew.
	 */
	return iteration.is_by_libgcc ? show_stub(&iteration, directory, address) : 0;
}

int detoured_iterate_phdr(phdr_callback *callback, void *data, struct directory *directory,
			  iterate_phdr_function *real)
{
	uintptr_t address = sought_address(directory, data);

	/* The second must be a tail call: glibc picks the namespace by its return address. */
	return address ? iterate_and_show(callback, data, directory, real, address)
		       : real(callback, data);
}
