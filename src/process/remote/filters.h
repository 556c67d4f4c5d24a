/* Reads and runs the seccomp filters of a thread that ptrace has stopped. That takes root. */
#pragma once

#include <sys/types.h>

#include "base/memory.h"
#include "core/seccomp_filter.h"

/* All zeros is none. */
struct filters {
	VEC(uint32_t) starts;
	VEC(struct sock_filter) steps;
};

/* Adds those that it does not hold yet. False if they cannot be read. */
bool filters_read(struct filters *filters, pid_t tid);
/* Whether all would let that call, made from that address, go ahead. */
bool filters_allow(const struct filters *filters, uint64_t address, long number,
		   const uint64_t arguments[static 6]);
void filters_free(struct filters *filters);
