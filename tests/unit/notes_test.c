/* Reads this program's own notes, whole and damaged. */
#include "unit.h"

#include <probe.h>
#include <sys/mman.h>
#include <sys/sendfile.h>
#include <unistd.h>

#include "base/files.h"
#include "engine/kernel/file_probes.h"
#include "notes.h"

static int copy_of_self(void)
{
	int self CLEANUP(close) = open_regular("/proc/self/exe");
	int copy = memfd_create("copy", 0);

	PROBE_LABEL(unit, labelled, "text", 1.5, copy);
	assert_true(sendfile(copy, self, NULL, 1 << 30) > 0);
	return copy;
}

static int read_sites(int fd, struct site_list *list)
{
	struct error err;
	struct elf_file *file CLEANUP(elf_file_free) = elf_file_open(dup(fd), "copy", &err);
	int result = file ? notes_read(file, "copy", list, &err) : -1;

	assert_true(result == 0 || (err.cause[0] && err.remedy[0]));
	return result;
}

static GElf_Shdr header_of_section(int fd, const char *name)
{
	struct error err;
	struct elf_file *file CLEANUP(elf_file_free) = elf_file_open(dup(fd), "copy", &err);
	GElf_Shdr header;

	assert_non_null(elf_next_section_named(file, NULL, name, &header));
	return header;
}

static struct site first_site(int fd)
{
	struct site_list list CLEANUP_IN_PLACE(site_list_free) = {0};

	assert_int_equal(read_sites(fd, &list), 0);
	return list.sites.count ? list.sites.items[0] : (struct site){0};
}

static void the_side_note_tells_of_floats_and_labels(void **state)
{
	int fd CLEANUP(close) = copy_of_self();
	struct site site = first_site(fd);

	assert_int_equal(site.float_arguments, 1);
	assert_string_equal(site.hidden, "s");
	assert_true(site.patch_distance > 0 && site.semaphore_address > 0);
}

/* Adds to the addresses of the site, the base and the semaphore in every note. */
static void shift_notes(int fd, const uint64_t *changes)
{
	GElf_Shdr notes = header_of_section(fd, ".note.stapsdt");
	GElf_Nhdr note;
	uint64_t addresses[3];

	for (off_t at = (off_t)notes.sh_offset; at < (off_t)(notes.sh_offset + notes.sh_size);
	     at += 20 + (note.n_descsz + 3) / 4 * 4) {
		assert_true(pread(fd, &note, sizeof(note), at) > 0);
		assert_true(pread(fd, addresses, sizeof(addresses), at + 20) > 0);
		for (int i = 0; i < 3; i++)
			addresses[i] += changes[i];
		assert_true(pwrite(fd, addresses, sizeof(addresses), at + 20) > 0);
	}
}

static void a_moved_file_and_a_zero_base_both_give_the_right_addresses(void **state)
{
	for (int is_moved = 0; is_moved < 2; is_moved++) {
		int fd CLEANUP(close) = copy_of_self();
		struct site before = first_site(fd);
		uint64_t zero_base[] = {0, -header_of_section(fd, ".stapsdt.base").sh_addr, 0};

		shift_notes(fd, is_moved ? (uint64_t[]){4096, 4096, 4096} : zero_base);
		assert_int_equal(first_site(fd).file_offset, before.file_offset);
		assert_int_equal(first_site(fd).semaphore_file_offset,
				 before.semaphore_file_offset);
	}
}

static void a_note_that_points_into_an_instruction_is_no_site(void **state)
{
	int fd CLEANUP(close) = copy_of_self();

	shift_notes(fd, (uint64_t[]){2, 0, 0});
	assert_int_equal(first_site(fd).address, 0);
}

static void any_damage_gives_sites_or_an_error(void **state)
{
	int fd CLEANUP(close) = copy_of_self();
	off_t size = lseek(fd, 0, SEEK_END);
	GElf_Shdr notes = header_of_section(fd, ".note.stapsdt");
	GElf_Shdr side_notes = header_of_section(fd, ".note.rust_perf");
	const uint64_t regions[][2] = {{0, 900},
				       {(uint64_t)size - 2500, 2500},
				       {notes.sh_offset, notes.sh_size},
				       {side_notes.sh_offset, side_notes.sh_size}};
	uint64_t seed = 7;
	int refused = 0;

	for (int i = 0; i < 4000; i++) {
		const uint64_t *region = regions[i % COUNT_OF(regions)];
		off_t at = (off_t)(region[0] + random_below(&seed, region[1] - 1));
		struct site_list list CLEANUP_IN_PLACE(site_list_free) = {0};
		uint16_t noise = (uint16_t)random_next(&seed);
		uint16_t original;

		assert_true(pread(fd, &original, 2, at) == 2 && pwrite(fd, &noise, 2, at) == 2);
		refused += read_sites(fd, &list) != 0;
		assert_true(pwrite(fd, &original, 2, at) == 2);
	}
	assert_in_range(refused, 100, 3900);
}

static void a_5_byte_site_is_left_alone_where_a_probe_would_overwrite_the_red_zone(void **state)
{
	assert_non_null(uprobe_obstacle(&(struct site){.nop_bytes = 5}, NOPS_OF_5_CALL));
	assert_non_null(uprobe_obstacle(&(struct site){.nop_bytes = 10}, NOPS_TRAP));
	assert_null(uprobe_obstacle(&(struct site){.nop_bytes = 10}, NOPS_OF_10_CALL));
	assert_null(uprobe_obstacle(&(struct site){.nop_bytes = 1}, NOPS_OF_5_CALL));
	assert_null(uprobe_obstacle(&(struct site){.nop_bytes = 5}, NOPS_TRAP));
}

RUN_TESTS(TEST(a_5_byte_site_is_left_alone_where_a_probe_would_overwrite_the_red_zone),
	  TEST(the_side_note_tells_of_floats_and_labels),
	  TEST(a_moved_file_and_a_zero_base_both_give_the_right_addresses),
	  TEST(a_note_that_points_into_an_instruction_is_no_site),
	  TEST(any_damage_gives_sites_or_an_error))
