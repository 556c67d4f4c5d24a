#include "process/remote/borrowed_thread.h"

#include <errno.h>
#include <linux/rseq.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/ptrace.h>
#include <sys/syscall.h>

#include "base/clock.h"
#include "process/proc.h"
#include "process/remote/helper.h"
#include "process/remote/leaving.h"

#define CAVE_MARK "rust_perf's cave"
/* For a thread that is better than one whose time-out would begin anew. */
#define BETTER_THREAD_PATIENCE_NS (5 * NS_PER_MS)
#define RETRY_PAUSE_NS (100 * NS_PER_US)

enum { MOST_TRIES_OF_A_CALL = 1000, LOWEST_ERROR = -4095 };

static bool is_marked(const struct cave *cave)
{
	return memcmp(cave->mark, CAVE_MARK, sizeof(cave->mark)) == 0;
}

/* The kernel restarts such a sequence only if it finds the thread still inside. */
static bool is_in_restartable_sequence(const struct remote *remote,
				       const struct stopped_thread *thread)
{
	/* Headers before Linux 5.13 lack both. */
	enum { GET_RSEQ_CONFIGURATION = 0x420f };
	struct {
		uint64_t rseq_abi_pointer;
		uint32_t size, signature, flags, padding;
	} configuration = {0};
	struct rseq_cs sequence;
	uint64_t address;

	return ptrace((enum __ptrace_request)GET_RSEQ_CONFIGURATION, thread->tid,
		      sizeof(configuration), &configuration) > 0 &&
	       remote_read(remote, configuration.rseq_abi_pointer + offsetof(struct rseq, rseq_cs),
			   &address, sizeof(address)) &&
	       remote_read(remote, address, &sequence, sizeof(sequence)) &&
	       ADDRESS_OF(thread->registers) - sequence.start_ip < sequence.post_commit_offset;
}

static const struct thread_sample *best_of(const thread_samples *samples, size_t turn)
{
	const struct thread_sample *best = NULL;

	for (size_t i = 0; i < samples->count; i++) {
		const struct thread_sample *sample = &samples->items[(i + turn) % samples->count];

		if (!best || sample->effect < best->effect)
			best = sample;
	}
	return best;
}

/* A helper that was killed may have left a thread on its way through the cave. */
static bool clear_cave(struct borrowed_thread *borrowed)
{
	struct address_range range = {borrowed->cave_address,
				      borrowed->cave_address + sizeof(struct cave)};

	return threads_have_left(borrowed->remote, &(address_ranges){&range, 1, 1}) &&
	       remote_write(borrowed->remote, range.start, &(struct cave){0}, sizeof(struct cave));
}

static bool try_to_hold(struct borrowed_thread *borrowed, const struct thread_sample *sample)
{
	struct stopped_thread *thread = &borrowed->thread;
	struct remote *remote = borrowed->remote;

	if (!thread_stop(remote, sample->tid, thread))
		return false;
	/* It may have been in the middle of a fork. */
	if (sample->is_among_parents && !sample->is_parent &&
	    proc_thread_has_children(thread->tid)) {
		thread_release(remote, thread);
		return false;
	}
	borrowed->cave_address = find_cave(remote, &thread->registers);

	bool has_cave = remote_read(remote, borrowed->cave_address, &borrowed->cave_before,
				    sizeof(struct cave));
	bool is_used = has_cave && is_marked(&borrowed->cave_before);

	borrowed->is_held = has_cave && !is_used && !thread->signal &&
			    !is_in_restartable_sequence(remote, thread) &&
			    vector_state_save(thread->tid, &borrowed->vectors);
	if (borrowed->is_held)
		keep_sleep_resumable(sample, &thread->registers);
	else
		thread_release(remote, thread);
	if (is_used)
		clear_cave(borrowed);
	return borrowed->is_held;
}

static int fail_for_filter(const struct borrowed_thread *borrowed, struct error *err)
{
	return fail_with(
		err,
		"let it allow memfd_create, mmap, munmap, madvise and close, or use --engine kernel",
		"the seccomp filter of process %d forbids what attaching needs",
		borrowed->remote->pid);
}

/* All at once, so that a process that would refuse the last is not given the first. */
static int check_filters(struct borrowed_thread *borrowed, struct error *err)
{
	static const uint64_t usual[][7] = {
		{SYS_memfd_create, 0, MFD_CLOEXEC | MFD_ALLOW_SEALING},
		{SYS_mmap, 0, 1 << 20, PROT_READ | PROT_EXEC, MAP_PRIVATE | MAP_ANONYMOUS,
		 UINT64_MAX},
		{SYS_mmap, 0, 1 << 20, PROT_READ | PROT_WRITE, MAP_SHARED, 3},
		{SYS_madvise, 0, 4096, MADV_WIPEONFORK},
		{SYS_munmap, 0, 4096},
		{SYS_close, 3},
	};

	if (borrowed->remote->has_foreign_filters &&
	    !filters_read(&borrowed->filters, borrowed->thread.tid))
		return fail_with(
			err, "run with CAP_SYS_ADMIN, or use --engine kernel",
			"process %d has a seccomp filter that cannot be read, and might kill it",
			borrowed->remote->pid);
	for (size_t i = 0; i < COUNT_OF(usual); i++)
		if (!filters_allow(&borrowed->filters, borrowed->cave_address + SYSTEM_CALL_BYTES,
				   (long)usual[i][0], usual[i] + 1))
			return fail_for_filter(borrowed, err);
	return 0;
}

