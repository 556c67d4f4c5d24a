#include "engine/questions.h"

#include <bpf/bpf.h>

#include "base/clock.h"
#include "spans.skel.h"

enum { CLOCK_READINGS = 8 };

/* Measured: /proc/self/timens_offsets is that of our children, which need not be our own. */
int64_t ask_clock_offset_ns(const struct programs *programs)
{
	int program_fd = bpf_program__fd(programs->skeleton->progs.tell_time);
	int64_t narrowest_ns = NEVER;
	int64_t offset_ns = 0;

	for (int i = 0; i < CLOCK_READINGS; i++) {
		LIBBPF_OPTS(bpf_test_run_opts, run);
		int64_t before_ns = monotonic_ns();
		int result = bpf_prog_test_run_opts(program_fd, &run);
		int64_t width_ns = monotonic_ns() - before_ns;

		if (result == 0 && width_ns < narrowest_ns) {
			narrowest_ns = width_ns;
			offset_ns =
				before_ns + width_ns / 2 - (int64_t)programs->skeleton->bss->answer;
		}
	}
	return llabs(offset_ns) > narrowest_ns ? offset_ns : 0;
}
