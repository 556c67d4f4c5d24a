#include "engine/inproc/inproc.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/param.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/files.h"
#include "base/text.h"
#include "code/instrumentation.h"
#include "core/agent_rings.h"
#include "core/call_plan.h"
#include "engine/inproc/agent_clock.h"
#include "engine/inproc/agent_file.h"
#include "engine/inproc/agent_notices.h"
#include "engine/inproc/agent_reaper.h"
#include "engine/inproc/agent_rings.h"
#include "engine/inproc/agent_search.h"
#include "engine/inproc/agent_server.h"
#include "engine/inproc/agent_tracking.h"
#include "engine/inproc/heartbeat.h"
#include "engine/inproc/hook_cost.h"
#include "engine/inproc/memory_keeper.h"
#include "engine/inproc/span_patches.h"
#include "engine/inproc/support.h"
#include "process/target_files.h"

#define UPKEEP_PERIOD_NS (250 * NS_PER_MS)
/* Ample for a hit that began before the stop to finish, unless its thread is descheduled. */
#define LAST_HITS_NS NS_PER_MS

enum { LAST_ROUNDS_OF_CALLS = 256 };

struct inproc_engine {
	struct engine base;
	struct target *target;
	struct span_set *spans;
	const struct engine_options *options;
	struct agent_memory *memory;
	struct agent_server *server;
	struct heartbeat *heartbeat;
	struct agent_clock clock;
	struct hook_cost hook_cost;
	struct agent_calls calls;
	struct agent_tracking tracking;
	/* NULL unless there is a recording. */
	struct agent_rings *rings;
	int64_t upkeep_ns;
	int64_t room_ns;
	struct agent_search search;
	bool has_agent;
	bool has_patched;
};

/* For an agent that could not open the file itself. */
static void find_file_by_address(struct agent_call *call)
{
	mapped_file_list files CLEANUP_IN_PLACE(mapped_file_list_free) = {0};
	const struct mapped_file *nearest = NULL;

	/* An object's code comes with its first byte, or is the first after it. */
	proc_mapped_files(call->pid, &files);
	VEC_FOR (file, files)
		if (file->code.count && file->end > call->request.address &&
		    (!nearest || file->start < nearest->start))
			nearest = file;
	call->file = nearest ? proc_open_mapped(call->pid, nearest) : -1;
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
		binary = target_read_file(engine->target, fd, path, call->pid, &err);
	if (!binary)
		report_gap(engine->target->messages, (struct gap_place){call->pid, path, NULL},
			   "%s; any probes in it are not timed", err.cause);
	return binary;
}

/*
 * A command that only starts another program did not show us its sites beforehand. If we cannot
 * take a probe, or any function, the kernel engine takes over while the program waits for our
 * reply.
 */
static bool hand_over(struct inproc_engine *engine, const struct agent_call *call,
		      struct binary *binary, const site_plan *plan)
{
	struct target *target = engine->target;
	const struct site *refused = NULL;
	struct error ignored;

	VEC_FOR (planned, plan->sites)
		if (planned->site->patch_obstacle && (!planned->site->function || !binary->patches))
			refused = planned->site;
	if (!refused || !engine->base.successor_kind || engine->has_patched ||
	    engine->calls.ids_used)
		return false;
	if (call->request.is_executable)
		target_await(target, binary, REACH_FOLLOWED);
	else
		binary_list_add(&target->expected_libraries, binary);
	engine->base.successor = engine_start(engine->base.successor_kind, target, engine->spans,
					      engine->options, &ignored);
	if (engine->base.successor)
		explain(target->messages,
			"switching to the kernel engine: %s:%s cannot be patched: %s",
			refused->provider, refused->name, refused->patch_obstacle);
	return engine->base.successor;
}

