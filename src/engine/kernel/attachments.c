/*
 * A uprobe belongs to an offset in an inode. Attached file-wide, it makes every program that maps
 * the file trap, so that is done only for the executable that was asked for; any other file is
 * attached for each process.
 */
#include "engine/kernel/attachments.h"

#include <signal.h>

#include "process/follow.h"
#include "process/proc.h"
#include "process/service.h"

struct attachments {
	struct attacher attacher;
	struct span_set *spans;
	uint32_t version_seen;
	VEC(struct attached_file) files;
	bool has_retired_files;
	/* The programs that were seen with a library of ours, by their hashes. */
	struct int_map library_users;
};

struct attachments *attachments_new(struct programs *programs, struct target *target,
				    struct span_set *spans, const struct engine_options *options)
{
	struct attachments *attachments = NEW(struct attachments);
	struct code_copies *copies = code_copies_new(programs, !has_fixed_pids(target->options) ||
								       !target_has_settled(target));

	attachments->spans = spans;
	attachments->attacher = (struct attacher){
		.target = target,
		.planner = {programs, spans, &options->query, target, kernel_nop_scheme()},
		.copies = copies,
		.leases = leases_new(copies),
		.may_shed = options->max_overhead > 0,
	};
	return attachments;
}

int attachments_fd(const struct attachments *attachments)
{
	return leases_fd(attachments->attacher.leases);
}

void attachments_free(struct attachments *attachments)
{
	VEC_FOR (file, attachments->files)
		attached_file_begin_detach(&attachments->attacher, file);
	link_closer_wait(&attachments->attacher.closer);
	VEC_FOR (file, attachments->files)
		attached_file_free(&attachments->attacher, file);
	VEC_FREE(attachments->files);
	leases_free(attachments->attacher.leases);
	code_copies_free(attachments->attacher.copies);
	int_map_free(&attachments->library_users);
	free(attachments);
}

static void detach_stale(struct attachments *attachments)
{
	struct attacher *attacher = &attachments->attacher;
	bool has_writer = leases_take_signals(attacher->leases);

	for (size_t i = attachments->files.count; i-- > 0;) {
		struct attached_file *file = &attachments->files.items[i];
		struct binary *binary = file->binary;

		if (file->has_lease ? has_writer && lease_is_broken(binary->file->fd)
				    : file->attachments.count > 0 && binary_has_changed(binary)) {
			explain(attacher->target->messages, "%s is being overwritten",
				binary->path);
			binary_cache_retire(&attacher->target->cache, binary);
		}
		if (!binary->is_retired) {
			attached_file_follow(attacher, file);
			continue;
		}
		if (file->attachments.count > 0)
			explain(attacher->target->messages, "detaching from %s", binary->path);
		attached_file_free(attacher, file);
		VEC_REMOVE(attachments->files, i);
		attachments->has_retired_files = true;
	}
}

static struct attached_file *find_file(const struct attachments *attachments,
				       const struct binary *binary)
{
	VEC_FOR (file, attachments->files)
		if (file->binary == binary)
			return file;
	return NULL;
}

/* `*file` becomes NULL if the binary has nothing to attach. */
static int plan_file(struct attachments *attachments, struct binary *binary,
		     struct attached_file **file, struct error *err)
{
	*file = NULL;
	if (!binary->file || binary->is_retired)
		return 0;

	struct attached_file *found = find_file(attachments, binary);

	if (!found) {
		found = VEC_ADD(attachments->files);
		found->binary = binary_attach(binary);
	}

	int result = attached_file_plan(&attachments->attacher, found, err);

	*file = found->probes.list.count > 0 ? found : NULL;
	return result;
}

static const struct attached_file *wanted_file(struct attachments *attachments,
					       struct binary *binary)
{
	struct attached_file *file;
	struct error ignored;

	plan_file(attachments, binary, &file, &ignored);
	return file;
}

static int attach(struct attachments *attachments, struct binary *binary, struct process *process,
		  struct error *err)
{
	struct attached_file *file;

	if (plan_file(attachments, binary, &file, err) == 0 &&
	    (!file || attached_file_attach(&attachments->attacher, file, process, err) == 0)) {
		attachments->has_retired_files |= file && binary->is_retired;
		return 0;
	}
	if (attachments->attacher.phase == PHASE_SETUP)
		return -1;
	report_gap(attachments->attacher.target->messages,
		   (struct gap_place){process ? process->pid : 0, binary->path, NULL},
		   "%s; its calls are not counted; %s", err->cause, err->remedy);
	return 0;
}

