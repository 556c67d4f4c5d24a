#include "base/memory.h"

#include <errno.h>
#include <stdarg.h>
#include <stdint.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

void *checked(void *allocated)
{
	if (allocated)
		return allocated;
	fputs("rust_perf: out of memory\n  raise the memory limit, or ask for less at once\n",
	      stderr);
	_exit(1);
}

void *allocate(size_t count, size_t size)
{
	return checked(calloc(count ? count : 1, size));
}

char *copy_string(const char *text)
{
	return checked(strdup(text));
}

char *copy_bytes(const char *bytes, size_t length)
{
	return memcpy(allocate(length + 1, 1), bytes, length);
}

char *format_string(const char *format, ...)
{
	va_list args;
	char *text;

	va_start(args, format);
	int length = vasprintf(&text, format, args);
	va_end(args);
	return checked(length < 0 ? NULL : text);
}

void free_at_scope_end(void *place)
{
	int saved_errno = errno;

	free(*(void **)place);
	errno = saved_errno;
}

void close_at_scope_end(const int *fd)
{
	int saved_errno = errno;

	if (*fd >= 0)
		close(*fd);
	errno = saved_errno;
}

void *vec_reserve(void *items, size_t count, size_t *capacity, size_t item_size)
{
	if (items && count <= *capacity)
		return items;
	*capacity = count + *capacity + 3;
	return checked(reallocarray(items, *capacity, item_size));
}

void *vec_open(void *items, size_t *count, size_t *capacity, size_t item_size, size_t index)
{
	items = vec_reserve(items, *count + 1, capacity, item_size);

	char *place = (char *)items + index * item_size;

	memmove(place + item_size, place, (*count - index) * item_size);
	memset(place, 0, item_size);
	++*count;
	return items;
}

void vec_close(void *items, size_t *count, size_t item_size, size_t index)
{
	char *place = (char *)items + index * item_size;

	--*count;
	memmove(place, place + item_size, (*count - index) * item_size);
}

static int compare_keys(const void *left, const void *right, void *key_offset)
{
	size_t offset = *(size_t *)key_offset;

	return COMPARE(*(const uint64_t *)(left + offset), *(const uint64_t *)(right + offset));
}

void vec_sort_by(void *items, size_t count, size_t item_size, size_t key_offset)
{
	if (count)
		qsort_r(items, count, item_size, compare_keys, &key_offset);
}

void string_list_free(string_list *list)
{
	VEC_FOR (text, *list)
		free(*text);
	VEC_FREE(*list);
}

void string_list_split(string_list *list, const char *text, char separator)
{
	for (;;) {
		const char *end = strchrnul(text, separator);

		*VEC_ADD(*list) = copy_bytes(text, (size_t)(end - text));
		if (!*end)
			return;
		text = end + 1;
	}
}

int compare_doubles(const void *left, const void *right)
{
	return COMPARE(*(const double *)left, *(const double *)right);
}