static int answer_with_patches(struct inproc_engine *engine, struct agent_call *call)
{
	site_plan plan CLEANUP_IN_PLACE(site_plan_free) = {0};
	struct binary *binary = read_offered_file(engine, call);
	struct messages *messages = engine->target->messages;

	if (binary && engine->calls.patches_functions)
		return call->request.is_executable
			       ? agent_room_admit_patches(
					 agent_calls_patches(&engine->calls, binary, call->file),
					 call->pid, binary->path, messages)
			       : -1;
	if (!binary || !binary->file || engine->base.successor)
		return -1;
	target_update_spans(engine->target, engine->spans);
	span_set_publish_names(engine->spans, &engine->memory->shared->names);
	call->reply.has_sites = true;
	call->reply.span_count = (uint32_t)engine->spans->spans.count;
	site_plan_add(&plan, binary,
		      (struct span_choice){engine->spans,
					   MIN(call->request.first_span, call->reply.span_count),
					   INPROC_ENGINE},
		      &engine->options->query, messages);

	int patches = span_patches_of(binary, &plan, WAY_PRELOADED);

	if (hand_over(engine, call, binary, &plan))
		return -1;
	report_unpatched_sites(messages, engine->spans, binary, &plan);
	patches = agent_room_admit_patches(fcntl(patches, F_DUPFD_CLOEXEC, 0), call->pid,
					   binary->path, messages);
	if (patches < 0)
		return -1;
	engine->has_patched = engine->base.is_patching = true;
	explain(messages, "patching %zu sites of %s in process %d", plan.sites.count, binary->path,
		call->pid);
	return patches;
}

static int answer_with_call_plan(struct inproc_engine *engine, const struct agent_call *call)
{
	struct binary *binary = engine->rings ? read_offered_file(engine, call) : NULL;

	return binary ? agent_calls_plan(&engine->calls, binary, call->file) : -1;
}

/* Says so if the program will have no agent, and has something that we would time. */
static void look_at_next_program(struct inproc_engine *engine, const struct agent_call *call)
{
	site_plan plan CLEANUP_IN_PLACE(site_plan_free) = {0};
	struct fd_path reachable = fd_path(call->file);
	char path[PATH_MAX] = "";
	struct error obstacle;
	struct elf_file *file CLEANUP(elf_file_free) =
		elf_file_open(reopen_regular(call->file), "", &obstacle);
	char *interpreter CLEANUP(free) = file ? elf_interpreter(file) : NULL;

	if (!file || readlink(reachable.text, path, sizeof(path) - 1) < 0 ||
	    text_after(path_basename(path), "ld-") ||
	    check_takes_agent(&(struct program_file){path, reachable.text, true, interpreter},
			      &engine->target->launch->options.user, &obstacle) == 0)
		return;

	struct binary *binary = read_offered_file(engine, call);

	if (binary && binary->file) {
		target_update_spans(engine->target, engine->spans);
		site_plan_add(&plan, binary, (struct span_choice){engine->spans, 0, INPROC_ENGINE},
			      &engine->options->query, NULL);
	}

	GElf_Shdr header;
	bool has_calls =
		engine->rings &&
		(is_instrumented(file) || (engine->calls.patches_functions &&
					   elf_next_section_named(file, NULL, ".symtab", &header)));

	/* A setuid one drops the agent for its libraries and children too. */
	if (plan.sites.count > 0 || interpreter || has_calls)
		report_gap(engine->target->messages, (struct gap_place){.path = path},
			   "%s, so it is not timed; %s, or use --engine kernel", obstacle.cause,
			   obstacle.remedy);
}

