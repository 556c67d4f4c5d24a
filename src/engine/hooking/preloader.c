#include "engine/hooking/preloader.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "base/files.h"
#include "base/text.h"
#include "engine/inproc/agent_file.h"
#include "engine/inproc/agent_reaper.h"
#include "engine/inproc/heartbeat.h"
#include "engine/inproc/memory_keeper.h"
#include "engine/inproc/support.h"
#include "plan/memory_watch.h"
#include "process/inspect.h"
#include "process/target_files.h"

enum { MOST_ROUNDS_OF_FORKS = 4, IS_IDLE = 1, HAS_HOOKS = 2 };

static struct target *target_of(const struct preloader *preloader)
{
	return preloader->patching->target;
}

static struct span_set *spans_of(const struct preloader *preloader)
{
	return preloader->patching->fork_groups->spans;
}

/* For an agent that could not open the file itself. */
static int open_by_address(const struct agent_call *call)
{
	mapped_file_list files CLEANUP_IN_PLACE(mapped_file_list_free) = {0};
	const struct mapped_file *nearest = NULL;

	/* An object's code comes with its first byte, or is the first after it. */
	proc_mapped_files(call->pid, &files);
	VEC_FOR (file, files)
		if (file->code.count && file->end > call->request.address &&
		    (!nearest || file->start < nearest->start))
			nearest = file;
	return nearest ? proc_open_mapped(call->pid, nearest) : -1;
}

/* NULL if it is not in the table. */
static struct hooked_file *read_offered_file(struct preloader *preloader, struct agent_call *call)
{
	struct target *target = target_of(preloader);
	char path[PATH_MAX] = "";
	struct error err;

	if (call->file < 0)
		call->file = open_by_address(call);

	/* Opened afresh, so that the agent shares no file position, lease or lock with us. */
	int fd = reopen_regular(call->file);
	int cause = errno;
	struct binary *binary = NULL;

	if (readlink(fd_path(call->file).text, path, sizeof(path) - 1) < 0)
		strcpy(path, "a file");
	if (fd < 0)
		fail(&err, "cannot open %s: %s", path, strerror(cause));
	else
		binary = target_read_file(target, fd, path, call->pid, &err);
	if (!binary)
		report_gap(target->messages, (struct gap_place){call->pid, path, NULL},
			   "%s; any probes in it are not timed", err.cause);
	fork_groups_update_spans(preloader->patching->fork_groups, target);
	return hook_table_find(&spans_of(preloader)->hooks, binary);
}

/* A launcher is spared the hooks that only watch for others. One that never joined is a fork. */
static void take_file(struct preloader *preloader, struct agent_call *call)
{
	const struct hooked_file *file = read_offered_file(preloader, call);
	uint64_t *state = int_map_place(&preloader->idle_processes, (uint64_t)call->pid);

	if (!*state || file_has_own_hooks(file) || (file && file->allocators.count > 0))
		*state = HAS_HOOKS;
	call->reply.has_hooks = *state == HAS_HOOKS;
}

static int answer_with_patches(struct preloader *preloader, struct agent_call *call)
{
	struct messages *messages = target_of(preloader)->messages;
	struct patch_wish wish CLEANUP_IN_PLACE(patch_wish_free) = {
		read_offered_file(preloader, call), .pid = call->pid};

	if (!wish.file) {
		fork_group_forbid_loads(preloader->fork_group);
		return -1;
	}
	for (uint32_t i = 0; i < call->request.taken_count && i < MOST_TAKEN_PLACES; i++)
		*VEC_ADD(wish.taken) = call->request.taken[i];

	const struct binary *binary = wish.file->binary;
	int patches = agent_room_admit_patches(make_patches(preloader->patching->maker, &wish),
					       call->pid, binary->path, messages);

	if (wish.lacks_watch || (patches < 0 && has_memory_watch(wish.file)))
		fork_group_forbid_loads(preloader->fork_group);
	if (patches < 0)
		return -1;
	if (wish.file->is_watched_libc)
		fork_group_allow_loads(preloader->fork_group, &spans_of(preloader)->hooks,
				       call->pid);
	call->reply.inode = binary->status.st_ino;
	*int_map_place(&preloader->patching->patched_inodes, binary->status.st_ino) = true;

	explain(messages, "patching %zu sites of %s in process %d", wish.file->actions.count,
		binary->path, call->pid);
	return patches;
}

