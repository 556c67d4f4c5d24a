#include "base/lines.h"

#include <errno.h>
#include <fcntl.h>
#include <stdint.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>
#include <unistr.h>

#include "base/files.h"

enum { MB = 1024 * 1024, WINDOW_BYTES = 4 * MAX_LINE_MB * MB };

struct bytes {
	char *data;
	size_t size;
};

static int fail_too_large(const char *path, const char *part, int limit_mb, struct error *err)
{
	return fail_with(err, "check that it is the right file, or split it",
			 "cannot read %s: %s is over the limit of %d MB", path, part, limit_mb);
}

/* Follows the length of the line that the newest bytes end in. */
static size_t open_line_length(size_t length_before, const char *bytes, size_t size)
{
	for (size_t back = 0; back < size; back++)
		if (bytes[size - 1 - back] == '\n' || bytes[size - 1 - back] == '\r')
			return back;
	return length_before + size;
}

static int read_all(int fd, const char *path, struct bytes *bytes, struct error *err)
{
	const size_t step = MB / 16;
	size_t capacity = 0;
	size_t line_length = 0;
	struct stat status;

	if (fstat(fd, &status) == 0 && status.st_size / MB >= MAX_TEXT_FILE_MB)
		return fail_too_large(path, "it", MAX_TEXT_FILE_MB, err);
	for (;;) {
		if (bytes->size + step + 1 > capacity) {
			capacity += capacity / 2 + step + 1;
			bytes->data = checked(realloc(bytes->data, capacity));
		}

		ssize_t size = read(fd, bytes->data + bytes->size, step);

		if (size == 0)
			return 0;
		if (size < 0)
			return fail_with(err, "name a file that can be read", "cannot read %s: %s",
					 path, strerror(errno));
		line_length =
			open_line_length(line_length, bytes->data + bytes->size, (size_t)size);
		bytes->size += (size_t)size;
		if (line_length > (size_t)MAX_LINE_MB * MB)
			return fail_too_large(path, "a line", MAX_LINE_MB, err);
		if (bytes->size / MB >= MAX_TEXT_FILE_MB)
			return fail_too_large(path, "it", MAX_TEXT_FILE_MB, err);
	}
}

/* As Windows tools write it. */
static bool is_utf16(const struct bytes *bytes)
{
	return bytes->size >= 2 &&
	       (memcmp(bytes->data, "\xff\xfe", 2) == 0 ||
		memcmp(bytes->data, "\xfe\xff", 2) == 0 || (bytes->data[0] && !bytes->data[1]));
}

/* Keeps what comes before a broken character, as with any cut-off file. iconv would need modules.
 */
static void convert_from_utf16(struct bytes *bytes)
{
	uint16_t *units CLEANUP(free) = (uint16_t *)bytes->data;
	size_t count = bytes->size / sizeof(*units);
	bool is_swapped = *units == 0xfffe;

	for (size_t i = 0; is_swapped && i < count; i++)
		units[i] = __builtin_bswap16(units[i]);

	const uint16_t *first = units + (*units == 0xfeff);
	const uint16_t *end = u16_check(units, count) ?: units + count;

	bytes->size = 3 * count;
	bytes->data = checked(u16_to_u8(first, (size_t)(end - first), allocate(bytes->size + 1, 1),
					&bytes->size));
}

/* Takes `fd`, which is -1 if the file did not open. */
static int read_lines(struct lines *lines, int opened, const char *path, struct error *err)
{
	int fd CLEANUP(close) = opened;
	struct bytes bytes = {0};

	*lines = (struct lines){0};
	if (fd < 0)
		return fail_with(err, "check the path and its permissions", "cannot open %s: %s",
				 path, strerror(errno));
	if (read_all(fd, path, &bytes, err) != 0) {
		free(bytes.data);
		return -1;
	}
	if (is_utf16(&bytes))
		convert_from_utf16(&bytes);
	/* A crash leaves zeros where the last block was to go, and DOS ends a file with Ctrl-Z. */
	while (bytes.size > 0 &&
	       (!bytes.data[bytes.size - 1] || bytes.data[bytes.size - 1] == 0x1a))
		bytes.size--;
	bytes.data[bytes.size] = '\0';
	lines->text = lines->next = bytes.data;
	lines->end = bytes.data + bytes.size;
	return 0;
}

