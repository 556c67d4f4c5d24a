#include "engine/injected/members.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/param.h>
#include <unistd.h>

#include "base/stop.h"
#include "engine/injected/guards.h"
#include "engine/injected/install.h"
#include "engine/injected/loaded_files.h"
#include "engine/injected/seating.h"
#include "engine/injected/tidy.h"
#include "engine/inproc/span_patches.h"
#include "process/proc.h"
#include "process/remote/helper.h"

struct member *member_new(pid_t pid)
{
	struct member *member = NEW(struct member);

	*member = (struct member){pid, proc_own_id(pid), proc_open_pidfd(pid),
				  .remote = {pid, .memory_fd = -1}};
	return member;
}

void member_free(struct member *member)
{
	if (member->family)
		member->family->member_count--;
	remote_close(&member->remote);
	close_at_scope_end(&member->pidfd);
	int_map_free(&member->refused_objects);
	VEC_FOR (file, member->patched_files)
		patched_file_free(file);
	VEC_FREE(member->patched_files);
	free(member);
}

static void join(struct member *member, struct family *family)
{
	member->family = family;
	if (!family)
		return;
	family->member_count++;
	agent_room_note_process(family->memory, member->pid);
	if (member->own_pid != member->pid)
		*int_map_place(&family->memory->our_pids, (uint64_t)member->own_pid) =
			(uint64_t)member->pid;
}

bool member_find_family(struct member *member, const struct families *families)
{
	mapping_list mappings CLEANUP_IN_PLACE(mapping_list_free) = {0};

	proc_mappings(member->pid, &mappings);

	struct family *family = family_of(families, &mappings);

	if (family && (member->remote.memory_fd >= 0 ||
		       remote_open(&member->remote, member->pid, &(struct error){0}) == 0))
		join(member, family);
	return member->family;
}

static void refuse(struct attendance *attendance, pid_t pid, const char *path,
		   const struct error *err)
{
	if (attendance->phase == PHASE_IS_SET_UP)
		*VEC_ADD(attendance->refusals) =
			(struct refusal){pid, path ? copy_string(path) : NULL, *err};
	else
		report_gap(attendance->target->messages, (struct gap_place){pid, path, NULL},
			   "%s, so %s is not timed there; %s", err->cause, path ?: "the program",
			   err->remedy);
}

int attendance_begin(struct attendance *attendance, bool has_patches, struct error *err)
{
	if (attendance->refusals.count > 0 && !has_patches) {
		*err = attendance->refusals.items->error;
		return -1;
	}
	attendance->phase = PHASE_IS_COUNTING;
	/* One that has ended before the counting begins has no calls to miss. */
	VEC_FOR (refusal, attendance->refusals)
		if (proc_has_memory(refusal->pid))
			refuse(attendance, refusal->pid, refusal->path, &refusal->error);
	VEC_FOR (family, attendance->families->list)
		(*family)->memory->shared->has_begun = true;
	return 0;
}

void attendance_free(struct attendance *attendance)
{
	VEC_FOR (refusal, attendance->refusals)
		free(refusal->path);
	VEC_FREE(attendance->refusals);
	VEC_FOR (file, attendance->examined_files) {
		close_at_scope_end(&(int){(*file)->binary.patches - 1});
		free((*file)->binary.path);
		free(*file);
	}
	VEC_FREE(attendance->examined_files);
}

static bool is_starting(const struct process *process)
{
	return monotonic_ns() - process->started_ns < STARTING_TIME_NS;
}

/* It is only address space until it is used. */
static size_t bytes_for_counts(const struct families *families, const struct guard_plan *guards)
{
	enum {
		BASE_BYTES = 96 * VIEW_UNIT_BYTES,
		BYTES_PER_SPAN = MAX_SEAT_THREADS * 4096,
	};
	const struct hit_settings *settings = &families->options->query.settings;
	size_t largest = agent_memory_largest_view(settings);

	if (guards->needs_small_view)
		return agent_memory_first_view(settings);
	if (settings->is_labelled || settings->is_recording || settings->tracks_calls)
		return largest;
	return MIN(BASE_BYTES + families->spans->spans.count * BYTES_PER_SPAN, largest);
}