int borrow_thread(struct borrowed_thread *borrowed, struct error *err)
{
	struct remote *remote = borrowed->remote;
	int64_t start_ns = monotonic_ns();
	thread_samples samples = {0};

	if (borrowed->is_held)
		return 0;
	if (remote->held)
		try_to_hold(borrowed, &(struct thread_sample){remote->pid, .call.number = -1});
	for (size_t turn = 0; !borrowed->is_held && remote_is_current(remote); turn++) {
		int64_t waited_ns = monotonic_ns() - start_ns;
		bool is_late = waited_ns > BETTER_THREAD_PATIENCE_NS;

		if (turn > 0)
			sleep_ns(RETRY_PAUSE_NS);
		sample_until_idle_thread(remote, turn, &samples);

		const struct thread_sample *best = best_of(&samples, turn);
		bool is_good = best && best->effect <= (is_late ? borrowed->worst_effect
								: STOP_DELAYS_WORK);

		if (has_waited_enough(start_ns, turn) ||
		    (!is_good && is_late && borrowed->worst_effect < STOP_RESTARTS_CALL))
			break;
		if (is_good)
			try_to_hold(borrowed, best);
	}
	VEC_FREE(samples);
	if (!remote_is_current(remote))
		return fail_to_write_remote(remote, err);
	if (!borrowed->is_held && remote->hides_sleep_times)
		return fail_to_stop_remote(remote, remote->pid, err);
	if (!borrowed->is_held)
		return fail_with(
			err,
			"try again; in a container, allow ptrace (--cap-add SYS_PTRACE); or use --engine kernel",
			"no thread of process %d can be stopped without harm", remote->pid);
	if (check_filters(borrowed, err) == 0)
		return 0;
	return_thread(borrowed);
	return -1;
}

/* The kernel takes up an interrupted call only on its way out of this kind of stop. */
static void stop_for_return(struct stopped_thread *thread)
{
	if (!thread->signal && ptrace(PTRACE_INTERRUPT, thread->tid, 0, 0) == 0 &&
	    ptrace(PTRACE_CONT, thread->tid, 0, 0) == 0)
		thread_await_soon(thread);
}

void return_thread(struct borrowed_thread *borrowed)
{
	struct stopped_thread *thread = &borrowed->thread;

	if (TAKE_LEAVING(borrowed->is_diverted, false)) {
		stop_for_return(thread);
		vector_state_restore(thread->tid, &borrowed->vectors);
		if (registers_write(thread->tid, &thread->registers))
			remote_write(borrowed->remote, borrowed->cave_address,
				     &borrowed->cave_before, sizeof(struct cave));
	}
	if (TAKE_LEAVING(borrowed->is_held, false))
		thread_release(borrowed->remote, thread);
	filters_free(&borrowed->filters);
}

/* Passes over stops of the whole process, which it takes up again when it is released. */
static enum stop_kind run_to_call_stop(struct stopped_thread *thread)
{
	enum stop_kind kind;

	do
		kind = ptrace(PTRACE_SYSCALL, thread->tid, 0, 0) == 0 ? thread_await_soon(thread)
								      : NOT_STOPPED;
	while (kind == STOPPED_BY_US);
	return kind;
}

static bool divert(struct borrowed_thread *borrowed, const char *name, const registers *values)
{
	struct cave cave = {0};

	write_recovery_code(cave.code, borrowed->cave_address, &borrowed->thread.registers);
	snprintf(cave.name, sizeof(cave.name), "%s", name ?: "");
	memcpy(cave.mark, CAVE_MARK, sizeof(cave.mark));
	if ((name || !borrowed->is_diverted) &&
	    !remote_write(borrowed->remote, borrowed->cave_address, &cave, sizeof(cave)))
		return false;
	borrowed->is_diverted = true;
	return registers_write(borrowed->thread.tid, values);
}

long remote_call(struct borrowed_thread *borrowed, long number, const char *name,
		 const uint64_t arguments[static 6], struct error *err)
{
	struct stopped_thread *thread = &borrowed->thread;
	enum stop_kind kind = STOPPED_FOR_SIGNAL;
	registers values;
	uint64_t own[6];

	memcpy(own, arguments, sizeof(own));
	/* A signal is the thread's own business, so it is given back for that. */
	for (int tries = 0; kind == STOPPED_FOR_SIGNAL && tries < MOST_TRIES_OF_A_CALL; tries++) {
		if (borrow_thread(borrowed, err) != 0)
			return -1;
		if (name)
			own[0] = borrowed->cave_address + offsetof(struct cave, name);
		if (!filters_allow(&borrowed->filters, borrowed->cave_address + SYSTEM_CALL_BYTES,
				   number, own))
			return fail_for_filter(borrowed, err);
		values = thread->registers;
		prepare_call(&values, borrowed->cave_address, number, own);
		kind = divert(borrowed, name, &values) ? run_to_call_stop(thread) : NOT_STOPPED;
		if (kind == STOPPED_FOR_SIGNAL)
			return_thread(borrowed);
	}
	if (kind != STOPPED_AT_CALL || run_to_call_stop(thread) != STOPPED_AT_CALL ||
	    !registers_read(thread->tid, &values))
		return fail_to_write_remote(borrowed->remote, err);

	long result = (long)RESULT_OF(values);

	if (result >= 0 || result < LOWEST_ERROR)
		return result;
	fail_with(
		err,
		"raise its limits on address space, locked memory and open files (prlimit), or use --engine kernel",
		"process %d cannot take the runtime: %s", borrowed->remote->pid,
		strerror((int)-result));
	errno = (int)-result;
	return -1;
}
