#include "engine/hooking/inproc.h"

#include <sys/epoll.h>
#include <sys/param.h>

#include "base/files.h"
#include "base/stop.h"
#include "core/machine.h"
#include "engine/hooking/preloader.h"
#include "engine/injected/injector.h"
#include "engine/inproc/agent_notices.h"
#include "engine/inproc/agent_reaper.h"
#include "engine/inproc/hook_cost.h"
#include "engine/inproc/support.h"
#include "process/inspect.h"

#define UPKEEP_PERIOD_NS (250 * NS_PER_MS)
/* How soon a caller that a hit has reported gets its hooks, and a busy process is tried again. */
#define CHANGE_PERIOD_NS (10 * NS_PER_MS)
/* Ample for a hit that began before the stop to finish, unless its thread is descheduled. */
#define LAST_HITS_NS NS_PER_MS

enum { LAST_ROUNDS_OF_CALLS = 256 };

struct inproc_engine {
	struct engine base;
	struct target *target;
	struct fork_groups fork_groups;
	struct patch_maker maker;
	struct patching patching;
	/* These two are for a launched command. */
	struct preloader preloader;
	struct start_tracer tracer;
	/* For a launched command, NULL until it runs a program that gets no agent. */
	struct injector *injector;
	struct hook_cost hook_cost;
	int64_t upkeep_ns;
};

static void wake_for(const struct inproc_engine *engine, int fd)
{
	epoll_ctl(engine->base.fd, EPOLL_CTL_ADD, fd, &(struct epoll_event){.events = EPOLLIN});
}

static struct injector *injector_of(struct inproc_engine *engine)
{
	if (!engine->injector) {
		engine->injector = injector_new(&engine->patching);
		wake_for(engine, injector_fd(engine->injector));
	}
	return engine->injector;
}

static void apply(struct engine *base)
{
	struct inproc_engine *engine = (struct inproc_engine *)base;
	struct span_set *spans = engine->fork_groups.spans;

	fork_groups_forget_returning_spans(&engine->fork_groups);
	fork_groups_publish_spans(&engine->fork_groups);
	if (engine->injector)
		injector_apply(engine->injector);
	if (!engine->preloader.fork_group)
		return;
	preloader_apply(&engine->preloader);
	agent_memory_shed(engine->preloader.fork_group->memory, spans);
}

static void set_hooked_since(const struct fork_groups *fork_groups, uint64_t time)
{
	VEC_FOR (fork_group, fork_groups->list)
		__atomic_store_n(&(*fork_group)->memory->shared->unknown_callers.hooked_since, time,
				 __ATOMIC_SEQ_CST);
}

static void learn_callers(struct inproc_engine *engine)
{
	struct fork_groups *fork_groups = &engine->fork_groups;
	bool has_learned = false;

	for (size_t i = 0; i < fork_groups->list.count; i++) {
		struct agent_memory *memory = fork_groups->list.items[i]->memory;

		has_learned |=
			target_learn_callers(engine->target, fork_groups->spans,
					     &memory->shared->unknown_callers, &memory->our_pids);
	}
	if (!has_learned)
		return;
	set_hooked_since(fork_groups, UINT64_MAX);
	apply(&engine->base);
	set_hooked_since(fork_groups, fork_groups->clock.kind == CLOCK_BY_TICKS
					      ? read_ticks()
					      : (uint64_t)monotonic_ns());
}

/* A guard holds the thread until the word is cleared. The program may have put any id there. */
static void follow_execs(struct inproc_engine *engine)
{
	VEC_FOR (fork_group, engine->fork_groups.list) {
		uint32_t *word = &(*fork_group)->memory->shared->thread_at_exec;
		pid_t tid = (pid_t)LOAD_ONCE(*word);

		if (!tid)
			continue;
		if (fork_group_of(&engine->fork_groups, tid) != *fork_group ||
		    !start_tracer_await_exec(&engine->tracer, tid))
			report_gap(
				engine->target->messages, (struct gap_place){0},
				"a program that gets no agent ran another, and could not be followed there with ptrace; use --engine kernel");
		__sync_bool_compare_and_swap(word, (uint32_t)tid, 0);
	}
}

