/*
 * A uprobe belongs to an offset in an inode. Attached file-wide, it makes every program that maps
 * the file trap, so that is done only for the executable that was asked for; any other file is
 * attached for each process.
 *
 * If a file is overwritten in place (cp does that), the kernel would put our breakpoints at the old
 * offsets of the new code. A lease makes the writer wait until we have detached.
 *
 * The kernel raises a semaphore in the first writable mapping of its page. lld and mold map the
 * page twice, and until the dynamic linker has made the first copy read-only, that is the wrong
 * one. Our own probes avoid such pages. A file with other probes there is attached for each
 * process, once that process is past its start-up.
 */
#include "engine/coverage.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <string.h>
#include <sys/signalfd.h>
#include <unistd.h>

#include "base/clock.h"
#include "engine/site_plan.h"
#include "engine/uprobe.h"
#include "target/follow.h"
#include "target/maps.h"
#include "target/proc.h"

#define START_UP_PATIENCE_NS NS_PER_SECOND

struct attachment {
	/* 0 for file-wide. */
	pid_t pid;
	unsigned exec_count;
	/* How many of the file's probes the links cover. */
	size_t probes_attached;
	link_list links;
};

struct covered_file {
	struct binary *binary;
	/* Fixed at the first attach, since two kinds at once would count calls twice. */
	enum reach reach;
	bool has_lease;
	/* A site whose semaphore lies in a page that is mapped twice, or NULL. */
	const struct site *shadowed;
	size_t spans_planned;
	VEC(struct uprobe) probes;
	VEC(struct attachment) attachments;
};

struct coverage {
	struct programs *programs;
	struct target *target;
	struct span_set *spans;
	const struct query *query;
	bool uses_long_nops;
	enum coverage_phase phase;
	/* In the last update, a file that a process has mapped was not ready to attach. */
	bool is_waiting;
	int lease_signals;
	size_t spans_seen;
	VEC(struct covered_file) files;
	struct link_closer closer;
};

struct coverage *coverage_new(struct programs *programs, struct target *target,
			      struct span_set *spans, const struct query *query)
{
	struct coverage *coverage = NEW(struct coverage);
	sigset_t signals;

	sigemptyset(&signals);
	sigaddset(&signals, SIGIO);
	sigprocmask(SIG_BLOCK, &signals, NULL);
	*coverage = (struct coverage){
		.programs = programs,
		.target = target,
		.spans = spans,
		.query = query,
		.uses_long_nops = kernel_speeds_up_long_nops(),
		.lease_signals = signalfd(-1, &signals, SFD_NONBLOCK | SFD_CLOEXEC),
	};
	return coverage;
}

int coverage_fd(const struct coverage *coverage)
{
	return coverage->lease_signals;
}

static void begin_detach(struct coverage *coverage, struct covered_file *file)
{
	VEC_FOR (attachment, file->attachments)
		link_closer_close(&coverage->closer, &attachment->links);
}

static void uncover(struct coverage *coverage, size_t index)
{
	struct covered_file *file = &coverage->files.items[index];

	begin_detach(coverage, file);
	if (file->has_lease) {
		link_closer_wait(&coverage->closer);
		fcntl(file->binary->file->fd, F_SETLEASE, F_UNLCK);
	}
	file->binary->is_attached = false;
	binary_release(file->binary);
	VEC_FREE(file->attachments);
	VEC_FREE(file->probes);
	VEC_REMOVE(coverage->files, index);
}

void coverage_free(struct coverage *coverage)
{
	VEC_FOR (file, coverage->files)
		begin_detach(coverage, file);
	link_closer_wait(&coverage->closer);
	while (coverage->files.count > 0)
		uncover(coverage, coverage->files.count - 1);
	VEC_FREE(coverage->files);
	close_at_scope_end(&coverage->lease_signals);
	free(coverage);
}

