/*
 * To stop a thread and let it go takes some microseconds, so thousands of them cannot all be held
 * at once without a long pause. But most are asleep, and need only be kept from coming back:
 *
 * 1. Each sleeper is stopped for an instant, and goes back into its call under PTRACE_SYSCALL. One
 *    that wakes meanwhile is let run on, and one that turns out to be busy is let go.
 * 2. All that are not inside such a call are stopped, and the work is done. A sleeper that wakes
 * now waits at the end of its call.
 * 3. The stopped ones are released. To detach the sleepers would interrupt each once more, so the
 *    pause has a helper of its own, and the kernel lets go of them as that ends.
 *
 * If a thread is slow to stop, the others are released, and the next attempt allows more time.
 */
#include "process/remote/pause.h"

#include <errno.h>
#include <signal.h>
#include <sys/param.h>
#include <sys/ptrace.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/int_map.h"
#include "core/machine.h"
#include "process/proc.h"
#include "process/remote/helper.h"

#define RETRY_PAUSE_NS (100 * NS_PER_US)
#define TENDING_PERIOD_NS NS_PER_MS
#define LONG_ROUND_NS (8 * NS_PER_MS)
#define REST_NS (10 * NS_PER_MS)
#define FIRST_STOP_PATIENCE_NS (10 * NS_PER_MS)
#define PATIENCE_FOR_EACH_NS (20 * NS_PER_US)

enum {
	/* So few are simply all stopped. */
	FEW_THREADS = 64,
	/* A watched thread that makes more with no rest is busy, and each would have to wait for
	   us. */
	MOST_CALLS_IN_A_ROW = 6,
	MOST_LONG_ROUNDS = 3,
	MOST_ATTEMPTS = 8,
	/* Memory for stacks up to this size is searched again during the pause. */
	SMALL_MEMORY_BYTES = 4 << 20,
	/* Of more, only so far around each frame, where the same stack's next one will lie. */
	FRAME_REACH_BYTES = 8192,
};

struct paused_thread {
	struct stopped_thread stop;
	enum thread_state {
		THREAD_IS_FREE,
		THREAD_IS_WATCHED,
		THREAD_IS_STOPPING,
		THREAD_IS_HELD,
		THREAD_IS_GONE
	} state;
	/* As of the start of the attempt. */
	struct thread_sample sample;
	/* If it is watched. */
	bool is_inside_call;
	unsigned calls;
	int64_t tended_ns;
};

struct attempt {
	struct pause_request request;
	/* Where suspended contexts may lie. */
	const address_ranges *stacks;
	int64_t stop_patience_ns;

	struct pause pause;
	/* The most urgent come first. */
	VEC(struct paused_thread *) threads;
	struct int_map known;
	int64_t tended_ns;
	/* In a row. After a few, so many wake that all who do are let go. */
	unsigned long_rounds;
	bool is_crowd_without_handlers;
	bool was_slow;
};

/* The highest is stopped first, and released last. */
static int urgency(const struct thread_sample *sample)
{
	/* So that no SIGCHLD can wake it: see STOP_MAY_WAKE_OTHERS. */
	if (sample->is_among_parents && fails_if_woken(&sample->call))
		return sample->is_parent ? 2 : 3;
	if (sample->is_parent)
		return -1;
	/* Each that is at work takes a processor from us. */
	return sample->is_running;
}

static int compare_urgency(const void *left, const void *right)
{
	return COMPARE(urgency(right), urgency(left));
}

static void add_thread(struct attempt *attempt, struct thread_sample sample)
{
	struct paused_thread *thread = *VEC_ADD(attempt->threads) = NEW(struct paused_thread);

	*thread = (struct paused_thread){{.tid = sample.tid},
					 sample.is_gone ? THREAD_IS_GONE : THREAD_IS_FREE,
					 .sample = sample};
	*int_map_place(&attempt->known, (uint64_t)sample.tid) = true;
}

