#include "process/target.h"

#include <limits.h>
#include <string.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/files.h"
#include "base/stop.h"
#include "base/text.h"
#include "process/follow.h"
#include "process/inspect.h"
#include "process/proc.h"
#include "process/service.h"
#include "process/target_files.h"

#define FIRST_MATCH_WAIT_NS (2 * NS_PER_SECOND)
#define USUAL_STARTING_TIME_NS (100 * NS_PER_MS)

void target_options_free(struct target_options *options)
{
	VEC_FREE(options->pids);
	string_list_free(&options->libraries);
}

bool has_fixed_pids(const struct target_options *options)
{
	return options->kind == TARGET_PID && !options->covers_children;
}

bool is_service(const struct target_options *options)
{
	return options->kind == TARGET_CGROUP ||
	       (options->kind == TARGET_PID && options->covers_children);
}

/* Passes on why the target's processes could not be read, if none could. */
static int check_readable(const struct target *target, struct error *err)
{
	if (target->main_binary || !target->unreadable.cause[0])
		return 0;
	*err = target->unreadable;
	return -1;
}

static int open_name(struct target *target, struct error *err)
{
	int64_t deadline_ns = monotonic_ns() + FIRST_MATCH_WAIT_NS;
	const char *name = target->options->name;

	for (follow_scan(target); target_has_ended(target); follow_scan(target)) {
		if (monotonic_ns() < deadline_ns && !stop_is_requested()) {
			sleep_ns(RESCAN_PAUSE_NS);
			continue;
		}
		fail(err, "no such process: none is named \"%s\"", name);
		return remedy(
			err,
			"start it first, give its path to wait for it (-n ./%s), or launch it (-- ./%s)",
			name, name);
	}
	return check_readable(target, err);
}

/* As /proc/PID/exe would give it, even if the file is yet to come. */
static char *resolve_path(const char *path)
{
	char *directory CLEANUP(free) = copy_bytes(path, (size_t)(path_basename(path) - path));
	char *resolved CLEANUP(free) = realpath(path, NULL);

	if (resolved)
		return TAKE(resolved);
	resolved = realpath(directory, NULL);
	return resolved ? format_string("%s/%s", resolved, path_basename(path)) : copy_string(path);
}

static int open_path(struct target *target, struct error *err)
{
	const struct target_options *options = target->options;

	if (!options->is_patient || access(options->name, F_OK) == 0) {
		struct binary *binary = target_read_path(target, options->name, err);

		if (!binary)
			return -1;
		target_await(target, binary, REACH_EVERYONE);
		target->main_binary = binary_hold(binary);
	}
	target->resolved_path = resolve_path(options->name);
	follow_scan(target);
	return 0;
}

static int scan_first(struct target *target, struct error *err)
{
	follow_scan(target);
	/* Now that some process could be read, the others are gaps. */
	if (target->main_binary && target->unreadable.cause[0])
		follow_scan(target);
	return check_readable(target, err);
}

static int add_listed_pid(struct target *target, pid_t pid, struct error *err)
{
	pid_t owner = proc_of_thread(pid);

	if (owner && owner != pid) {
		fail(err, "no such process: %d is a thread of process %d", pid, owner);
		return remedy(err, "use -p %d, and --by tid to tell its threads apart", owner);
	}
	if (pid == getpid())
		return fail_with(err, "leave it out", "process %d is this rust_perf", pid);
	if (!proc_is_alive(pid))
		return fail_with(
			err,
			target->options->pids.count > 1
				? "leave it out; -p PID --children and --cgroup follow workers that come and go"
				: "check the id with ps, or use -n NAME",
			"no such process: %d", pid);
	follow_add(target, pid);
	return 0;
}

static int open_pids(struct target *target, struct error *err)
{
	const struct target_options *options = target->options;

	VEC_FOR (pid, options->pids) {
		char *before CLEANUP(free) = target->selector;

		target->selector = format_string(
			"%s%s%d%s", before ?: "-p ", before ? "," : "", *pid,
			options->covers_children && pid == VEC_LAST(options->pids) ? " --children"
										   : "");
		if (add_listed_pid(target, *pid, err) != 0)
			return -1;
	}
	return is_service(options) && service_open(target, err) != 0 ? -1 : scan_first(target, err);
}

static int open_cgroup(struct target *target, struct error *err)
{
	target->selector = format_string("--cgroup %s", target->options->name);
	if (service_open(target, err) != 0 || scan_first(target, err) != 0)
		return -1;
	if (target->processes.count > 0 || target->options->is_patient)
		return 0;
	return fail_with(
		err, "start the service first; in a container, share its PID namespace",
		"no such process: %s has none but rust_perf's own and those of other PID namespaces",
		target->service.cgroup.directory);
}

