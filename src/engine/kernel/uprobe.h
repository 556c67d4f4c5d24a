/* Links a BPF program to places in a file, with one uprobe_multi link or a perf event for each. */
#pragma once

#include <stdint.h>
#include <sys/types.h>

#include "base/memory.h"

/* BPF_PERF_EVENT and BPF_TRACE_UPROBE_MULTI, which older headers lack. */
enum { ATTACH_TYPE_PERF_EVENT = 41, ATTACH_TYPE_UPROBE_MULTI = 48 };

struct uprobe {
	uint64_t file_offset;
	/* The kernel keeps the semaphore: it counts tracers, and undoes ours when we die. */
	uint64_t semaphore_file_offset;
	uint64_t cookie;
	uint32_t span;
};

struct uprobe_request {
	/* With perf events it may be -1, to set the breakpoints and run nothing. */
	int program_fd;
	/* The program was loaded for ATTACH_TYPE_UPROBE_MULTI. */
	bool uses_multi;
	int file_fd;
	/* 0 for every process. A perf event may name any thread, and works while that one lives. */
	pid_t pid;
	uint64_t cookie_flags;
	const struct uprobe *probes;
	size_t count;
};

typedef VEC(int) link_list;

/* A uprobe program that does nothing, for trying the kernel out. Negative on failure. */
int load_empty_program(bool for_multi);
/* The newest thing that the programs need, from Linux 6.0. Returns 0 or an errno. */
int try_sleepable_uprobe(void);

/* True only if it also covers all threads of a process, which its first releases did not. */
bool kernel_has_uprobe_multi(void);

/* Which probed no-ops this kernel turns into a system call, which is cheaper than a trap. */
enum nop_scheme {
	NOPS_TRAP,
	/* The call overwrites the red zone, where a function may have live data. */
	NOPS_OF_5_CALL,
	NOPS_OF_10_CALL,
};
enum nop_scheme kernel_nop_scheme(void);

/* Attaches in the order given, and appends the links. On failure sets errno and leaves none. */
int uprobe_attach(const struct uprobe_request *request, link_list *links);

/* Closing a link blocks for tens of milliseconds, so threads do it. All zeros is a valid one. */
struct link_closer {
	VEC(struct closing *) running;
};

/* Empties `links`. */
void link_closer_close(struct link_closer *closer, link_list *links);
/* Returns once every link is closed and no probe of theirs can still be running. */
void link_closer_wait(struct link_closer *closer);