/* Returns whether there were any. */
static bool add_new_threads(struct attempt *attempt)
{
	size_t before = attempt->threads.count;
	pid_list tids = {0};

	proc_list_threads(attempt->request.remote->pid, &tids);
	VEC_FOR (tid, tids)
		if (!int_map_get(&attempt->known, (uint64_t)*tid))
			add_thread(attempt, sample_thread(attempt->request.remote, *tid));
	VEC_FREE(tids);
	return attempt->threads.count > before;
}

/* Else its next call might be taken for the noted one, and lose that one's time. */
static void forget_call(struct paused_thread *thread)
{
	thread->stop.memo = (struct call_memo){.sample = {thread->stop.tid, .call.number = -1}};
}

static void let_go(struct attempt *attempt, struct paused_thread *thread, enum thread_state state)
{
	thread_release(attempt->request.remote, &thread->stop);
	thread->state = state;
	thread->is_inside_call = false;
	forget_call(thread);
}

/* To read a stack takes as long as a stop. A fault's handler runs with that signal blocked. */
static void note_frames(struct attempt *attempt, pid_t tid, uint64_t stack_pointer)
{
	const uint64_t faults = 1U << (SIGSEGV - 1) | 1U << (SIGBUS - 1);
	uint64_t blocked = faults;

	if (attempt->is_crowd_without_handlers)
		ptrace(PTRACE_GETSIGMASK, tid, sizeof(blocked), &blocked);
	if (attempt->request.wants_frames && (blocked & faults))
		find_signal_frames(tid, stack_pointer, &attempt->pause.frames);
}

/* Returns whether the thread is entering a call, and else sets `*result`. */
static bool note_call_stop(struct attempt *attempt, struct paused_thread *thread, long *result)
{
	enum { GET_SYSCALL_INFO = 0x420e, AT_ENTRY = 1 };
	struct {
		uint8_t place;
		uint32_t architecture;
		uint64_t address;
		uint64_t stack_pointer;
		/* At the exit, its number is the result. */
		struct system_call call;
	} info = {0};
	pid_t tid = thread->stop.tid;

	ptrace((enum __ptrace_request)GET_SYSCALL_INFO, tid, sizeof(info), &info);
	*result = info.call.number;
	if (info.place != AT_ENTRY)
		return false;
	thread->stop.memo =
		(struct call_memo){{tid, .call = info.call, .stack_pointer = info.stack_pointer,
				    .address = info.address},
				   monotonic_ns(),
				   .waits = -1};
	note_frames(attempt, tid, info.stack_pointer);
	return true;
}

/* Lets a watched thread go on if it has stopped. */
static void tend(struct attempt *attempt, struct paused_thread *thread)
{
	struct stopped_thread *stop = &thread->stop;
	enum stop_kind kind = thread_await(stop, 0);
	long result = 0;

	if (kind == STILL_RUNNING) {
		/* Its next pause is counted from here, since we do not see when that begins. */
		stop->since_ns = attempt->tended_ns;
		return;
	}
	if (attempt->tended_ns - thread->tended_ns > REST_NS)
		thread->calls = 0;
	thread->tended_ns = attempt->tended_ns;

	bool is_entering = kind == STOPPED_AT_CALL && note_call_stop(attempt, thread, &result);

	/* While it is traced, even a signal that it ignores can fail its call. */
	if (kind == STOPPED_AT_CALL && !is_entering && result == -EINTR)
		kind = thread_complete_stop(attempt->request.remote, stop,
					    helper_deadline_ns(monotonic_ns()));
	thread->calls += is_entering;
	thread->is_inside_call = is_entering && form_of_call(&stop->memo.sample.call).is_known;
	if (kind == STILL_RUNNING)
		return;
	if (!is_entering)
		forget_call(thread);

	bool is_busy =
		thread->calls >= MOST_CALLS_IN_A_ROW || attempt->long_rounds == MOST_LONG_ROUNDS;

	if (kind == NOT_STOPPED)
		let_go(attempt, thread, THREAD_IS_GONE);
	else if (stop->is_in_job_stop || (!is_entering && is_busy) ||
		 !thread_run_to_call(attempt->request.remote, stop))
		let_go(attempt, thread, THREAD_IS_FREE);
}

