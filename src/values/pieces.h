/* Where the bytes of a value are at a hook. A compiler may spread them over several places. */
#pragma once

#include "values/steps.h"

enum { MAX_PIECES = 8 };

struct piece {
	enum { PIECE_IS_MISSING, PIECE_IN_MEMORY, PIECE_IS_NUMBER } kind;
	uint64_t size_bytes;
	/* They give its address, or itself. */
	struct steps steps;
};

/* All zeros is one that the compiler has dropped. */
struct location {
	/* In the order of the value's bytes. */
	struct piece pieces[MAX_PIECES];
	size_t count;
	/* Where among them the value begins, if it is a field. */
	uint64_t offset;
};

struct piece piece_in_memory(struct steps address, uint64_t size_bytes);
struct piece piece_of_number(struct steps number, uint64_t size_bytes);
struct location location_of(struct piece piece);
/* Some of its bytes. They are missing unless they lie in it. */
struct piece piece_part(const struct piece *piece, uint64_t offset, uint64_t size_bytes);
struct piece location_part(const struct location *location, uint64_t offset, uint64_t size_bytes);
/* False if it is missing, or has over 8 bytes. */
bool piece_read(const struct piece *piece, bool is_signed, struct steps *steps);
