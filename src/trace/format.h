/* The layout of a recording, which docs/recording-format.md describes. */
#pragma once

#include <stddef.h>
#include <stdint.h>

#define RECORDING_MAGIC "RUSTPERF"
#define DEFAULT_RECORDING "rust_perf.data"

enum {
	VERSION_OF_CALLS = 1,
	/* The same layout, whose events are no calls. */
	VERSION_OF_SAMPLES = 2,
	MAX_CHUNK_BYTES = 16 * 1024 * 1024,
	EVENT_KIND_BITS = 3,
	MAX_VARINT_BYTES = 10,
};

struct recording_header {
	char magic[8];
	uint32_t version;
	uint32_t unused;
};

enum chunk_kind {
	CHUNK_NOTE = 1,
	CHUNK_NAMES,
	CHUNK_EVENTS,
	CHUNK_FRAMES,
	CHUNK_STACKS,
	CHUNK_VALUES
};

/* One zstd frame with a checksum of its own follows. */
struct chunk_header {
	uint32_t kind;
	uint32_t thread;
	uint32_t stored_bytes;
	uint32_t plain_bytes;
	/* The time from which the chunk's first difference counts. */
	uint64_t base_ns;
	/* The bytes of codes, which the times follow. */
	uint32_t code_bytes;
	/* CRC-32 of the fields above. */
	uint32_t checksum;
};

static inline unsigned char *put_varint(unsigned char *at, uint64_t value)
{
	for (; value >= 0x80; value >>= 7)
		*at++ = (unsigned char)(value | 0x80);
	*at++ = (unsigned char)value;
	return at;
}

/* Reads at most MAX_VARINT_BYTES. */
static inline uint64_t take_varint(const unsigned char **at)
{
	uint64_t value = *(*at)++;

	if (__builtin_expect(value < 0x80, 1))
		return value;
	value &= 0x7f;
	for (unsigned shift = 7; shift < 64; shift += 7) {
		uint64_t byte = *(*at)++;

		value |= (byte & 0x7f) << shift;
		if (byte < 0x80)
			break;
	}
	return value;
}