static void tend_all(struct attempt *attempt, int64_t period_ns)
{
	if (monotonic_ns() - attempt->tended_ns < period_ns)
		return;
	attempt->tended_ns = monotonic_ns();
	VEC_FOR (thread, attempt->threads)
		if ((*thread)->state == THREAD_IS_WATCHED)
			tend(attempt, *thread);

	bool is_long = monotonic_ns() - attempt->tended_ns > LONG_ROUND_NS;

	if (attempt->long_rounds < MOST_LONG_ROUNDS)
		attempt->long_rounds = is_long ? attempt->long_rounds + 1 : 0;
	attempt->tended_ns = monotonic_ns();
}

static void watch_sleepers(struct attempt *attempt)
{
	struct remote *remote = attempt->request.remote;

	attempt->is_crowd_without_handlers = !proc_handles_signals(remote->pid);
	VEC_FOR (place, attempt->threads) {
		struct paused_thread *thread = *place;

		tend_all(attempt, TENDING_PERIOD_NS);
		if (thread->sample.is_running || thread->sample.effect > STOP_CUTS_CALL ||
		    !thread_stop(remote, thread->sample.tid, &thread->stop))
			continue;
		thread->state = THREAD_IS_WATCHED;
		forget_call(thread);
		if (thread->stop.is_in_job_stop || !thread_run_to_call(remote, &thread->stop))
			let_go(attempt, thread, THREAD_IS_FREE);
	}
	/* For the last ones to get back into their calls. */
	tend_all(attempt, 0);
}

/* Returns a thread that must not be stopped just now, or 0. */
static pid_t look_at_free_threads(struct attempt *attempt, bool tends)
{
	VEC_FOR (place, attempt->threads) {
		struct paused_thread *thread = *place;

		if (tends)
			tend_all(attempt, TENDING_PERIOD_NS);
		if (thread->state != THREAD_IS_FREE)
			continue;
		/* A thread in an uninterruptible wait is seen only by the longer look. */
		if (thread->sample.effect == STOP_IS_UNSAFE)
			thread->sample = sample_thread(attempt->request.remote, thread->stop.tid);
		thread->stop.memo = note_call(attempt->request.remote, thread->stop.tid);
		if (thread->sample.effect == STOP_IS_UNSAFE ||
		    thread->stop.memo.sample.effect == STOP_IS_UNSAFE)
			return thread->stop.tid;
	}
	return 0;
}

static pid_t await_safe_moment(struct attempt *attempt)
{
	int64_t start_ns = monotonic_ns();
	pid_t unsafe;

	for (size_t looks = 1;
	     (unsafe = look_at_free_threads(attempt, true)) && !has_waited_enough(start_ns, looks);
	     looks++)
		sleep_ns(RETRY_PAUSE_NS);
	tend_all(attempt, 0);
	return unsafe;
}

static void complete_stop(struct attempt *attempt, struct paused_thread *thread,
			  int64_t deadline_ns)
{
	enum stop_kind kind = thread_await(&thread->stop, deadline_ns);

	if (kind == STOPPED_AT_CALL)
		note_call_stop(attempt, thread, &(long){0});
	if (kind < STILL_RUNNING)
		kind = thread_complete_stop(attempt->request.remote, &thread->stop, deadline_ns);
	if (kind == NOT_STOPPED ||
	    (kind == STILL_RUNNING && proc_thread_has_left(thread->stop.tid)))
		let_go(attempt, thread, THREAD_IS_GONE);
	else if (kind != STILL_RUNNING)
		thread->state = THREAD_IS_HELD;
}