static const char *const starters[] = {
	"execl",   "execle",  "execlp",	     "execv",	     "execve", "execveat", "execvp",
	"execvpe", "fexecve", "posix_spawn", "posix_spawnp", "system", "popen",	   NULL};

/* A static program has each function that it calls, and a stripped one may have any. */
bool may_start_programs(const struct elf_file *file, bool is_static)
{
	GElf_Shdr header;

	return is_static ? !elf_next_section_named(file, NULL, ".symtab", &header) ||
				   elf_unique_symbol(file, "execve", &(uint64_t){0})
			 : elf_imports_any(file, starters);
}

static bool has_symbols(const char *path)
{
	struct elf_file *file CLEANUP(elf_file_free) =
		elf_file_open(open_regular(path), path, &(struct error){0});
	GElf_Shdr header;

	return file && elf_next_section_named(file, NULL, ".symtab", &header);
}

/*
 * The last executable that the command's words name, also inside a word for a shell. A stripped
 * one, which may be any tool, does not outrank one with symbols.
 */
static bool stat_last_program(const struct launch *launch, struct stat *status, bool *is_own_build)
{
	bool is_found = false;
	bool found_has_symbols = false;

	for (char **word = launch->options.argv + 1; *word; word++) {
		char *text CLEANUP(free) = copy_string(*word);
		char *rest = text;

		for (char *name; (name = strtok_r(NULL, " \t\n;&|()'\"", &rest));) {
			char *path CLEANUP(free) = find_executable(name, &(struct error){0});

			if (!path || (found_has_symbols && !has_symbols(path)))
				continue;
			found_has_symbols = has_symbols(path);
			*is_own_build = found_has_symbols && strchr(name, '/');
			is_found |= stat(path, status) == 0;
		}
	}
	return is_found;
}

bool is_commands_program(const struct target *target, const struct binary *binary)
{
	static const char *const forkers[] = {"fork",	"vfork", "posix_spawn", "posix_spawnp",
					      "system", "popen", NULL};
	bool is_own_build = false;
	struct stat status;

	if (!target->launch)
		return true;
	if (!target->may_start_programs ||
	    !stat_last_program(target->launch, &status, &is_own_build))
		return binary == target->main_binary;
	if (is_same_inode(&status, &binary->status))
		return true;
	/* The word may be a mere argument, as in `make install`. A command that cannot fork, like
	 * env, is only a launcher. */
	return binary == target->main_binary && !is_own_build && binary->file &&
	       (!target->interpreter || elf_imports_any(binary->file, forkers));
}

static bool is_script(const char *path)
{
	char start[SELFMAG + 1];

	return read_small_file(path, start, sizeof(start)) >= 0 && strcmp(start, ELFMAG) != 0;
}

static int open_command(struct target *target, struct error *err)
{
	string_list libraries CLEANUP_IN_PLACE(string_list_free) = {0};
	struct error ignored;

	target->launch = launch_new(&target->options->launch, err);
	if (!target->launch)
		return -1;

	const char *path = target->launch->path;

	target->is_wrapper = target->may_load_more = target->may_start_programs = is_script(path);
	if (target->is_wrapper)
		return 0;

	struct binary *binary = target_read_path(target, path, err);
	struct elf_file *file CLEANUP(elf_file_free) =
		binary ? elf_file_open(open_regular(path), path, err) : NULL;

	if (!file)
		return -1;
	target_await(target, binary, REACH_FOLLOWED);
	target->main_binary = binary_hold(binary);
	target->interpreter = elf_interpreter(file);
	target->may_start_programs = may_start_programs(file, !target->interpreter);
	target->may_load_more = target->may_start_programs ||
				elf_imports_any(file, (const char *[]){"dlopen", NULL});
	if (target->interpreter)
		launch_list_libraries(target->launch, target->interpreter, &libraries);
	VEC_FOR (library, libraries)
		if ((binary = target_read_path(target, *library, &ignored)) && binary->file)
			binary_list_add(&target->expected_libraries, binary);
	return 0;
}

static int open_named_libraries(struct target *target, struct error *err)
{
	VEC_FOR (path, target->options->libraries) {
		struct binary *binary = target_read_path(target, *path, err);

		if (!binary)
			return -1;
		if (!binary->file)
			return fail_no_probes(binary, *path, err);
		if (is_service(target->options) && elf_is_executable(binary->file))
			binary->reach = REACH_FOLLOWED;
		binary_list_add(&target->expected_libraries, binary);
	}
	return 0;
}

/* Ids in /proc must be the ones that the kernel takes from us. */
static int check_proc(struct error *err)
{
	char self[32] = "";

	if (readlink("/proc/self", self, sizeof(self) - 1) > 0 &&
	    strtol(self, NULL, 10) == getpid())
		return 0;
	return fail_with(err, "mount it: mount -t proc proc /proc, or unshare --mount-proc",
			 "cannot see processes: /proc is missing, or shows another PID namespace");
}

