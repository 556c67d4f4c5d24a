/* The search for our stubs in a process, which may have written anything in its directory. */
#include "process/injected_code.h"

#include <sys/mman.h>
#include <unistd.h>

#include "core/directory.h"
#include "unit.h"

enum { AREA_BYTES = 4096, STUB_BYTES = 64 };

static struct directory *map_directory(void)
{
	int fd CLEANUP(close) = memfd_create("rust_perf-0123abcd", MFD_CLOEXEC);

	assert_int_equal(ftruncate(fd, sizeof(struct directory)), 0);
	return mmap(NULL, sizeof(struct directory), PROT_READ | PROT_WRITE, MAP_PRIVATE, fd, 0);
}

static struct area_entry map_area(uint64_t code_start, uint32_t row_count, int protection)
{
	char *area =
		mmap(NULL, AREA_BYTES, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

	*(struct patch_file *)(area + STUB_BYTES) =
		(struct patch_file){.code_start = code_start, .row_count = row_count};
	assert_int_equal(mprotect(area, AREA_BYTES, protection), 0);
	return (struct area_entry){(uintptr_t)area, .state = AREA_PATCHED, .stub_bytes = STUB_BYTES,
				   .tables = (uintptr_t)area + STUB_BYTES};
}

static void only_areas_in_anonymous_code_with_a_sound_table_are_found(void **state)
{
	enum { CODE = PROT_READ | PROT_EXEC };
	struct injected_code code CLEANUP_IN_PLACE(injected_code_free) = {0};
	mapping_list mappings CLEANUP_IN_PLACE(mapping_list_free) = {0};
	struct directory *directory = map_directory();
	struct area_entry *areas = directory->areas;

	areas[0] = map_area(0x1000, 3, CODE);
	areas[1] = map_area(0x2000, 0, CODE);
	areas[2] = map_area(0x3000, UINT32_MAX / sizeof(struct stub_row) + 2, CODE);
	areas[3] = map_area(0x4000, 1, PROT_READ);
	areas[4] = map_area(0x5000, 1, CODE);
	areas[4].stub_bytes = UINT32_MAX;
	areas[MAX_AREAS - 1] = map_area(0x6000, 1, CODE);
	directory->area_ends[BY_RUNTIME] = UINT32_MAX;
	directory->instances[0].image = (uintptr_t)map_area;
	proc_mappings(getpid(), &mappings);
	injected_code_read(&code, getpid(), &mappings);
	assert_int_equal(code.runtimes.count, 0);
	assert_int_equal(code.stubs.count, 2);
	assert_int_equal(code.stubs.items[0].map.rows.count, 3);
	assert_int_equal(code.stubs.items[1].map.code_start, 0x6000);
}

RUN_TESTS(TEST(only_areas_in_anonymous_code_with_a_sound_table_are_found))
