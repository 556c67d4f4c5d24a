#include "process/remote/filters.h"

#include <errno.h>
#include <linux/audit.h>
#include <string.h>
#include <sys/ptrace.h>

#include "core/machine.h"
#include "process/proc.h"

static bool holds(const struct filters *filters, const struct sock_filter *steps, size_t count)
{
	VEC_FOR (start, filters->starts)
		if (*start + count <= filters->steps.count &&
		    memcmp(&filters->steps.items[*start], steps, count * sizeof(*steps)) == 0)
			return true;
	return false;
}

bool filters_read(struct filters *filters, pid_t tid)
{
	for (long index = 0;; index++) {
		struct sock_filter *steps = VEC_RESERVE(filters->steps, BPF_MAXINSNS);
		long count = ptrace(PTRACE_SECCOMP_GET_FILTER, tid, index, steps);

		/* EINVAL is for a thread with none, and for a kernel that cannot tell. */
		if (count < 0)
			return errno == ENOENT ||
			       (errno == EINVAL && !proc_status_number(tid, "Seccomp"));
		if (holds(filters, steps, (size_t)count))
			continue;
		*VEC_ADD(filters->starts) = (uint32_t)filters->steps.count;
		filters->steps.count += (size_t)count;
	}
}

bool filters_allow(const struct filters *filters, uint64_t address, long number,
		   const uint64_t arguments[static 6])
{
	struct seccomp_data call = {(int)number, SECCOMP_ARCHITECTURE, address, {0}};

	memcpy(call.args, arguments, sizeof(call.args));
	VEC_FOR (start, filters->starts) {
		uint32_t action = filter_verdict(&filters->steps.items[*start], &call) &
				  SECCOMP_RET_ACTION_FULL;

		if (action != SECCOMP_RET_ALLOW && action != SECCOMP_RET_LOG)
			return false;
	}
	return true;
}

void filters_free(struct filters *filters)
{
	VEC_FREE(filters->starts);
	VEC_FREE(filters->steps);
}