static void detach_departed(struct coverage *coverage, struct covered_file *file)
{
	for (size_t i = file->attachments.count; i-- > 0;) {
		struct attachment *attachment = &file->attachments.items[i];
		const struct process *process = follow_find(coverage->target, attachment->pid);
		bool has_started_over =
			process && file->shadowed && process->exec_count != attachment->exec_count;

		if (attachment->pid && (!process || has_started_over)) {
			link_closer_close(&coverage->closer, &attachment->links);
			if (has_started_over)
				link_closer_wait(&coverage->closer);
			VEC_REMOVE(file->attachments, i);
		}
	}
}

static void detach_stale(struct coverage *coverage)
{
	struct signalfd_siginfo signal;
	bool has_writer = false;

	while (read(coverage->lease_signals, &signal, sizeof(signal)) > 0)
		has_writer = true;
	for (size_t i = coverage->files.count; i-- > 0;) {
		struct covered_file *file = &coverage->files.items[i];

		if (has_writer && file->has_lease &&
		    fcntl(file->binary->file->fd, F_GETLEASE) != F_RDLCK) {
			explain(coverage->target->messages, "%s is being overwritten; detaching",
				file->binary->path);
			binary_cache_retire(&coverage->target->cache, file->binary);
		}
		if (file->binary->is_retired)
			uncover(coverage, i);
		else
			detach_departed(coverage, file);
	}
}

static struct covered_file *cover(struct coverage *coverage, struct binary *binary)
{
	VEC_FOR (file, coverage->files)
		if (file->binary == binary)
			return file;

	struct covered_file *file = VEC_ADD(coverage->files);

	file->binary = binary_hold(binary);
	binary->is_attached = true;
	return file;
}

/* The kernel refuses one that crosses a page, and tells only its own log. */
static bool has_usable_long_nop(const struct site *site)
{
	enum { LONG_NOP_BYTES = 10, PAGE_BYTES = 4096 };

	return site->has_long_nop &&
	       (site->file_offset + 1) % PAGE_BYTES + LONG_NOP_BYTES <= PAGE_BYTES;
}

/* Operands that are relative to the instruction must follow a probe that was moved by a byte. */
static void move_argument(struct arg_spec *arg)
{
	if (arg->kind == ARG_MEMORY && arg->base == X86_RIP)
		arg->offset--;
}

static void move_with_probe(struct site_spec *spec)
{
	move_argument(&spec->key);
	for (int i = -1; i < MAX_CONDITIONS; i++) {
		struct value_spec *value = i < 0 ? &spec->label : &spec->tested[i];

		move_argument(&value->arg);
		move_argument(&value->length);
	}
	for (int i = 0; i < MAX_ARGUMENTS; i++)
		move_argument(&spec->arguments[i]);
}

static bool has_shadowed_semaphore(const struct binary *binary, const struct site *site)
{
	return site->semaphore_address &&
	       elf_page_is_in_relro(binary->file, site->semaphore_file_offset);
}

/* Whether the kernel would find the file's semaphores in this process now. */
static bool is_past_start_up(struct coverage *coverage, const struct covered_file *file,
			     const struct process *process)
{
	const struct site *site = file->shadowed;
	uint64_t distance;

	if (!proc_first_writable(process->pid, file->binary->status.st_ino,
				 site->semaphore_file_offset, &distance))
		return false;
	if (distance == site->semaphore_address - elf_lowest_address(file->binary->file))
		return true;
	if (monotonic_ns() - process->started_ns < START_UP_PATIENCE_NS) {
		coverage->is_waiting = true;
		return false;
	}
	warn_user(
		coverage->target->messages,
		"the kernel cannot reach the semaphore of %s:%s in process %d, so it may not fire; link with -z norelro",
		site->provider, site->name, process->pid);
	return true;
}

