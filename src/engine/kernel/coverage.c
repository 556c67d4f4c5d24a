/*
 * A uprobe belongs to an offset in an inode. Attached file-wide, it makes every program that maps
 * the file trap, so that is done only for the executable that was asked for; any other file is
 * attached for each process.
 */
#include "engine/kernel/coverage.h"

#include <signal.h>

#include "process/follow.h"
#include "process/proc.h"

struct coverage {
	struct attacher attacher;
	struct span_set *spans;
	size_t spans_seen;
	VEC(struct covered_file) files;
	bool has_retired_files;
	/* The programs that were seen with a library of ours, by their hashes. */
	struct int_map library_users;
};

struct coverage *coverage_new(struct programs *programs, struct target *target,
			      struct span_set *spans, const struct query *query)
{
	struct coverage *coverage = NEW(struct coverage);

	coverage->spans = spans;
	coverage->attacher = (struct attacher){
		.target = target,
		.planner = {programs, spans, query, target->messages, kernel_nop_scheme()},
		.leases = leases_new(),
	};
	return coverage;
}

int coverage_fd(const struct coverage *coverage)
{
	return leases_fd(coverage->attacher.leases);
}

void coverage_free(struct coverage *coverage)
{
	VEC_FOR (file, coverage->files)
		covered_file_begin_detach(&coverage->attacher, file);
	link_closer_wait(&coverage->attacher.closer);
	VEC_FOR (file, coverage->files)
		covered_file_free(&coverage->attacher, file);
	VEC_FREE(coverage->files);
	leases_free(coverage->attacher.leases);
	int_map_free(&coverage->library_users);
	free(coverage);
}

static void detach_stale(struct coverage *coverage)
{
	struct attacher *attacher = &coverage->attacher;
	bool has_writer = leases_take_signals(attacher->leases);

	for (size_t i = coverage->files.count; i-- > 0;) {
		struct covered_file *file = &coverage->files.items[i];
		struct binary *binary = file->binary;

		if (file->has_lease ? has_writer && lease_is_broken(binary->file->fd)
				    : file->attachments.count > 0 && binary_has_changed(binary)) {
			explain(attacher->target->messages, "%s is being overwritten",
				binary->path);
			binary_cache_retire(&attacher->target->cache, binary);
		}
		if (!binary->is_retired) {
			covered_file_follow(attacher, file);
			continue;
		}
		if (file->attachments.count > 0)
			explain(attacher->target->messages, "detaching from %s", binary->path);
		covered_file_free(attacher, file);
		VEC_REMOVE(coverage->files, i);
		coverage->has_retired_files = true;
	}
}

static struct covered_file *find_file(const struct coverage *coverage, const struct binary *binary)
{
	VEC_FOR (file, coverage->files)
		if (file->binary == binary)
			return file;
	return NULL;
}

/* `*file` becomes NULL if the binary has nothing to attach. */
static int plan_file(struct coverage *coverage, struct binary *binary, struct covered_file **file,
		     struct error *err)
{
	*file = NULL;
	if (!binary->file || binary->is_retired)
		return 0;

	struct covered_file *found = find_file(coverage, binary);

	if (!found) {
		found = VEC_ADD(coverage->files);
		found->binary = binary_attach(binary);
	}

	int result = covered_file_plan(&coverage->attacher, found, err);

	*file = found->probes.list.count > 0 ? found : NULL;
	return result;
}

static const struct covered_file *wanted_file(struct coverage *coverage, struct binary *binary)
{
	struct covered_file *file;
	struct error ignored;

	plan_file(coverage, binary, &file, &ignored);
	return file;
}

static int attach(struct coverage *coverage, struct binary *binary, struct process *process,
		  struct error *err)
{
	struct covered_file *file;

	if (plan_file(coverage, binary, &file, err) == 0 &&
	    (!file || covered_file_attach(&coverage->attacher, file, process, err) == 0)) {
		coverage->has_retired_files |= file && binary->is_retired;
		return 0;
	}
	if (coverage->attacher.phase == PHASE_SETUP)
		return -1;
	report_gap(coverage->attacher.target->messages,
		   (struct gap_place){process ? process->pid : 0, binary->path, NULL},
		   "%s; its calls are not counted; %s", err->cause, err->remedy);
	return 0;
}

static void report_displaced(struct coverage *coverage, const struct process *process)
{
	struct messages *messages = coverage->attacher.target->messages;

	VEC_FOR (displaced, process->displaced) {
		const struct covered_file *file = wanted_file(coverage, displaced->binary);
		struct gap_place place = {process->pid, displaced->binary->path, NULL};

		if (file && displaced->was_copied_up)
			report_gap(
				messages, place,
				"%s is not timed in process %d: overlayfs copied the file up after it was loaded; restart the process",
				place.path, place.pid);
		for (size_t i = 0; file && !displaced->was_copied_up && i < file->probes.list.count;
		     i++) {
			if (file_ranges_hold(&displaced->code,
					     file->probes.list.items[i].file_offset))
				continue;
			place.span = probe_span(&file->probes.list.items[i],
						&coverage->attacher.planner);
			report_gap(
				messages, place,
				"%s is not timed in process %d: it has moved the code of %s to anonymous memory, which uprobes cannot reach; turn that off, or launch it with --engine inproc",
				place.span, place.pid, place.path);
		}
	}
}

