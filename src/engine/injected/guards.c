/*
 * A process gets guards if its hits need system calls, or if its code shows that it may do what
 * harms or miscounts even a plain hit. Others get none, since placing them pauses all threads.
 *
 * The runtime makes no call until it is told that the guards are in, in every file. A filter that
 * was installed after ours were read, but before that moment, shows in the kernel's count of them.
 */
#include "engine/injected/guards.h"

#include <errno.h>
#include <string.h>
#include <sys/param.h>

#include "base/files.h"
#include "code/system_calls.h"
#include "engine/injected/runtime_image.h"
#include "engine/injected/seating.h"
#include "process/proc.h"

static bool operand_needs_call(const struct arg_spec *arg)
{
	return arg->kind == ARG_MEMORY && !is_mapped_operand(arg);
}

static bool value_needs_call(const struct value_spec *value)
{
	if (value->form == VALUE_PID || value->form == VALUE_TID || value->form == VALUE_COMM)
		return true;
	if (value->form == VALUE_C_STRING || value->form == VALUE_SIZED_STRING)
		return !value->is_declared || operand_needs_call(&value->arg) ||
		       operand_needs_call(&value->length);
	return value->form != VALUE_NONE && operand_needs_call(&value->arg);
}

static bool spec_needs_call(const struct site_spec *spec)
{
	bool does = value_needs_call(&spec->label) || operand_needs_call(&spec->key) ||
		    operand_needs_call(&spec->detail);

	for (size_t i = 0; i < MAX_CONDITIONS; i++)
		does |= value_needs_call(&spec->tested[i]);
	return does;
}

static bool hits_make_calls(const struct attendance *attendance, const loaded_files *files)
{
	const struct families *families = attendance->families;
	const struct hit_settings *settings = &families->options->query.settings;
	site_plan plan CLEANUP_IN_PLACE(site_plan_free) = {0};
	bool does = settings->is_recording || (settings->tracks_calls & TRACKS_DETAILS) ||
		    families->clock.kind != CLOCK_BY_TICKS;

	VEC_FOR (file, *files)
		if (!does)
			plan_file(&plan, attendance, *file, NULL);
	VEC_FOR (spec, plan.specs)
		does |= spec_needs_call(*spec);
	return does;
}

/* One file that the member has mapped as code. */
struct code_file {
	const struct mapped_file *mapped;
	struct examined_file *examined;
	/* The process's own, if the file has sites, and else that of `examined`. */
	struct binary *binary;
};

static struct binary *binary_with_sites(const struct process *process, ino_t inode)
{
	VEC_FOR (binary, process->binaries)
		if ((*binary)->file && (*binary)->status.st_ino == inode)
			return *binary;
	return NULL;
}

/* Another library, say one that an upgrade has replaced, makes its calls through libc. */
static int open_mapped(struct guard_plan *plan, const struct member *member,
		       const struct mapped_file *mapped)
{
	int fd = proc_open_mapped(member->pid, mapped);

	if (fd < 0 && errno != ESRCH && is_c_library(mapped->path))
		fail_with(&plan->failure, "", "%s cannot be read", mapped->path);
	return fd;
}

static bool open_binary_of(struct guard_plan *plan, const struct member *member,
			   const struct code_file *file)
{
	int fd = file->binary->file ? -1 : open_mapped(plan, member, file->mapped);

	if (fd >= 0)
		file->binary->file = elf_file_open(fd, file->mapped->path, &(struct error){0});
	return file->binary->file && elf_is_native(file->binary->file);
}

/* Each file is read once in a run. False if it is no library, or cannot be read. */
static bool examine(struct guard_plan *plan, const struct member *member,
		    struct attendance *attendance, struct code_file *file)
{
	int fd CLEANUP(close) = file->binary ? -1 : open_mapped(plan, member, file->mapped);
	struct stat status = file->binary ? file->binary->status : (struct stat){0};

	if (!file->binary && (fd < 0 || !has_elf_magic(fd) || fstat(fd, &status) != 0))
		return false;
	VEC_FOR (known, attendance->examined_files)
		if (is_same_content(&(*known)->binary.status, &status))
			file->examined = *known;
	if (!file->examined) {
		file->examined = *VEC_ADD(attendance->examined_files) = NEW(struct examined_file);
		file->examined->binary.path = copy_string(file->mapped->path);
		file->examined->binary.status = status;
	}
	file->binary = file->binary ?: &file->examined->binary;
	if (!file->examined->has_signs && !is_c_library(file->mapped->path) &&
	    open_binary_of(plan, member, file)) {
		file->examined->signs = find_call_signs(file->binary->file);
		file->examined->has_signs = true;
	}
	return true;
}

static bool has_guards(const struct member *member, struct residence *residence,
		       const struct mapped_file *file)
{
	for (size_t index = 0; member->family && index < MAX_AREAS; index++) {
		const struct area_entry *entry = &residence->directory.areas[index];
		const struct mapping *home =
			mapping_at(&member->remote.mappings, entry->witness.address);
		const struct area *area = entry->owner == member->family->seat &&
							  entry->span_count && home &&
							  home->inode == file->inode &&
							  area_is_in_place(residence, entry)
						  ? area_at(residence, index)
						  : NULL;

		for (struct hook *hook = NULL; area && (hook = next_hook(area, hook));)
			if (hook->kind == HOOK_GUARD)
				return true;
	}
	return false;
}