static int64_t serve_command(struct inproc_engine *engine)
{
	struct preloader *preloader = &engine->preloader;
	const struct hook_table *table = &engine->fork_groups.spans->hooks;

	follow_execs(engine);
	start_tracer_serve(&engine->tracer);
	preloader_serve(preloader);
	if (preloader->version != table->version && preloader->server->connections.count == 0)
		preloader_apply(preloader);

	report_notices(preloader->fork_group->memory, engine->target->messages);
	if (monotonic_ns() >= engine->upkeep_ns) {
		reap_ended_processes(preloader->fork_group->memory);
		fork_groups_keep_up(&engine->fork_groups);
		binary_cache_prune(&engine->target->cache, NULL);
		engine->upkeep_ns = monotonic_ns() + UPKEEP_PERIOD_NS;
	}
	/* Another of our threads may take the SIGCHLD of a stop. */
	return preloader->version == table->version && !engine->injector &&
			       engine->tracer.tracees.count == 0
		       ? engine->upkeep_ns
		       : monotonic_ns() + CHANGE_PERIOD_NS;
}

static int serve(struct engine *base, struct error *err)
{
	struct inproc_engine *engine = (struct inproc_engine *)base;
	int64_t wake_ns = engine->target->launch ? serve_command(engine) : NEVER;
	int64_t scan_ns = engine->injector && !start_tracer_is_letting_go(&engine->tracer)
				  ? injector_serve(engine->injector)
				  : NEVER;
	int64_t tracking_ns = agent_tracking_serve(&engine->fork_groups.tracking, &base->stuck);

	base->wake_ns = MIN(MIN(wake_ns, scan_ns), tracking_ns);
	patch_maker_prune(&engine->maker);
	if (engine->fork_groups.spans->hooks.may_learn) {
		learn_callers(engine);
		base->wake_ns = MIN(base->wake_ns, monotonic_ns() + CHANGE_PERIOD_NS);
	}
	if (engine->fork_groups.calls.recorder)
		base->wake_ns = fork_groups_drain(&engine->fork_groups, false)
					? 0
					: MIN(base->wake_ns, monotonic_ns() + DRAIN_PERIOD_NS);
	return 0;
}

static int check_has_calls(const struct inproc_engine *engine, struct error *err)
{
	const struct span_set *spans = engine->fork_groups.spans;

	if (!engine->fork_groups.calls.recorder || spans->hooks.ids_used > 0 ||
	    span_request_is_set(spans->request))
		return 0;
	return fail_with(err, "name the program itself, or record its probes with -b '*'",
			 "nothing to record: %s has no functions that can be patched",
			 target_name(engine->target));
}

static void reap(struct inproc_engine *engine)
{
	if (engine->injector)
		injector_reap(engine->injector);
	if (engine->preloader.fork_group)
		reap_ended_processes(engine->preloader.fork_group->memory);
}

static int stop(struct engine *base, struct error *err)
{
	struct inproc_engine *engine = (struct inproc_engine *)base;
	struct target *target = engine->target;

	/* A program that was about to be run did not wait for us. */
	for (int round = 0; target->launch && round < LAST_ROUNDS_OF_CALLS &&
			    target_has_ended(target) && preloader_serve(&engine->preloader);
	     round++)
		continue;
	start_tracer_free(&engine->tracer);
	VEC_FOR (fork_group, engine->fork_groups.list)
		agent_memory_stop((*fork_group)->memory);
	if (engine->injector)
		injector_stop(engine->injector);
	else
		sleep_ns(LAST_HITS_NS);
	fork_groups_keep_up(&engine->fork_groups);
	agent_tracking_conclude(&engine->fork_groups.tracking);
	if (target->launch && !engine->preloader.has_agent && !engine->injector &&
	    launch_has_ended(target->launch))
		report_gap(target->messages, (struct gap_place){.pid = target->launch->pid},
			   "the agent never started in the command, so nothing was timed");
	if (engine->fork_groups.calls.recorder) {
		reap(engine);
		fork_groups_drain(&engine->fork_groups, true);
	}
	return check_has_calls(engine, err);
}

static int read_total(struct engine *base, struct snapshot *total, struct error *err)
{
	struct inproc_engine *engine = (struct inproc_engine *)base;

	reap(engine);
	fork_groups_read(&engine->fork_groups, total);
	return 0;
}

