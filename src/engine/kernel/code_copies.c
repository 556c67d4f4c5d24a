#include "engine/kernel/code_copies.h"

#include <bpf/bpf.h>
#include <elf.h>
#include <fcntl.h>
#include <signal.h>
#include <string.h>
#include <sys/param.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/files.h"
#include "core/machine.h"
#include "engine/kernel/questions.h"
#include "process/proc.h"
#include "spans.skel.h"

enum { BLOCK_BYTES = 4096, BLOCKS_AT_ONCE = 16, BREAKPOINT_BYTES = IS_ARM64 ? 4 : 1 };

#define STOP_PATIENCE_NS (2 * NS_PER_SECOND)
#define BREAKPOINT (IS_ARM64 ? "\xa0\x00\x20\xd4" : "\xcc")

struct code_copies {
	struct spans_bpf *skeleton;
	struct ring_buffer *requests;
	/* NULL if no copy is watched for. */
	struct bpf_link *link;
};

/*
 * Other code may have come to lie there, so it first sees that the block is the file's. A no-op
 * that the kernel has turned into a call stays one, which does no harm.
 */
static bool clean_block(int memory_fd, uint64_t address, const char *copy, const char *original,
			size_t size)
{
	size_t differences = 0;

	if (memcmp(copy, original, size) == 0)
		return true;
	for (size_t at = 0; at < size; at++)
		differences += copy[at] != original[at];
	if (differences > size / 2)
		return false;
	for (size_t at = 0; at + BREAKPOINT_BYTES <= size; at += BREAKPOINT_BYTES)
		if (memcmp(copy + at, BREAKPOINT, BREAKPOINT_BYTES) == 0 &&
		    memcmp(original + at, BREAKPOINT, BREAKPOINT_BYTES) != 0 &&
		    pwrite(memory_fd, original + at, BREAKPOINT_BYTES, (off_t)(address + at)) < 0)
			break;
	return true;
}

/* False if the memory at the address is no copy of the file. */
static bool clean_copy(const struct code_copy *code, uint64_t address)
{
	static char copy[BLOCKS_AT_ONCE * BLOCK_BYTES];
	static char original[sizeof(copy)];
	int memory_fd CLEANUP(close) =
		open(proc_path((pid_t)code->tid, "mem").text, O_RDWR | O_CLOEXEC);
	long balance = 0;

	/* It may have begun a setuid program since. Asked after the open, this is of that memory.
	 */
	if (proc_auxiliary_value((pid_t)code->tid, AT_SECURE))
		return true;
	for (uint64_t done = 0; memory_fd >= 0 && done < code->range.size_bytes;
	     done += sizeof(copy)) {
		ssize_t size = pread(code->file_fd, original,
				     MIN(sizeof(copy), code->range.size_bytes - done),
				     (off_t)(code->range.file_offset + done));

		if (size <= 0)
			break;
		size = pread(memory_fd, copy, (size_t)size, (off_t)(address + done));
		for (ssize_t at = 0; at < size; at += BLOCK_BYTES)
			balance += clean_block(memory_fd, address + done + (size_t)at, copy + at,
					       original + at, (size_t)MIN(size - at, BLOCK_BYTES))
					   ? 1
					   : -1;
	}
	return balance > 0 || memory_fd < 0;
}

static bool has_stopped_or_ended(pid_t tid)
{
	char status[128];
	const char *name_end =
		read_small_file(proc_path(tid, "stat").text, status, sizeof(status)) > 0
			? strrchr(status, ')')
			: NULL;

	return !name_end || strchr("TtZ", name_end[2]);
}

static int on_request(void *context, void *data, size_t size)
{
	const struct code_copies *copies = context;
	const struct code_copy *code = data;
	uint64_t *state = &copies->skeleton->bss->holds[hold_index(code->ticket)];
	uint64_t spins = code->ticket + HOLD_SPINS;

	if (LOAD_ONCE(*state) == spins &&
	    __sync_bool_compare_and_swap(state, spins,
					 code->ticket + (clean_copy(code, code->source)
								 ? HOLD_IS_OVER
								 : HOLD_FOUND_NO_COPY)))
		return 0;
	for (int64_t deadline_ns = monotonic_ns() + STOP_PATIENCE_NS;
	     !has_stopped_or_ended((pid_t)code->tid) && monotonic_ns() < deadline_ns;)
		sleep_ns(NS_PER_MS);
	clean_copy(code, code->address);
	/* kill takes a thread's id for its process. */
	kill((pid_t)code->tid, SIGCONT);
	return 0;
}

struct code_copies *code_copies_new(struct programs *programs, bool expects_starts)
{
	struct code_copies *copies = NEW(struct code_copies);
	struct spans_bpf *skeleton = copies->skeleton = programs->skeleton;

	copies->requests = checked(ring_buffer__new(bpf_map__fd(skeleton->maps.code_copies),
						    on_request, copies, NULL));
	if (ask_if_memory_locks_are_cheap(programs))
		copies->link = bpf_program__attach(skeleton->progs.before_memory_lock);
	else if (expects_starts)
		copies->link = bpf_program__attach(skeleton->progs.before_any_call);
	return copies;
}

void code_copies_free(struct code_copies *copies)
{
	bpf_link__destroy(copies->link);
	/* No process may be left stopped. */
	ring_buffer__consume(copies->requests);
	ring_buffer__free(copies->requests);
	free(copies);
}

void code_copies_watch(struct code_copies *copies, const struct binary *binary)
{
	if (binary->real_inode)
		bpf_map_update_elem(bpf_map__fd(copies->skeleton->maps.probed_files),
				    &binary->real_inode, &binary->file->fd, BPF_ANY);
}

void code_copies_unwatch(struct code_copies *copies, const struct binary *binary)
{
	bpf_map_delete_elem(bpf_map__fd(copies->skeleton->maps.probed_files), &binary->real_inode);
}

void code_copies_serve(struct code_copies *copies, int timeout_ms)
{
	ring_buffer__poll(copies->requests, timeout_ms);
}
