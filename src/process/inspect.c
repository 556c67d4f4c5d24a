#include "process/inspect.h"

#include <errno.h>
#include <string.h>

#include "base/files.h"
#include "base/name_table.h"
#include "base/text.h"
#include "process/proc.h"
#include "process/target_files.h"

void process_add_binary(struct process *process, struct binary *binary)
{
	if (binary && binary->file && binary_list_add(&process->binaries, binary))
		process->has_changed = true;
}

static void add_displaced(struct process *process, struct binary *binary, bool was_copied_up,
			  const file_range_list *code)
{
	struct displaced_file *displaced = VEC_ADD(process->displaced);

	displaced->binary = binary_hold(binary);
	displaced->was_copied_up = was_copied_up;
	VEC_FOR (range, *code)
		*VEC_ADD(displaced->code) = *range;
}

static void forget_displaced(struct process *process)
{
	VEC_FOR (displaced, process->displaced) {
		binary_release(displaced->binary);
		VEC_FREE(displaced->code);
	}
	VEC_FREE(process->displaced);
}

void process_inherit_files(struct process *child, const struct process *parent)
{
	child->program_hash = parent->program_hash;
	child->mappings_hash = parent->mappings_hash;
	VEC_FOR (binary, parent->binaries)
		process_add_binary(child, *binary);
	VEC_FOR (displaced, parent->displaced)
		add_displaced(child, displaced->binary, displaced->was_copied_up, &displaced->code);
}

bool process_drop_retired_files(struct process *process)
{
	size_t before = process->binaries.count;

	for (size_t i = before; i-- > 0;) {
		if (process->binaries.items[i]->is_retired) {
			binary_release(process->binaries.items[i]);
			VEC_REMOVE(process->binaries, i);
			process->mappings_hash = 0;
		}
	}
	return process->binaries.count != before;
}

void process_forget_files(struct process *process)
{
	binary_list_free(&process->binaries);
	forget_displaced(process);
	process->mappings_hash = 0;
}

static void report_unopened(const struct target *target, pid_t pid, const char *path, int cause)
{
	const char *advice = "run as root (sudo)";

	if (cause == EMFILE || cause == ENFILE)
		advice = "raise the limit on open files (ulimit -n)";
	else if (cause == ENOENT)
		advice =
			"it was replaced or deleted, so restart the process, or grant CAP_SYS_ADMIN";
	report_gap(target->messages, (struct gap_place){pid, path, NULL},
		   "any probes in %s are not timed in process %d: cannot open it (%s); %s", path,
		   pid, strerror(cause), advice);
}

struct binary *inspect_executable(struct target *target, struct process *process)
{
	pid_t pid = process->pid;
	char *path CLEANUP(free) = proc_executable_path(pid);
	int fd = path ? open_regular(proc_live_path(pid, "exe").text) : -1;
	int cause = errno;
	struct binary *binary =
		fd < 0 ? NULL : target_read_file(target, fd, path, pid, &target->unreadable);

	if (path)
		process->program_hash = name_hash(path_basename(path));
	if (binary || (fd < 0 && cause != EACCES && cause != EPERM))
		return binary;
	if (fd < 0 && proc_is_protected(pid))
		fail_with(&target->unreadable, "run as root (sudo), or add CAP_SYS_PTRACE",
			  "cannot read process %d: it runs " PROTECTED_FILE ", or is not dumpable",
			  pid);
	else if (fd < 0)
		fail_with(&target->unreadable,
			  "run as root (sudo) or as its owner, or add CAP_SYS_PTRACE",
			  "cannot read process %d: %s", pid, strerror(cause));
	/* Until there is an engine or another process, this may yet be the error that ends the run.
	 */
	if ((target->inodes.find ||
	     (target->selector && target->main_binary && !target->options->is_only_sampled)) &&
	    proc_is_alive(pid))
		report_gap(target->messages, (struct gap_place){pid, path, NULL},
			   "%s, so it may not be timed; %s", target->unreadable.cause,
			   target->unreadable.remedy);
	return NULL;
}

/* What a JIT compiler or a driver maps as code has a path, and is no library. */
static bool may_be_a_library(const struct mapped_file *file)
{
	return file->code.count > 0 &&
	       (!mapping_is_for_jit(&(struct mapping){.path = file->path}) ||
		strstr(file->path, ".so"));
}

static struct binary *read_mapped_file(struct target *target, struct process *process,
				       const struct mapped_file *file)
{
	int fd CLEANUP(close) = proc_open_mapped(process->pid, file);
	int cause = errno;
	struct error err;

	if (fd < 0 && cause == ESRCH)
		process->mappings_hash = 0;
	else if (fd < 0 && cause != ENOEXEC && may_be_a_library(file) &&
		 proc_has_memory(process->pid))
		report_unopened(target, process->pid, file->path, cause);
	if (fd < 0 || !has_elf_magic(fd))
		return NULL;

	struct binary *binary =
		target_read_file(target, TAKE_FD(fd), file->path, process->pid, &err);

	if (!binary && may_be_a_library(file))
		report_gap(target->messages, (struct gap_place){process->pid, file->path, NULL},
			   "%s; any probes in it are not timed", err.cause);
	return binary;
}

static void add_mapped_file(struct target *target, struct process *process,
			    const struct mapped_file *file)
{
	struct binary *binary = read_mapped_file(target, process, file);

	if (!binary || !binary->file)
		return;

	uint64_t inode =
		binary->real_inode ? target_mapped_inode(target, process->pid, file->start) : 0;
	struct binary *mapped = inode ? binary_cache_find_inode(&target->cache, inode) : binary;

	process_add_binary(process, mapped);
	if (!mapped || file->borders_loose_code)
		add_displaced(process, mapped ? mapped : binary, !mapped, &file->code);
}

static uint64_t hash_of(const mapped_file_list *files)
{
	uint64_t hash = 0;

	VEC_FOR (file, *files) {
		hash = hash_mix(hash_mix(hash, file->inode),
				file->start + file->borders_loose_code);
		VEC_FOR (range, file->code)
			hash = hash_mix(hash_mix(hash, range->offset), range->size_bytes);
	}
	return hash | 1;
}

void inspect_mappings(struct target *target, struct process *process)
{
	mapped_file_list files CLEANUP_IN_PLACE(mapped_file_list_free) = {0};

	if (!target->options->is_only_sampled)
		proc_mapped_files(process->pid, &files);
	if (files.count == 0 || hash_of(&files) == process->mappings_hash)
		return;
	process->mappings_hash = hash_of(&files);
	forget_displaced(process);
	VEC_FOR (file, files)
		add_mapped_file(target, process, file);
	process->was_inspected = true;
}
