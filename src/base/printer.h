/* Buffered output for views that print millions of lines, where printf would take most of the time.
 */
#pragma once

#include <stdint.h>
#include <stdio.h>
#include <string.h>

enum { MOST_DIGITS = 20 };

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
	static const char pairs[] = "00010203040506070809101112131415161718192021222324"
				    "25262728293031323334353637383940414243444546474849"
				    "50515253545556575859606162636465666768697071727374"
				    "75767778798081828384858687888990919293949596979899";
	/* Twice as long as a number, so that the copy can have a fixed size. */
	char digits[2 * MOST_DIGITS];
	char *end = digits + MOST_DIGITS;
	char *at = end;

	for (; number >= 10; number /= 100)
		memcpy(at -= 2, pairs + 2 * (number % 100), 2);
	if (number > 0 || at == end)
		*--at = (char)('0' + number);
	while ((size_t)(end - at) < width)
		*--at = padding;
	memcpy(printer_take(printer, MOST_DIGITS), at, MOST_DIGITS);
	printer->used -= MOST_DIGITS - (size_t)(end - at);
}

/* 12345 becomes 12.345. `width` is that of the whole part. */
static inline void print_thousandths(struct printer *printer, uint64_t number, size_t width)
{
	print_number(printer, number / 1000, width, ' ');

	uint32_t fraction = (uint32_t)(number % 1000);
	uint32_t tens = fraction / 10;
	char *at = printer_take(printer, 4);

	at[0] = '.';
	at[1] = (char)('0' + tens / 10);
	at[2] = (char)('0' + tens % 10);
	at[3] = (char)('0' + fraction % 10);
}
