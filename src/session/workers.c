#include "session/workers.h"

#include <sys/param.h>
#include <unistd.h>

#include "base/name_table.h"
#include "process/follow.h"

/* Each look comes after twice the time of the one before. */
#define FIRST_LOOK_NS (100 * NS_PER_MS)
#define LONGEST_PAUSE_NS (60 * NS_PER_SECOND)
/* Until then, a master may only be between two of its calls. */
#define TELLING_NS (800 * NS_PER_MS)
#define NOTABLE_CPU_NS (10 * NS_PER_MS)
/* Less than this gets no sample. */
#define IDLE_CPU_NS NS_PER_MS

/* Workers outwork a master with this many times its time on the CPU. */
enum { OUTWORKING_FACTOR = 10, MOST_PROGRAMS_READ = 32 };

enum program_kind { PROGRAM_IS_NEW, PROGRAM_OF_MASTER, PROGRAM_WITH_SPANS, PROGRAM_WITHOUT_SPANS };

/* 0 if it cannot be read. */
static uint64_t program_of(pid_t pid)
{
	struct stat status;

	return stat(proc_live_path(pid, "exe").text, &status) == 0
		       ? hash_mix(status.st_dev, status.st_ino) | 1
		       : 0;
}

/* In a target and a request of its own, so that the run gets no spans from it. */
static bool has_spans(pid_t pid, const struct span_request *wanted)
{
	struct messages messages CLEANUP_IN_PLACE(messages_free) = {.is_quiet = true};
	struct target_options options = {TARGET_PID, .pids = {&pid, 1, 1},
					 .hooks_functions = wanted->functions.patterns.count > 0};
	struct span_request request = {wanted->patterns, wanted->start_probe,
				       .end_probe = wanted->end_probe};
	struct error ignored;
	struct target *target CLEANUP(target_free) = target_open(&options, &messages, &ignored);

	if (!target)
		return false;
	VEC_FOR (pattern, wanted->functions.patterns)
		function_request_add(&request.functions, pattern->text, &ignored);

	struct span_set *spans = span_set_new(&request);

	target_update_spans(target, spans);

	bool has_any = spans->spans.count > 0;

	span_set_free(spans);
	function_request_free(&request.functions);
	return has_any;
}

static bool times_spans(const struct worker_watch *watch)
{
	return watch->request && span_request_is_set(watch->request);
}

static enum program_kind judge_program(struct worker_watch *watch, pid_t pid)
{
	uint64_t program = program_of(pid);
	enum program_kind kind = int_map_get(&watch->programs, program);

	if (kind != PROGRAM_IS_NEW)
		return kind;
	if (!program || !times_spans(watch) || watch->programs.count >= MOST_PROGRAMS_READ)
		return PROGRAM_WITHOUT_SPANS;
	kind = has_spans(pid, watch->request) ? PROGRAM_WITH_SPANS : PROGRAM_WITHOUT_SPANS;
	*int_map_place(&watch->programs, program) = kind;
	return kind;
}

static void add_workers(struct worker_watch *watch, bool is_first_look)
{
	pid_list family CLEANUP_VEC = {0};

	VEC_FOR (process, watch->target->processes)
		proc_list_children(process->pid, &family);
	for (size_t i = 0; i < family.count; i++) {
		pid_t pid = family.items[i];

		if (pid == getpid() || follow_find(watch->target, pid))
			continue;
		proc_list_children(pid, &family);

		enum program_kind kind = judge_program(watch, pid);

		if (kind == PROGRAM_WITHOUT_SPANS || VEC_FIND(watch->workers, pid, pid))
			continue;
		watch->has_other_program |= kind == PROGRAM_WITH_SPANS;
		*VEC_INSERT(watch->workers, VEC_INDEX(watch->workers, pid, pid)) =
			(struct watched_process){pid, .first_cpu_ns =
							      is_first_look ? proc_cpu_ns(pid) : 0};
	}
}

static uint64_t reaped_faults(pid_t pid)
{
	struct proc_status status;

	return proc_read_thread_status(pid, &status) ? status.reaped_faults : 0;
}

void worker_watch_begin(struct worker_watch *watch, struct target *target,
			const struct span_request *request)
{
	*watch =
		(struct worker_watch){target, request, .began_ns = monotonic_ns(), .due_ns = NEVER};
	if (!has_fixed_pids(target->options))
		return;
	VEC_FOR (process, target->processes) {
		uint64_t program = program_of(process->pid);

		*VEC_ADD(watch->masters) = (struct watched_process){
			process->pid, proc_cpu_ns(process->pid),
			.first_reaped_faults = reaped_faults(process->pid)};
		if (program)
			*int_map_place(&watch->programs, program) = PROGRAM_OF_MASTER;
	}
	add_workers(watch, true);
	watch->due_ns = watch->began_ns + FIRST_LOOK_NS;
}