/* What an engine needs to start. libbpf takes a lack of them for a lack of features. */
enum { FEWEST_SPARE_DESCRIPTORS = 40 };

struct target *target_open(const struct target_options *options, struct messages *messages,
			   struct error *err)
{
	static int (*const openers[])(struct target *, struct error *) = {
		[TARGET_NAME] = open_name,	 [TARGET_PATH] = open_path,
		[TARGET_PID] = open_pids,	 [TARGET_CGROUP] = open_cgroup,
		[TARGET_COMMAND] = open_command,
	};
	struct target *target CLEANUP(target_free) = NEW(struct target);

	target->options = options;
	target->messages = messages;
	target->service.cgroup.moves_fd = -1;
	target->modules.cache = &target->cache;
	target->spaces = (struct address_spaces){&target->modules, .is_polled = true};
	target->keeps_files_open = options->hooks_functions;
	/* A command would inherit it. */
	if (options->kind != TARGET_COMMAND)
		raise_descriptor_limit();

	bool is_open = check_proc(err) == 0 && open_named_libraries(target, err) == 0 &&
		       openers[options->kind](target, err) == 0;

	/* Else a file that could not be opened would pass for one with no probes. */
	if (!has_spare_descriptors(FEWEST_SPARE_DESCRIPTORS)) {
		fail_with(err, "raise the limit on open files (ulimit -n)",
			  "cannot read the target: too few descriptors are left");
		return NULL;
	}
	return is_open ? TAKE(target) : NULL;
}

void target_free(struct target *target)
{
	if (target->launch)
		launch_free(target->launch);
	VEC_FOR (process, target->processes)
		process_forget_files(process);
	follow_forget_departed(target);
	if (target->main_binary)
		binary_release(target->main_binary);
	VEC_FREE(target->processes);
	binary_list_free(&target->expected_libraries);
	address_spaces_free(&target->spaces);
	module_table_free(&target->modules);
	binary_list_free(&target->cache);
	service_free(&target->service);
	free(target->selector);
	free(target->resolved_path);
	free(target->interpreter);
	free(target);
}

bool has_process_younger_than(const struct target *target, int64_t age_ns)
{
	VEC_FOR (process, target->processes)
		if (monotonic_ns() - process->started_ns < age_ns)
			return true;
	return false;
}

bool target_has_settled(const struct target *target)
{
	return target->processes.count > 0 && !has_process_younger_than(target, STARTING_TIME_NS);
}

void target_let_start(struct target *target)
{
	if (!has_process_younger_than(target, USUAL_STARTING_TIME_NS))
		return;
	sleep_ns(USUAL_STARTING_TIME_NS);
	follow_scan(target);
}

bool target_has_ended(struct target *target)
{
	if (target->launch)
		return launch_has_ended(target->launch);
	if (target->options->is_patient)
		return false;
	if (target->options->kind != TARGET_NAME)
		return target->options->kind == TARGET_PID && target->processes.count == 0;
	VEC_FOR (process, target->processes)
		if (process->is_match)
			return false;
	return true;
}

int target_fork_command(struct target *target, struct error *err)
{
	if (!target->launch->pid && launch_fork(target->launch, err) != 0)
		return -1;
	follow_add(target, target->launch->pid);
	return 0;
}

static bool has_one_program(const struct target *target)
{
	VEC_FOR (process, target->processes)
		if (process->program_hash != target->processes.items->program_hash)
			return false;
	return target->main_binary;
}

const char *target_name(const struct target *target)
{
	if (target->selector && !has_one_program(target))
		return target->selector;
	if (target->main_binary)
		return target->main_binary->path;
	return target->launch ? target->launch->path : "the target";
}

static char *describe_processes(const struct target_options *options)
{
	bool are_several = options->pids.count > 1;

	if (options->kind == TARGET_CGROUP)
		return format_string("cgroup %s", options->name);
	return format_string("%s %s%s", are_several ? "processes" : "process",
			     pid_list_text(&options->pids).text,
			     !options->covers_children ? ""
			     : are_several	       ? ", and their children"
						       : " and its children");
}

char *target_description(const struct target *target)
{
	enum { MAX_BYTES = 4096 };

	if (is_service(target->options) || target->options->pids.count > 1) {
		char *processes CLEANUP(free) = describe_processes(target->options);

		return has_one_program(target)
			       ? format_string("%s (%s)", target_name(target), processes)
			       : TAKE(processes);
	}

	char *text = allocate(MAX_BYTES, 1);

	if (!target->launch)
		snprintf(text, MAX_BYTES, "%s", target_name(target));
	for (char **word = target->launch ? target->launch->options.argv : NULL; word && *word;
	     word++)
		snprintf(text + strlen(text), MAX_BYTES - strlen(text), "%s%s", *text ? " " : "",
			 *word);
	return text;
}
