#include "base/lines.h"

#include <errno.h>
#include <fcntl.h>
#include <stdint.h>
#include <string.h>
#include <sys/param.h>
#include <sys/stat.h>
#include <unistd.h>
#include <unistr.h>

#include "base/files.h"
#include "base/text.h"

enum { MB = 1024 * 1024, MAX_LINE_BYTES = MAX_LINE_MB * MB, STEP_BYTES = MB / 16 };

static int fail_too_large(const char *path, const char *part, int limit_mb, struct error *err)
{
	return fail_with(err, "check that it is the right file, or split it",
			 "cannot read %s: %s is over the limit of %d MB", path, part, limit_mb);
}

static bool has_line_end(const char *start, const char *end)
{
	return start < end && (memchr(start, '\n', (size_t)(end - start)) ||
			       memchr(start, '\r', (size_t)(end - start)));
}

/* Drops the lines that were given out, and appends the next bytes. At the end it closes the file.
 */
static void read_more(struct lines *lines)
{
	size_t size = (size_t)(lines->end - lines->next);

	if (lines->next != lines->text)
		memmove(lines->text, lines->next, size);
	lines->next = lines->text =
		vec_reserve(lines->text, size + STEP_BYTES + 1, &lines->capacity, 1);
	size += fread(lines->text + size, 1, STEP_BYTES, lines->file);
	lines->end = lines->text + size;
	*lines->end = '\0';
	lines->read_errno = ferror(lines->file) ? errno : 0;
	lines->met_long_line =
		size > MAX_LINE_BYTES && !has_line_end(lines->end - MAX_LINE_BYTES - 1, lines->end);
	if (feof(lines->file) || lines->read_errno || lines->met_long_line)
		fclose(TAKE(lines->file));
}

/* Keeps what comes before a broken character, as with any cut-off file. */
static void convert_from_utf16(struct lines *lines)
{
	uint16_t *units CLEANUP(free) = (uint16_t *)lines->text;
	size_t count = (size_t)(lines->end - lines->text) / sizeof(*units);
	size_t size = 3 * count;
	bool is_swapped = *units == 0xfffe;

	for (size_t i = 0; is_swapped && i < count; i++)
		units[i] = __builtin_bswap16(units[i]);

	const uint16_t *end = u16_check(units, count) ?: units + count;

	lines->next = lines->text = checked(
		u16_to_u8(units + 1, (size_t)(end - units - 1), allocate(size + 1, 1), &size));
	lines->end = lines->text + size;
}

static int read_rest(struct lines *lines, const char *path, struct error *err)
{
	struct stat status = {0};

	if (lines->file)
		fstat(fileno(lines->file), &status);
	for (; lines->file; read_more(lines))
		if (MAX(status.st_size, lines->end - lines->text) / MB >= MAX_TEXT_FILE_MB)
			return fail_too_large(path, "it", MAX_TEXT_FILE_MB, err);
	if (text_after(lines->text, "\xff\xfe") || text_after(lines->text, "\xfe\xff"))
		convert_from_utf16(lines);
	return lines_check_end(lines, path, err);
}

/* Takes `fd`, which is -1 if the file did not open. A failure leaves no lines. */
static int read_file(struct lines *lines, int fd, const char *path, bool streams_json,
		     struct error *err)
{
	*lines = (struct lines){.file = fd < 0 ? NULL : fdopen(fd, "r")};
	if (!lines->file)
		return fail_with(err, "check the path and its permissions", "cannot open %s: %s",
				 path, strerror(errno));
	read_more(lines);
	if ((streams_json && text_after(lines->text, "{\"")) || read_rest(lines, path, err) == 0)
		return 0;
	lines_free(lines);
	return -1;
}

static int open_input(const char *path)
{
	if (strcmp(path, "-") == 0)
		return dup(STDIN_FILENO);

	/* O_NONBLOCK: a FIFO that nobody writes reads as empty, and is not waited for. */
	int fd = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK | O_NOCTTY);

	if (fd >= 0)
		fcntl(fd, F_SETFL, 0);
	return fd;
}

int lines_read(struct lines *lines, const char *path, struct error *err)
{
	return read_file(lines, open_input(path), path, false, err);
}

int lines_read_regular(struct lines *lines, const char *path, struct error *err)
{
	return read_file(lines, open_regular(path), path, false, err);
}

int lines_stream_if_json(struct lines *lines, const char *path, struct error *err)
{
	return read_file(lines, open_input(path), path, true, err);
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
	/* The last byte does not count, as it may be half of a CRLF. */
	while (lines->file && !has_line_end(lines->next, lines->end - 1))
		read_more(lines);

	char *line = lines->next;
	char *at = line;

	if (line == lines->end || lines->met_long_line)
		return lines->current = NULL;
	for (; at < lines->end && *at != '\n' && *at != '\r'; at++)
		if (!*at)
			*at = ' ';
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
	if (lines->read_errno)
		return fail_with(err, "name a file that can be read", "cannot read %s: %s", path,
				 strerror(lines->read_errno));
	return lines->met_long_line ? fail_too_large(path, "a line", MAX_LINE_MB, err) : 0;
}

void lines_free(struct lines *lines)
{
	free(lines->text);
	if (lines->file)
		fclose(lines->file);
	*lines = (struct lines){0};
}
