#include "unit.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/files.h"

static bool opens(int root_fd, const char *path)
{
	int fd CLEANUP(close) = open_regular_in_root(root_fd, path);

	return fd >= 0;
}

static void no_path_or_symlink_leads_out_of_a_root(void **state)
{
	static const char *const links[][2] = {
		{"/lib/file", "absolute"}, {"../../../lib/file", "climbing"},
		{"lib", "directory"},	   {"/proc/self/exe", "escape"},
		{"loop", "loop"},
	};
	char root[] = "/tmp/rust_perf-root.XXXXXX";
	int root_fd CLEANUP(close) = open(mkdtemp(root), O_PATH);

	assert_int_equal(mkdirat(root_fd, "lib", 0700), 0);
	close(openat(root_fd, "lib/file", O_CREAT | O_WRONLY, 0600));
	for (size_t i = 0; i < COUNT_OF(links); i++)
		assert_int_equal(symlinkat(links[i][0], root_fd, links[i][1]), 0);

	assert_true(opens(root_fd, "/absolute"));
	assert_true(opens(root_fd, "climbing"));
	assert_true(opens(root_fd, "/../directory/./../lib//file"));
	assert_false(opens(root_fd, "escape"));
	assert_false(opens(root_fd, "../../proc/self/exe"));
	assert_false(opens(root_fd, "loop"));
	assert_false(opens(root_fd, "lib"));

	for (size_t i = 0; i < COUNT_OF(links); i++)
		unlinkat(root_fd, links[i][1], 0);
	unlinkat(root_fd, "lib/file", 0);
	unlinkat(root_fd, "lib", AT_REMOVEDIR);
	assert_int_equal(rmdir(root), 0);
}

RUN_TESTS(TEST(no_path_or_symlink_leads_out_of_a_root))
