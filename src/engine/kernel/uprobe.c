#include "engine/kernel/uprobe.h"

#include <bpf/bpf.h>
#include <errno.h>
#include <linux/perf_event.h>
#include <pthread.h>
#include <signal.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/files.h"

enum {
	X86_SYS_UPROBE = 336,
	PERF_REF_CTR_SHIFT = 32,
	MAX_CLOSING_THREADS = 128,
	CLOSING_STACK_BYTES = 128 * 1024,
};

/* BPF_LINK_CREATE's part of `union bpf_attr`, as of Linux 6.6. */
struct multi_link_attr {
	uint32_t program_fd;
	uint32_t target_fd;
	uint32_t attach_type;
	uint32_t flags;
	uint64_t path;
	uint64_t offsets;
	uint64_t ref_ctr_offsets;
	uint64_t cookies;
	uint32_t count;
	uint32_t multi_flags;
	uint32_t pid;
	uint32_t padding;
};

static int create_multi_link(int program_fd, const char *path, pid_t pid,
			     const struct uprobe *probes, size_t count, uint64_t cookie_flags)
{
	uint64_t *columns CLEANUP(free) = allocate(3 * count, sizeof(uint64_t));
	struct multi_link_attr attr = {
		.program_fd = (uint32_t)program_fd,
		.attach_type = ATTACH_TYPE_UPROBE_MULTI,
		.path = (uintptr_t)path,
		.offsets = (uintptr_t)columns,
		.ref_ctr_offsets = (uintptr_t)(columns + count),
		.cookies = (uintptr_t)(columns + 2 * count),
		.count = (uint32_t)count,
		.pid = (uint32_t)pid,
	};

	for (size_t i = 0; i < count; i++) {
		columns[i] = probes[i].file_offset;
		columns[count + i] = probes[i].semaphore_file_offset;
		columns[2 * count + i] = probes[i].cookie | cookie_flags;
	}
	return (int)syscall(SYS_bpf, BPF_LINK_CREATE, &attr, sizeof(attr));
}

static int load_nothing(bool for_multi, uint32_t flags)
{
	static const struct bpf_insn return_zero[] = {
		{.code = BPF_ALU64 | BPF_MOV | BPF_K},
		{.code = BPF_JMP | BPF_EXIT},
	};
	LIBBPF_OPTS(bpf_prog_load_opts, options, .prog_flags = flags,
		    .expected_attach_type = for_multi ? ATTACH_TYPE_UPROBE_MULTI : 0);

	return bpf_prog_load(BPF_PROG_TYPE_KPROBE, NULL, "GPL", return_zero, COUNT_OF(return_zero),
			     &options);
}

int load_empty_program(bool for_multi)
{
	return load_nothing(for_multi, 0);
}

int try_sleepable_uprobe(void)
{
	int fd CLEANUP(close) = load_nothing(false, BPF_F_SLEEPABLE);

	return fd < 0 ? -fd : 0;
}

bool kernel_has_uprobe_multi(void)
{
	static const struct uprobe anywhere;
	int program_fd CLEANUP(close) = load_empty_program(true);

	/*
	 * Neither link can succeed, as "/" is no regular file. A kernel that knows the link type
	 * gets far enough to say so, and one with the thread fix refuses a negative pid before
	 * that.
	 */
	return program_fd >= 0 && create_multi_link(program_fd, "/", 0, &anywhere, 1, 0) < 0 &&
	       errno == EBADF && create_multi_link(program_fd, "/", -1, &anywhere, 1, 0) < 0 &&
	       errno == EINVAL;
}

enum nop_scheme kernel_nop_scheme(void)
{
#ifdef __x86_64__
	/* Each scheme refuses a call from outside its trampoline in its own way. */
	if (syscall(X86_SYS_UPROBE) < 0 && (errno == EPROTO || errno == ENXIO))
		return errno == EPROTO ? NOPS_OF_10_CALL : NOPS_OF_5_CALL;
#endif
	return NOPS_TRAP;
}