/* Returns a thread that is there and did not stop, or 0. */
static pid_t stop_the_awake(struct attempt *attempt)
{
	int64_t deadline_ns = attempt->stop_patience_ns;

	VEC_FOR (place, attempt->threads) {
		struct paused_thread *thread = *place;

		if (thread->state > THREAD_IS_WATCHED || thread->is_inside_call)
			continue;
		deadline_ns += PATIENCE_FOR_EACH_NS;
		/* There a call that has begun unseen cannot be made again. */
		if (IS_ARM64 && thread->state == THREAD_IS_FREE &&
		    thread->stop.memo.sample.is_running)
			thread->stop.memo.sample = sample_call(thread->stop.tid);
		thread->state = THREAD_IS_STOPPING;
		if (thread_interrupt(&thread->stop))
			continue;
		let_go(attempt, thread, THREAD_IS_GONE);
		if (!proc_thread_has_left(thread->stop.tid))
			return thread->stop.tid;
	}
	deadline_ns += monotonic_ns();
	VEC_FOR (place, attempt->threads) {
		if ((*place)->state == THREAD_IS_STOPPING)
			complete_stop(attempt, *place, deadline_ns);
		attempt->was_slow = (*place)->state == THREAD_IS_STOPPING;
		if (attempt->was_slow)
			return (*place)->stop.tid;
	}
	return 0;
}

static int do_work(struct attempt *attempt, struct error *err)
{
	struct pause *pause = &attempt->pause;
	struct remote *remote = pause->remote;

	VEC_FOR (thread, attempt->threads)
		if ((*thread)->state == THREAD_IS_HELD)
			*VEC_ADD(pause->threads) = &(*thread)->stop;
	remote->most_threads_paused = MAX(remote->most_threads_paused, pause->threads.count);
	VEC_FOR (thread, pause->threads)
		note_frames(attempt, (*thread)->tid, STACK_POINTER_OF((*thread)->registers));
	find_frames_in(remote, attempt->stacks, &pause->frames);
	return attempt->request.work(pause, attempt->request.context, err);
}

/* One whose call has failed, or is about to, must be mended before the kernel lets go of it. */
static void settle_watched(struct attempt *attempt, struct paused_thread *thread)
{
	struct stopped_thread *stop = &thread->stop;
	enum stop_kind kind = thread_await(stop, 0);
	long result;

	if (kind == STOPPED_AT_CALL && !note_call_stop(attempt, thread, &result) &&
	    result != -EINTR) {
		let_go(attempt, thread, THREAD_IS_FREE);
	} else if (kind != STILL_RUNNING || !thread->is_inside_call ||
		   (thread->sample.is_among_parents && fails_if_woken(&stop->memo.sample.call) &&
		    sample_call(stop->tid).is_running)) {
		thread->state = THREAD_IS_STOPPING;
		thread_interrupt(stop);
	}
}

static void release_held(struct attempt *attempt, bool are_mended)
{
	for (size_t i = attempt->threads.count; i-- > 0;) {
		struct paused_thread *thread = attempt->threads.items[i];

		if (thread->state == THREAD_IS_HELD &&
		    (are_mended || !thread->stop.repeated.began_ns))
			let_go(attempt, thread, THREAD_IS_FREE);
	}
}

static void release_all(struct attempt *attempt)
{
	int64_t start_ns = monotonic_ns();
	bool has_late = true;

	for (size_t looks = 0; has_late; looks++) {
		bool has_late_parent = false;

		if (looks > 0)
			sleep_ns(RETRY_PAUSE_NS);
		has_late = false;
		VEC_FOR (thread, attempt->threads) {
			if ((*thread)->state == THREAD_IS_STOPPING)
				complete_stop(attempt, *thread, 0);
			has_late_parent |= (*thread)->state == THREAD_IS_STOPPING &&
					   (*thread)->sample.is_among_parents;
		}
		/* A call that a stop has failed would fail for a SIGCHLD too, so it goes on last.
		 */
		release_held(attempt, false);
		if (!has_late_parent)
			release_held(attempt, true);
		VEC_FOR (thread, attempt->threads) {
			if ((*thread)->state == THREAD_IS_WATCHED)
				settle_watched(attempt, *thread);
			has_late |= (*thread)->state == THREAD_IS_STOPPING &&
				    thread_will_stop(&(*thread)->stop, start_ns);
		}
	}
	release_held(attempt, true);
	/* Another attempt would only wait for it again. */
	VEC_FOR (thread, attempt->threads)
		attempt->was_slow &= (*thread)->state != THREAD_IS_STOPPING;
}

