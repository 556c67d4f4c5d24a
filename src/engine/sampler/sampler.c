#include "engine/sampler/sampler.h"

#include <errno.h>
#include <inttypes.h>
#include <poll.h>
#include <pthread.h>
#include <signal.h>
#include <string.h>
#include <sys/eventfd.h>
#include <sys/param.h>
#include <unistd.h>

#include "base/files.h"
#include "base/parallel.h"
#include "base/text.h"
#include "engine/sampler/sampled_threads.h"
#include "process/proc.h"

/* A file is opened through its process, which may be short-lived. */
#define USUAL_LOOK_PERIOD_NS (20 * NS_PER_MS)
#define PRUNING_PERIOD_NS NS_PER_SECOND

/* Threads that begin during one round have mostly inherited their events. */
enum { MOST_ATTACHING_ROUNDS = 8 };

struct sampler {
	struct target *target;
	int64_t look_period_ns;
	pthread_t reader;
	/* -1 unless the reader runs. */
	int stop_fd;
	/* The processes that were offered to attach_process, by their ids and starts. */
	struct int_map tried;
	int64_t pruning_ns;
	/* Guards the rest. */
	pthread_mutex_t lock;
	struct perf_rings rings;
	struct perf_sources sources;
	struct sampled_threads threads;
};

static void read_rings(struct sampler *sampler)
{
	perf_rings_read(&sampler->rings, (uint64_t)monotonic_ns(), sampled_threads_take,
			&sampler->threads);
}

static void *keep_reading(void *context)
{
	struct sampler *sampler = context;
	size_t count = sampler->rings.list.count;
	struct pollfd *fds CLEANUP(free) = allocate(count + 1, sizeof(*fds));
	struct timespec period = timespec_of(sampler->look_period_ns);

	for (size_t i = 0; i <= count; i++)
		fds[i] = (struct pollfd){
			i < count ? sampler->rings.list.items[i].fd : sampler->stop_fd, POLLIN, 0};
	while (!fds[count].revents) {
		ppoll(fds, count + 1, &period, NULL);
		pthread_mutex_lock(&sampler->lock);
		read_rings(sampler);
		sampled_threads_read_blocked(&sampler->threads);
		pthread_mutex_unlock(&sampler->lock);
	}
	return NULL;
}

/* Returns how many it has added, or minus an errno. */
static int attach_new_threads(struct sampler *sampler, pid_t pid)
{
	pid_list tids CLEANUP_VEC = {0};
	int added = 0;

	proc_list_threads(pid, &tids);
	for (size_t i = 0; i < tids.count && added >= 0; i++) {
		read_rings(sampler);
		if (sampled_threads_has(&sampler->threads, tids.items[i]))
			continue;

		int cause = perf_sources_add(&sampler->sources, tids.items[i], false);

		if (!cause)
			sampled_threads_add(&sampler->threads, pid, tids.items[i], false);
		if (cause != ESRCH && !proc_thread_has_left(tids.items[i]))
			added = cause ? -cause : added + 1;
	}
	return added;
}

static int fail_for_descriptors(const struct sampler *sampler, pid_t pid, struct error *err)
{
	pid_list tids CLEANUP_VEC = {0};
	size_t left_out = 0;

	proc_list_threads(pid, &tids);
	VEC_FOR (tid, tids)
		left_out += !sampled_threads_has(&sampler->threads, *tid);
	fail_with(
		err, "raise the limit on open files (ulimit -Hn)",
		"cannot sample %zu of the %zu threads of process %d: each takes up to three descriptors on each CPU",
		left_out, tids.count, pid);
	return -1;
}

static int attach_process(struct sampler *sampler, pid_t pid, struct error *err)
{
	int added = 1;

	/* Before, for the first samples, and after, for what was mapped meanwhile. */
	address_spaces_look(&sampler->threads.spaces, pid);
	for (int round = 0; round < MOST_ATTACHING_ROUNDS && added > 0; round++)
		added = attach_new_threads(sampler, pid);
	address_spaces_look(&sampler->threads.spaces, pid);
	if ((added == -EACCES || added == -EPERM) && proc_is_protected(pid))
		return fail_with(err, "use sudo",
				 "cannot sample process %d: it runs " PROTECTED_FILE
				 ", or is not dumpable",
				 pid);
	if (added == -EACCES || added == -EPERM)
		return fail_with(err, "run as its user, or with sudo",
				 "cannot sample process %d: permission denied", pid);
	if (added == -EMFILE || added == -ENFILE)
		return fail_for_descriptors(sampler, pid, err);
	return added < 0 ? fail_to_sample(-added, err) : 0;
}

