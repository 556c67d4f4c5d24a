/* Tests that run in an empty directory, and make files there. */
#pragma once

#include "unit.h"

#include <ftw.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/files.h"

static inline void put(const char *path, const char *text)
{
	char *directory CLEANUP(free) = copy_string(path);

	for (char *slash = directory; (slash = strchr(slash, '/')); *slash++ = '/') {
		*slash = '\0';
		mkdir(directory, 0700);
	}

	FILE *file CLEANUP(fclose) = checked(fopen(path, "w"));

	fputs(text, file);
}

static inline int enter_scratch(void **state)
{
	*state = copy_string("/tmp/rust_perf-cgroups.XXXXXX");
	return chdir(checked(mkdtemp(*state)));
}

static inline int remove_one(const char *path, const struct stat *status, int kind,
			     struct FTW *place)
{
	return remove(path);
}

static inline int remove_scratch(void **state)
{
	char *path CLEANUP(free) = *state;

	return chdir("/") || nftw(path, remove_one, 8, FTW_DEPTH | FTW_PHYS);
}

#define TEST_IN_SCRATCH(test) cmocka_unit_test_setup_teardown(test, enter_scratch, remove_scratch)