static void update_process(struct preloader *preloader, pid_t pid)
{
	struct tracee *tracee = tracee_new(pid);
	struct process process = {.pid = pid};

	tracee_join(tracee, preloader->fork_group);
	inspect_mappings(target_of(preloader), &process);
	fork_groups_update_spans(preloader->patching->fork_groups, target_of(preloader));
	tracee_update(tracee, &process, preloader->patching);
	process_forget_files(&process);
	tracee_free(tracee);
}

/* A setuid program drops the agent for its libraries and children too. */
static void look_at_next_program(struct preloader *preloader, struct agent_call *call)
{
	struct target *target = target_of(preloader);
	struct fd_path reachable = fd_path(call->file);
	char path[PATH_MAX] = "";
	struct error obstacle;
	struct elf_file *file CLEANUP(elf_file_free) =
		elf_file_open(reopen_regular(call->file), "", &obstacle);
	char *interpreter CLEANUP(free) = file ? elf_interpreter(file) : NULL;
	pid_t tid = proc_find_thread(call->pid, (pid_t)call->request.tid);

	start_tracer_release(preloader->tracer, tid);
	/* Valgrind's own program is static, and loads the command with the agent. */
	if (target->launch->wrapped.count > 0 ||
	    readlink(reachable.text, path, sizeof(path) - 1) < 0)
		return;
	if (!file ||
	    check_privileges(path, reachable.text, &target->launch->options.user, &obstacle) == 0) {
		if ((call->request.keeps_agent &&
		     (!file || way_into_file(file) == WAY_PRELOADED)) ||
		    start_tracer_expect(preloader->tracer, tid))
			return;
		fail_with(
			&obstacle,
			"allow that, or link the program dynamically with glibc and keep LD_PRELOAD and " AGENT_VARIABLE,
			"%s gets no agent, and ptrace is refused", path);
	}
	if (interpreter || !file || file_has_own_hooks(read_offered_file(preloader, call)))
		report_gap(target->messages, (struct gap_place){.path = path},
			   "%s, so it is not timed; %s, or use --engine kernel", obstacle.cause,
			   obstacle.remedy);
}

static int answer_join(struct preloader *preloader, struct agent_call *call)
{
	struct fork_groups *fork_groups = preloader->patching->fork_groups;
	struct agent_memory *memory = preloader->fork_group->memory;

	preloader->has_agent = true;
	*int_map_place(&preloader->idle_processes, (uint64_t)call->pid) = IS_IDLE;
	reap_earlier_program(memory, call->pid);
	fork_group_add_process(fork_groups, preloader->fork_group, call->pid);
	if (fork_groups->tracking.source.tracker)
		call_tracker_look_at_process(fork_groups->tracking.source.tracker, call->pid);
	call->reply.size_bytes = memory->first_view_bytes;
	call->reply.tracer = proc_yama_scope() == 1 && proc_shares_namespace(call->pid, "ns/pid")
				     ? (uint32_t)getpid()
				     : 0;
	return agent_search_lend_memory(&preloader->search);
}

static int answer(void *context, struct agent_call *call)
{
	struct preloader *preloader = context;

	switch (call->request.kind) {
	case REQUEST_JOIN:
		return answer_join(preloader, call);
	case REQUEST_DIRECTORY:
		return fcntl(preloader->directory_fd, F_DUPFD_CLOEXEC, 0);
	case REQUEST_FILE:
		take_file(preloader, call);
		return -1;
	case REQUEST_PATCHES:
		return answer_with_patches(preloader, call);
	case REQUEST_UPDATE:
		if (preloader->version != spans_of(preloader)->hooks.version ||
		    spans_of(preloader)->hooks.may_learn)
			update_process(preloader, call->pid);
		return -1;
	case REQUEST_EXEC:
		look_at_next_program(preloader, call);
		return -1;
	default:
		report_gap(target_of(preloader)->messages, (struct gap_place){.pid = call->pid},
			   "process %d is not timed: it has no address space to spare (ulimit -v)",
			   call->pid);
		return -1;
	}
}

static void tell_of_miss(void *preloader, const struct agent_call *call)
{
	report_gap(
		target_of(preloader)->messages, (struct gap_place){.pid = call->pid},
		"process %d may not be timed: it ended, or went on, before rust_perf could answer it",
		call->pid);
}

