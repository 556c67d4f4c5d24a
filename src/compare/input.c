#include "compare/input.h"

#include <dirent.h>
#include <elf.h>
#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/files.h"

/* Any directory that is none of uftrace's. */
static bool is_directory_of_runs(const char *path)
{
	int fd CLEANUP(close) = open(path, O_PATH | O_DIRECTORY | O_CLOEXEC);

	return fd >= 0 && faccessat(fd, "info", F_OK, 0) != 0 &&
	       faccessat(fd, "task.txt", F_OK, 0) != 0;
}

enum input_kind input_kind_of(const char *path)
{
	int fd CLEANUP(close) = open_regular(path);
	char start[SELFMAG + 1] = "";

	if (read(fd, start, SELFMAG) > 0 && (strcmp(start, ELFMAG) == 0 || text_after(start, "#!")))
		return INPUT_EXECUTABLE;
	if (is_directory_of_runs(path))
		return INPUT_LATENCY;
	if (is_trace(path))
		return INPUT_RECORDING;
	return is_profile(path) ? INPUT_PROFILE : INPUT_LATENCY;
}

const char *input_kind_text(enum input_kind kind)
{
	static const char *const texts[] = {"saved latency output or other text", "a recording",
					    "valgrind's output", "an executable"};

	return texts[kind];
}

int inputs_check_alike(const char *first, const char *second, struct error *err)
{
	const char *paths[] = {first, second};

	for (size_t i = 0; i < COUNT_OF(paths); i++)
		if (strcmp(paths[i], "-") != 0 && access(paths[i], R_OK) != 0)
			return fail_with(err, "check the path and its permissions",
					 "cannot open %s: %s", paths[i], strerror(errno));
	if (input_kind_of(first) == input_kind_of(second))
		return 0;
	return fail_with(err, "name files of one kind",
			 "the files are of different kinds: %s is %s, and %s is %s", first,
			 input_kind_text(input_kind_of(first)), second,
			 input_kind_text(input_kind_of(second)));
}

int list_saved_files(const char *path, string_list *paths, struct error *err)
{
	struct dirent **entries CLEANUP(free) = NULL;
	int count = strcmp(path, "-") == 0 ? -1 : scandir(path, &entries, NULL, versionsort);

	if (count < 0)
		*VEC_ADD(*paths) = copy_string(path);
	for (int i = 0; i < count; i++) {
		char *file CLEANUP(free) = format_string(
			"%s%s%s", path, text_ends_with(path, "/") ? "" : "/", entries[i]->d_name);
		struct stat status;

		if (*entries[i]->d_name != '.' && stat(file, &status) == 0 &&
		    S_ISREG(status.st_mode))
			*VEC_ADD(*paths) = TAKE(file);
		free(entries[i]);
	}
	return paths->count
		       ? 0
		       : fail_with(
				 err,
				 "save each run in it, with --format json -o DIRECTORY/NUMBER.json",
				 "cannot compare: the directory %s has no files", path);
}
