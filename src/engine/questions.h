/* Asks the kernel, through the programs of bpf/questions.bpf.h, what no system call tells. */
#pragma once

#include "engine/programs.h"

/* CLOCK_MONOTONIC here, less that of the BPF programs, which know no time namespace. */
int64_t ask_clock_offset_ns(const struct programs *programs);
