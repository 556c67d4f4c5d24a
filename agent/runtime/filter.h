/* Runs a seccomp filter, which is classic BPF, as the kernel would. */
#pragma once

#include <linux/filter.h>
#include <linux/seccomp.h>

#include "core/portable.h"

/* The kernel must have accepted the program, so that it ends and its operands are in range. */
uint32_t filter_verdict(const struct sock_filter *program, const struct seccomp_data *call);