static int plan_new_spans(struct coverage *coverage, struct covered_file *file, struct error *err)
{
	site_plan plan CLEANUP_IN_PLACE(site_plan_free) = {0};

	site_plan_add(&plan, file->binary, coverage->spans, file->spans_planned, coverage->query,
		      coverage->target->messages);
	file->spans_planned = coverage->spans->spans.count;
	VEC_FOR (planned, plan)
		if (has_shadowed_semaphore(file->binary, planned->site))
			file->shadowed = planned->site;
	if (file->probes.count == 0)
		file->reach = file->shadowed ? REACH_EACH_PROCESS : file->binary->reach;
	VEC_FOR (planned, plan) {
		bool is_moved = coverage->uses_long_nops && has_usable_long_nop(planned->site);

		if (is_moved)
			move_with_probe(&planned->spec);

		int index = programs_add_site_spec(coverage->programs, &planned->spec);

		if (index < 0)
			return fail_with(err, "ask for fewer spans",
					 "cannot attach to %s: more than %d kinds of probe site",
					 file->binary->path, MAX_SITE_SPECS);
		*VEC_ADD(file->probes) = (struct uprobe){
			.file_offset = planned->site->file_offset + is_moved,
			.semaphore_file_offset = planned->site->semaphore_file_offset,
			.cookie = (uint64_t)index |
				  (file->reach == REACH_EVERYONE ? 0 : COOKIE_FOLLOWED_ONLY),
		};
	}
	return 0;
}

static int fail_to_attach(const struct covered_file *file, int cause, struct error *err)
{
	const char *advice =
		"the kernel needs CONFIG_UPROBE_EVENTS, and a file system that can map the file";

	if (cause == EACCES || cause == EPERM)
		advice = "run it as root (sudo); this kernel may want CAP_SYS_ADMIN for uprobes";
	else if (cause == EMFILE || cause == ENFILE)
		advice = "raise the limit on open files (ulimit -n), or ask for fewer spans";
	else if (cause == EINVAL)
		advice =
			"another tracer may hold these probes without their semaphores; stop it first";
	return fail_with(err, advice, "cannot attach to %s: %s", file->binary->path,
			 strerror(cause));
}

static void tell_of_attach(const struct coverage *coverage, const struct covered_file *file,
			   pid_t pid, size_t site_count)
{
	struct messages *messages = coverage->target->messages;
	const char *path = file->binary->path;

	explain(messages, "attached %zu sites of %s for %s, with %s", site_count, path,
		pid ? "one process" : "every process",
		coverage->programs->uses_multi ? "uprobe_multi" : "perf-event links");
	if (coverage->phase == PHASE_RUNNING && pid)
		warn_user(messages, "now tracing %s in process %d; its first calls may be missed",
			  path, pid);
	else if (coverage->phase == PHASE_RUNNING)
		warn_user(messages,
			  "now tracing %s, a file not seen before; its first calls may be missed",
			  path);
}

static struct attachment *attachment_for(struct covered_file *file, pid_t pid)
{
	size_t at = VEC_LOWER_BOUND(known, file->attachments, known->pid < pid);

	if (at == file->attachments.count || file->attachments.items[at].pid != pid)
		VEC_INSERT(file->attachments, at)->pid = pid;
	return &file->attachments.items[at];
}

/* `process` is NULL for a file that nobody is known to run yet. */
static int attach(struct coverage *coverage, struct binary *binary, struct process *process,
		  struct error *err)
{
	if (!binary->file || binary->is_retired)
		return 0;

	struct covered_file *file = cover(coverage, binary);

	if (plan_new_spans(coverage, file, err) != 0)
		return -1;
	if (file->probes.count == 0 || (file->reach == REACH_EACH_PROCESS && !process))
		return 0;

	pid_t pid = process && file->reach == REACH_EACH_PROCESS ? process->pid : 0;
	struct attachment *attachment = attachment_for(file, pid);
	struct uprobe_request request = {
		.program_fd = programs_site_program_fd(coverage->programs),
		.uses_multi = coverage->programs->uses_multi,
		.file_fd = binary->file->fd,
		.pid = pid,
		.probes = file->probes.items + attachment->probes_attached,
		.count = file->probes.count - attachment->probes_attached,
	};

