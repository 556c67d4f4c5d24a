#include "engine/kernel/attached_file.h"

#include <errno.h>
#include <string.h>

#include "base/clock.h"
#include "engine/kernel/foreign_patches.h"
#include "process/follow.h"
#include "process/proc.h"
#include "process/target_files.h"

#define START_UP_PATIENCE_NS NS_PER_SECOND
#define WRITER_PATIENCE_NS NS_PER_SECOND

/* A deputy doubles the perf events, each of which is slow to close. */
enum { MOST_PROBES_WITH_EARLY_DEPUTY = 64, MOST_LINKS_OF_FORMER_DEPUTIES = 256 };

struct link_set {
	/* How many of the file's probes were tried. */
	size_t probe_count;
	link_list links;
	/* If spans may be shed: the span of each link. */
	VEC(uint32_t) spans;
	/* So it may have no links, and still have missed nothing else. */
	bool has_shed;
};

struct attachment {
	/* 0 for file-wide. */
	pid_t pid;
	unsigned exec_count;
	unsigned leader_changes;
	struct link_set own;
	/* 0 for none. */
	pid_t deputy_tid;
	struct link_set deputy;
};

static void close_links(struct attacher *attacher, struct link_set *set)
{
	VEC_FOR (link, set->links)
		lease_reclaim(attacher->leases, *link);
	link_closer_close(&attacher->closer, &set->links);
	VEC_FREE(set->spans);
	set->probe_count = 0;
	set->has_shed = false;
}

static void detach(struct attacher *attacher, struct attachment *attachment)
{
	close_links(attacher, &attachment->own);
	close_links(attacher, &attachment->deputy);
}

void attached_file_begin_detach(struct attacher *attacher, struct attached_file *file)
{
	lease_reclaim(attacher->leases, file->binary->file->fd);
	VEC_FOR (attachment, file->attachments)
		detach(attacher, attachment);
}

void attached_file_free(struct attacher *attacher, struct attached_file *file)
{
	attached_file_begin_detach(attacher, file);
	/* Until then a writer must wait, and new links to the inode would count calls twice. */
	if (file->attachments.count > 0)
		link_closer_wait(&attacher->closer);
	if (file->is_watched)
		code_copies_unwatch(attacher->copies, file->binary);
	if (file->has_lease)
		lease_give_up(file->binary->file->fd);
	binary_detach(file->binary);
	VEC_FREE(file->attachments);
	VEC_FREE(file->probes.list);
}

void attached_file_follow(struct attacher *attacher, struct attached_file *file)
{
	for (size_t i = file->attachments.count; i-- > 0;) {
		struct attachment *attachment = &file->attachments.items[i];
		const struct process *process = follow_find(attacher->target, attachment->pid);
		bool has_started_over =
			process &&
			(process->leader_changes != attachment->leader_changes ||
			 (file->probes.shadowed && process->exec_count != attachment->exec_count));

		if (attachment->pid && (!process || has_started_over)) {
			detach(attacher, attachment);
			if (has_started_over)
				link_closer_wait(&attacher->closer);
			VEC_REMOVE(file->attachments, i);
		}
	}
}

static size_t index_of(const struct attached_file *file, pid_t pid)
{
	return VEC_LOWER_BOUND(known, file->attachments, known->pid < pid);
}

static bool is_attached(const struct link_set *set)
{
	return set->links.count > 0 || set->has_shed;
}

bool attached_file_reaches(const struct attached_file *file, pid_t pid)
{
	pid_t wanted = file->reach == REACH_EACH_PROCESS ? pid : 0;
	size_t at = index_of(file, wanted);

	return at < file->attachments.count && file->attachments.items[at].pid == wanted &&
	       (is_attached(&file->attachments.items[at].own) ||
		is_attached(&file->attachments.items[at].deputy));
}

static struct attachment *attachment_for(struct attached_file *file, pid_t pid)
{
	size_t at = index_of(file, pid);

	if (at == file->attachments.count || file->attachments.items[at].pid != pid)
		VEC_INSERT(file->attachments, at)->pid = pid;
	return &file->attachments.items[at];
}

