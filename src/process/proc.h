/* What /proc says about processes. Any of them may be gone by the time of the next call. */
#pragma once

#include <stdint.h>
#include <sys/stat.h>

#include "base/memory.h"

typedef VEC(pid_t) pid_list;
typedef pid_list descriptor_list;

bool pid_list_has(const pid_list *pids, pid_t pid);

struct pids_text {
	char text[80];
};

/* "12, 13 and 14", or "12, 13, 14 and 9 more". */
struct pids_text pid_list_text(const pid_list *pids);

struct proc_status {
	char comm[16];
	/* R, S, D and so on, and where it last ran. */
	char state;
	int processor;
	pid_t parent;
	int64_t age_ns;
	/* The page faults of the children that it has waited for. Each child has some. */
	uint64_t reaped_faults;
	/* It has a handler for SIGCHLD, or has set that to be ignored. */
	bool minds_children;
	/* Such as io_uring's. */
	bool is_kernels_worker;
	bool is_exiting;
	/* Of the executable. */
	uint64_t code_start;
	uint64_t code_end;
};

struct proc_path {
	char text[64];
};

struct proc_path proc_path(pid_t pid, const char *name);
/* The same for what a main thread takes with it when it leaves, such as "exe" and "maps". */
struct proc_path proc_live_path(pid_t pid, const char *name);

/* Also true of a main thread that stays as a zombie. */
bool proc_thread_has_left(pid_t tid);
/* The oldest thread that is neither the main one nor `except`, or 0. */
pid_t proc_other_thread(pid_t pid, pid_t except);
/* The main thread, unless that has left and another is there. */
pid_t proc_live_thread(pid_t pid);

void proc_list(pid_list *pids);
void proc_list_threads(pid_t pid, pid_list *tids);
void proc_list_descriptors(pid_t pid, descriptor_list *fds);
/* The last number on a line of its "status", or 0. */
long proc_status_number(pid_t pid, const char *field);
/* The id that a process or thread has in its own PID namespace. */
pid_t proc_own_id(pid_t tid);
/* The reverse, among the threads of a process. 0 if it has none of that id. */
pid_t proc_find_thread(pid_t pid, pid_t own_id);
bool proc_thread_has_children(pid_t tid);
void proc_list_children(pid_t pid, pid_list *children);
/* Of all its threads, or 0. */
int64_t proc_cpu_ns(pid_t pid);
bool proc_catches_signal(pid_t pid, int number);
/* Whether it has a handler for any signal but a bad access and libc's own two. */
bool proc_handles_signals(pid_t pid);
/* `link` is such as "ns/mnt". */
bool proc_shares_namespace(pid_t pid, const char *link);
bool proc_read_status(pid_t pid, struct proc_status *status);
/* The same at less cost, as it does not add up the times of all threads. */
bool proc_read_thread_status(pid_t tid, struct proc_status *status);
/* An AT_ entry that the kernel gave it, or 0. */
uint64_t proc_auxiliary_value(pid_t pid, uint64_t type);
/* The process that a process or thread id belongs to, or 0. */
pid_t proc_of_thread(pid_t tid);
/* A descriptor that becomes readable when the process ends, or -1. */
int proc_open_pidfd(pid_t pid);
/* False once its last thread has ended, even while it is a zombie. */
bool proc_is_alive(pid_t pid);
/* Also while it is on its way out. Anybody may ask. */
bool proc_has_ended(pid_t pid);

/*
 * Whether it is our user's, and yet closed to us, as after it has run a setuid or setcap file.
 */
bool proc_is_protected(pid_t pid);
/* For messages. */
#define PROTECTED_FILE \
	"a file that is setuid or setgid, has capabilities (setcap) or may not be read"

/* New strings, or NULL with errno set. The path has no " (deleted)". */
char *proc_executable_path(pid_t pid);
char *proc_read_link(pid_t pid, const char *name);
char *proc_argument(pid_t pid, unsigned index);
bool proc_runs_file(pid_t pid, const struct stat *file);

/* Its soft RLIMIT_AS in bytes, or UINT64_MAX. */
uint64_t proc_address_space_limit(pid_t pid);

struct proc_restraints {
	/* Who has it under ptrace, or 0. */
	pid_t debugger;
	int seccomp_mode;
	unsigned filter_count;
};

struct proc_restraints proc_read_restraints(pid_t tid);
/* 0 without Yama. */
int proc_yama_scope(void);
/* Its seccomp filters. */
unsigned proc_count_filters(pid_t pid);

/* For open_regular_in_root. */
int proc_open_root(pid_t pid);

/* False unless it has read all. It takes the right to ptrace the thread. */
bool proc_read_memory(pid_t tid, uint64_t address, void *to, size_t size);
/* False from the moment that an ending process has let go of its mappings. */
bool proc_has_memory(pid_t pid);

/* Each becomes a new string, or NULL. A thread that is running has no wait channel. */
void proc_describe_thread(pid_t pid, pid_t tid, char **name, char **state, char **wait_channel);

/* For reading /proc's files: the text after so many fields, and a new string of a path. */
const char *skip_fields(const char *at, int count);
char *without_deleted_mark(const char *path);
