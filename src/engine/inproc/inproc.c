#include "engine/inproc/inproc.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/xattr.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/files.h"
#include "base/text.h"
#include "core/agent_rings.h"
#include "core/machine.h"
#include "engine/inproc/agent_clock.h"
#include "engine/inproc/agent_file.h"
#include "engine/inproc/agent_reaper.h"
#include "engine/inproc/agent_rings.h"
#include "engine/inproc/agent_server.h"
#include "plan/site_plan.h"
#include "process/target_files.h"

#define UPKEEP_PERIOD_NS (250 * NS_PER_MS)
/* Ample for a hit that began before the stop to finish, unless its thread is descheduled. */
#define LAST_HITS_NS NS_PER_MS
/* The busiest thread takes about four times as long to fill its ring. */
#define DRAIN_PERIOD_NS NS_PER_MS

struct inproc_engine {
	struct engine base;
	struct target *target;
	struct span_set *spans;
	const struct engine_options *options;
	struct agent_memory *memory;
	struct agent_server *server;
	struct agent_clock clock;
	struct agent_calls calls;
	/* NULL unless there is a recording. */
	struct agent_rings *rings;
	int64_t upkeep_ns;
	bool has_been_joined;
	bool has_patched;
};

static bool is_in_a_register(const struct arg_spec *arg)
{
	return arg->kind != ARG_MEMORY &&
	       (arg->kind != ARG_REGISTER || arg->base <= LAST_SAVED_REGISTER);
}

static bool value_is_in_registers(const struct value_spec *value)
{
	return is_in_a_register(&value->arg) && is_in_a_register(&value->length);
}

/* The first site that the agent cannot take, or NULL. Our macros make none such. */
static const struct site *find_foreign_site(const site_plan *plan)
{
	VEC_FOR (planned, *plan) {
		bool is_ours = planned->site->patch_distance &&
			       is_in_a_register(&planned->spec.key) &&
			       value_is_in_registers(&planned->spec.label);

		for (int i = 0; i < MAX_CONDITIONS; i++)
			is_ours &= value_is_in_registers(&planned->spec.tested[i]);
		if (!is_ours)
			return planned->site;
	}
	return NULL;
}

/* The dynamic linker ignores LD_PRELOAD for a program that gains privileges. */
static bool gains_privileges(const struct launch *launch)
{
	const struct invoking_user *user = &launch->options.user;
	uid_t uid = user->is_other ? user->uid : getuid();
	gid_t gid = user->is_other ? user->gid : getgid();
	struct stat status = {0};

	stat(launch->path, &status);
	return ((status.st_mode & S_ISUID) && status.st_uid != uid) ||
	       ((status.st_mode & S_ISGID) && status.st_gid != gid) ||
	       (uid != 0 && getxattr(launch->path, "security.capability", NULL, 0) > 0);
}

static int check_command(const struct target *target, struct error *err)
{
	const struct launch *launch = target->launch;

	if (!launch)
		return fail_with(err, "launch the program instead: rust_perf -b SPAN -- ./program",
				 "it cannot attach to a running process");
	if (target->main_binary && !target->interpreter)
		return fail_with(err, "link the program dynamically", "%s is a static program",
				 launch->path);
	if (target->interpreter && !text_after(path_basename(target->interpreter), "ld-linux"))
		return fail_with(err, "link the program with glibc", "%s does not use glibc",
				 launch->path);
	if (gains_privileges(launch))
		return fail_with(err, "time a copy without the setuid bit or file capabilities",
				 "%s is setuid, or gains privileges in another way", launch->path);
	return 0;
}