int attached_file_plan(struct attacher *attacher, struct attached_file *file, struct error *err)
{
	bool is_first = file->probes.list.count == 0;
	int result = file_probes_update(&file->probes, file->binary, &attacher->planner, err);

	/* Shadowed semaphores can be reached only in a process that is past its start-up. */
	if (is_first)
		file->reach = file->probes.shadowed ? REACH_EACH_PROCESS : file->binary->reach;
	return result;
}

/* Whether the kernel would find the file's semaphores in this process now. */
static bool is_past_start_up(struct attacher *attacher, const struct attached_file *file,
			     const struct process *process)
{
	const struct site *site = file->probes.shadowed;
	uint64_t distance;

	if (!proc_first_writable(process->pid, file->binary->status.st_ino,
				 site->semaphore_file_offset, &distance))
		return false;
	if (distance == site->semaphore_address - elf_lowest_address(file->binary->file))
		return true;
	if (monotonic_ns() - process->started_ns < START_UP_PATIENCE_NS) {
		attacher->is_waiting = true;
		return false;
	}
	report_gap(
		attacher->target->messages,
		(struct gap_place){process->pid, file->binary->path, NULL},
		"the kernel cannot reach the semaphore of %s:%s in process %d, so it may not fire; link with -z norelro",
		site->provider, site->name, process->pid);
	return true;
}

void attached_file_report_refusal(const struct attacher *attacher, const struct attached_file *file)
{
	if (file->refused_since_ns)
		report_gap(
			attacher->target->messages, (struct gap_place){.path = file->binary->path},
			"%s is not timed until a process is seen to run it: it is open for writing, or its file system (NFS) refuses a lease",
			file->binary->path);
}

static bool maps_file(const struct process *process, const struct attached_file *file)
{
	VEC_FOR (binary, process->binaries)
		if (*binary == file->binary)
			return true;
	return false;
}

/* False while somebody may be writing the file. One that is being run is taken to be whole. */
static bool secure_against_writers(struct attacher *attacher, struct attached_file *file,
				   const struct process *process)
{
	bool is_refused =
		!file->has_lease &&
		!(file->has_lease = lease_take(attacher->leases, file->binary->file->fd)) &&
		errno == EAGAIN;

	if (is_refused && attacher->phase != PHASE_SETUP &&
	    !(process && maps_file(process, file))) {
		if (!file->refused_since_ns)
			file->refused_since_ns = monotonic_ns();
		if (monotonic_ns() - file->refused_since_ns >= WRITER_PATIENCE_NS)
			attached_file_report_refusal(attacher, file);
		return false;
	}
	if (is_refused) {
		attached_file_report_refusal(attacher, file);
		warn_user(
			attacher->target->messages,
			"cannot take a lease on %s, as often on NFS; do not overwrite it in place while it is traced",
			file->binary->path);
	}
	if (!file->has_lease)
		lease_do_without(attacher->leases, file->binary->file->fd);
	file->refused_since_ns = 0;
	return true;
}

static int fail_to_attach(const struct attached_file *file, int cause, struct error *err)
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

static bool is_shed(const struct attacher *attacher, uint32_t span)
{
	return span != NO_SPAN && attacher->planner.spans->spans.items[span].is_shed;
}

/* A link can only be closed as a whole. */
static int attach_by_span(const struct attacher *attacher, struct link_set *set,
			  struct uprobe_request request)
{
	for (const struct uprobe *end = request.probes + request.count; request.probes < end;
	     request.probes += request.count) {
		uint32_t span = request.probes->span;

		for (request.count = 0; request.probes + request.count < end &&
					request.probes[request.count].span == span;)
			request.count++;
		if (is_shed(attacher, span)) {
			set->has_shed = true;
			continue;
		}
		if (uprobe_attach(&request, &set->links) != 0)
			return -1;
		while (set->spans.count < set->links.count)
			*VEC_ADD(set->spans) = span;
	}
	return 0;
}

