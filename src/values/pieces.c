#include "values/pieces.h"

#include <sys/param.h>

struct piece piece_in_memory(struct steps address, uint64_t size_bytes)
{
	return (struct piece){PIECE_IN_MEMORY, size_bytes, address};
}

struct piece piece_of_number(struct steps number, uint64_t size_bytes)
{
	return (struct piece){PIECE_IS_NUMBER, size_bytes, number};
}

struct location location_of(struct piece piece)
{
	return (struct location){{piece}, .count = 1};
}

struct piece piece_part(const struct piece *piece, uint64_t offset, uint64_t size_bytes)
{
	uint64_t known_bytes = piece->kind == PIECE_IS_NUMBER
				       ? MIN(piece->size_bytes, sizeof(uint64_t))
				       : piece->size_bytes;
	struct piece part = *piece;

	if (offset > known_bytes || size_bytes > known_bytes - offset)
		return (struct piece){.size_bytes = size_bytes};
	part.size_bytes = size_bytes;
	if (part.kind == PIECE_IN_MEMORY)
		steps_offset(&part.steps, (int64_t)offset);
	else if (offset > 0)
		steps_bits(&part.steps, 8 * (unsigned)offset, 8 * (unsigned)size_bytes, false);
	return part;
}

struct piece location_part(const struct location *location, uint64_t offset, uint64_t size_bytes)
{
	offset += location->offset;
	for (size_t i = 0; i < location->count; offset -= location->pieces[i++].size_bytes)
		if (offset < location->pieces[i].size_bytes)
			return piece_part(&location->pieces[i], offset, size_bytes);
	return (struct piece){.size_bytes = size_bytes};
}

bool piece_read(const struct piece *piece, bool is_signed, struct steps *steps)
{
	if (piece->kind == PIECE_IS_MISSING || piece->size_bytes - 1 >= sizeof(uint64_t))
		return false;
	*steps = piece->steps;
	if (piece->kind == PIECE_IN_MEMORY)
		steps_load(steps, piece->size_bytes, is_signed);
	else
		steps_bits(steps, 0, 8 * (unsigned)piece->size_bytes, is_signed);
	return true;
}