	if (request.count == 0)
		return 0;
	if (pid) {
		attachment->exec_count = process->exec_count;
		if (file->shadowed && !is_past_start_up(coverage, file, process)) {
			process->has_news = true;
			return 0;
		}
	}
	if (!pid && !file->has_lease) {
		/* Only the owner and CAP_LEASE get one. EAGAIN: it is being written, so wait. */
		file->has_lease = fcntl(request.file_fd, F_SETLEASE, F_RDLCK) == 0;
		if (!file->has_lease && errno == EAGAIN && coverage->phase != PHASE_SETUP)
			return 0;
	}
	attachment->probes_attached = file->probes.count;
	if (uprobe_attach(&request, &attachment->links) != 0)
		return errno == ESRCH ? 0 : fail_to_attach(file, errno, err);
	tell_of_attach(coverage, file, pid, request.count);
	return 0;
}

static int attach_all(struct coverage *coverage, const binary_list *binaries,
		      struct process *process, struct error *err)
{
	VEC_FOR (binary, *binaries) {
		if (!process && (*binary)->reach == REACH_EACH_PROCESS)
			continue;
		if (attach(coverage, *binary, process, err) == 0)
			continue;
		if (coverage->phase == PHASE_SETUP)
			return -1;
		warn_user(coverage->target->messages, "%s; its calls are not counted", err->cause);
	}
	return 0;
}

/* A process that ended before the kernel knew to follow it will send no exit event. */
static void follow_new_processes(struct coverage *coverage)
{
	struct target *target = coverage->target;

	for (size_t i = target->processes.count; i-- > 0;) {
		struct process *process = &target->processes.items[i];
		pid_t pid = process->pid;

		if (process->is_followed)
			continue;
		process->is_followed = true;
		programs_follow(coverage->programs, pid, true);
		if (!proc_is_alive(pid)) {
			programs_follow(coverage->programs, pid, false);
			follow_exit(target, pid);
		}
	}
}

int coverage_update(struct coverage *coverage, enum coverage_phase phase, struct error *err)
{
	struct target *target = coverage->target;

	coverage->phase = phase;
	coverage->is_waiting = false;
	follow_new_processes(coverage);
	detach_stale(coverage);
	target_update_spans(target, coverage->spans);

	bool has_new_spans = coverage->spans_seen != coverage->spans->spans.count;

	coverage->spans_seen = coverage->spans->spans.count;
	programs_set_span_count(coverage->programs, coverage->spans_seen);
	if (attach_all(coverage, &target->cache, NULL, err) != 0)
		return -1;
	VEC_FOR (process, target->processes) {
		if (!process->has_news && !has_new_spans)
			continue;
		process->has_news = false;
		if (attach_all(coverage, &target->expected_libraries, process, err) != 0 ||
		    attach_all(coverage, &process->binaries, process, err) != 0)
			return -1;
	}
	return 0;
}

bool coverage_needs_start_up(const struct coverage *coverage)
{
	VEC_FOR (file, coverage->files)
		if (file->shadowed)
			return true;
	return false;
}

bool coverage_is_waiting(const struct coverage *coverage)
{
	return coverage->is_waiting;
}

static bool is_attached_for(const struct covered_file *file, const struct process *process)
{
	bool is_mapped = false;

	VEC_FOR (binary, process->binaries)
		is_mapped |= *binary == file->binary;
	VEC_FOR (attachment, file->attachments)
		if (is_mapped && attachment->links.count > 0 &&
		    (!attachment->pid || attachment->pid == process->pid))
			return true;
	return false;
}

size_t coverage_count_processes(const struct coverage *coverage)
{
	size_t count = 0;

	VEC_FOR (process, coverage->target->processes) {
		bool is_attached = false;

		VEC_FOR (file, coverage->files)
			is_attached = is_attached || is_attached_for(file, process);
		count += is_attached;
	}
	return count;
}
