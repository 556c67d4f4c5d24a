#include "engine/injected/tracees.h"

#include <sys/param.h>
#include <unistd.h>

#include "base/stop.h"
#include "engine/injected/guards.h"
#include "engine/injected/install.h"
#include "engine/injected/instances.h"
#include "engine/injected/loaded_files.h"
#include "engine/injected/tidy.h"
#include "process/proc.h"
#include "process/remote/helper.h"

struct tracee *tracee_new(pid_t pid)
{
	struct tracee *tracee = NEW(struct tracee);

	*tracee = (struct tracee){pid, proc_own_id(pid), proc_open_pidfd(pid),
				  .remote = {pid, .memory_fd = -1}};
	return tracee;
}

void tracee_free(struct tracee *tracee)
{
	if (tracee->fork_group)
		tracee->fork_group->tracee_count--;
	remote_close(&tracee->remote);
	close_at_scope_end(&tracee->pidfd);
	int_map_free(&tracee->refused_objects);
	VEC_FOR (file, tracee->patched_files)
		patched_file_free(file);
	VEC_FREE(tracee->patched_files);
	free(tracee);
}

void tracee_join(struct tracee *tracee, struct fork_group *fork_group)
{
	tracee->fork_group = fork_group;
	if (!fork_group)
		return;
	fork_group->tracee_count++;
	agent_room_note_process(fork_group->memory, tracee->pid);
	if (tracee->own_pid != tracee->pid)
		*int_map_place(&fork_group->memory->our_pids, (uint64_t)tracee->own_pid) =
			(uint64_t)tracee->pid;
}

bool tracee_find_fork_group(struct tracee *tracee, const struct fork_groups *fork_groups)
{
	struct fork_group *fork_group = fork_group_of(fork_groups, tracee->pid);

	if (fork_group && (tracee->remote.memory_fd >= 0 ||
			   remote_open(&tracee->remote, tracee->pid, &(struct error){0}) == 0))
		tracee_join(tracee, fork_group);
	return tracee->fork_group;
}

static void refuse(struct patching *patching, pid_t pid, const char *path, const struct error *err)
{
	if (patching->phase == PHASE_IS_SET_UP)
		*VEC_ADD(patching->refusals) =
			(struct refusal){pid, path ? copy_string(path) : NULL, *err};
	else
		report_gap(patching->target->messages, (struct gap_place){pid, path, NULL},
			   "%s, so %s is not timed there; %s", err->cause, path ?: "the program",
			   err->remedy);
}

int patching_begin(struct patching *patching, bool has_patches, struct error *err)
{
	if (patching->refusals.count > 0 && !has_patches) {
		*err = patching->refusals.items->error;
		return -1;
	}
	patching->phase = PHASE_IS_COUNTING;
	/* One that has ended before the counting begins has no calls to miss. */
	VEC_FOR (refusal, patching->refusals)
		if (proc_has_memory(refusal->pid))
			refuse(patching, refusal->pid, refusal->path, &refusal->error);
	VEC_FOR (fork_group, patching->fork_groups->list)
		(*fork_group)->memory->shared->has_begun = true;
	return 0;
}

void patching_free(struct patching *patching)
{
	VEC_FOR (refusal, patching->refusals)
		free(refusal->path);
	VEC_FREE(patching->refusals);
	int_map_free(&patching->patched_inodes);
}

static int run_in(const struct tracee *tracee, helper_work *work, void *context, struct error *err)
{
	return tracee->remote.held ? work(context, err) : run_in_helper(work, context, err);
}

static bool is_starting(const struct process *process)
{
	return monotonic_ns() - process->started_ns < STARTING_TIME_NS;
}

/* It is only address space until it is used. */
static size_t bytes_for_counts(const struct fork_groups *fork_groups,
			       const struct guard_plan *guards)
{
	enum {
		BASE_BYTES = 96 * VIEW_UNIT_BYTES,
		BYTES_PER_SPAN = MAX_INSTANCE_THREADS * 4096,
	};
	const struct hit_settings *settings = &fork_groups->options->query.settings;
	size_t largest = agent_memory_largest_view(settings);

	if (guards->needs_small_view)
		return agent_memory_first_view(settings);
	if (settings->is_labelled || settings->is_recording || settings->tracks_calls)
		return largest;
	return MIN(BASE_BYTES + fork_groups->spans->spans.count * BYTES_PER_SPAN, largest);
}

