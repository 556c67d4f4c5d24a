/* Finds the `tracing` spans of a file that has our layer, whether or not they have run. */
#pragma once

#include "elf/binary.h"

#define TRACING_PROVIDER "tracing"

enum level { NO_LEVEL, LEVEL_ERROR, LEVEL_WARN, LEVEL_INFO, LEVEL_DEBUG, LEVEL_TRACE };

/* Sorted by name and module, with no repeats. */
typedef VEC(struct tracing_span {
	char *name;
	char *module;
	/* Its file has a layer that sees only what the program's log enables. */
	bool may_be_left_out;
	/* With that: as the compiler encodes it, and whether the module has the name at others too.
	 */
	uint8_t level;
	bool has_several_levels;
	/* The most verbose one, if its file has a layer that reports levels. */
	enum level highest_level;
}) tracing_spans;

bool is_of_layer(const struct site *site);
bool has_layer(const struct binary *binary);
/* Whether it has reports. One without them has a thread, which takes a while to notice a tracer. */
bool has_reporting_layer(const struct binary *binary);
bool has_level_reports(const struct binary *binary);
/* The layer's probe for a level from LEVEL_WARN up. */
const char *level_probe_name(enum level level);

/* Adds to `spans`. */
void find_tracing_spans(const struct binary *binary, tracing_spans *spans);
void tracing_spans_free(tracing_spans *spans);

/* As the layer computes it. */
uint64_t tracing_name_hash(const char *name);
