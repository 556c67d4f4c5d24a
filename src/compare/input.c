#include "compare/input.h"

#include <elf.h>
#include <errno.h>
#include <string.h>
#include <unistd.h>

#include "base/files.h"

enum input_kind input_kind_of(const char *path)
{
	int fd CLEANUP(close) = open_regular(path);
	char start[SELFMAG + 1] = "";

	if (read(fd, start, SELFMAG) > 0 && (strcmp(start, ELFMAG) == 0 || text_after(start, "#!")))
		return INPUT_EXECUTABLE;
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
