#include "run/build_files.h"

#include <errno.h>
#include <ftw.h>
#include <string.h>

#include "base/files.h"

int write_build_file(const char *path, const char *mode, const string_list *lines,
		     struct error *err)
{
	FILE *file CLEANUP(fclose) = fopen(path, mode);

	for (size_t i = 0; file && i < lines->count; i++)
		fprintf(file, "%s\n", lines->items[i]);
	if (file && fflush(file) == 0 && !ferror(file))
		return 0;
	return fail_with(err, "check the room and the rights in the target directory",
			 "cannot write %s: %s", path, strerror(errno));
}

static int remove_entry(const char *path, const struct stat *status, int kind, struct FTW *place)
{
	return remove(path);
}

void remove_build_folder(const char *path)
{
	enum { MOST_OPEN_FOLDERS = 8 };

	nftw(path, remove_entry, MOST_OPEN_FOLDERS, FTW_DEPTH | FTW_PHYS);
}