static int attach_process(struct coverage *coverage, struct process *process, struct error *err)
{
	VEC_FOR (binary, coverage->attacher.target->expected_libraries)
		if (attach(coverage, *binary, process, err) != 0)
			return -1;
	VEC_FOR (binary, process->binaries) {
		if (attach(coverage, *binary, process, err) != 0)
			return -1;

		const struct covered_file *file = wanted_file(coverage, *binary);

		if (file && file->reach == REACH_EACH_PROCESS && process->program_hash)
			*int_map_place(&coverage->library_users, process->program_hash) = true;
	}
	report_displaced(coverage, process);
	return 0;
}

static bool has_links_of_its_own(const struct coverage *coverage, pid_t pid)
{
	VEC_FOR (file, coverage->files)
		if (file->reach == REACH_EACH_PROCESS && covered_file_reaches(file, pid))
			return true;
	return false;
}

/* For a process that nothing more will be attached to. */
static void report_unreached(struct coverage *coverage, const struct process *process)
{
	struct messages *messages = coverage->attacher.target->messages;
	bool has_breakpoints = false;
	bool is_reported = false;

	VEC_FOR (binary, process->binaries) {
		const struct covered_file *file = wanted_file(coverage, *binary);

		if (file && covered_file_reaches(file, process->pid)) {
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
	    int_map_get(&coverage->library_users, process->program_hash) &&
	    !has_links_of_its_own(coverage, process->pid))
		report_gap(
			messages, (struct gap_place){.pid = process->pid},
			"process %d ended before its libraries were seen, so their calls may be missed",
			process->pid);
	report_displaced(coverage, process);
	if (has_breakpoints && process->signal == SIGTRAP)
		warn_user(
			messages,
			"process %d died of SIGTRAP. A program that copies its own code (for huge pages, say) copies the kernel's breakpoints too; turn that off, or launch it with --engine inproc",
			process->pid);
}

static void settle_departed(struct coverage *coverage)
{
	struct target *target = coverage->attacher.target;

	target_update_spans(target, coverage->spans);
	VEC_FOR (process, target->departed)
		if (coverage->attacher.phase != PHASE_SETUP)
			report_unreached(coverage, process);
	follow_forget_departed(target);
}

void coverage_conclude(struct coverage *coverage)
{
	coverage->attacher.phase = PHASE_RUNNING;
	settle_departed(coverage);
	VEC_FOR (process, coverage->attacher.target->processes)
		report_unreached(coverage, process);
	VEC_FOR (file, coverage->files)
		covered_file_report_refusal(&coverage->attacher, file);
}

/* A process that ended before the kernel knew to follow it will send no exit event. */
static void follow_new_processes(struct coverage *coverage)
{
	struct target *target = coverage->attacher.target;
	struct programs *programs = coverage->attacher.planner.programs;

	for (size_t i = target->processes.count; i-- > 0;) {
		struct process *process = &target->processes.items[i];
		pid_t pid = process->pid;

		if (process->is_followed)
			continue;
		process->is_followed = true;
		programs_follow(programs, pid, true);
		if (!proc_is_alive(pid)) {
			programs_follow(programs, pid, false);
			follow_exit(target, pid, 0);
		}
	}
}

int coverage_update(struct coverage *coverage, enum coverage_phase phase, struct error *err)
{
	struct target *target = coverage->attacher.target;

	coverage->attacher.phase = phase;
	coverage->attacher.is_waiting = coverage->has_retired_files = false;
	follow_new_processes(coverage);
	settle_departed(coverage);
	detach_stale(coverage);

	bool has_new_spans = coverage->spans_seen != coverage->spans->spans.count;

	coverage->spans_seen = coverage->spans->spans.count;
	programs_set_span_count(coverage->attacher.planner.programs, coverage->spans_seen);
	/* Backwards, since a file may leave the cache. */
	for (size_t i = target->cache.count; i-- > 0;)
		if (target->cache.items[i]->reach != REACH_EACH_PROCESS &&
		    attach(coverage, target->cache.items[i], NULL, err) != 0)
			return -1;
	VEC_FOR (process, target->processes)
		if ((TAKE_LEAVING(process->has_news, false) || has_new_spans) &&
		    attach_process(coverage, process, err) != 0)
			return -1;
	return 0;
}

bool coverage_has_retired_files(const struct coverage *coverage)
{
	return coverage->has_retired_files;
}

bool coverage_needs_start_up(const struct coverage *coverage)
{
	VEC_FOR (file, coverage->files)
		if (file->probes.shadowed)
			return true;
	return false;
}

bool coverage_is_waiting(const struct coverage *coverage)
{
	return coverage->attacher.is_waiting;
}

static bool is_attached(const struct coverage *coverage, const struct process *process)
{
	VEC_FOR (binary, process->binaries) {
		const struct covered_file *file = find_file(coverage, *binary);

		if (file && covered_file_reaches(file, process->pid))
			return true;
	}
	return false;
}

size_t coverage_count_processes(const struct coverage *coverage)
{
	size_t count = 0;

	VEC_FOR (process, coverage->attacher.target->processes)
		count += is_attached(coverage, process);
	return count;
}