int lines_read(struct lines *lines, const char *path, struct error *err)
{
	if (strcmp(path, "-") == 0)
		return read_lines(lines, dup(STDIN_FILENO), path, err);

	/* O_NONBLOCK: a FIFO that nobody writes reads as empty, and is not waited for. */
	int fd = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK | O_NOCTTY);

	if (fd >= 0)
		fcntl(fd, F_SETFL, 0);
	return read_lines(lines, fd, path, err);
}

int lines_read_regular(struct lines *lines, const char *path, struct error *err)
{
	return read_lines(lines, open_regular(path), path, err);
}

int lines_stream_if_json(struct lines *lines, const char *path, struct error *err)
{
	int fd CLEANUP(close) = open_regular(path);
	char start[2] = "";

	if (lseek(fd, 0, SEEK_END) < WINDOW_BYTES || pread(fd, start, sizeof(start), 0) < 0 ||
	    memcmp(start, "{\"", sizeof(start)) != 0)
		return lines_read(lines, path, err);
	*lines = (struct lines){.text = allocate(WINDOW_BYTES + 1, 1),
				.rest = checked(fdopen(TAKE_FD(fd), "r"))};
	lines->next = lines->end = lines->text;
	rewind(lines->rest);
	return 0;
}

/* Keeps at least a line's worth ahead. */
static void slide_window(struct lines *lines)
{
	size_t left = (size_t)(lines->end - lines->next);

	if (!lines->rest || left > (size_t)MAX_LINE_MB * MB + 1 || feof(lines->rest))
		return;
	lines->next = memmove(lines->text, lines->next, left);
	lines->end =
		lines->text + left + fread(lines->text + left, 1, WINDOW_BYTES - left, lines->rest);
	*lines->end = '\0';
}

/* Drops a terminal's colour codes, and turns the no-break spaces of pasted text into plain ones. */
static void tidy(char *line)
{
	char *to = line;

	for (const char *at = line; *at;) {
		size_t digits = at[0] == '\033' && at[1] == '[' ? strspn(at + 2, "0123456789;") : 0;

		if (at[0] == '\033' && at[1] == '[' && at[2 + digits] == 'm') {
			at += 3 + digits;
		} else if (at[0] == '\xc2' && at[1] == '\xa0') {
			*to++ = ' ';
			at += 2;
		} else {
			*to++ = *at++;
		}
	}
	*to = '\0';
}

char *lines_next(struct lines *lines)
{
	slide_window(lines);

	char *line = lines->next;
	char *at = line;

	if (line == lines->end)
		return lines->current = NULL;
	for (; at < lines->end && *at != '\n' && *at != '\r'; at++)
		if (!*at)
			*at = ' ';
	if (lines->rest && at - line > (ptrdiff_t)MAX_LINE_MB * MB) {
		lines->met_long_line = true;
		return lines->current = NULL;
	}
	lines->number++;
	lines->is_unended = at == lines->end;
	lines->next = lines->is_unended ? at : at + 1 + (at[0] == '\r' && at[1] == '\n');
	*at = '\0';
	/* On any line, since files get joined. */
	while (strncmp(line, "\xef\xbb\xbf", 3) == 0)
		line += 3;
	tidy(line);
	return lines->current = line;
}

int lines_check_end(const struct lines *lines, const char *path, struct error *err)
{
	return lines->met_long_line ? fail_too_large(path, "a line", MAX_LINE_MB, err) : 0;
}

void lines_free(struct lines *lines)
{
	free(lines->text);
	if (lines->rest)
		fclose(lines->rest);
}
