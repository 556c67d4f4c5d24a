#include "process/remote/thread_samples.h"

#include <limits.h>
#include <linux/futex.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/files.h"
#include "base/text.h"
#include "core/machine.h"
#include "process/proc.h"

#define RESAMPLING_PAUSE_NS (50 * NS_PER_US)

enum { RESAMPLINGS = 6, FEWEST_LOOKS = 100 };

static bool is_pipe(pid_t tid, uint64_t fd)
{
	char path[64];
	char link[8] = "";

	snprintf(path, sizeof(path), "/proc/%d/fd/%d", tid, (int)fd);
	return readlink(path, link, sizeof(link) - 1) > 0 && text_after(link, "pipe:");
}

bool is_timed_sleep(const struct thread_sample *sample)
{
	switch (sample->call) {
	case SYS_clock_nanosleep:
		return !(sample->arguments[1] & TIMER_ABSTIME);
	case SYS_futex:
		return sample->arguments[3] &&
		       ((sample->arguments[1] & (uint32_t)FUTEX_CMD_MASK) == FUTEX_WAIT ||
			(sample->arguments[1] & (uint32_t)FUTEX_CMD_MASK) == FUTEX_WAIT_BITSET);
	default:
		return sample->call == SYS_nanosleep;
	}
}

/* Those that return what they have done so far are unsafe. */
static enum stop_effect effect_on_call(const struct thread_sample *sample)
{
	const uint64_t *arguments = sample->arguments;

	switch (sample->call) {
	case SYS_write:
		return arguments[2] <= PIPE_BUF && is_pipe(sample->tid, arguments[0])
			       ? STOP_GOES_UNNOTICED
			       : STOP_IS_UNSAFE;
	case SYS_recvfrom:
	case SYS_recvmsg:
		return arguments[sample->call == SYS_recvfrom ? 3 : 2] & MSG_WAITALL
			       ? STOP_IS_UNSAFE
			       : STOP_RESTARTS_CALL;
	case SYS_io_uring_enter:
		return arguments[1] || arguments[2] > 1 ? STOP_IS_UNSAFE : STOP_RESTARTS_CALL;
	case SYS_io_getevents:
	case SYS_io_pgetevents:
		return arguments[1] > 1 ? STOP_IS_UNSAFE : STOP_RESTARTS_CALL;
	case SYS_writev:
	case SYS_pwritev2:
	case SYS_sendto:
	case SYS_sendmsg:
	case SYS_sendmmsg:
	case SYS_recvmmsg:
	case SYS_sendfile:
	case SYS_splice:
	case SYS_vmsplice:
	case SYS_tee:
	case SYS_close:
		return STOP_IS_UNSAFE;
	case SYS_read:
		return is_pipe(sample->tid, arguments[0]) ? STOP_GOES_UNNOTICED
							  : STOP_RESTARTS_CALL;
#ifdef SYS_epoll_wait
	case SYS_epoll_wait:
#endif
	case SYS_epoll_pwait:
		return (int)arguments[3] < 0 ? STOP_GOES_UNNOTICED : STOP_RESTARTS_CALL;
#ifdef SYS_poll
	case SYS_poll:
	case SYS_select:
	case SYS_pause:
#endif
	case SYS_ppoll:
	case SYS_pselect6:
	case SYS_futex:
	case SYS_nanosleep:
	case SYS_clock_nanosleep:
	case SYS_restart_syscall:
	case SYS_rt_sigsuspend:
	case SYS_wait4:
	case SYS_waitid:
	case -1:
		return STOP_GOES_UNNOTICED;
	default:
		return STOP_RESTARTS_CALL;
	}
}

bool fails_if_woken(const struct thread_sample *sample)
{
#ifdef SYS_epoll_wait
	if (sample->call == SYS_epoll_wait)
		return true;
#endif
	return sample->call == SYS_epoll_pwait || sample->effect == STOP_RESTARTS_CALL;
}

struct thread_sample sample_call(pid_t tid)
{
	struct thread_sample sample = {tid, .effect = STOP_DELAYS_WORK, .call = -1};
	char text[256];
	char *at = text;

	sample.is_gone = read_small_file(proc_path(tid, "syscall").text, text, sizeof(text)) <= 0;
	sample.is_running = !sample.is_gone && text_after(text, "running");
	if (sample.is_gone || sample.is_running)
		return sample;
	sample.call = strtol(at, &at, 10);
	for (size_t i = 0; sample.call >= 0 && i < COUNT_OF(sample.arguments); i++)
		sample.arguments[i] = strtoull(at, &at, 16);
	sample.stack_pointer = strtoull(at, &at, 16);
	sample.address = strtoull(at, &at, 16);
	return sample;
}

struct thread_sample sample_thread(const struct remote *remote, pid_t tid)
{
	struct thread_sample sample = sample_call(tid);
	struct proc_status status;

	if (sample.is_gone || !proc_read_status(tid, &status) || strchr("ZX", status.state))
		return (struct thread_sample){tid, .is_gone = true};
	sample.is_parent = !status.minds_children && proc_thread_has_children(tid);
	sample.is_among_parents =
		sample.is_parent || (!status.minds_children && status.has_reaped_children);
	if (sample.is_running)
		return sample;
	sample.effect = status.state == 'T' ? STOP_GOES_UNNOTICED : effect_on_call(&sample);
	/* Only on x86-64 can the kernel be kept from making a call that a filter may not expect. */
	if (status.state == 'D' || (IS_ARM64 && remote->has_foreign_filters &&
				    !remote->may_resume_sleeps && is_timed_sleep(&sample)))
		sample.effect = STOP_IS_UNSAFE;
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

bool has_waited_enough(int64_t since_ns, size_t looks)
{
	return monotonic_ns() - since_ns > NS_PER_SECOND && looks >= FEWEST_LOOKS;
}
