#include "agent/runtime/text.h"

size_t text_length(const char *text)
{
	size_t length = 0;

	while (text[length])
		length++;
	return length;
}

const char *text_after(const char *text, const char *prefix)
{
	while (*prefix)
		if (*text++ != *prefix++)
			return NULL;
	return text;
}

bool text_equals(const char *text, const char *other)
{
	const char *rest = text_after(text, other);

	return rest && !*rest;
}

bool text_contains(const char *text, const char *part)
{
	while (*text && !text_after(text, part))
		text++;
	return *text;
}

bool bytes_equal(const void *bytes, const void *other, size_t size)
{
	while (size > 0 && ((const char *)bytes)[size - 1] == ((const char *)other)[size - 1])
		size--;
	return size == 0;
}

/* Volatile, or the compiler could make each loop a call of itself. */
void *put_bytes(void *to, const void *from, size_t size)
{
	for (size_t i = 0; i < size; i++)
		((volatile char *)to)[i] = ((const char *)from)[i];
	return (char *)to + size;
}

/* The compiler calls these by itself. */
void *memcpy(void *to, const void *from, size_t size);
void *memset(void *to, int byte, size_t size);

void *memcpy(void *to, const void *from, size_t size)
{
	put_bytes(to, from, size);
	return to;
}

void *memset(void *to, int byte, size_t size)
{
	for (size_t i = 0; i < size; i++)
		((volatile char *)to)[i] = (char)byte;
	return to;
}
