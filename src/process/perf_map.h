/* The names that a JIT compiler gives its code, in lines of "START SIZE NAME" in /tmp/perf-PID.map.
 */
#pragma once

#include <sys/types.h>

#include "base/name_table.h"

struct perf_map;

/* Notes where the file will be and who may own it, so call it while the process lives. */
struct perf_map *perf_map_new(pid_t pid);
void perf_map_free(struct perf_map *map);
DEFINE_CLEANUP(struct perf_map, perf_map_free)

/* Reads what was written since the last time. The file need not be there yet. */
void perf_map_refresh(struct perf_map *map);
/* Takes in one line, and passes over one that is malformed. */
void perf_map_add_line(struct perf_map *map, const char *line, size_t length);

/* By the last line that covers the address, or NULL. It lasts until the next refresh. */
const char *perf_map_name(const struct perf_map *map, uint64_t address);
const struct name_table *perf_map_names(const struct perf_map *map);