static int enter(struct member *member, const struct process *process,
		 struct attendance *attendance, const struct guard_plan *guards, struct error *err)
{
	struct families *families = attendance->families;
	struct seating seating = {&member->remote, bytes_for_counts(families, guards),
				  agent_memory_first_view(&families->options->query.settings),
				  .follows_children =
					  attendance->target->options->kind != TARGET_PID};

	if (families->list.count >= MAX_FAMILIES)
		return fail_with(err, "use --engine kernel", "process %d is past the limit of %d",
				 member->pid, MAX_FAMILIES);
	if (run_in_helper(take_seat, &seating, err) != 0) {
		attendance->is_waiting |= seating.is_too_early && is_starting(process);
		return seating.is_too_early && is_starting(process) ? 0 : -1;
	}
	join(member, family_new(families, member->pid, seating.seat, seating.memory_fd, err));
	if (!member->family)
		return -1;
	member->was_entered = true;
	member->family->image = seating.image;
	member->family->filters_at_entry = member->filters_at_entry;
	return 0;
}

/* The patches of a file, mapped for reading. */
struct patches {
	const struct patch_file *file;
	size_t size;
	size_t site_count;
};

static struct patches make_patches(const struct attendance *attendance, pid_t pid,
				   struct loaded_file file, struct guard_plan *guards)
{
	site_plan plan CLEANUP_IN_PLACE(site_plan_free) = {0};
	struct messages *messages = attendance->target->messages;
	struct stat status;

	plan_file(&plan, attendance, file, messages);

	int fd = span_patches_of(file.binary, &plan,
				 file.guarded ? WAY_INJECTED_WITH_GUARDS : WAY_INJECTED);
	int admitted CLEANUP(close) = agent_room_admit_patches(fcntl(fd, F_DUPFD_CLOEXEC, 0), pid,
							       file.binary->path, messages);
	void *mapped = fstat(admitted, &status) == 0 ? mmap(NULL, (size_t)status.st_size, PROT_READ,
							    MAP_PRIVATE, admitted, 0)
						     : MAP_FAILED;

	if (file.guarded && file.binary->guard_obstacle)
		fail_with(&guards->failure, "", "a system call in %s cannot be patched: %s",
			  file.binary->path, file.binary->guard_obstacle);
	else if (file.guarded && fd >= 0 && admitted < 0)
		fail_with(&guards->failure, "", "there is no memory for the patches of %s",
			  file.binary->path);
	else if (file.guarded && fd < 0 && plan.sites.count == 0)
		file.guarded->needs_no_guards = true;
	report_unpatched_sites(messages, attendance->families->spans, file.binary, &plan);
	return mapped == MAP_FAILED
		       ? (struct patches){0}
		       : (struct patches){mapped, (size_t)status.st_size, plan.sites.count};
}

static void patch_file(struct member *member, struct attendance *attendance,
		       struct loaded_file file, struct patches patches, struct guard_plan *guards)
{
	struct messages *messages = attendance->target->messages;
	const char *path = file.binary->path;
	struct installation order = {&member->remote, member->family->seat,
				     patches.file,    file.bias,
				     file.binary,     .spans = attendance->families->spans};
	struct error err;

	if (!is_ready_for_patches(&order)) {
		attendance->is_waiting = true;
	} else if (run_in_helper(install_patches, &order, &err) != 0) {
		if (!order.was_unloaded)
			give_up_file(member, file);
		if (file.guarded && !order.was_unloaded)
			guards->failure = err;
		if (patches.site_count > 0)
			refuse(attendance, member->pid, path, &err);
	} else if (patches.site_count == 0) {
		explain(messages, "put guards at the system calls of %s in process %d", path,
			member->pid);
	} else {
		note_new_patches(member, order.area_start, file);
		member->is_patched = true;
		attendance->newly_patched_files += attendance->phase != PHASE_IS_SET_UP;
		explain(messages, "patched %zu sites of %s in process %d", patches.site_count, path,
			member->pid);
		if (attendance->phase != PHASE_IS_SET_UP)
			report_gap(messages, (struct gap_place){member->pid, path, NULL},
				   "now tracing %s in process %d; its first calls may be missed",
				   path, member->pid);
	}
}

