#include "engine/kernel/questions.h"

#include <bpf/bpf.h>
#include <unistd.h>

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

bool ask_if_memory_locks_are_cheap(const struct programs *programs)
{
	int program_fd = bpf_program__fd(programs->skeleton->progs.tell_if_memory_locks_are_cheap);
	LIBBPF_OPTS(bpf_test_run_opts, run);

	return bpf_prog_test_run_opts(program_fd, &run) == 0 && run.retval;
}

uint64_t ask_real_inode(void *programs, pid_t tid, uint64_t address)
{
	struct spans_bpf *skeleton = ((struct programs *)programs)->skeleton;
	/* The `task` of `union bpf_iter_link_info`, which headers before Linux 6.1 lack. */
	struct {
		uint32_t tid, pid, pid_fd;
	} whose = {.tid = (uint32_t)tid};
	LIBBPF_OPTS(bpf_link_create_opts, options, .iter_info = (void *)&whose,
		    .iter_info_len = sizeof(whose));
	int link CLEANUP(close) = bpf_link_create(bpf_program__fd(skeleton->progs.tell_inode), 0,
						  BPF_TRACE_ITER, &options);
	int walk CLEANUP(close) = link < 0 ? -1 : bpf_iter_create(link);
	char nothing;

	skeleton->bss->asked_address = address;
	skeleton->bss->answer = 0;
	return read(walk, &nothing, 1) == 0 ? skeleton->bss->answer : 0;
}
