/* The files that a process has mapped, from /proc/PID/maps. */
#pragma once

#include <stdint.h>
#include <sys/types.h>

#include "base/memory.h"

struct file_range {
	uint64_t offset;
	uint64_t size_bytes;
};

typedef VEC(struct file_range) file_range_list;

/* One line of /proc/PID/maps. */
struct mapping {
	uint64_t start;
	uint64_t end;
	uint64_t file_offset;
	ino_t inode;
	bool is_writable;
	bool is_code;
	const char *path;
};

/* It owns the paths. */
typedef VEC(struct mapping) mapping_list;

struct mapped_file {
	/* Of one of its mappings: the first of code, if there is any. */
	uint64_t start;
	uint64_t end;
	uint64_t file_offset;
	ino_t inode;
	char *path;
	/* What is mapped as code. */
	file_range_list code;
	/* Code that belongs to no file lies next to it, and may be its own, moved there. */
	bool borders_loose_code;
};

typedef VEC(struct mapped_file) mapped_file_list;

bool file_ranges_hold(const file_range_list *ranges, uint64_t offset);

/* Replaces what the list holds. */
void proc_mappings(pid_t pid, mapping_list *mappings);
void mapping_list_free(mapping_list *mappings);
/* Whether it is the kind of memory that a JIT compiler writes code to. */
bool mapping_is_for_jit(const struct mapping *mapping);
/* NULL if none holds the address. */
const struct mapping *mapping_at(const mapping_list *mappings, uint64_t address);

/* The files that are mapped as code or border on loose code, each once. */
void proc_mapped_files(pid_t pid, mapped_file_list *files);
void mapped_file_list_free(mapped_file_list *files);
/*
 * Where the first writable mapping of a file offset puts it, counted from the start of the file's
 * lowest mapping. False if there is none.
 */
bool proc_first_writable(pid_t pid, ino_t inode, uint64_t file_offset, uint64_t *distance);
/* Opens the very file that is mapped, through the process's own view of the file system.
 * ESRCH means that the mapping is gone. */
int proc_open_mapped(pid_t pid, const struct mapped_file *file);
int proc_open_mapping(pid_t pid, const struct mapping *mapping);