int inproc_check(const struct target *target, const struct span_set *spans,
		 const struct engine_options *options, struct error *err)
{
	site_plan plan CLEANUP_IN_PLACE(site_plan_free) = {0};

	if (!agent_is_built())
		return fail_with(err, "run on x86-64 or arm64", "it is not ported to this machine");
	if (spans->request->functions.patterns.count > 0 || options->query.settings.tracks_calls)
		return fail_with(err, "use probes alone",
				 "-f, --slow and --stuck need the kernel engine");
	if (check_command(target, err) != 0)
		return -1;
	VEC_FOR (binary, target->cache)
		site_plan_add(&plan, *binary, spans, 0, &options->query, NULL);

	const struct site *foreign = find_foreign_site(&plan);

	if (foreign)
		return fail_with(err, "make the probes with probe.h or the rust-perf-probe crate",
				 "%s:%s is not one of our own probes, and has no room for a patch",
				 foreign->provider, foreign->name);
	return 0;
}

static int compare_patches(const void *left, const void *right)
{
	const struct patch *a = left;
	const struct patch *b = right;

	/* At one site, an end comes before a start. */
	return a->address != b->address
		       ? COMPARE(a->address, b->address)
		       : COMPARE(b->spec.role == ROLE_END, a->spec.role == ROLE_END);
}

static int write_patches(const site_plan *plan)
{
	struct patch *patches CLEANUP(free) = allocate(plan->count, sizeof(*patches));
	int fd CLEANUP(close) = memfd_create("rust_perf-patches", MFD_CLOEXEC);
	size_t size = plan->count * sizeof(*patches);

	for (size_t i = 0; i < plan->count; i++) {
		const struct site *site = plan->items[i].site;

		patches[i] = (struct patch){site->address + site->patch_distance,
					    site->semaphore_address, plan->items[i].spec};
	}
	qsort(patches, plan->count, sizeof(*patches), compare_patches);
	return fd >= 0 && write(fd, patches, size) == (ssize_t)size ? TAKE_FD(fd) : -1;
}

static struct binary *read_offered_file(struct inproc_engine *engine, const struct agent_call *call)
{
	char path[PATH_MAX] = "";
	struct error err;

	/* Opened afresh, so that the agent shares no file position, lease or lock with us. */
	int fd = reopen_regular(call->file);
	int cause = errno;
	struct binary *binary = NULL;

	if (readlink(fd_path(call->file).text, path, sizeof(path) - 1) < 0)
		strcpy(path, "a file");
	if (fd < 0)
		fail(&err, "cannot open %s: %s", path, strerror(cause));
	else
		binary = binary_cache_get(&engine->target->cache, fd,
					  &(struct binary_source){.path = path}, &err);
	if (!binary)
		report_gap(engine->target->messages, (struct gap_place){call->pid, path, NULL},
			   "%s; any probes in it are not timed", err.cause);
	return binary;
}

/*
 * A command that only starts another program did not show us its probes beforehand. If they are
 * not ours, the kernel engine takes over while the program waits for our reply.
 */
static void handle_foreign_site(struct inproc_engine *engine, const struct agent_call *call,
				struct binary *binary, const struct site *site)
{
	struct target *target = engine->target;
	struct error err = {.cause = "it was not chosen"};

	if (engine->base.start_successor && !engine->has_patched && !engine->calls.ids_used) {
		if (call->request.is_executable)
			target_await(target, binary, REACH_FOLLOWED);
		else
			binary_list_add(&target->expected_libraries, binary);
		engine->base.successor =
			engine->base.start_successor(target, engine->spans, engine->options, &err);
	}
	if (engine->base.successor)
		explain(target->messages,
			"switching to the kernel engine: %s:%s is not one of our own",
			site->provider, site->name);
	else
		report_gap(
			target->messages, (struct gap_place){call->pid, binary->path, NULL},
			"%s is not timed: %s:%s is not one of our own probes, and needs --engine kernel, as root",
			binary->path, site->provider, site->name);
}

static int answer_with_patches(struct inproc_engine *engine, const struct agent_call *call)
{
	site_plan plan CLEANUP_IN_PLACE(site_plan_free) = {0};
	struct binary *binary = read_offered_file(engine, call);
	struct messages *messages = engine->target->messages;

	if (!binary || !binary->file || engine->base.successor)
		return -1;
	target_update_spans(engine->target, engine->spans);
	site_plan_add(&plan, binary, engine->spans, 0, &engine->options->query, messages);
	if (plan.count == 0)
		return -1;

	const struct site *foreign = find_foreign_site(&plan);

	if (foreign) {
		handle_foreign_site(engine, call, binary, foreign);
		return -1;
	}
	engine->has_patched = true;
	explain(messages, "patching %zu sites of %s in process %d", plan.count, binary->path,
		call->pid);
	return write_patches(&plan);
}