static int create_perf_link(const struct uprobe_request *request, const struct uprobe *probe)
{
	struct fd_path path = fd_path(request->file_fd);
	char type[16];

	if (read_small_file("/sys/bus/event_source/devices/uprobe/type", type, sizeof(type)) < 0) {
		errno = EOPNOTSUPP;
		return -1;
	}

	struct perf_event_attr attr = {
		.type = (uint32_t)strtoul(type, NULL, 10),
		.size = sizeof(attr),
		.config = probe->semaphore_file_offset << PERF_REF_CTR_SHIFT,
		.uprobe_path = (uintptr_t)path.text,
		.probe_offset = probe->file_offset,
	};
	/* An event for every process must name one CPU, but its program runs on all of them. */
	int event_fd CLEANUP(close) =
		(int)syscall(SYS_perf_event_open, &attr, request->pid ? request->pid : -1,
			     request->pid ? -1 : 0, -1, PERF_FLAG_FD_CLOEXEC);
	LIBBPF_OPTS(bpf_link_create_opts, options,
		    .perf_event.bpf_cookie = probe->cookie | request->cookie_flags);

	if (event_fd < 0 || request->program_fd < 0)
		return TAKE_FD(event_fd);
	return bpf_link_create(request->program_fd, event_fd,
			       (enum bpf_attach_type)ATTACH_TYPE_PERF_EVENT, &options);
}

static void close_links(link_list *links, size_t keep)
{
	/* Last first: starts go before their ends do. */
	while (links->count > keep)
		close_at_scope_end(&links->items[--links->count]);
}

int uprobe_attach(const struct uprobe_request *request, link_list *links)
{
	size_t before = links->count;

	for (size_t done = 0; done < request->count;
	     done += request->uses_multi ? request->count : 1) {
		int link = request->uses_multi
				   ? create_multi_link(request->program_fd,
						       fd_path(request->file_fd).text, request->pid,
						       request->probes, request->count,
						       request->cookie_flags)
				   : create_perf_link(request, &request->probes[done]);

		if (link < 0) {
			close_links(links, before);
			return -1;
		}
		*VEC_ADD(*links) = link;
	}
	return 0;
}

struct closing {
	pthread_t thread;
	int link;
};

static void *close_link(void *closing)
{
	close(((struct closing *)closing)->link);
	return NULL;
}

static void join_finished(struct link_closer *closer, size_t leave_at_most)
{
	while (closer->running.count > 0) {
		struct closing *oldest = closer->running.items[0];

		if (closer->running.count > leave_at_most)
			pthread_join(oldest->thread, NULL);
		else if (pthread_tryjoin_np(oldest->thread, NULL) != 0)
			return;
		VEC_REMOVE(closer->running, 0);
		free(oldest);
	}
}

void link_closer_close(struct link_closer *closer, link_list *links)
{
	pthread_attr_t attr;
	sigset_t all;
	sigset_t before;

	/* Signals must wake the main thread. */
	sigfillset(&all);
	pthread_sigmask(SIG_BLOCK, &all, &before);
	pthread_attr_init(&attr);
	pthread_attr_setstacksize(&attr, CLOSING_STACK_BYTES);
	while (links->count > 0) {
		struct closing *closing CLEANUP(free) = NEW(struct closing);

		closing->link = links->items[--links->count];
		join_finished(closer, MAX_CLOSING_THREADS);
		if (pthread_create(&closing->thread, &attr, close_link, closing) == 0)
			*VEC_ADD(closer->running) = TAKE(closing);
		else
			close_link(closing);
	}
	pthread_attr_destroy(&attr);
	pthread_sigmask(SIG_SETMASK, &before, NULL);
	VEC_FREE(*links);
}

void link_closer_wait(struct link_closer *closer)
{
	join_finished(closer, 0);
	VEC_FREE(closer->running);
}