static int answer(void *context, struct agent_call *call)
{
	struct inproc_engine *engine = context;

	if (call->file < 0 &&
	    (call->request.kind == REQUEST_PATCHES || call->request.kind == REQUEST_CALL_PLAN))
		find_file_by_address(call);
	switch (call->request.kind) {
	case REQUEST_EXEC:
		look_at_next_program(engine, call);
		return -1;
	case REQUEST_JOIN:
		engine->has_agent = true;
		reap_earlier_program(engine->memory, call->pid);
		agent_room_add_process(engine->memory, call->pid);
		agent_room_share(&engine->memory, 1);
		if (engine->tracking.source.tracker)
			call_tracker_look_at_process(engine->tracking.source.tracker, call->pid);
		call->reply.size_bytes = engine->memory->first_view_bytes;
		return agent_search_lend_memory(&engine->search);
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

static bool serve_calls(struct inproc_engine *engine)
{
	return agent_server_serve(engine->server,
				  &(struct agent_handlers){answer, tell_of_miss, engine});
}

static void list_processes(struct engine *base, process_ids *pids)
{
	const struct shared_memory *shared = ((struct inproc_engine *)base)->memory->shared;
	uint32_t used = LOAD_ONCE(shared->processes_used);

	for (size_t i = 0; i < MIN(used, MAX_AGENT_PROCESSES); i++) {
		pid_t pid = (pid_t)LOAD_ONCE(shared->processes[i].pid);

		if (pid > 0)
			*VEC_ADD(*pids) = pid;
	}
}

static void measure_room(struct inproc_engine *engine)
{
	int64_t start_ns = monotonic_ns();
	process_ids pids = {0};

	/* A child of a fork does not join, and may be in another cgroup by now. */
	list_processes(&engine->base, &pids);
	VEC_FOR (pid, pids)
		agent_room_note_process(engine->memory, *pid);
	VEC_FREE(pids);
	agent_room_measure(engine->memory);
	agent_room_share(&engine->memory, 1);
	engine->room_ns = agent_room_next_ns(start_ns);
}

static int serve(struct engine *base, struct error *err)
{
	struct inproc_engine *engine = (struct inproc_engine *)base;
	int64_t now_ns = monotonic_ns();

	serve_calls(engine);
	base->is_patching &= engine->server->connections.count > 0;
	report_notices(engine->memory, engine->target->messages);
	if (now_ns >= engine->upkeep_ns) {
		reap_ended_processes(engine->memory);
		if (now_ns >= engine->room_ns)
			measure_room(engine);
		agent_clock_refine(&engine->clock);
		agent_clock_share(&engine->clock, engine->memory->shared);
		binary_cache_prune(&engine->target->cache, NULL);
		engine->upkeep_ns = now_ns + UPKEEP_PERIOD_NS;
	}
	base->wake_ns = agent_tracking_serve(&engine->tracking, &base->stuck);
	base->wake_ns = MIN(base->wake_ns, engine->upkeep_ns);
	if (!engine->rings)
		return 0;
	base->wake_ns = now_ns + (agent_rings_drain(engine->rings, false) ? 0 : DRAIN_PERIOD_NS);
	recorder_end_round(engine->options->recorder);
	return 0;
}

static int finish_recording(struct inproc_engine *engine, struct error *err)
{
	reap_ended_processes(engine->memory);
	agent_rings_drain(engine->rings, true);
	recorder_end_round(engine->options->recorder);
	if (engine->options->recorder->wants_calls &&
	    LOAD_ONCE(engine->memory->shared->losses.shadow_stacks))
		return fail_with(
			err,
			"run it with GLIBC_TUNABLES=glibc.cpu.x86_shstk=off, or on arm64 build it with -mbranch-protection=none",
			"cannot record calls: the program has a shadow stack, or signs its return addresses");
	return agent_calls_check(&engine->calls, engine->target,
				 span_request_is_set(engine->spans->request), err);
}

static void list_descendants(struct engine *base, process_ids *pids)
{
	agent_search_run(&((struct inproc_engine *)base)->search, pids);
}

static int stop(struct engine *base, struct error *err)
{
	struct inproc_engine *engine = (struct inproc_engine *)base;
	struct messages *messages = engine->target->messages;

	/* A program that was about to be run did not wait for us. */
	for (int round = 0; round < LAST_ROUNDS_OF_CALLS && target_has_ended(engine->target) &&
			    serve_calls(engine);
	     round++)
		continue;
	agent_memory_stop(engine->memory);
	sleep_ns(LAST_HITS_NS);
	report_notices(engine->memory, messages);
	agent_tracking_conclude(&engine->tracking);
	if (!engine->has_agent && launch_has_ended(engine->target->launch))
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

static void take_slow(struct engine *base, const struct snapshot *interval,
		      const struct snapshot *total, struct call_reports *slow)
{
	agent_tracking_take_slow(&((struct inproc_engine *)base)->tracking, interval, total, slow);
}

static size_t count_processes(struct engine *base)
{
	const struct shared_memory *shared = ((struct inproc_engine *)base)->memory->shared;
	size_t count = 0;

	for (size_t i = 0; i < MAX_AGENT_PROCESSES; i++)
		count += LOAD_ONCE(shared->processes[i].pid) != 0;
	return count;
}

static struct hit_cost cost_of_hit(struct engine *base, const struct planned_site *site)
{
	struct inproc_engine *engine = (struct inproc_engine *)base;

	return cost_of_hook(&engine->hook_cost, &engine->clock, site->shared);
}

static void shed(struct engine *base, uint32_t span)
{
	agent_memory_shed(((struct inproc_engine *)base)->memory, span);
}

static void free_engine(struct engine *base)
{
	struct inproc_engine *engine = (struct inproc_engine *)base;

	heartbeat_stop(engine->heartbeat);
	agent_tracking_free(&engine->tracking);
	agent_rings_free(engine->rings);
	agent_calls_free(&engine->calls);
	if (engine->server)
		agent_server_free(engine->server);
	if (engine->memory)
		agent_memory_free(engine->memory);
	free(engine);
}

static void extend_list(struct launch *launch, const char *name, const char *item)
{
	const char *before = launch_getenv(launch, name);
	bool has_some = before && *before;

	*VEC_ADD(launch->environment) =
		format_string("%s=%s%s%s", name, has_some ? before : "", has_some ? ":" : "", item);
}

static void prepare_environment(const struct inproc_engine *engine, const char *agent_path)
{
	const struct target *target = engine->target;
	bool may_use_asan = target->is_wrapper;

	extend_list(target->launch, "LD_PRELOAD", agent_path);
	*VEC_ADD(target->launch->environment) =
		format_string(AGENT_VARIABLE "=%.*s", (int)sizeof(struct agent_address),
			      (const char *)&engine->server->address);
	/* For a program whose own __asan_default_options hides the agent's. */
	VEC_FOR (binary, target->cache)
		may_use_asan |= text_after(path_basename((*binary)->path), "libasan.so") != NULL;
	if (may_use_asan)
		extend_list(target->launch, "ASAN_OPTIONS", "verify_asan_link_order=0");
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
	engine->rings =
		agent_rings_new(engine->memory, &engine->clock, &engine->calls, engine->spans, 0);
	return 0;
}

static enum agent_kind agent_kind_for(const struct inproc_engine *engine)
{
	if (!engine->options->recorder || !engine->options->recorder->wants_calls)
		return AGENT_FOR_SPANS;
	return engine->calls.instrumented_bytes / CODE_BYTES_FOR_A_STUB > (1 << FEW_EDGE_BITS) / 2
		       ? AGENT_FOR_MANY_CALLS
		       : AGENT_FOR_CALLS;
}

static struct engine *start_engine(struct target *target, struct span_set *spans,
				   const struct engine_options *options, struct error *err)
{
	static const struct engine_ops ops = {
		count_processes, serve,	      stop, read_total,	    free_engine,
		take_slow,	 cost_of_hit, shed, list_processes, list_descendants};
	struct inproc_engine *engine = NEW(struct inproc_engine);
	struct engine *base CLEANUP(engine_free) = &engine->base;

	base->kind = &inproc_engine_kind;
	base->ops = &ops;
	engine->target = target;
	engine->spans = spans;
	engine->options = options;
	engine->memory = agent_memory_new(&options->query.settings, err);
	engine->server = engine->memory ? agent_server_new(err) : NULL;
	if (!engine->server)
		return NULL;
	engine->search =
		(struct agent_search){engine->memory->fd, &engine->server->address, monotonic_ns()};
	engine->memory->shared->toggles_callgrind = options->toggles_callgrind;
	agent_clock_start(&engine->clock);
	agent_clock_share(&engine->clock, engine->memory->shared);
	agent_tracking_begin(&engine->tracking, target, spans, options, &engine->clock);
	agent_tracking_add(&engine->tracking, engine->memory);
	if (options->recorder && prepare_recording(engine, options->recorder, err) != 0)
		return NULL;

	char *agent_path CLEANUP(free) = agent_file_path(agent_kind_for(engine), err);

	if (!agent_path)
		return NULL;
	prepare_environment(engine, agent_path);
	if (target_fork_command(target, err) != 0)
		return NULL;
	engine->heartbeat = heartbeat_start(engine->memory->shared, engine->server->path);
	memory_keeper_entrust(engine->memory->fd);
	explain(target->messages, "the agent is %s, and its clock is the %s", agent_path,
		agent_clock_name(&engine->clock));
	base->fd = engine->server->epoll_fd;
	base->live_since_ns = monotonic_ns();
	return TAKE(base);
}

static void examine_file(struct binary *binary, const site_plan *plan)
{
	span_patches_of(binary, plan, WAY_PRELOADED);
}

const struct engine_kind inproc_engine_kind = {
	.facts = INPROC_FACTS,
	.check_run = inproc_check_run,
	.examine_file = examine_file,
	.start = start_engine,
};