static int answer_with_call_plan(struct inproc_engine *engine, const struct agent_call *call)
{
	char path[PATH_MAX] = "";

	if (!engine->rings || readlink(fd_path(call->file).text, path, sizeof(path) - 1) < 0)
		return -1;
	return agent_calls_plan(&engine->calls, call->file, path);
}

static int answer(void *context, struct agent_call *call)
{
	struct inproc_engine *engine = context;

	switch (call->request.kind) {
	case REQUEST_JOIN:
		engine->has_been_joined = true;
		reap_earlier_program(engine->memory, call->pid);
		return fcntl(engine->memory->fd, F_DUPFD_CLOEXEC, 0);
	case REQUEST_PATCHES:
		return answer_with_patches(engine, call);
	case REQUEST_CALL_PLAN:
		return answer_with_call_plan(engine, call);
	default:
		report_gap(engine->target->messages, (struct gap_place){.pid = call->pid},
			   "process %d is not timed: it has no address space to spare (ulimit -v)",
			   call->pid);
		return -1;
	}
}

static void tell_of_miss(void *context, const struct agent_call *call)
{
	const struct inproc_engine *engine = context;

	report_gap(
		engine->target->messages, (struct gap_place){.pid = call->pid},
		"process %d may not be timed: it ended, or went on, before rust_perf could answer it",
		call->pid);
}

static int serve(struct engine *base, struct error *err)
{
	struct inproc_engine *engine = (struct inproc_engine *)base;
	int64_t now_ns = monotonic_ns();

	agent_server_serve(engine->server, &(struct agent_handlers){answer, tell_of_miss, engine});
	if (now_ns >= engine->upkeep_ns) {
		reap_ended_processes(engine->memory);
		agent_clock_refine(&engine->clock, engine->memory->shared);
		binary_cache_prune(&engine->target->cache, NULL);
		engine->upkeep_ns = now_ns + UPKEEP_PERIOD_NS;
	}
	base->wake_ns = engine->upkeep_ns;
	if (engine->rings)
		base->wake_ns =
			now_ns + (agent_rings_drain(engine->rings, false) ? 0 : DRAIN_PERIOD_NS);
	return 0;
}

static int finish_recording(struct inproc_engine *engine, struct error *err)
{
	reap_ended_processes(engine->memory);
	agent_rings_drain(engine->rings, true);
	if (LOAD_ONCE(rings_of(engine->memory->shared)->shadow_stacks))
		return fail_with(
			err,
			"run it with GLIBC_TUNABLES=glibc.cpu.x86_shstk=off, or on arm64 build it with -mbranch-protection=none",
			"cannot record calls: the program has a shadow stack, or signs its return addresses");
	return agent_calls_check(&engine->calls, engine->target,
				 span_request_is_set(engine->spans->request), err);
}

static int stop(struct engine *base, struct error *err)
{
	struct inproc_engine *engine = (struct inproc_engine *)base;
	struct messages *messages = engine->target->messages;
	uint32_t unpatched = LOAD_ONCE(engine->memory->shared->sites_not_patched);

	agent_memory_stop(engine->memory);
	sleep_ns(LAST_HITS_NS);
	if (unpatched)
		report_gap(
			messages, (struct gap_place){0},
			"%u probe sites could not be patched, and are not timed; try --engine kernel",
			unpatched);
	if (!engine->has_been_joined && launch_has_ended(engine->target->launch))
		report_gap(messages, (struct gap_place){.pid = engine->target->launch->pid},
			   "the agent never started in the command, so nothing was timed");
	return engine->rings ? finish_recording(engine, err) : 0;
}