/* Fails only if it has nothing to sample, and else reports gaps. */
static int attach_new_processes(struct sampler *sampler, bool may_fail, struct error *err)
{
	int result = 0;

	VEC_FOR (process, sampler->target->processes) {
		if (TAKE_LEAVING(*int_map_place(&sampler->tried, (uint64_t)process->pid), true) ||
		    sampled_threads_has(&sampler->threads, process->pid))
			continue;

		uint32_t sources_before = sampler->sources.count;

		if (attach_process(sampler, process->pid, err) == 0) {
			if (!may_fail && sampler->sources.count > sources_before &&
			    is_service(sampler->target->options))
				report_gap(
					sampler->target->messages,
					(struct gap_place){.pid = process->pid},
					"now sampling process %d, which has joined the target; its first moments are missed",
					process->pid);
			continue;
		}
		result = -1;
		if (!may_fail || sampler->target->processes.count > 1 ||
		    sampler->sources.list.count > 0)
			report_gap(sampler->target->messages,
				   (struct gap_place){.pid = process->pid}, "%s; %s", err->cause,
				   err->remedy);
	}
	int_map_free(&sampler->tried);
	VEC_FOR (process, sampler->target->processes)
		*int_map_place(&sampler->tried, (uint64_t)process->pid) = true;
	return sampler->sources.list.count > 0 ? 0 : result;
}

static int attach_command(struct sampler *sampler, pid_t pid, struct error *err)
{
	int cause = perf_sources_add(&sampler->sources, pid, true);

	if (cause)
		return fail_to_sample(cause, err);
	sampled_threads_add(&sampler->threads, pid, pid, true);
	return 0;
}

/* A launched command's events wait for its exec. If they end first, they give no note at all. */
static void look_at_command(struct sampler *sampler)
{
	const struct launch *launch = sampler->target->launch;
	struct sampled_threads *threads = &sampler->threads;

	if (!launch || threads->has_seen_exec)
		return;
	perf_sources_prune(&sampler->sources);
	read_rings(sampler);
	if (sampler->sources.list.count > 0 || TAKE_LEAVING(threads->has_seen_exec, true))
		return;

	struct dropped_process *command =
		sampled_threads_drop(threads, launch->pid, monotonic_ns());

	snprintf(command->name, sizeof(command->name), "%s", path_basename(launch->path));
}

/* Root may open the events again. */
static void take_back_dropped(struct sampler *sampler)
{
	struct messages *messages = sampler->target->messages;

	look_at_command(sampler);
	while (sampler->threads.dropped.count > 0) {
		struct dropped_process dropped =
			sampler->threads.dropped.items[--sampler->threads.dropped.count];
		struct gap_place place = {dropped.pid, dropped.name, NULL};

		if (attach_process(sampler, dropped.pid, &(struct error){0}) == 0 &&
		    sampled_threads_has(&sampler->threads, dropped.pid))
			report_gap(
				messages, place,
				"the start of %s (process %d) was not sampled, nor were the children that it had by then: the kernel ends the sampling at " PROTECTED_FILE,
				dropped.name, dropped.pid);
		else
			report_gap(
				messages, place,
				"%s (process %d) and its children are not sampled: the kernel ends the sampling at " PROTECTED_FILE
				"; sample a plain copy%s",
				dropped.name, dropped.pid, geteuid() ? ", or use sudo" : "");
	}
}

static int start_reader(struct sampler *sampler, struct error *err)
{
	sampler->stop_fd = eventfd(0, EFD_CLOEXEC);

	int cause = sampler->stop_fd < 0 ? errno
					 : start_thread(&sampler->reader, keep_reading, sampler);

	if (!cause)
		return 0;
	close_at_scope_end(&(int){TAKE_FD(sampler->stop_fd)});
	return fail_with(err, "raise the limits on processes and open files",
			 "cannot sample: cannot start a thread: %s", strerror(cause));
}

static void stop_reader(struct sampler *sampler)
{
	if (sampler->stop_fd < 0)
		return;
	eventfd_write(sampler->stop_fd, 1);
	pthread_join(sampler->reader, NULL);
	close(TAKE_FD(sampler->stop_fd));
}

static bool is_sampled(void *context, pid_t pid)
{
	struct sampler *sampler = context;

	pthread_mutex_lock(&sampler->lock);
	read_rings(sampler);

	bool has_it = sampled_threads_has(&sampler->threads, pid);

	pthread_mutex_unlock(&sampler->lock);
	return has_it;
}

struct sampler *sampler_start(struct target *target, const struct sampling_options *options,
			      struct error *err)
{
	struct sampler *sampler CLEANUP(sampler_free) = NEW(struct sampler);