static void report_moved(const struct attachments *attachments, const struct attached_file *file,
			 const struct uprobe *probe, pid_t pid)
{
	struct gap_place place = {pid, file->binary->path,
				  probe_span(probe, &attachments->attacher.planner)};

	report_gap(
		attachments->attacher.target->messages, place,
		"%s is not timed in process %d: it has moved the code of %s to anonymous memory, which uprobes cannot reach; turn that off, or launch it with --engine inproc",
		place.span, place.pid, place.path);
}

void attachments_report_copy(const struct attachments *attachments, pid_t pid,
			     const struct copied_range *range)
{
	VEC_FOR (file, attachments->files) {
		if (file->binary->real_inode != range->real_inode ||
		    (file->reach != REACH_EVERYONE &&
		     !follow_find(attachments->attacher.target, pid)))
			continue;
		VEC_FOR (probe, file->probes.list)
			if (probe->file_offset - range->file_offset < range->size_bytes)
				report_moved(attachments, file, probe, pid);
	}
}

static void report_displaced(struct attachments *attachments, const struct process *process)
{
	struct messages *messages = attachments->attacher.target->messages;

	VEC_FOR (displaced, process->displaced) {
		const struct attached_file *file = wanted_file(attachments, displaced->binary);
		struct gap_place place = {process->pid, displaced->binary->path, NULL};

		if (file && displaced->was_copied_up)
			report_gap(
				messages, place,
				"%s is not timed in process %d: overlayfs copied the file up after it was loaded; restart the process",
				place.path, place.pid);
		for (size_t i = 0; file && !displaced->was_copied_up && i < file->probes.list.count;
		     i++)
			if (!file_ranges_hold(&displaced->code,
					      file->probes.list.items[i].file_offset))
				report_moved(attachments, file, &file->probes.list.items[i],
					     process->pid);
	}
}

static int attach_process(struct attachments *attachments, struct process *process,
			  struct error *err)
{
	VEC_FOR (binary, attachments->attacher.target->expected_libraries)
		if (attach(attachments, *binary, process, err) != 0)
			return -1;
	VEC_FOR (binary, process->binaries) {
		if (attach(attachments, *binary, process, err) != 0)
			return -1;

		const struct attached_file *file = wanted_file(attachments, *binary);

		if (file && file->reach == REACH_EACH_PROCESS && process->program_hash)
			*int_map_place(&attachments->library_users, process->program_hash) = true;
	}
	report_displaced(attachments, process);
	return 0;
}

static bool has_links_of_its_own(const struct attachments *attachments, pid_t pid)
{
	VEC_FOR (file, attachments->files)
		if (file->reach == REACH_EACH_PROCESS && attached_file_reaches(file, pid))
			return true;
	return false;
}

/* For a process that nothing more will be attached to. */
static void report_unreached(struct attachments *attachments, const struct process *process)
{
	struct messages *messages = attachments->attacher.target->messages;
	bool has_breakpoints = false;
	bool is_reported = false;

	VEC_FOR (binary, process->binaries) {
		const struct attached_file *file = wanted_file(attachments, *binary);

		if (file && attached_file_reaches(file, process->pid)) {
			has_breakpoints = true;
		} else if (file) {
			report_gap(
				messages, (struct gap_place){process->pid, (*binary)->path, NULL},
				"%s was not timed in process %d: the process, or the run, ended before it could be attached",
				(*binary)->path, process->pid);
			is_reported = true;
		}
	}
	if (!is_reported && process->displaced.count == 0 &&
	    int_map_get(&attachments->library_users, process->program_hash) &&
	    !has_links_of_its_own(attachments, process->pid))
		report_gap(
			messages, (struct gap_place){.pid = process->pid},
			"process %d ended before its libraries were seen, so their calls may be missed",
			process->pid);
	report_displaced(attachments, process);
	if (has_breakpoints && process->signal == SIGTRAP)
		warn_user(
			messages,
			"process %d died of SIGTRAP. A program that copies its own code (for huge pages, say) copies the kernel's breakpoints too, and they could not be taken out; turn that off, or launch it with --engine inproc",
			process->pid);
}

