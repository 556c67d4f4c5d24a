/* Asks the kernel, through the programs of bpf/questions.bpf.h, what no system call tells. */
#pragma once

#include "engine/kernel/programs.h"

/* CLOCK_MONOTONIC here, less that of the BPF programs, which know no time namespace. */
int64_t ask_clock_offset_ns(const struct programs *programs);

/* The `find` of a struct inode_finder, whose context is the programs. */
uint64_t ask_real_inode(void *programs, pid_t tid, uint64_t address);
/* Whether the tracepoints of mmap_lock cost the machine next to nothing. */
bool ask_if_memory_locks_are_cheap(const struct programs *programs);