static void report_pauses(struct member *member, struct messages *messages)
{
	struct remote *remote = &member->remote;

	if (remote->longest_pause_ns)
		explain(messages, "paused %zu of the threads of process %d, for at most %s",
			remote->most_threads_paused, member->pid,
			duration_text((double)remote->longest_pause_ns).text);
	if (TAKE_LEAVING(remote->unmended_calls, 0))
		warn_user(
			messages,
			"a stop disturbed a system call of process %d, which may have returned early or late",
			member->pid);
	remote->longest_pause_ns = 0;
	remote->most_threads_paused = 0;
}

static int attend_to_file(struct member *member, const struct process *process,
			  struct attendance *attendance, struct loaded_file file,
			  struct guard_plan *guards, struct error *err)
{
	if (attendance->phase == PHASE_IS_OVER || stop_is_requested()) {
		/* One that lacks only guards has been timed. */
		if (file.first_span != MAX_SPANS)
			report_gap(
				attendance->target->messages,
				(struct gap_place){member->pid, file.binary->path, NULL},
				"%s was not timed in process %d: the run ended before it could be attached",
				file.binary->path, member->pid);
		return 0;
	}

	struct patches patches = make_patches(attendance, member->pid, file, guards);
	int result = 0;

	if (!patches.file) {
		give_up_file(member, file);
		return 0;
	}
	if (remote_lock(&member->remote, err) != 0 ||
	    (!member->family && enter(member, process, attendance, guards, err) != 0))
		result = -1;
	else if (member->family)
		patch_file(member, attendance, file, patches, guards);
	remote_unlock(&member->remote);
	munmap((void *)patches.file, patches.size);
	if (result != 0 && file.guarded)
		guards->failure = *err;
	/* Its spans are timed all the same. */
	return member->family && patches.site_count == 0 ? 0 : result;
}

void member_attend(struct member *member, const struct process *process,
		   struct attendance *attendance)
{
	struct guard_plan guards = {0};
	loaded_files files = {0};
	struct error err;
	int result = 0;

	if (member->is_refused || (!member->family && !has_any_sites(process, attendance)))
		return;
	if (member->remote.memory_fd < 0)
		result = remote_open(&member->remote, member->pid, &err);
	if (result == 0 && !member->family)
		member_find_family(member, attendance->families);
	if (result == 0)
		find_unpatched(member, process, attendance, &files);
	if (result == 0 && attendance->phase != PHASE_IS_OVER)
		plan_guards(&guards, member, process, attendance, &files);
	VEC_FOR (file, files)
		result =
			result ?: attend_to_file(member, process, attendance, *file, &guards, &err);
	VEC_FREE(files);
	conclude_guards(&guards, member, attendance);
	if (member->family && attendance->phase != PHASE_IS_SET_UP)
		member->family->memory->shared->has_begun = true;
	report_pauses(member, attendance->target->messages);
	mapping_list_free(&member->remote.mappings);
	if (result == 0)
		return;
	member->is_refused = true;
	/* A fork has counted by itself, and the watch on the program tells of any other. */
	if (attendance->target->options->kind == TARGET_PID || !proc_has_ended(member->pid))
		refuse(attendance, member->pid, NULL, &err);
}

void member_shed(struct member *member, uint32_t span)
{
	if (!member->family || remote_lock(&member->remote, &(struct error){0}) != 0)
		return;

	struct residence *residence CLEANUP(residence_free) = residence_read(&member->remote);

	idle_span(residence, member->family->seat, span);
	remote_unlock(&member->remote);
}

static int leave(void *context, struct error *err)
{
	struct member *member = context;
	struct residence *residence CLEANUP(residence_free) = residence_read(&member->remote);

	/* Leave the counts mapped if the stop to unmap them would have to mend a call. */
	residence->is_leaving = true;
	residence->borrowed.worst_effect = STOP_DELAYS_WORK;

	struct tidiness tidiness = tidy(residence);

	*err = tidiness.leftovers;
	return *err->cause ? -1 : 0;
}

void member_leave(struct member *member, struct messages *messages)
{
	struct error err;

	if (!member->family || !remote_is_current(&member->remote))
		return;
	if ((remote_lock(&member->remote, &err) != 0 || run_in_helper(leave, member, &err) != 0) &&
	    remote_is_current(&member->remote))
		warn_user(messages,
			  "idle patches stay in process %d until the next attach, since %s",
			  member->pid, err.cause);
	remote_unlock(&member->remote);
	report_pauses(member, messages);
}