static void take_slow(struct engine *base, const struct snapshot *interval,
		      const struct snapshot *total, struct call_reports *slow)
{
	agent_tracking_take_slow(&((struct inproc_engine *)base)->fork_groups.tracking, interval,
				 total, slow);
}

static void list_processes(struct engine *base, process_ids *pids)
{
	const struct inproc_engine *engine = (struct inproc_engine *)base;

	if (engine->injector)
		injector_list_processes(engine->injector, pids);
	if (engine->preloader.fork_group)
		agent_memory_list_processes(engine->preloader.fork_group->memory, pids);
}

static size_t count_processes(struct engine *base)
{
	process_ids pids = {0};

	list_processes(base, &pids);
	free(pids.items);
	return pids.count;
}

static void list_descendants(struct engine *base, process_ids *pids)
{
	const struct inproc_engine *engine = (struct inproc_engine *)base;

	if (engine->injector)
		injector_list_processes(engine->injector, pids);
	agent_search_run(&engine->preloader.search, pids);
}

static struct hit_cost cost_of_hit(struct engine *base, struct planned_action planned)
{
	struct inproc_engine *engine = (struct inproc_engine *)base;
	struct site_spec spec = action_spec(planned);

	return cost_of_hook(&engine->hook_cost, &engine->fork_groups.clock, &spec,
			    planned.spans->hooks.watches_memory);
}

static void free_engine(struct engine *base)
{
	struct inproc_engine *engine = (struct inproc_engine *)base;

	start_tracer_free(&engine->tracer);
	if (engine->injector)
		injector_free(engine->injector);
	preloader_free(&engine->preloader);
	fork_groups_free(&engine->fork_groups);
	patching_free(&engine->patching);
	patch_maker_free(&engine->maker);
	close_at_scope_end(&base->fd);
	free(engine);
}

static enum program_fate judge_program(void *context, pid_t pid)
{
	struct inproc_engine *engine = context;
	struct target *target = engine->target;
	enum way_in way = way_into_program(proc_path(pid, "exe").text);
	struct process process = {.pid = pid};
	struct error obstacle;

	reap_earlier_program(engine->preloader.fork_group->memory, pid);
	if (way == WAY_PRELOADED && agent_search_has_variables(&engine->preloader.search, pid))
		return PROGRAM_IS_LEFT;
	injector_of(engine);
	if (way != NO_WAY_IN)
		return PROGRAM_IS_HELD;

	const struct binary *binary = inspect_executable(target, &process);

	fork_groups_update_spans(&engine->fork_groups, target);
	if (!file_has_own_hooks(hook_table_find(&engine->fork_groups.spans->hooks, binary)))
		return PROGRAM_IS_FOLLOWED;
	fail_without_libc(binary->path, &obstacle);
	report_gap(target->messages, (struct gap_place){.path = binary->path},
		   "%s, so it is not timed; %s, or use --engine kernel", obstacle.cause,
		   obstacle.remedy);
	return PROGRAM_IS_FOLLOWED;
}

static bool enter_program(void *engine, struct held_process *process)
{
	return injector_enter(injector_of(engine), process);
}

static bool has_become_timed(void *engine, pid_t pid)
{
	return injector_look_at(injector_of(engine), pid);
}

static void tell_of_loss(void *context, pid_t pid, const char *reason)
{
	char *path CLEANUP(free) = proc_executable_path(pid);

	warn_user(
		((struct inproc_engine *)context)->target->messages,
		"%s gets no agent and %s, so it is not followed further; if it then starts a program without the agent, that one's first calls are missed",
		path ?: "a program", reason);
}

static bool is_privileged(void *context, const char *path)
{
	const struct target *target = ((struct inproc_engine *)context)->target;
	char *name CLEANUP(free) = realpath(path, NULL);
	struct error obstacle;

	if (check_privileges(name ?: path, path, &target->launch->options.user, &obstacle) == 0)
		return false;
	report_gap(target->messages, (struct gap_place){.path = name},
		   "%s, so it is not timed; %s, or use --engine kernel", obstacle.cause,
		   obstacle.remedy);
	return true;
}

