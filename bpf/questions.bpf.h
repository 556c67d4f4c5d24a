/* Programs that rust_perf runs to ask the kernel what no system call tells. */
#pragma once

#include "pids.bpf.h"

uint64_t answer;

SEC("raw_tp")
int tell_time(void *unused)
{
	answer = bpf_ktime_get_ns();
	return 0;
}
