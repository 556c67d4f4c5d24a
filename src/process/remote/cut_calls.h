/* Makes a system call that a stop has interrupted end as it would have without the stop. */
#pragma once

#include "process/remote/registers.h"

/* All zeros is none. */
struct repeated_call {
	struct system_call call;
	/* Its time-out counts from here. */
	int64_t began_ns;
};

/* These change a stopped thread's registers, also in the kernel. What fails is counted in `remote`.
 */

/* At once after the stop: has the call made again, for as much of its data as is left. */
struct repeated_call mend_call(struct remote *remote, pid_t tid, registers *values,
			       const struct call_memo *memo);
/* Just before the thread goes on: leaves that call only the rest of its time-out. */
void shorten_time_out(struct remote *remote, pid_t tid, registers *values,
		      const struct repeated_call *repeated);
