/*
 * A dynamic program for `rust_perf doctor` to launch, since rust_perf itself may be static. It has
 * none of libc's start-up code, and so runs with any version of glibc.
 */
#include <unistd.h>

#include "core/doctor_workload.h"

void workload_main(void);

#ifdef __x86_64__
__attribute__((force_align_arg_pointer))
#endif
void workload_main(void)
{
	run_workload();
	_exit(0);
}