static int enter(struct tracee *tracee, const struct process *process, struct patching *patching,
		 const struct guard_plan *guards, struct error *err)
{
	struct fork_groups *fork_groups = patching->fork_groups;
	struct instances instances = {
		&tracee->remote, bytes_for_counts(fork_groups, guards),
		agent_memory_first_view(&fork_groups->options->query.settings),
		.follows_children = !has_fixed_pids(patching->target->options),
		.wants_loads = fork_groups->spans->hooks.watches_memory};

	if (fork_groups->list.count >= MAX_FORK_GROUPS)
		return fail_with(err, "use --engine kernel", "process %d is past the limit of %d",
				 tracee->pid, MAX_FORK_GROUPS);
	if (run_in(tracee, add_instance, &instances, err) != 0) {
		bool may_wait =
			instances.is_too_early && is_starting(process) && !tracee->remote.held;

		patching->is_waiting |= may_wait;
		return may_wait ? 0 : -1;
	}
	tracee_join(tracee,
		    fork_group_new(fork_groups, tracee->pid, instances.instance,
				   agent_memory_adopt(instances.memory_fd,
						      &fork_groups->options->query.settings, err)));
	if (!tracee->fork_group)
		return -1;
	tracee->was_entered = true;
	tracee->fork_group->memory->shared->follows_execs = patching->agents != NULL;
	tracee->fork_group->image = instances.image;
	tracee->fork_group->filters_at_entry = tracee->filters_at_entry;
	return 0;
}

static int tidy_up(void *injection, struct error *err)
{
	tidy(injection);
	return 0;
}

/* Without a pause, their code stays, but they cost next to nothing. */
static void idle_shed_hooks(const struct change *change, const struct span_set *spans)
{
	VEC_FOR (unit, change->undone) {
		FOR_EACH_HOOK (hook, *unit) {
			if (!is_of_span(hook->action) || hook->id >= spans->spans.count ||
			    !spans->spans.items[hook->id].is_shed)
				continue;
			idle_hook(unit->area, hook);
			area_save(unit->area, hook, sizeof(*hook));
		}
	}
}

static void tell_of_change(struct tracee *tracee, struct patching *patching,
			   const struct patch_wish *wish)
{
	struct messages *messages = patching->target->messages;
	const char *path = wish->file->binary->path;
	bool is_late = patching->phase != PHASE_IS_SET_UP && !tracee->remote.held &&
		       !tracee->fork_group->is_preloaded;

	if (wish->since || wish->span_count == wish->lost_count) {
		explain(messages, "%s of %s in process %d",
			wish->since		 ? "changed the hooks"
			: wish->file->has_guards ? "put guards at the system calls"
						 : "hooked the callers and callees",
			path, tracee->pid);
		return;
	}
	tracee->is_patched = true;
	patching->newly_patched_files += is_late;
	*int_map_place(&patching->patched_inodes, wish->file->binary->status.st_ino) = true;
	explain(messages, "patched %zu sites of %s in process %d", wish->file->actions.count, path,
		tracee->pid);
	if (is_late)
		report_gap(messages, (struct gap_place){tracee->pid, path, NULL},
			   "now tracing %s in process %d; its first calls may be missed", path,
			   tracee->pid);
}

static void patch_file(struct tracee *tracee, struct patching *patching, struct loaded_file file,
		       struct guard_plan *guards)
{
	struct injection *injection CLEANUP(injection_free) = injection_open(&tracee->remote);
	const struct fork_group *fork_group = tracee->fork_group;
	struct change change CLEANUP_IN_PLACE(change_free) = {
		injection, fork_group->instance, file.bias,
		.wish = {file.file, tracee->pid, .takes_guards = !fork_group->is_preloaded}};
	const char *path = file.file->binary->path;
	struct error err;

	if (is_untidy(injection))
		run_in(tracee, tidy_up, injection, &err);
	plan_change(&change, patching->maker);
	if (change.was_unloaded)
		return;
	if (change.wish.guard_obstacle)
		fail_with(&guards->failure, "", "a system call in %s cannot be patched: %s", path,
			  change.wish.guard_obstacle);
	else if (!change.file && !change.wish.since && file.file->has_guards &&
		 change.wish.span_count > change.wish.lost_count)
		fail_with(&guards->failure, "", "there is no memory for the patches of %s", path);
	if (change.wish.lacks_watch)
		fork_group_forbid_loads(tracee->fork_group);
	if (!change.file && !change.wish.since) {
		give_up_file(tracee, file);
	} else if (!prepare_installation(&change)) {
		patching->is_waiting = true;
	} else if (run_in(tracee, install_change, &change, &err) == 0) {
		note_change(tracee, &change);
		tracee->is_newly_watched |= file.file->is_watched_libc && !change.wish.since;
		tell_of_change(tracee, patching, &change.wish);
	} else {
		idle_shed_hooks(&change, patching->fork_groups->spans);
		if (!change.was_unloaded)
			give_up_file(tracee, file);
		if (file.file->has_guards && !change.was_unloaded && !change.wish.since)
			guards->failure = err;
		/*
		 * A process that has had its hooks to the end has lost nothing. A preloaded runtime
		 * patches a library by itself when that comes back.
		 */
		if (change.wish.span_count > 0 &&
		    ((!change.wish.since && !fork_group->is_preloaded) ||
		     remote_is_current(&tracee->remote)) &&
		    !(change.was_unloaded && fork_group->is_preloaded))
			refuse(patching, tracee->pid, path, &err);
	}
}