bool preloader_serve(struct preloader *preloader)
{
	return agent_server_serve(preloader->server,
				  &(struct agent_handlers){answer, tell_of_miss, preloader});
}

void preloader_apply(struct preloader *preloader)
{
	struct int_map seen CLEANUP_IN_PLACE(int_map_free) = {0};
	uint32_t version = spans_of(preloader)->hooks.version;
	bool has_all = true;

	/* A process may fork just before it is changed. */
	for (size_t round = 0, known = SIZE_MAX;
	     round < MOST_ROUNDS_OF_FORKS && TAKE_LEAVING(known, seen.count) != seen.count;
	     round++) {
		process_ids pids = {0};

		agent_search_run(&preloader->search, &pids);
		VEC_FOR (pid, pids) {
			if (TAKE_LEAVING(*int_map_place(&seen, (uint64_t)*pid), true) ||
			    int_map_get(&preloader->idle_processes, (uint64_t)*pid) == IS_IDLE)
				continue;
			if (agent_server_is_connected(preloader->server, *pid))
				has_all = false;
			else
				update_process(preloader, *pid);
		}
		VEC_FREE(pids);
	}
	if (has_all)
		preloader->version = version;
}

static void extend_list(struct launch *launch, const char *name, const char *item)
{
	const char *before = launch_getenv(launch, name);
	bool has_some = before && *before;

	*VEC_ADD(launch->environment) =
		format_string("%s=%s%s%s", name, has_some ? before : "", has_some ? ":" : "", item);
}

static void prepare_environment(const struct preloader *preloader, const char *agent_path)
{
	const struct target *target = target_of(preloader);
	bool may_use_asan = target->is_wrapper;

	extend_list(target->launch, "LD_PRELOAD", agent_path);
	*VEC_ADD(target->launch->environment) =
		format_string(AGENT_VARIABLE "=%.*s", (int)sizeof(struct agent_address),
			      (const char *)&preloader->server->address);
	/* For a program whose own __asan_default_options hides the agent's. */
	VEC_FOR (binary, target->cache)
		may_use_asan |= text_after(path_basename((*binary)->path), "libasan.so") != NULL;
	if (may_use_asan)
		extend_list(target->launch, "ASAN_OPTIONS", "verify_asan_link_order=0");
}

int preloader_start(struct preloader *preloader, struct error *err)
{
	struct fork_groups *fork_groups = preloader->patching->fork_groups;
	struct target *target = target_of(preloader);

	preloader->version = fork_groups->spans->hooks.version;
	preloader->directory_fd =
		memfd_create(name_of_directory().text, MFD_CLOEXEC | MFD_ALLOW_SEALING);
	preloader->fork_group =
		fork_group_new(fork_groups, 0, PRELOADED_INSTANCE,
			       agent_memory_new(&fork_groups->options->query.settings, err));
	preloader->server = preloader->fork_group ? agent_server_new(err) : NULL;

	char *agent_path CLEANUP(free) =
		preloader->server ? agent_file_path(AGENT_PRELOADED, err) : NULL;

	if (!agent_path)
		return -1;
	if (ftruncate(preloader->directory_fd, sizeof(struct directory) + RULE_RING_BYTES) != 0 ||
	    fcntl(preloader->directory_fd, F_ADD_SEALS,
		  F_SEAL_WRITE | F_SEAL_SHRINK | F_SEAL_GROW) != 0)
		return fail_with(err, "raise the limits on open files and file size (ulimit -n -f)",
				 "cannot share memory with the command: %s", strerror(errno));

	struct agent_memory *memory = preloader->fork_group->memory;

	preloader->search =
		(struct agent_search){memory->fd, &preloader->server->address, monotonic_ns()};
	prepare_environment(preloader, agent_path);
	if (target_fork_command(target, err) != 0)
		return -1;
	preloader->heartbeat = heartbeat_start(memory->shared, preloader->server->path);
	memory_keeper_entrust(memory->fd);
	explain(target->messages, "the agent is %s, and its clock is the %s", agent_path,
		agent_clock_name(&fork_groups->clock));
	return 0;
}

void preloader_free(struct preloader *preloader)
{
	heartbeat_stop(preloader->heartbeat);
	if (preloader->server)
		agent_server_free(preloader->server);
	if (preloader->patching)
		close_at_scope_end(&preloader->directory_fd);
	int_map_free(&preloader->idle_processes);
}
