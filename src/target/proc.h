/* What /proc says about processes. Any of them may be gone by the time of the next call. */
#pragma once

#include <stdint.h>
#include <sys/types.h>

#include "base/memory.h"

typedef VEC(pid_t) pid_list;

struct proc_status {
	char comm[16];
	pid_t parent;
	int64_t age_ns;
};

struct proc_path {
	char text[64];
};

struct proc_path proc_path(pid_t pid, const char *name);

void proc_list(pid_list *pids);
bool proc_read_status(pid_t pid, struct proc_status *status);
/* The process that a process or thread id belongs to, or 0. */
pid_t proc_of_thread(pid_t tid);
/* False once its last thread has ended, even while it is a zombie. */
bool proc_is_alive(pid_t pid);

/* New strings, or NULL with errno set. The path has no " (deleted)". */
char *proc_executable_path(pid_t pid);
char *proc_argument(pid_t pid, unsigned index);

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

/* For open_regular_in_root. */
int proc_open_root(pid_t pid);

/* False from the moment that an ending process has let go of its mappings. */
bool proc_has_memory(pid_t pid);

/* Each becomes a new string, or NULL. A thread that is running has no wait channel. */
void proc_describe_thread(pid_t pid, pid_t tid, char **name, char **state, char **wait_channel);