	sampler->target = target;
	sampler->stop_fd = -1;
	pthread_mutex_init(&sampler->lock, NULL);
	sampler->sources =
		(struct perf_sources){&sampler->rings, (uint64_t)(NS_PER_SECOND / options->hz),
				      .follows_switches = options->is_wall};
	sampler->threads.sources = &sampler->sources;
	sampler->threads.spaces.modules = &target->modules;
	raise_descriptor_limit();
	if (perf_rings_open(&sampler->rings, err) != 0 ||
	    (target->launch ? attach_command(sampler, target->launch->pid, err)
			    : attach_new_processes(sampler, true, err)) != 0)
		return NULL;
	if (target->options->is_only_sampled)
		target->service.heirs = (struct heir_test){is_sampled, sampler};
	sampler->look_period_ns = options->is_wall && !sampler->rings.sees_kernel
					  ? options->look_period_ns
					  : USUAL_LOOK_PERIOD_NS;
	return start_reader(sampler, err) == 0 ? TAKE(sampler) : NULL;
}

void sampler_free(struct sampler *sampler)
{
	stop_reader(sampler);
	if (sampler->target->service.heirs.context == sampler)
		sampler->target->service.heirs = (struct heir_test){0};
	sampled_threads_free(&sampler->threads);
	perf_sources_free(&sampler->sources);
	perf_rings_free(&sampler->rings);
	int_map_free(&sampler->tried);
	pthread_mutex_destroy(&sampler->lock);
	free(sampler);
}

bool sampler_sees_kernel(const struct sampler *sampler)
{
	return sampler->rings.sees_kernel;
}

void sampler_take(struct sampler *sampler, struct sample_batch *batch)
{
	pthread_mutex_lock(&sampler->lock);
	read_rings(sampler);
	take_back_dropped(sampler);
	if (!sampler->target->launch)
		attach_new_processes(sampler, false, &(struct error){0});
	if (monotonic_ns() >= sampler->pruning_ns) {
		perf_sources_prune(&sampler->sources);
		sampler->pruning_ns = monotonic_ns() + PRUNING_PERIOD_NS;
	}
	address_spaces_prune(&sampler->threads.spaces);
	*batch = TAKE_LEAVING(sampler->threads.batch, (struct sample_batch){0});
	pthread_mutex_unlock(&sampler->lock);
}

void sampler_list_processes(struct sampler *sampler, process_ids *pids)
{
	pthread_mutex_lock(&sampler->lock);
	read_rings(sampler);
	VEC_FOR (space, sampler->threads.spaces.current)
		if (space->ranges.count > 0)
			*VEC_ADD(*pids) = space->pid;
	pthread_mutex_unlock(&sampler->lock);
}

void sampler_unwind(struct sampler *sampler, const struct stack_copy *copy, packed_frames *frames)
{
	pthread_mutex_lock(&sampler->lock);
	read_rings(sampler);
	address_spaces_unwind(&sampler->threads.spaces, copy, frames);
	pthread_mutex_unlock(&sampler->lock);
}

void sampler_stop(struct sampler *sampler, struct sample_batch *batch)
{
	stop_reader(sampler);
	read_rings(sampler);
	take_back_dropped(sampler);
	sampled_threads_read_blocked(&sampler->threads);
	sampled_threads_end(&sampler->threads, (uint64_t)monotonic_ns());
	perf_sources_free(&sampler->sources);
	*batch = TAKE_LEAVING(sampler->threads.batch, (struct sample_batch){0});
}

struct sample_counts sampler_counts(struct sampler *sampler)
{
	pthread_mutex_lock(&sampler->lock);

	struct sample_counts counts = sampler->threads.counts;

	counts.cpu_ns = sampler->sources.cpu_ns;
	counts.lost = MAX(counts.lost, sampler->sources.lost[RING_OF_STACKS]);
	counts.lost_notes = MAX(counts.lost_notes, sampler->sources.lost[RING_OF_NOTES]);
	pthread_mutex_unlock(&sampler->lock);
	return counts;
}

void sampler_warn(struct sampler *sampler)
{
	struct messages *messages = sampler->target->messages;
	struct sample_counts counts = sampler_counts(sampler);

	if (counts.lost || counts.lost_notes)
		warn_user(
			messages,
			"%" PRIu64 " samples and %" PRIu64
			" notes of switches and files were lost: they came faster than they were read; lower --hz, or raise ulimit -l",
			counts.lost, counts.lost_notes);
	if (counts.throttlings)
		warn_user(
			messages,
			"the kernel paused the sampling %" PRIu64
			" times, so times read too low; lower --hz, or raise kernel.perf_event_max_sample_rate",
			counts.throttlings);
	if (perf_rings_lack_processors(&sampler->rings))
		warn_user(
			messages,
			"more CPUs have come online since the start, and time on them was not sampled");
	if (sampler->threads.was_refused)
		warn_user(
			messages,
			"the stacks of blocked threads could not be read, which takes the right to ptrace them; use sudo, or set kernel.perf_event_paranoid=1");
}
