/* Reads made-up trees of cgroups, since a machine has only one version of them. */
#include "scratch_tree.h"

#include "process/headroom.h"

static uint64_t headroom_of(const char *memberships)
{
	return headroom_in_cgroups(memberships, "mountinfo").bytes;
}

static void version_2_gives_the_least_of_all_ancestors(void **state)
{
	put("mountinfo", "1 1 0:1 / / rw - ext4 /dev/a rw\n"
			 "2 1 0:2 / the\\040tree rw shared:1 - cgroup2 none rw\n");
	put("the tree/pod/memory.max", "1000\n");
	put("the tree/pod/memory.current", "900\n");
	put("the tree/pod/memory.stat", "anon 1\ninactive_file 20\nactive_file 30\n");
	put("the tree/pod/app/memory.max", "max\n");
	put("the tree/pod/app/memory.current", "500\n");
	assert_int_equal(headroom_of("0::/pod/app\n"), 150);
	put("the tree/pod/app/memory.high", "600\n");
	assert_int_equal(headroom_of("1:cpu:/\n0::/pod/app\n"), 100);
	put("the tree/pod/app/memory.high", "400\n");
	assert_int_equal(headroom_of("0::/pod/app\n"), 0);
	assert_true(headroom_of("0::/\n") > UINT32_MAX);
	assert_true(headroom_of("") > UINT32_MAX);
}

static void version_1_is_read_through_a_mount_of_a_part(void **state)
{
	put("mountinfo", "1 1 0:1 / cpu rw - cgroup none rw,cpu\n"
			 "2 1 0:2 /po wrong rw - cgroup none rw,memory\n"
			 "3 1 0:2 /pod tree rw - cgroup none rw,blkio,memory\n");
	put("tree/memory.limit_in_bytes", "9223372036854771712\n");
	put("tree/memory.usage_in_bytes", "900\n");
	put("tree/app/memory.limit_in_bytes", "1000\n");
	put("tree/app/memory.usage_in_bytes", "700\n");
	put("tree/app/memory.stat", "cache 1\nactive_file 1\ntotal_active_file 50\n");
	assert_int_equal(headroom_of("4:blkio,memory:/pod/app\n0::/\n"), 350);
	put("tree/memory.stat", "cache 1\nhierarchical_memory_limit 1100\n");
	assert_int_equal(headroom_of("4:blkio,memory:/pod/app\n0::/\n"), 200);
}

RUN_TESTS(TEST_IN_SCRATCH(version_2_gives_the_least_of_all_ancestors),
	  TEST_IN_SCRATCH(version_1_is_read_through_a_mount_of_a_part))