/* Since the start. One that has ended keeps its last figure. */
static int64_t update_cpu_ns(struct watched_process *processes, size_t count)
{
	int64_t sum_ns = 0;

	for (struct watched_process *process = processes; process != processes + count; process++) {
		int64_t cpu_ns = proc_cpu_ns(process->pid);

		process->last_cpu_ns = MAX(process->last_cpu_ns, cpu_ns);
		sum_ns += MAX(process->last_cpu_ns - process->first_cpu_ns, 0);
	}
	return sum_ns;
}

static bool has_had_calls(struct engine *engine)
{
	struct snapshot total CLEANUP_IN_PLACE(snapshot_free) = {0};
	bool has_any = engine->ops->read(engine, &total, &(struct error){0}) != 0;

	VEC_FOR (tally, total.tallies)
		has_any |= (*tally)->figures.count || (*tally)->figures.counts[COUNT_FILTERED];
	return has_any;
}

/* A worker for each request is gone before any look. One that cannot exec ran the same program. */
static bool has_reaped_workers(const struct worker_watch *watch)
{
	const struct binary *program = watch->target->main_binary;
	bool has_reaped = false;

	VEC_FOR (master, watch->masters)
		has_reaped |= reaped_faults(master->pid) > master->first_reaped_faults;
	if (!has_reaped || !watch->request || !program || !program->file)
		return false;

	char *interpreter CLEANUP(free) = elf_interpreter(program->file);

	return !may_start_programs(program->file, !interpreter);
}

static struct pids_text name_workers(const struct worker_watch *watch)
{
	pid_list pids CLEANUP_VEC = {0};

	VEC_FOR (worker, watch->workers)
		*VEC_ADD(pids) = worker->pid;
	return pids.count > 0 ? pid_list_text(&pids) : (struct pids_text){"they have ended"};
}

static void warn_of_workers(struct worker_watch *watch, const char *finding)
{
	const pid_list *masters = &watch->target->options->pids;

	warn_with_figures(
		watch->target->messages, 0,
		"%s %s %s in %s, and -p leaves out %s children, which %s (%s); add --children",
		masters->count > 1 ? "processes" : "process", pid_list_text(masters).text, finding,
		duration_text((double)(monotonic_ns() - watch->began_ns)).text,
		masters->count > 1 ? "their" : "its",
		watch->has_other_program ? "have the spans" : "run the same program",
		name_workers(watch).text);
	watch->due_ns = NEVER;
}

void worker_watch_look(struct worker_watch *watch, struct engine *engine, bool is_last)
{
	int64_t now_ns = monotonic_ns();
	bool is_telling = is_last || now_ns - watch->began_ns >= TELLING_NS;

	if (watch->due_ns == NEVER || (now_ns < watch->due_ns && !is_last))
		return;
	watch->due_ns = now_ns + MIN(now_ns - watch->began_ns, LONGEST_PAUSE_NS);
	/* A later child inherits the sampling. */
	if (watch->request)
		add_workers(watch, false);

	int64_t masters_ns = update_cpu_ns(watch->masters.items, watch->masters.count);
	int64_t workers_ns = update_cpu_ns(watch->workers.items, watch->workers.count);
	bool is_outworked = workers_ns >= MAX(NOTABLE_CPU_NS, OUTWORKING_FACTOR * masters_ns);

	if (!is_outworked &&
	    !(is_telling && (watch->workers.count > 0 || has_reaped_workers(watch))))
		return;
	if (times_spans(watch) ? !has_had_calls(engine) : masters_ns < IDLE_CPU_NS)
		warn_of_workers(watch, times_spans(watch) ? "had no calls" : "did no work");
	else if (is_outworked && is_telling)
		warn_of_workers(watch, "did under a tenth of the work");
}

void worker_watch_free(struct worker_watch *watch)
{
	VEC_FREE(watch->masters);
	VEC_FREE(watch->workers);
	int_map_free(&watch->programs);
}

void point_at_workers(struct target *target, const struct span_request *request, struct error *err)
{
	/* With no master's program known, each is read: a worker may have loaded a library. */
	struct worker_watch watch CLEANUP_IN_PLACE(worker_watch_free) = {target,
									 .request = request};

	if (has_fixed_pids(target->options))
		add_workers(&watch, false);
	if (watch.workers.count > 0)
		remedy(err, "-p leaves out its children, which have the spans (%s); add --children",
		       name_workers(&watch).text);
}