static int make_attempt(void *context, struct error *err)
{
	struct attempt *attempt = context;
	struct remote *remote = attempt->request.remote;
	thread_samples samples = {0};

	sample_threads(remote, &samples);
	VEC_SORT(samples, compare_urgency);
	VEC_FOR (sample, samples)
		add_thread(attempt, *sample);
	VEC_FREE(samples);
	if (attempt->threads.count > FEW_THREADS)
		watch_sleepers(attempt);

	pid_t unsafe = await_safe_moment(attempt);
	pid_t stubborn = unsafe ? 0 : stop_the_awake(attempt);

	/* Those that were not stopped yet may have started others. */
	while (!unsafe && !stubborn && add_new_threads(attempt)) {
		stubborn = look_at_free_threads(attempt, false);
		attempt->was_slow = stubborn;
		stubborn = stubborn ?: stop_the_awake(attempt);
	}

	int result;

	if (unsafe)
		result = fail_to_stop_remote(remote, unsafe, err);
	else if (stubborn)
		result = fail_with(err, "try again, or use --engine kernel",
				   "thread %d of process %d cannot be stopped", stubborn,
				   remote->pid);
	else
		result = do_work(attempt, err);
	release_all(attempt);
	return result;
}

static void attempt_free(struct attempt *attempt)
{
	VEC_FOR (thread, attempt->threads)
		free(*thread);
	VEC_FREE(attempt->threads);
	VEC_FREE(attempt->pause.threads);
	VEC_FREE(attempt->pause.frames);
	int_map_free(&attempt->known);
}

/* The search of all memory is made beforehand, and leaves what to search again during the pause. */
static void locate_suspended_contexts(const struct remote *remote, address_ranges *stacks)
{
	signal_frames frames = {0};
	uint64_t size_bytes = 0;

	list_possible_stacks(remote, stacks);
	VEC_FOR (range, *stacks)
		size_bytes += range->end - range->start;
	if (size_bytes <= SMALL_MEMORY_BYTES)
		return;
	find_frames_in(remote, stacks, &frames);
	stacks->count = 0;
	VEC_FOR (frame, frames) {
		const struct mapping *home = mapping_at(&remote->mappings, frame->kept_at);
		struct address_range near = {
			MAX(frame->kept_at - FRAME_REACH_BYTES, home ? home->start : 0),
			frame->kept_at + FRAME_REACH_BYTES};

		if (stacks->count > 0 && near.start >= VEC_LAST(*stacks)->start &&
		    near.start <= VEC_LAST(*stacks)->end)
			VEC_LAST(*stacks)->end = near.end;
		else
			*VEC_ADD(*stacks) = near;
	}
	VEC_FREE(frames);
}

static int work_on_held(struct pause_request request, struct error *err)
{
	struct stopped_thread thread;
	struct pause pause = {request.remote,
			      .threads = {&(struct stopped_thread *){&thread}, 1, 1}};

	return thread_stop(request.remote, request.remote->pid, &thread)
		       ? request.work(&pause, request.context, err)
		       : fail_to_write_remote(request.remote, err);
}

int run_in_pause(struct pause_request request, struct error *err)
{
	address_ranges stacks = {0};
	struct error failure;
	int result;

	if (request.remote->held)
		return work_on_held(request, err);
	if (request.wants_frames)
		locate_suspended_contexts(request.remote, &stacks);
	for (size_t count = 1;; count++) {
		struct attempt attempt CLEANUP_IN_PLACE(attempt_free) = {
			request, &stacks, FIRST_STOP_PATIENCE_NS << (count - 1),
			.pause = {.remote = request.remote}};

		result = run_in_helper(make_attempt, &attempt, &failure);
		if (!attempt.was_slow || count == MOST_ATTEMPTS)
			break;
	}
	VEC_FREE(stacks);
	if (result != 0)
		*err = failure;
	return result;
}