static void report_pauses(struct tracee *tracee, struct messages *messages)
{
	struct remote *remote = &tracee->remote;

	if (remote->longest_pause_ns)
		explain(messages, "paused %zu of the threads of process %d, for at most %s",
			remote->most_threads_paused, tracee->pid,
			duration_text((double)remote->longest_pause_ns).text);
	if (TAKE_LEAVING(remote->unmended_calls, 0))
		warn_user(
			messages,
			"a stop disturbed a system call of process %d, which may have returned early or late",
			tracee->pid);
	remote->longest_pause_ns = 0;
	remote->most_threads_paused = 0;
}

static int update_file(struct tracee *tracee, const struct process *process,
		       struct patching *patching, struct loaded_file file,
		       struct guard_plan *guards, struct error *err)
{
	const char *path = file.file->binary->path;
	bool is_timed = file_has_own_hooks(file.file);
	int result = 0;

	if (patching->phase == PHASE_IS_OVER || stop_is_requested()) {
		if (is_timed && !file.version)
			report_gap(
				patching->target->messages,
				(struct gap_place){tracee->pid, path, NULL},
				"%s was not timed in process %d: the run ended before it could be attached",
				path, tracee->pid);
		return 0;
	}
	if (remote_lock(&tracee->remote, err) != 0 ||
	    (!tracee->fork_group && enter(tracee, process, patching, guards, err) != 0))
		result = -1;
	else if (tracee->fork_group)
		patch_file(tracee, patching, file, guards);
	remote_unlock(&tracee->remote);
	if (result != 0 && file.file->has_guards && !file.version)
		guards->failure = *err;
	/* Its spans are timed all the same. */
	return tracee->fork_group && (!is_timed || file.version) ? 0 : result;
}

void tracee_update(struct tracee *tracee, const struct process *process, struct patching *patching)
{
	struct guard_plan guards = {0};
	loaded_files files = {0};
	struct error err;
	int result = 0;

	if (tracee->is_refused || !has_own_hooks(process, &patching->fork_groups->spans->hooks))
		return;
	if (tracee->remote.memory_fd < 0)
		result = remote_open(&tracee->remote, tracee->pid, &err);
	if (result == 0 && !tracee->fork_group)
		tracee_find_fork_group(tracee, patching->fork_groups);
	if (result == 0 && patching->phase != PHASE_IS_OVER &&
	    !(tracee->fork_group && tracee->fork_group->is_preloaded))
		plan_guards(&guards, tracee, process, patching);
	if (result == 0)
		find_outdated(tracee, process, patching, &files);
	/* Guards first, and the hooks that end others' calls. */
	for (int is_timed = false; is_timed <= true; is_timed++)
		VEC_FOR (file, files)
			if (result == 0 && file_has_own_hooks(file->file) == is_timed)
				result = update_file(tracee, process, patching, *file, &guards,
						     &err);
	VEC_FREE(files);
	conclude_guards(&guards, tracee, patching);
	if (TAKE_LEAVING(tracee->is_newly_watched, false))
		fork_group_allow_loads(tracee->fork_group, &patching->fork_groups->spans->hooks,
				       tracee->pid);
	if (tracee->fork_group && patching->phase != PHASE_IS_SET_UP)
		tracee->fork_group->memory->shared->has_begun = true;
	report_pauses(tracee, patching->target->messages);
	mapping_list_free(&tracee->remote.mappings);
	if (result == 0)
		return;
	tracee->is_refused = true;
	/* Its own hooks stay, and a call that needed a new one is reported as cut short. */
	if (tracee->fork_group && tracee->fork_group->is_preloaded)
		explain(patching->target->messages, "the hooks stay as they are: %s", err.cause);
	/* A fork has counted by itself, and the watch on the program tells of any other. */
	else if (has_fixed_pids(patching->target->options) || !proc_has_ended(tracee->pid))
		refuse(patching, tracee->pid, NULL, &err);
}

static int leave(void *context, struct error *err)
{
	struct tracee *tracee = context;
	struct injection *injection CLEANUP(injection_free) = injection_open(&tracee->remote);

	/* Leave the counts mapped if the stop to unmap them would have to mend a call. */
	injection->is_leaving = true;
	injection->borrowed.worst_effect = STOP_DELAYS_WORK;

	struct tidiness tidiness = tidy(injection);

	*err = tidiness.leftovers;
	return *err->cause ? -1 : 0;
}

void tracee_leave(struct tracee *tracee, struct messages *messages)
{
	struct error err;

	if (!tracee->fork_group || !remote_is_current(&tracee->remote))
		return;
	/* A hit that is under way may outlast the hooks that watch the memory. */
	fork_group_forbid_loads(tracee->fork_group);
	if ((remote_lock(&tracee->remote, &err) != 0 || run_in_helper(leave, tracee, &err) != 0) &&
	    remote_is_current(&tracee->remote))
		warn_user(messages,
			  "idle patches stay in process %d until the next attach, since %s",
			  tracee->pid, err.cause);
	remote_unlock(&tracee->remote);
	report_pauses(tracee, messages);
}
