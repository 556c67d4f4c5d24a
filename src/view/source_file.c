#include "view/source_file.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <strings.h>
#include <sys/param.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/files.h"
#include "base/text.h"
#include "elf/code_origin.h"

enum { TAB_COLUMNS = 4, MOST_PRINTED_BYTES = 1000 };

static bool is_named_like_source(int fd)
{
	static const char *const endings[] = {
		"rs",  "c",   "h",   "cc",  "cpp", "cxx", "c++", "cppm", "hh",	 "hpp", "hxx",
		"h++", "inc", "inl", "ipp", "tcc", "tpp", "def", "s",	 "asm",	 "y",	"yy",
		"l",   "ll",  "rl",  "re",  "cu",  "cuh", "m",	 "mm",	 "go",	 "zig", "d",
		"f",   "f90", "pyx", "nim", "adb", "ads", "ml",	 "hs",	 "swift"};
	char path[PATH_MAX] = "";

	if (readlink(fd_path(fd).text, path, sizeof(path) - 1) < 0)
		return false;

	const char *dot = strrchr(path_basename(path), '.');

	for (size_t i = 0; dot && i < COUNT_OF(endings); i++)
		if (strcasecmp(dot + 1, endings[i]) == 0)
			return true;
	/* Such as C++'s <vector>. */
	return !dot && strstr(path, "/include/");
}

int64_t modified_ns_of(const struct stat *status)
{
	time_t seconds = MIN(MAX(status->st_mtim.tv_sec, 0), NEVER / NS_PER_SECOND - 1);

	return seconds * NS_PER_SECOND + status->st_mtim.tv_nsec;
}

/* Returns why it cannot be read, or NULL. `fd` is -1 if it did not open. */
static const char *read_lines(struct source_file *file, int fd)
{
	struct error ignored;
	struct stat status;

	if (fd < 0 || fstat(fd, &status) != 0)
		return why_not_regular(errno);
	if (!is_named_like_source(fd))
		return "it is not named like a source file, or is a link to one that is not";
	if (status.st_size >> 20 >= MAX_SOURCE_MB)
		return "it is too large for a source file";
	if (lines_read_regular(&file->lines, fd_path(fd).text, &ignored) != 0)
		return "it is no text";
	for (const char *line; (line = lines_next(&file->lines));)
		*VEC_PUSH(file->starts) = (uint32_t)(line - file->lines.text);
	file->modified_ns = modified_ns_of(&status);
	return NULL;
}

void source_file_read(struct source_file *file, const char *path,
		      const struct invoking_user *reader)
{
	begin_file_access_as(reader);

	int fd CLEANUP(close) = open_regular(path);
	int cause = errno;

	end_file_access_as(reader);
	errno = cause;
	file->obstacle = read_lines(file, fd);
	file->path = file->obstacle ? NULL : copy_string(path);
}

/* Every crate has a src/lib.rs, so the end of a package's file must have the package's folder. */
static const char *shortest_end(const char *path)
{
	const char *end = path_basename(path);

	if (!source_is_foreign(path) && !package_folder_length(path))
		return end;
	for (const char *at = strstr(path, "/src/"); at; at = strstr(at + 1, "/src/"))
		end = at;
	while (end > path && end[-1] != '/')
		end--;
	return end;
}

/* Neither a link nor ".." leads out of the directory. */
static int open_below(const char *directory, const char *path)
{
	struct invoking_user user = invoking_user(false);

	begin_file_access_as(&user);

	int directory_fd CLEANUP(close) = open(directory, O_PATH | O_DIRECTORY | O_CLOEXEC);
	int fd = open_regular_in_root(directory_fd, path);

	end_file_access_as(&user);
	return fd;
}

bool source_file_find(struct source_file *file, const char *path, const string_list *directories)
{
	const char *last = shortest_end(path);

	for (const char *end = path; end <= last; end = strchrnul(end, '/') + 1) {
		VEC_FOR (directory, *directories) {
			int fd CLEANUP(close) = *end == '/' ? -1 : open_below(*directory, end);

			if (fd < 0)
				continue;
			file->obstacle = read_lines(file, fd);
			file->path =
				file->obstacle ? NULL : format_string("%s/%s", *directory, end);
			return true;
		}
	}
	return false;
}

void source_file_free(struct source_file *file)
{
	free(TAKE(file->path));
	lines_free(&file->lines);
	VEC_FREE(file->starts);
}

const char *source_file_line(const struct source_file *file, uint64_t number)
{
	return number - 1 < file->starts.count ? file->lines.text + file->starts.items[number - 1]
					       : NULL;
}

char *source_line_printable(const char *line)
{
	char spaced[MOST_PRINTED_BYTES + TAB_COLUMNS + 1];
	size_t length = 0;

	for (; *line && length < MOST_PRINTED_BYTES; line++)
		do
			spaced[length++] = (char)(*line == '\t' ? ' ' : *line);
		while (*line == '\t' && length % TAB_COLUMNS);
	length = *line ? text_whole_length(spaced, length) : length;
	while (length > 0 && spaced[length - 1] == ' ')
		length--;
	spaced[length] = '\0';
	return text_printable(spaced);
}
