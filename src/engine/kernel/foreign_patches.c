#include "engine/kernel/foreign_patches.h"

#include <fcntl.h>
#include <string.h>
#include <unistd.h>

#include "base/text.h"
#include "core/machine.h"
#include "process/maps.h"
#include "process/proc.h"

enum { LONG_JUMP = 0xe9, SHORT_JUMP = 0xeb, RETURN = 0xc3, ARM64_BRANCH = 0x14 };
/* The patch of an exit begins at most the longest instruction and four bytes before it. */
enum { SITE_AT = 19 };

/* A jump that takes the place of the instructions before an exit leaves that as it was. */
static bool bypasses_exit(const unsigned char *before, size_t jump_at)
{
	return (before[SITE_AT] == RETURN || before[SITE_AT] == LONG_JUMP ||
		before[SITE_AT] == SHORT_JUMP) &&
	       memcmp(before + jump_at, "\x0f\x1f", 2) != 0 &&
	       !memchr(before + jump_at, RETURN, SITE_AT - jump_at);
}

/* Each holds the bytes around a site. */
static bool lies_in_jump(const unsigned char *now, const unsigned char *before)
{
	if (IS_ARM64)
		return (now[SITE_AT + 3] & 0xfc) == ARM64_BRANCH &&
		       memcmp(now + SITE_AT, before + SITE_AT, PATCH_BYTES) != 0;
	for (size_t at = 0; at <= SITE_AT; at++) {
		size_t length = now[at] == LONG_JUMP ? PATCH_BYTES : now[at] == SHORT_JUMP ? 2 : 1;

		if (length == 1 || memcmp(now + at, before + at, length) == 0)
			continue;
		if (at + length > SITE_AT || bypasses_exit(before, at))
			return true;
		at += length - 1;
	}
	return false;
}

static bool has_patch_in(const struct mapping *code, int memory_fd,
			 const struct file_probes *probes, int file_fd)
{
	VEC_FOR (probe, probes->list) {
		uint64_t distance = probe->file_offset - code->file_offset;
		unsigned char now[SITE_AT + PATCH_BYTES] = {0};
		unsigned char before[sizeof(now)] = {0};

		if (distance < code->end - code->start &&
		    pread(memory_fd, now, sizeof(now), (off_t)(code->start + distance - SITE_AT)) >
			    0 &&
		    pread(file_fd, before, sizeof(before), (off_t)probe->file_offset - SITE_AT) >
			    0 &&
		    lies_in_jump(now, before))
			return true;
	}
	return false;
}

int check_for_foreign_patches(const struct file_probes *probes, const struct binary *binary,
			      pid_t pid, struct error *err)
{
	mapping_list mappings CLEANUP_IN_PLACE(mapping_list_free) = {0};
	bool has_runtime = false;

	proc_mappings(pid, &mappings);
	VEC_FOR (mapping, mappings)
		has_runtime |= text_after(mapping->path, "/memfd:rust_perf") != NULL;

	int memory_fd CLEANUP(close) =
		has_runtime ? open(proc_live_path(pid, "mem").text, O_RDONLY | O_CLOEXEC) : -1;

	VEC_FOR (mapping, mappings)
		if (memory_fd >= 0 && mapping->is_code && mapping->inode == binary->status.st_ino &&
		    has_patch_in(mapping, memory_fd, probes, binary->file->fd))
			return fail_with(
				err,
				"use --engine inproc, which also cleans up after one that was killed; or end that one first",
				"cannot attach to %s: another rust_perf has patched the same code in process %d",
				binary->path, pid);
	return 0;
}
