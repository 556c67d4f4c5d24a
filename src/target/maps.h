/* The files that a process has mapped, from /proc/PID/maps. */
#pragma once

#include <stdint.h>
#include <sys/types.h>

#include "base/memory.h"

struct mapped_file {
	/* START-END, as /proc/PID/map_files has it. */
	char range[40];
	uint64_t start;
	uint64_t end;
	uint64_t file_offset;
	ino_t inode;
	char *path;
};

typedef VEC(struct mapped_file) mapped_file_list;

/* The files that are mapped as code, each once. */
void proc_mapped_files(pid_t pid, mapped_file_list *files);
void mapped_file_list_free(mapped_file_list *files);
/*
 * Where the first writable mapping of a file offset puts it, counted from the start of the file's
 * lowest mapping. False if there is none.
 */
bool proc_first_writable(pid_t pid, ino_t inode, uint64_t file_offset, uint64_t *distance);
/* Opens the very file that is mapped, through the process's own view of the file system. */
int proc_open_mapped(pid_t pid, const struct mapped_file *file);
