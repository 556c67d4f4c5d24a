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

uint64_t uprobe_offset(const struct hooked_file *file, const struct hook_action *action)
{
	const struct site *site = action_site(file, action);
	uint64_t offset = site ? site->file_offset : 0;

	if (!site)
		elf_file_offset(file->binary->file, action->address, PF_X, &offset);
	return offset;
}

/* One process's copy of a file's code. */
struct loaded_code {
	const struct binary *binary;
	mapping_list mappings;
	int memory_fd;
};

static void loaded_code_free(struct loaded_code *code)
{
	mapping_list_free(&code->mappings);
	close_at_scope_end(&code->memory_fd);
}

static bool has_runtime(const mapping_list *mappings)
{
	VEC_FOR (mapping, *mappings)
		if (text_after(mapping->path, "/memfd:rust_perf"))
			return true;
	return false;
}

static struct loaded_code open_code(const struct binary *binary, pid_t pid, bool needs_runtime)
{
	struct loaded_code code = {binary, .memory_fd = -1};

	proc_mappings(pid, &code.mappings);
	if (!needs_runtime || has_runtime(&code.mappings))
		code.memory_fd = open(proc_live_path(pid, "mem").text, O_RDONLY | O_CLOEXEC);
	return code;
}

static bool has_change(const struct loaded_code *code, uint64_t offset,
		       bool (*is_change)(const unsigned char *now, const unsigned char *before))
{
	VEC_FOR (mapping, code->mappings) {
		uint64_t distance = offset - mapping->file_offset;
		unsigned char now[SITE_AT + PATCH_BYTES] = {0};
		unsigned char before[sizeof(now)] = {0};

		if (mapping->is_code && mapping->inode == code->binary->status.st_ino &&
		    distance < mapping->end - mapping->start &&
		    pread(code->memory_fd, now, sizeof(now),
			  (off_t)(mapping->start + distance - SITE_AT)) > 0 &&
		    pread(code->binary->file->fd, before, sizeof(before), (off_t)offset - SITE_AT) >
			    0 &&
		    is_change(now, before))
			return true;
	}
	return false;
}

void find_foreign_patches(const struct target *target, const struct hooked_file *file,
			  size_t first_group, struct int_map *groups)
{
	VEC_FOR (process, target->processes) {
		struct loaded_code code CLEANUP_IN_PLACE(loaded_code_free) =
			open_code(file->binary, process->pid, true);

		for (size_t i = 0; code.memory_fd >= 0 && i < file->actions.count; i++)
			if (file->actions.items[i].group >= first_group &&
			    has_change(&code, uprobe_offset(file, &file->actions.items[i]),
				       lies_in_jump))
				*int_map_place(groups, file->actions.items[i].group) = true;
	}
}

int check_for_foreign_patches(const struct file_probes *probes, const struct binary *binary,
			      pid_t pid, struct error *err)
{
	struct loaded_code code CLEANUP_IN_PLACE(loaded_code_free) = open_code(binary, pid, true);

	for (size_t i = 0; code.memory_fd >= 0 && i < probes->list.count; i++)
		if (has_change(&code, probes->list.items[i].file_offset, lies_in_jump))
			return fail_with(
				err,
				"use --engine inproc, which also cleans up after one that was killed; or end that one first",
				"cannot attach to %s: another rust_perf has patched the same code in process %d",
				binary->path, pid);
	return 0;
}

static bool is_breakpoint(const unsigned char *now, const unsigned char *before)
{
	const char *breakpoint = IS_ARM64 ? "\xa0\x00\x20\xd4" : "\xcc";
	size_t size = IS_ARM64 ? PATCH_BYTES : 1;

	return memcmp(now + SITE_AT, breakpoint, size) == 0 &&
	       memcmp(before + SITE_AT, breakpoint, size) != 0;
}

enum earlier_tracer find_earlier_tracer(const struct target *target, const struct hook_table *table)
{
	enum { MOST_PLACES = 4096 };
	enum earlier_tracer found = NO_EARLIER_TRACER;
	size_t looks = 0;

	VEC_FOR (process, target->processes) {
		VEC_FOR (binary, process->binaries) {
			const struct hooked_file *file = hook_table_find(table, *binary);
			struct loaded_code code CLEANUP_IN_PLACE(loaded_code_free) =
				file_has_own_hooks(file) ? open_code(*binary, process->pid, false)
							 : (struct loaded_code){.memory_fd = -1};

			for (size_t i = 0; code.memory_fd >= 0 && i < file->actions.count &&
					   looks++ < MOST_PLACES;
			     i++) {
				uint64_t offset = uprobe_offset(file, &file->actions.items[i]);

				if (has_runtime(&code.mappings) &&
				    has_change(&code, offset, lies_in_jump))
					return EARLIER_IN_PROCESS;
				if (has_change(&code, offset, is_breakpoint))
					found = EARLIER_IN_KERNEL;
			}
		}
	}
	return found;
}