static void shed_links(struct attacher *attacher, struct link_set *set)
{
	link_list shed = {0};

	for (size_t i = 0; i < set->spans.count;) {
		if (!is_shed(attacher, set->spans.items[i])) {
			i++;
			continue;
		}
		lease_reclaim(attacher->leases, *VEC_ADD(shed) = set->links.items[i]);
		VEC_REMOVE(set->links, i);
		VEC_REMOVE(set->spans, i);
		set->has_shed = true;
	}
	link_closer_close(&attacher->closer, &shed);
}

void attached_file_shed(struct attacher *attacher, struct attached_file *file)
{
	VEC_FOR (attachment, file->attachments) {
		shed_links(attacher, &attachment->own);
		shed_links(attacher, &attachment->deputy);
	}
}

/* Attaches the probes that the set lacks. `request` says how. Sets errno on failure. */
static int extend(struct attacher *attacher, const struct attached_file *file, struct link_set *set,
		  struct uprobe_request request)
{
	request.file_fd = file->binary->file->fd;
	request.probes = file->probes.list.items + set->probe_count;
	request.count = file->probes.list.count - set->probe_count;
	request.cookie_flags |= file->reach == REACH_EVERYONE ? 0 : COOKIE_FOLLOWED_ONLY;
	set->probe_count = file->probes.list.count;
	if (attacher->may_shed ? attach_by_span(attacher, set, request)
			       : uprobe_attach(&request, &set->links))
		return -1;
	if (file->has_lease)
		lease_entrust_links(attacher->leases, request.file_fd, &set->links);
	return 0;
}

static void report_move(const struct attacher *attacher, const struct attached_file *file,
			pid_t pid)
{
	report_gap(
		attacher->target->messages, (struct gap_place){pid, file->binary->path, NULL},
		"calls in %s may have been missed in process %d, while its probes moved to another thread",
		file->binary->path, pid);
}

/*
 * A uprobe_multi link goes on counting without the main thread, and needs its deputy only to keep
 * the breakpoints in. Perf events stop at once, so their deputy stands by beforehand.
 */
static void choose_deputy(struct attacher *attacher, const struct attached_file *file,
			  struct attachment *attachment, const struct process *process)
{
	bool is_wanted = process->is_leaderless ||
			 (!attacher->planner.programs->uses_multi &&
			  file->probes.list.count <= MOST_PROBES_WITH_EARLY_DEPUTY);
	pid_t tid = attachment->deputy_tid;

	if (!is_wanted || (tid && tid != process->lost_tid && !proc_thread_has_left(tid)))
		return;
	/* Closing a former deputy's links would take the breakpoints out for a moment. */
	if (attacher->planner.programs->uses_multi &&
	    attachment->deputy.links.count <= MOST_LINKS_OF_FORMER_DEPUTIES) {
		attachment->deputy.probe_count = 0;
	} else {
		if (attacher->planner.programs->uses_multi)
			report_move(attacher, file, attachment->pid);
		close_links(attacher, &attachment->deputy);
	}
	attachment->deputy_tid = proc_other_thread(process->pid, process->lost_tid);
}

static int attach_deputy(struct attacher *attacher, const struct attached_file *file,
			 struct attachment *attachment)
{
	const struct programs *programs = attacher->planner.programs;

	return extend(
		attacher, file, &attachment->deputy,
		(struct uprobe_request){.program_fd = programs->uses_multi
							      ? -1
							      : programs_site_program_fd(programs),
					.pid = attachment->deputy_tid,
					.cookie_flags = COOKIE_DEPUTY});
}

static void tell_of_attach(const struct attacher *attacher, const struct attached_file *file,
			   pid_t pid)
{
	struct messages *messages = attacher->target->messages;
	const char *path = file->binary->path;

	explain(messages, "attached %zu sites of %s for %s, with %s", file->probes.list.count, path,
		pid ? "one process" : "every process",
		attacher->planner.programs->uses_multi ? "uprobe_multi" : "perf-event links");
	if (attacher->phase == PHASE_RUNNING && pid)
		report_gap(messages, (struct gap_place){pid, path, NULL},
			   "now tracing %s in process %d; its first calls may be missed", path,
			   pid);
	else if (attacher->phase == PHASE_RUNNING)
		report_gap(messages, (struct gap_place){.path = path},
			   "now tracing %s, a file not seen before; its first calls may be missed",
			   path);
}

