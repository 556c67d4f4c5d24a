/* Buffered output for views that print millions of lines, where printf would take most of the time.
 */
#pragma once

#include <stdint.h>
#include <stdio.h>
#include <string.h>

struct printer {
	FILE *out;
	size_t used;
	char buffer[64 * 1024];
};

static inline void printer_flush(struct printer *printer)
{
	fwrite(printer->buffer, 1, printer->used, printer->out);
	printer->used = 0;
}

/* The place for the next `size` bytes, which must fit the buffer. */
static inline char *printer_take(struct printer *printer, size_t size)
{
	if (printer->used + size > sizeof(printer->buffer))
		printer_flush(printer);
	printer->used += size;
	return printer->buffer + printer->used - size;
}

static inline void print_bytes(struct printer *printer, const char *bytes, size_t size)
{
	if (size <= sizeof(printer->buffer)) {
		memcpy(printer_take(printer, size), bytes, size);
	} else {
		printer_flush(printer);
		fwrite(bytes, 1, size, printer->out);
	}
}

static inline void print_text(struct printer *printer, const char *text)
{
	print_bytes(printer, text, strlen(text));
}

/* Pads on the left to `width`, which is at most 20. */
static inline void print_number(struct printer *printer, uint64_t number, size_t width,
				char padding)
{
	char digits[20];
	size_t at = sizeof(digits);

	do
		digits[--at] = (char)('0' + number % 10);
	while ((number /= 10) > 0);
	while (sizeof(digits) - at < width)
		digits[--at] = padding;
	print_bytes(printer, digits + at, sizeof(digits) - at);
}

/* 12345 becomes 12.345. `width` is that of the whole part. */
static inline void print_thousandths(struct printer *printer, uint64_t number, size_t width)
{
	print_number(printer, number / 1000, width, ' ');

	char *at = printer_take(printer, 4);

	at[0] = '.';
	at[1] = (char)('0' + number % 1000 / 100);
	at[2] = (char)('0' + number % 100 / 10);
	at[3] = (char)('0' + number % 10);
}
