#include "process/remote/thread_samples.h"

#include <string.h>

#include "base/clock.h"
#include "base/files.h"
#include "base/text.h"
#include "core/machine.h"
#include "process/proc.h"
#include "process/remote/descriptors.h"
#include "process/remote/sleep_times.h"

#define RESAMPLING_PAUSE_NS (50 * NS_PER_US)

enum { RESAMPLINGS = 6 };

struct thread_sample sample_call(pid_t tid)
{
	struct thread_sample sample = {tid, .effect = STOP_DELAYS_WORK, .call.number = -1};
	char text[256];
	char *at = text;

	sample.is_gone = read_small_file(proc_path(tid, "syscall").text, text, sizeof(text)) <= 0;
	sample.is_running = !sample.is_gone && text_after(text, "running");
	if (sample.is_gone || sample.is_running)
		return sample;
	sample.call.number = strtol(at, &at, 10);
	for (size_t i = 0; sample.call.number >= 0 && i < COUNT_OF(sample.call.arguments); i++)
		sample.call.arguments[i] = strtoull(at, &at, 16);
	sample.stack_pointer = strtoull(at, &at, 16);
	sample.address = strtoull(at, &at, 16);
	sample.effect = form_of_call(&sample.call).effect;
	return sample;
}

/* Only on x86-64 can the kernel be kept from making a call that a filter may not expect. */
static bool may_die_of_resuming(const struct remote *remote, const struct thread_sample *sample)
{
	return IS_ARM64 && remote->has_foreign_filters && !remote->may_resume_sleeps &&
	       is_timed_sleep(&sample->call);
}

static void refine_effect(const struct remote *remote, struct thread_sample *sample)
{
	if (form_of_call(&sample->call).time_out >= TIME_OUT_OF_RECEIVING)
		sample->effect = effect_by_descriptor(remote, sample->tid, &sample->call);
	if (may_die_of_resuming(remote, sample))
		sample->effect = STOP_IS_UNSAFE;
}

struct thread_sample sample_thread(const struct remote *remote, pid_t tid)
{
	struct thread_sample sample = sample_call(tid);
	struct proc_status status;

	if (sample.is_gone || !proc_read_thread_status(tid, &status) ||
	    strchr("ZX", status.state) || status.is_kernels_worker)
		return (struct thread_sample){tid, .is_gone = true};
	sample.is_parent = !status.minds_children && proc_thread_has_children(tid);
	sample.is_among_parents =
		sample.is_parent || (!status.minds_children && status.reaped_faults > 0);
	if (sample.is_running)
		return sample;
	refine_effect(remote, &sample);
	if (status.state == 'T' || status.state == 'D')
		sample.effect = status.state == 'T' ? STOP_GOES_UNNOTICED : STOP_IS_UNSAFE;
	return sample;
}

static void mark_parents(thread_samples *samples)
{
	bool has_parents = false;

	VEC_FOR (sample, *samples)
		has_parents |= sample->is_among_parents;
	VEC_FOR (sample, *samples) {
		sample->is_among_parents = has_parents;
		if (sample->is_parent && samples->count > 1 &&
		    sample->effect < STOP_MAY_WAKE_OTHERS)
			sample->effect = STOP_MAY_WAKE_OTHERS;
	}
}

void sample_threads(const struct remote *remote, thread_samples *samples)
{
	pid_list tids = {0};
	bool has_running = true;

	samples->count = 0;
	proc_list_threads(remote->pid, &tids);
	VEC_FOR (tid, tids)
		*VEC_ADD(*samples) = (struct thread_sample){*tid, .is_running = true};
	VEC_FREE(tids);
	for (int round = 0; has_running && round <= RESAMPLINGS; round++) {
		if (round > 0)
			sleep_ns(RESAMPLING_PAUSE_NS);
		has_running = false;
		VEC_FOR (sample, *samples) {
			if (sample->is_running)
				*sample = sample_thread(remote, sample->tid);
			has_running |= sample->is_running;
		}
	}
	for (size_t i = samples->count; i-- > 0;)
		if (samples->items[i].is_gone)
			VEC_REMOVE(*samples, i);
	mark_parents(samples);
}

void sample_until_idle_thread(const struct remote *remote, size_t first, thread_samples *samples)
{
	pid_list tids = {0};

	samples->count = 0;
	proc_list_threads(remote->pid, &tids);
	for (size_t i = 0; i < tids.count && samples->count == 0; i++) {
		struct thread_sample sample =
			sample_thread(remote, tids.items[(first + i) % tids.count]);

		if (!sample.is_gone && !sample.is_parent && sample.effect == STOP_GOES_UNNOTICED)
			*VEC_ADD(*samples) = sample;
	}
	VEC_FREE(tids);
	if (samples->count == 0)
		sample_threads(remote, samples);
}

struct call_memo note_call(struct remote *remote, pid_t tid)
{
	struct call_memo memo = {sample_call(tid), .waits = -1};
	struct call_form form = form_of_call(&memo.sample.call);
	struct proc_status status;

	refine_effect(remote, &memo.sample);
	/* The stop that it is in has interrupted its call already. */
	if (memo.sample.effect == STOP_IS_UNSAFE && proc_read_thread_status(tid, &status) &&
	    status.state == 'T')
		memo.sample.effect = STOP_GOES_UNNOTICED;
	if (!(form.time_out || form.data) || memo.sample.effect == STOP_IS_UNSAFE ||
	    (memo.sample.effect == STOP_GOES_UNNOTICED && !remote->has_foreign_filters))
		return memo;

	struct sleep_time sleep = read_sleep_time(tid, &remote->real_time_processors);
	struct thread_sample again = sample_call(tid);

	/* It counts only for a sleep that is seen again afterwards. */
	if (memcmp(&again.call, &memo.sample.call, sizeof(again.call)) != 0) {
		refine_effect(remote, &again);
		return (struct call_memo){again, .waits = -1};
	}
	if (!sleep.began_ns && form.time_out && memo.sample.effect != STOP_GOES_UNNOTICED) {
		memo.sample.effect = STOP_IS_UNSAFE;
		remote->hides_sleep_times = true;
	}
	return (struct call_memo){memo.sample, sleep.began_ns, sleep.waits};
}

bool is_noted_call(const struct call_memo *memo, long number, uint64_t address)
{
	/* The stop is one more wait. */
	return memo->sample.call.number == number && memo->sample.address == address &&
	       (memo->waits < 0 || count_waits(memo->sample.tid) == memo->waits + 1);
}
