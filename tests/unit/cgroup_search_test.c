/* Finds cgroups in made-up trees, of the shapes that systemd and containers give them. */
#include "scratch_tree.h"

#include "base/text.h"
#include "process/cgroup_search.h"

#define USER_UNITS(uid) "v2/user.slice/user-" uid ".slice/user@" uid ".service/app.slice/"

static void mount_all(const char *root_of_v2)
{
	char *here CLEANUP(free) = getcwd(NULL, 0);
	char *text CLEANUP(free) =
		format_string("1 1 0:1 / %s/cpu rw - cgroup none rw,cpu,cpuacct\n"
			      "2 1 0:2 / %s/systemd rw - cgroup none rw,name=systemd\n"
			      "3 1 0:3 %s %s/v2 rw shared:1 - cgroup2 none rw\n",
			      here, here, root_of_v2, here);

	put("mountinfo", text);
}

static void make_cgroup(const char *directory, const char *pids)
{
	char *procs CLEANUP(free) = format_string("%s/cgroup.procs", directory);
	char *events CLEANUP(free) = format_string("%s/cgroup.events", directory);

	put(procs, pids);
	put(events, "");
}

/* `expected` is the end of the directory, or a part of the error. */
static void expect_search(const char *name, bool is_waiting, const char *expected)
{
	cgroup_mount_list mounts CLEANUP_IN_PLACE(cgroup_mount_list_free) = {0};
	struct cgroup_search search = {name, &mounts, 1000, is_waiting};
	struct found_cgroup found;
	struct error err;

	cgroup_mounts_read("mountinfo", &mounts);

	bool is_found = cgroup_search_run(&search, &found, &err) == 0;

	if (is_found ? !text_ends_with(found.directory, expected) : !strstr(err.cause, expected))
		assert_string_equal(is_found ? found.directory : err.cause, expected);
	free(found.directory);
}

static void expect(const char *name, const char *expected)
{
	expect_search(name, false, expected);
}

static void a_unit_is_found_by_each_form_of_its_name(void **state)
{
	mount_all("/");
	make_cgroup("v2/system.slice/php8.2-fpm.service", "1\n");
	make_cgroup("v2/system.slice/_cpu.service", "2\n");
	make_cgroup("v2/system.slice/system-my\\x2dapp.slice/my-app@1.service", "3\n");
	make_cgroup("v2/system.slice/system-my\\x2dapp.slice", "");
	make_cgroup("v2/system.slice/docker-1f.scope", "4\n");
	make_cgroup("v2/system.slice", "");
	expect("php8.2-fpm", "/php8.2-fpm.service");
	expect("php8.2-fpm.service", "/php8.2-fpm.service");
	expect("cpu", "/_cpu.service");
	expect("my-app@1", "/my-app@1.service");
	expect("my-app@.service", "/system-my\\x2dapp.slice");
	expect("docker-1f", "/docker-1f.scope");
	expect("system.slice", "v2/system.slice");
	expect("php", "no such unit");
}

static void no_user_can_pose_as_the_systems_unit(void **state)
{
	mount_all("/");
	make_cgroup(USER_UNITS("1001") "web.service", "1\n");
	expect("web", USER_UNITS("1001") "web.service");
	expect_search("web", true, "no such unit");
	make_cgroup("v2/machine.slice/box.scope/system.slice/web.service", "2\n");
	expect("web", "more than one unit is named web");
	make_cgroup(USER_UNITS("1000") "web.service", "3\n");
	expect_search("web", true, USER_UNITS("1000") "web.service");
	make_cgroup("v2/system.slice/web.service", "");
	expect("web", "v2/system.slice/web.service");
}

static void a_path_is_looked_for_in_each_hierarchy(void **state)
{
	mount_all("/");
	make_cgroup("cpu/a/b", "1\n");
	make_cgroup("v2/a/b", "");
	expect("/a/b", "cpu/a/b");
	make_cgroup("systemd/a/b", "1\n");
	expect("/sys/fs/cgroup/a/b", "systemd/a/b");
	make_cgroup("v2/a/b/c", "1\n");
	expect("a/b", "v2/a/b");
	expect("4:cpu,cpuacct:/a/b", "cpu/a/b");
	expect("./systemd/a/b/", "systemd/a/b");
	expect("/a/../../cpu/a/b", "no such cgroup");
}

static void a_containers_root_is_a_target_and_the_machines_is_not(void **state)
{
	mount_all("/");
	put("v2/cgroup.procs", "1\n");
	put("cpu/cgroup.sane_behavior", "0\n");
	expect("0::/", "is the root cgroup");
	expect("./cpu", "is the root cgroup");
	mount_all("/pod");
	make_cgroup("v2", "1\n");
	expect("0::/pod", "/v2");
}

RUN_TESTS(TEST_IN_SCRATCH(a_unit_is_found_by_each_form_of_its_name),
	  TEST_IN_SCRATCH(no_user_can_pose_as_the_systems_unit),
	  TEST_IN_SCRATCH(a_path_is_looked_for_in_each_hierarchy),
	  TEST_IN_SCRATCH(a_containers_root_is_a_target_and_the_machines_is_not))