static int start_command(struct inproc_engine *engine, struct error *err)
{
	struct target *target = engine->target;

	engine->preloader = (struct preloader){&engine->patching, .tracer = &engine->tracer};
	if (preloader_start(&engine->preloader, err) != 0)
		return -1;
	engine->patching.agents = &engine->preloader.search;
	raise_descriptor_limit();
	start_tracer_begin(&engine->tracer);
	wake_for(engine, engine->tracer.fd);
	wake_for(engine, engine->preloader.server->epoll_fd);
	/* A script's interpreter may be static too. */
	if (target->launch->wrapped.count == 0 &&
	    way_into_program(target->launch->path) != WAY_PRELOADED &&
	    !start_tracer_expect(&engine->tracer, target->launch->pid) && target->main_binary)
		return fail_with(
			err,
			"allow ptrace (in a container: --cap-add SYS_PTRACE), or link it dynamically with glibc",
			"%s takes no agent, and may not be traced", target->launch->path);
	return patching_begin(&engine->patching, true, err);
}

static void prepare_recording(struct fork_groups *fork_groups, struct recorder *recorder)
{
	const struct span_request *request = fork_groups->spans->request;

	/* -F may name a span, of which the hooks of calls know nothing. */
	fork_groups->calls.settings = (struct recording_settings){
		request->calls != TRACES_NO_CALLS,
		recorder->rules->only_under.count > 0 && !span_request_is_set(request)};
	if (request->calls)
		agent_calls_start_thread(&fork_groups->calls, fork_groups_make_room, fork_groups);
}

struct engine *inproc_engine_new(struct target *target, struct span_set *spans,
				 const struct engine_options *options)
{
	static const struct engine_ops ops = {
		count_processes, serve,	      stop,  read_total,     free_engine,
		take_slow,	 cost_of_hit, apply, list_processes, list_descendants};
	struct inproc_engine *engine = NEW(struct inproc_engine);

	*engine = (struct inproc_engine){
		{&inproc_engine_kind, &ops, .fd = epoll_create1(EPOLL_CLOEXEC)},
		target,
		{spans, options, target->messages, .calls = {options->recorder, .spans = spans}},
		{spans, .options = options},
		{target, &engine->fork_groups, .maker = &engine->maker},
		.tracer = {{judge_program, enter_program, has_become_timed, is_privileged,
			    tell_of_loss, engine},
			   .fd = -1},
	};
	agent_clock_start(&engine->fork_groups.clock);
	agent_tracking_begin(&engine->fork_groups.tracking, target, spans, options,
			     &engine->fork_groups.clock);
	target_follow_tail_calls(target, spans, true);
	return &engine->base;
}

struct patch_survey inproc_engine_survey(struct engine *base)
{
	struct inproc_engine *engine = (struct inproc_engine *)base;
	struct patch_survey survey = {0};

	VEC_FOR (file, engine->fork_groups.spans->hooks.files) {
		struct patch_wish wish = {*file, .takes_guards = !engine->target->launch};

		if (file_has_own_hooks(*file))
			close_at_scope_end(&(int){make_patches(&engine->maker, &wish)});
		survey.span_count += wish.span_count;
		survey.lost_count += wish.lost_count;
		survey.loss = *wish.loss.cause ? wish.loss : survey.loss;
	}
	return survey;
}

int inproc_engine_begin(struct engine *base, struct error *err)
{
	struct inproc_engine *engine = (struct inproc_engine *)base;
	struct target *target = engine->target;

	end_preparation();
	engine->maker.messages = target->messages;
	if (engine->fork_groups.calls.recorder)
		prepare_recording(&engine->fork_groups, engine->fork_groups.calls.recorder);
	fork_groups_update_spans(&engine->fork_groups, target);
	if ((!target->may_load_more && target->main_binary && check_has_calls(engine, err) != 0) ||
	    (target->launch ? start_command(engine, err)
			    : injector_attach(injector_of(engine), err)) != 0)
		return -1;
	base->live_since_ns = monotonic_ns();
	return 0;
}

static struct engine *start_engine(struct target *target, struct span_set *spans,
				   const struct engine_options *options, struct error *err)
{
	struct engine *engine CLEANUP(engine_free) = inproc_engine_new(target, spans, options);

	return inproc_engine_begin(engine, err) == 0 ? TAKE(engine) : NULL;
}

const struct engine_kind inproc_engine_kind = {
	.facts = INPROC_FACTS,
	.check_run = inproc_check_run,
	.start = start_engine,
};
