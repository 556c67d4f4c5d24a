// SPDX-License-Identifier: GPL-2.0-only OR MIT OR Apache-2.0
/* Keeps the arguments of one USDT probe, as libbpf's own support reads them. */
#include <asm/ptrace.h>
#include <linux/bpf.h>
#include <stdbool.h>

#include <bpf/bpf_helpers.h>
#include <bpf/usdt.bpf.h>

char LICENSE[] SEC("license") = "Dual MIT/GPL";

/* The number of arguments, then their values. */
long seen[1 + BPF_USDT_MAX_ARG_CNT];

SEC("usdt")
int keep_arguments(struct pt_regs *registers)
{
	seen[0] = bpf_usdt_arg_cnt(registers);
	for (int i = 0; i < BPF_USDT_MAX_ARG_CNT; i++)
		bpf_usdt_arg(registers, i, &seen[1 + i]);
	return 0;
}
