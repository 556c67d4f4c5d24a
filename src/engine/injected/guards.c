/*
 * A process gets guards if its hits need system calls, or if its code shows that it may do what
 * harms or miscounts even a plain hit. Others get none, since placing them pauses all threads.
 *
 * The runtime makes no call until it is told that the guards are in, in every file. A filter that
 * was installed after ours were read, but before that moment, shows in the kernel's count of them.
 */
#include "engine/injected/guards.h"

#include <string.h>
#include <sys/param.h>

#include "code/system_calls.h"
#include "engine/injected/instances.h"
#include "engine/injected/runtime_image.h"
#include "plan/guard_hooks.h"
#include "process/proc.h"

static bool operand_needs_call(const struct arg_spec *arg)
{
	return arg->kind == ARG_MEMORY && !is_mapped_operand(arg);
}

static bool spec_needs_call(const struct site_spec *spec)
{
	for (size_t use = 0; use < VALUE_USES; use++)
		if (spec->values.specs[use].form != VALUE_NONE &&
		    (spec->values.specs[use].form < VALUE_NUMBER ||
		     spec->values.specs[use].form == VALUE_FILE))
			return true;
	return spec->values.follows_pointers || operand_needs_call(&spec->key) ||
	       operand_needs_call(&spec->detail);
}

static bool hits_make_calls(const struct fork_groups *fork_groups, const struct hooked_file *file)
{
	struct planned_action planned = {fork_groups->spans, &fork_groups->options->query,
					 .file = file};
	const struct hit_settings *settings = &planned.query->settings;

	if (settings->is_recording || (settings->tracks_calls & TRACKS_DETAILS) ||
	    fork_groups->clock.kind != CLOCK_BY_TICKS)
		return true;
	VEC_FOR (action, file->actions) {
		planned.action = action;
		if (!action_reads_values(planned))
			continue;

		struct site_spec spec = action_spec(planned);

		if (spec_needs_call(&spec))
			return true;
	}
	return false;
}

static unsigned signs_of(struct hooked_file *file)
{
	/* Its hooks can be hit by the child of posix_spawn, which is one of vfork. */
	if (is_c_library(file->binary->path))
		return file_has_own_hooks(file) || file->functions.count > 0 ? SIGN_OF_VFORK : 0;
	if (!TAKE_LEAVING(file->has_signs, true))
		file->signs = find_call_signs(file->binary->file);
	return file->signs;
}

/* Another library, say one that an upgrade has replaced, makes its calls through libc. */
static void check_libc_is_read(struct guard_plan *plan, const struct process *process)
{
	mapped_file_list files CLEANUP_IN_PLACE(mapped_file_list_free) = {0};

	VEC_FOR (binary, process->binaries)
		if (is_c_library((*binary)->path))
			return;
	proc_mapped_files(process->pid, &files);
	VEC_FOR (file, files)
		if (is_c_library(file->path))
			fail_with(&plan->failure, "", "%s cannot be read", file->path);
}

/* Also 1 for strict mode, which is no filter. */
static unsigned most_filters(pid_t pid)
{
	pid_list tids = {0};
	unsigned most = 0;

	proc_list_threads(pid, &tids);
	VEC_FOR (tid, tids)
		most = MAX(most,
			   proc_status_number(*tid, "Seccomp") ? proc_count_filters(*tid) ?: 1 : 0);
	VEC_FREE(tids);
	return most;
}

void plan_guards(struct guard_plan *plan, struct tracee *tracee, const struct process *process,
		 struct patching *patching)
{
	struct hook_table *table = &patching->fork_groups->spans->hooks;
	VEC(struct hooked_file *) files = {0};
	unsigned signs = 0;

	if (TAKE_LEAVING(tracee->guarded_mappings, process->mappings_hash) ==
		    process->mappings_hash &&
	    tracee->fork_group && tracee->is_patched)
		return;
	VEC_FOR (binary, process->binaries)
		if (hook_table_find(table, *binary) && (*binary)->is_native)
			*VEC_ADD(files) = hook_table_find(table, *binary);
	VEC_FOR (file, files) {
		patching->hits_make_calls =
			patching->hits_make_calls || hits_make_calls(patching->fork_groups, *file);
		signs |= signs_of(*file);
	}
	plan->is_wanted = patching->hits_make_calls || (signs & SIGNS_OF_RESTRICTION) ||
			  (patching->agents && (signs & SIGN_OF_EXEC));
	tracee->remote.may_cancel_threads = signs & SIGN_OF_CANCELLING;
	tracee->remote.may_switch_stacks = signs & SIGN_OF_GREEN_THREADS;
	plan->needs_small_view = signs & SIGN_OF_THRIFT;
	plan->may_forbid_clock = signs & SIGN_OF_SET_TSC;
	if (!tracee->fork_group)
		tracee->filters_at_entry = plan->is_wanted ? most_filters(tracee->pid)
							   : proc_count_filters(tracee->pid);
	VEC_FOR (file, files)
		if (plan->is_wanted)
			hook_system_calls(*file, patching->agents);
	if (plan->is_wanted)
		check_libc_is_read(plan, process);
	hook_table_publish(table);
	VEC_FREE(files);
}

static void tell_runtime(struct guard_plan *plan, struct tracee *tracee, struct patching *patching)
{
	const struct fork_group *fork_group = tracee->fork_group;
	uint64_t address = fork_group->image + runtime_image()->boot_offset +
			   offsetof(struct boot_record, guards);
	struct guard_state before;

	if (!remote_read(&tracee->remote, address, &before, sizeof(before)) ||
	    !proc_has_memory(tracee->pid))
		return;
	if (!before.are_in && !before.have_failed && !*plan->failure.cause &&
	    most_filters(tracee->pid) > fork_group->filters_at_entry)
		fail_with(&plan->failure, "", "it installed a filter while they were placed");

	bool have_failed = before.have_failed || *plan->failure.cause;
	struct guard_state after = {!have_failed, have_failed, patching->hits_make_calls,
				    before.may_forbid_clock || plan->may_forbid_clock};

	if (memcmp(&before, &after, sizeof(after)) == 0)
		return;
	remote_write(&tracee->remote, address, &after, sizeof(after));
	/* The next hit then sees what has changed. */
	remote_write(&tracee->remote,
		     identity_address(fork_group->image) +
			     offsetof(struct process_identity, known_state),
		     &(uint64_t){UINT32_MAX}, sizeof(uint64_t));
	if (have_failed && !before.have_failed)
		report_gap(
			patching->target->messages, (struct gap_place){.pid = tracee->pid},
			"cannot watch process %d for sandboxes and vfork, since %s; %s; use --engine kernel",
			tracee->pid, plan->failure.cause,
			patching->hits_make_calls
				? "so its hits make no system call, and read no strings or names of threads"
				: "a child of vfork may count as its parent");
}

void conclude_guards(struct guard_plan *plan, struct tracee *tracee, struct patching *patching)
{
	if (plan->is_wanted && tracee->fork_group && tracee->is_patched)
		tell_runtime(plan, tracee, patching);
}