static void request_guards(struct guard_plan *plan, struct member *member, struct code_file *file,
			   loaded_files *files)
{
	uint64_t linked_at;

	VEC_FOR (loaded, *files) {
		if (loaded->binary == file->binary) {
			loaded->guarded = file->examined;
			return;
		}
	}
	if (!open_binary_of(plan, member, file) ||
	    !elf_code_address(file->binary->file, file->mapped->file_offset, &linked_at))
		return;

	struct loaded_file loaded = {file->binary, file->mapped->start - linked_at,
				     .first_span = MAX_SPANS, .guarded = file->examined};

	if (!is_given_up(member, loaded))
		*VEC_INSERT(*files, 0) = loaded;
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

void plan_guards(struct guard_plan *plan, struct member *member, const struct process *process,
		 struct attendance *attendance, loaded_files *files)
{
	mapped_file_list mapped CLEANUP_IN_PLACE(mapped_file_list_free) = {0};
	VEC(struct code_file) code_files = {0};
	unsigned signs = 0;

	member->guarded_mappings = process->mappings_hash;
	if (!member->family && files->count == 0)
		return;
	attendance->hits_make_calls |= hits_make_calls(attendance, files);
	proc_mapped_files(member->pid, &mapped);
	VEC_FOR (one, mapped) {
		struct code_file file = {one, .binary = binary_with_sites(process, one->inode)};

		if (one->code.count > 0 && examine(plan, member, attendance, &file)) {
			*VEC_ADD(code_files) = file;
			signs |= file.examined->signs;
		}
	}
	/* Its hooks can be hit by the child of posix_spawn, which is one of vfork. */
	VEC_FOR (file, *files)
		signs |= is_c_library(file->binary->path) ? SIGN_OF_VFORK : 0;
	plan->is_wanted = attendance->hits_make_calls || (signs & SIGNS_OF_RESTRICTION);
	member->remote.may_cancel_threads = signs & SIGN_OF_CANCELLING;
	member->remote.may_switch_stacks = signs & SIGN_OF_GREEN_THREADS;
	plan->needs_small_view = signs & SIGN_OF_THRIFT;
	plan->may_forbid_clock = signs & SIGN_OF_SET_TSC;
	if (!member->family)
		member->filters_at_entry = plan->is_wanted ? most_filters(member->pid)
							   : proc_count_filters(member->pid);

	struct residence *residence CLEANUP(residence_free) =
		plan->is_wanted ? residence_read(&member->remote) : NULL;

	VEC_FOR (file, code_files)
		if (plan->is_wanted && !file->examined->needs_no_guards &&
		    !has_guards(member, residence, file->mapped))
			request_guards(plan, member, file, files);
	VEC_FREE(code_files);
}

static void tell_runtime(struct guard_plan *plan, struct member *member,
			 struct attendance *attendance)
{
	const struct family *family = member->family;
	uint64_t address =
		family->image + runtime_image()->boot_offset + offsetof(struct boot_record, guards);
	struct guard_state before;

	if (!remote_read(&member->remote, address, &before, sizeof(before)) ||
	    !proc_has_memory(member->pid))
		return;
	if (!before.are_in && !before.have_failed && !*plan->failure.cause &&
	    most_filters(member->pid) > family->filters_at_entry)
		fail_with(&plan->failure, "", "it installed a filter while they were placed");

	bool have_failed = before.have_failed || *plan->failure.cause;
	struct guard_state after = {!have_failed, have_failed, attendance->hits_make_calls,
				    before.may_forbid_clock || plan->may_forbid_clock};

	if (memcmp(&before, &after, sizeof(after)) == 0)
		return;
	remote_write(&member->remote, address, &after, sizeof(after));
	/* The next hit then sees what has changed. */
	remote_write(&member->remote,
		     identity_address(family->image) +
			     offsetof(struct process_identity, known_news),
		     &(uint64_t){UINT32_MAX}, sizeof(uint64_t));
	if (have_failed && !before.have_failed)
		report_gap(
			attendance->target->messages, (struct gap_place){.pid = member->pid},
			"cannot watch process %d for sandboxes and vfork, since %s; %s; use --engine kernel",
			member->pid, plan->failure.cause,
			attendance->hits_make_calls
				? "so its hits make no system call, and read no strings or names of threads"
				: "a child of vfork may count as its parent");
}

void conclude_guards(struct guard_plan *plan, struct member *member, struct attendance *attendance)
{
	if (plan->is_wanted && member->family && member->is_patched)
		tell_runtime(plan, member, attendance);
	/* An open file would keep a container's mount busy. */
	VEC_FOR (file, attendance->examined_files)
		if ((*file)->binary.file)
			elf_file_free(TAKE((*file)->binary.file));
}