static int read_total(struct engine *base, struct snapshot *total, struct error *err)
{
	struct inproc_engine *engine = (struct inproc_engine *)base;

	reap_ended_processes(engine->memory);
	agent_memory_read(engine->memory, engine->spans, total);
	return 0;
}

static size_t count_processes(struct engine *base)
{
	const struct shared_memory *shared = ((struct inproc_engine *)base)->memory->shared;
	size_t count = 0;

	for (size_t i = 0; i < MAX_AGENT_PROCESSES; i++)
		count += LOAD_ONCE(shared->processes[i].pid) != 0;
	return count;
}

static void free_engine(struct engine *base)
{
	struct inproc_engine *engine = (struct inproc_engine *)base;

	agent_rings_free(engine->rings);
	agent_calls_free(&engine->calls);
	if (engine->server)
		agent_server_free(engine->server);
	if (engine->memory)
		agent_memory_free(engine->memory);
	free(engine);
}

static void extend_list(string_list *environment, const char *name, const char *item)
{
	const char *before = getenv(name);
	bool has_some = before && *before;

	*VEC_ADD(*environment) =
		format_string("%s=%s%s%s", name, has_some ? before : "", has_some ? ":" : "", item);
}

static void prepare_environment(const struct inproc_engine *engine, const char *agent_path)
{
	const struct target *target = engine->target;
	string_list *environment = &target->launch->environment;
	bool may_use_asan = target->is_wrapper;

	extend_list(environment, "LD_PRELOAD", agent_path);
	*VEC_ADD(*environment) = format_string(AGENT_VARIABLE "=%s", engine->server->address);
	/* gcc's AddressSanitizer aborts if any library is loaded before its own. */
	VEC_FOR (binary, target->cache)
		may_use_asan |= text_after(path_basename((*binary)->path), "libasan.so") != NULL;
	if (may_use_asan)
		extend_list(environment, "ASAN_OPTIONS", "verify_asan_link_order=0");
}

static int prepare_recording(struct inproc_engine *engine, struct recorder *recorder,
			     struct error *err)
{
	struct shared_memory *shared = engine->memory->shared;

	engine->calls =
		(struct agent_calls){.recorder = recorder, .messages = engine->target->messages};
	if (recorder->wants_calls &&
	    agent_calls_prepare(&engine->calls, engine->target,
				span_request_is_set(engine->spans->request), err) != 0)
		return -1;
	shared->recording.has_calls = recorder->wants_calls;
	/* -F may name a span, of which the hooks of calls know nothing. */
	shared->recording.needs_scope = recorder->rules->only_under.count > 0 &&
					!span_request_is_set(engine->spans->request);
	engine->rings = agent_rings_new(shared, &engine->clock, &engine->calls, engine->spans);
	return 0;
}

struct engine *inproc_engine_start(struct target *target, struct span_set *spans,
				   const struct engine_options *options, struct error *err)
{
	static const struct engine_ops ops = {
		"inproc", 20, 40, count_processes, serve, stop, read_total, free_engine, NULL};
	struct inproc_engine *engine = NEW(struct inproc_engine);
	struct engine *base CLEANUP(engine_free) = &engine->base;
	char *agent_path CLEANUP(free) = agent_file_path(err);

	base->ops = &ops;
	engine->target = target;
	engine->spans = spans;
	engine->options = options;
	if (!agent_path)
		return NULL;
	engine->memory = agent_memory_new(&options->query.settings, err);
	engine->server = engine->memory ? agent_server_new(err) : NULL;
	if (!engine->server)
		return NULL;
	engine->memory->shared->toggles_callgrind = options->toggles_callgrind;
	agent_clock_start(&engine->clock, engine->memory->shared);
	if (options->recorder && prepare_recording(engine, options->recorder, err) != 0)
		return NULL;
	prepare_environment(engine, agent_path);
	if (target_fork_command(target, err) != 0)
		return NULL;
	explain(target->messages, "the agent is %s, and its clock is the %s", agent_path,
		agent_clock_name(&engine->clock));
	base->fd = engine->server->epoll_fd;
	base->live_since_ns = monotonic_ns();
	return TAKE(base);
}