static bool has_span_from(const struct attached_file *file, size_t first)
{
	while (first < file->probes.list.count && file->probes.list.items[first].span == NO_SPAN)
		first++;
	return first < file->probes.list.count;
}

static int add_links(struct attacher *attacher, struct attached_file *file,
		     struct attachment *attachment, bool is_leaderless, struct error *err)
{
	const struct programs *programs = attacher->planner.programs;
	size_t wanted = file->probes.list.count;
	bool is_new = attachment->own.probe_count < wanted;
	bool has_new_spans = is_new && has_span_from(file, attachment->own.probe_count);
	bool rests_on_deputy = is_leaderless && (is_new || !programs->uses_multi);
	struct uprobe_request own = {.program_fd = programs_site_program_fd(programs),
				     .uses_multi = programs->uses_multi,
				     .pid = attachment->pid};

	if (!TAKE_LEAVING(file->is_watched, true))
		code_copies_watch(attacher->copies, file->binary);
	if (is_new && extend(attacher, file, &attachment->own, own) != 0 && errno != ESRCH)
		return fail_to_attach(file, errno, err);

	bool has_failed = attachment->deputy_tid && attachment->deputy.probe_count < wanted &&
			  attach_deputy(attacher, file, attachment) != 0;

	if (has_failed && rests_on_deputy && errno != ESRCH)
		return fail_with(
			err, "run it as root (sudo), or name the program with -n",
			"cannot attach to %s in process %d, whose main thread has left: %s",
			file->binary->path, attachment->pid, strerror(errno));
	/* The kernel undoes a failed attach by taking out the breakpoints that no live thread has.
	 */
	rests_on_deputy |= has_failed && is_leaderless;
	if (has_new_spans && attached_file_reaches(file, attachment->pid))
		tell_of_attach(attacher, file, attachment->pid);
	else if (!is_new && rests_on_deputy && attacher->phase == PHASE_RUNNING)
		report_move(attacher, file, attachment->pid);
	return 0;
}

/* `process` is NULL for all that map the file. */
static int check_unpatched(const struct attacher *attacher, const struct attached_file *file,
			   const struct process *process, struct error *err)
{
	pid_list everyone CLEANUP_VEC = {0};

	/* Another service may run the same file, and would get the breakpoints too. */
	if (!process && is_service(attacher->target->options))
		proc_list(&everyone);
	VEC_FOR (pid, everyone)
		if (proc_runs_file(*pid, &file->binary->status) &&
		    check_for_foreign_patches(&file->probes, file->binary, *pid, err) != 0)
			return -1;
	VEC_FOR (other, attacher->target->processes)
		if ((process ? other == process : maps_file(other, file)) &&
		    check_for_foreign_patches(&file->probes, file->binary, other->pid, err) != 0)
			return -1;
	return 0;
}

int attached_file_attach(struct attacher *attacher, struct attached_file *file,
			 struct process *process, struct error *err)
{
	size_t wanted = file->probes.list.count;
	bool is_per_process = file->reach == REACH_EACH_PROCESS;

	if (wanted == 0 || (is_per_process && !process))
		return 0;

	struct attachment *attachment = attachment_for(file, is_per_process ? process->pid : 0);

	if (is_per_process) {
		attachment->exec_count = process->exec_count;
		attachment->leader_changes = process->leader_changes;
		choose_deputy(attacher, file, attachment, process);
	}
	if (attachment->own.probe_count == wanted &&
	    (!attachment->deputy_tid || attachment->deputy.probe_count == wanted))
		return 0;
	if (is_per_process && file->probes.shadowed && !is_past_start_up(attacher, file, process)) {
		process->has_changed = true;
		return 0;
	}
	if (!secure_against_writers(attacher, file, process))
		return 0;
	if (check_unpatched(attacher, file, is_per_process ? process : NULL, err) != 0) {
		attachment->own.probe_count = wanted;
		return -1;
	}
	if (!target_file_is_stale(attacher->target, file->binary))
		return add_links(attacher, file, attachment,
				 is_per_process && process->is_leaderless, err);
	binary_cache_retire(&attacher->target->cache, file->binary);
	return 0;
}