static void settle_departed(struct attachments *attachments)
{
	struct target *target = attachments->attacher.target;

	target_update_spans(target, attachments->spans);
	VEC_FOR (process, target->departed) {
		if (process->has_left && !follow_find(target, process->pid))
			programs_follow(attachments->attacher.planner.programs, process->pid,
					false);
		if (attachments->attacher.phase != PHASE_SETUP && !process->has_left)
			report_unreached(attachments, process);
	}
	follow_forget_departed(target);
}

void attachments_conclude(struct attachments *attachments)
{
	attachments->attacher.phase = PHASE_RUNNING;
	settle_departed(attachments);
	VEC_FOR (process, attachments->attacher.target->processes)
		report_unreached(attachments, process);
	VEC_FOR (file, attachments->files)
		attached_file_report_refusal(&attachments->attacher, file);
}

/* Its hits in these files have gone uncounted until now. Any other file gets its own gap. */
static void report_late_follow(const struct attachments *attachments, const struct process *process)
{
	VEC_FOR (binary, process->binaries) {
		const struct attached_file *file = find_file(attachments, *binary);

		if (file && file->reach == REACH_FOLLOWED &&
		    attached_file_reaches(file, process->pid))
			report_gap(attachments->attacher.target->messages,
				   (struct gap_place){process->pid, (*binary)->path, NULL},
				   "now tracing %s in process %d; its first calls may be missed",
				   (*binary)->path, process->pid);
	}
}

/* A process that ended before the kernel knew to follow it will send no exit event. */
static void follow_new_processes(struct attachments *attachments)
{
	struct target *target = attachments->attacher.target;
	struct programs *programs = attachments->attacher.planner.programs;

	for (size_t i = target->processes.count; i-- > 0;) {
		struct process *process = &target->processes.items[i];
		pid_t pid = process->pid;

		if (process->is_followed)
			continue;
		process->is_followed = true;
		if (!programs_follow(programs, pid, true) &&
		    attachments->attacher.phase == PHASE_RUNNING)
			report_late_follow(attachments, process);
		if (!proc_is_alive(pid)) {
			programs_follow(programs, pid, false);
			follow_exit(target, pid, 0);
		}
	}
}

int attachments_update(struct attachments *attachments, enum attachments_phase phase,
		       struct error *err)
{
	struct target *target = attachments->attacher.target;

	attachments->attacher.phase = phase;
	attachments->attacher.is_waiting = attachments->has_retired_files = false;
	follow_new_processes(attachments);
	settle_departed(attachments);
	detach_stale(attachments);

	uint32_t version = attachments->spans->hooks.version;
	bool has_new_hooks = TAKE_LEAVING(attachments->version_seen, version) != version;

	if (has_new_hooks)
		programs_set_spans(attachments->attacher.planner.programs, attachments->spans);
	for (size_t i = 0; has_new_hooks && i < attachments->files.count; i++)
		attached_file_shed(&attachments->attacher, &attachments->files.items[i]);
	/* Backwards, since a file may leave the cache. */
	for (size_t i = target->cache.count; i-- > 0;)
		if (target->cache.items[i]->reach != REACH_EACH_PROCESS &&
		    attach(attachments, target->cache.items[i], NULL, err) != 0)
			return -1;
	VEC_FOR (file, attachments->files)
		if (has_new_hooks && file->binary->reach == REACH_FOLLOWED &&
		    file->probes.list.count > 0)
			service_keep_program(target, file->binary);
	VEC_FOR (process, target->processes)
		if ((TAKE_LEAVING(process->has_changed, false) || has_new_hooks) &&
		    attach_process(attachments, process, err) != 0)
			return -1;
	return 0;
}

bool attachments_has_retired_files(const struct attachments *attachments)
{
	return attachments->has_retired_files;
}

bool attachments_needs_start_up(const struct attachments *attachments)
{
	VEC_FOR (file, attachments->files)
		if (file->probes.shadowed)
			return true;
	return false;
}

bool attachments_is_waiting(const struct attachments *attachments)
{
	return attachments->attacher.is_waiting;
}

static bool is_attached(const struct attachments *attachments, const struct process *process)
{
	VEC_FOR (binary, process->binaries) {
		const struct attached_file *file = find_file(attachments, *binary);

		if (file && attached_file_reaches(file, process->pid))
			return true;
	}
	return false;
}

size_t attachments_count_processes(const struct attachments *attachments)
{
	size_t count = 0;

	VEC_FOR (process, attachments->attacher.target->processes)
		count += is_attached(attachments, process);
	return count;
}
