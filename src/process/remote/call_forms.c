#include "process/remote/call_forms.h"

#include <linux/futex.h>
#include <linux/io_uring.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <time.h>

#include "base/memory.h"

/* Linux 5.10's headers lack these. */
enum { EPOLL_PWAIT2 = 441, FUTEX_WAITV = 449, RING_HAS_ARGUMENT = 8, RING_TIME_IS_ABSOLUTE = 32 };

#define RESUMED                               \
	{                                     \
		.effect = STOP_GOES_UNNOTICED \
	}
#define UNSAFE                           \
	{                                \
		.effect = STOP_IS_UNSAFE \
	}
#define SLEEPS(form, at)                                                     \
	{                                                                    \
		STOP_GOES_UNNOTICED, TIME_OUT_IN_##form, .time_out_at = (at) \
	}
#define FAILS(form, at)                                                     \
	{                                                                   \
		STOP_RESTARTS_CALL, TIME_OUT_IN_##form, .time_out_at = (at) \
	}
#define RECEIVES(form, flags)                                                                      \
	{                                                                                          \
		STOP_RESTARTS_CALL, TIME_OUT_OF_RECEIVING, form, .data_at = 1, .flags_at = (flags) \
	}
#define SENDS(form, at, flags)                                                                  \
	{                                                                                       \
		STOP_IS_UNSAFE, TIME_OUT_OF_SENDING, form, .data_at = (at), .flags_at = (flags) \
	}

static const struct {
	long number;
	struct call_form form;
} known_calls[] = {
	{SYS_futex, SLEEPS(TIMESPEC, 3)},
	{SYS_nanosleep, SLEEPS(TIMESPEC, 0)},
	{SYS_clock_nanosleep, SLEEPS(TIMESPEC, 2)},
	{SYS_restart_syscall, RESUMED},
	{FUTEX_WAITV, RESUMED},
	{SYS_ppoll, RESUMED},
	{SYS_pselect6, RESUMED},
	{SYS_rt_sigsuspend, RESUMED},
	{SYS_wait4, RESUMED},
	{SYS_waitid, RESUMED},
#ifdef __x86_64__
	{SYS_poll, SLEEPS(MILLISECONDS, 2)},
	{SYS_select, RESUMED},
	{SYS_pause, RESUMED},
	{SYS_epoll_wait, FAILS(MILLISECONDS, 3)},
#endif
	{SYS_epoll_pwait, FAILS(MILLISECONDS, 3)},
	{EPOLL_PWAIT2, FAILS(TIMESPEC, 3)},
	{SYS_rt_sigtimedwait, FAILS(TIMESPEC, 2)},
	{SYS_semtimedop, FAILS(TIMESPEC, 3)},
	{SYS_io_getevents, FAILS(TIMESPEC, 4)},
	{SYS_io_pgetevents, FAILS(TIMESPEC, 4)},
	{SYS_io_uring_enter, {STOP_CUTS_CALL, TIME_OUT_OF_RING, DATA_IN_RING, .time_out_at = 4}},
	{SYS_accept, RECEIVES(NO_DATA, 0)},
	{SYS_accept4, RECEIVES(NO_DATA, 0)},
	{SYS_connect, {STOP_RESTARTS_CALL, .time_out = TIME_OUT_OF_SENDING}},
	{SYS_read, RECEIVES(DATA_IN_BUFFER, 0)},
	{SYS_pread64, RECEIVES(DATA_IN_BUFFER, 0)},
	{SYS_readv, RECEIVES(DATA_IN_PIECES, 0)},
	{SYS_preadv, RECEIVES(DATA_IN_PIECES, 0)},
	{SYS_preadv2, RECEIVES(DATA_IN_PIECES, 0)},
	{SYS_recvfrom, RECEIVES(DATA_IN_BUFFER, 3)},
	{SYS_recvmsg, RECEIVES(DATA_IN_MESSAGE, 2)},
	{SYS_recvmmsg, RECEIVES(NO_DATA, 3)},
	{SYS_getrandom, {STOP_IS_UNSAFE, .data = DATA_IN_BUFFER}},
	{SYS_write, SENDS(DATA_IN_BUFFER, 1, 0)},
	{SYS_writev, SENDS(DATA_IN_PIECES, 1, 0)},
	{SYS_pwritev2, SENDS(DATA_IN_PIECES, 1, 0)},
	{SYS_sendto, SENDS(DATA_IN_BUFFER, 1, 3)},
	{SYS_sendmsg, SENDS(DATA_IN_MESSAGE, 1, 2)},
	{SYS_sendfile, SENDS(DATA_IN_FILE, 3, 0)},
	{SYS_copy_file_range, {STOP_IS_UNSAFE, .data = DATA_IN_FILE, .data_at = 4}},
	{SYS_sendmmsg, UNSAFE},
	{SYS_splice, UNSAFE},
	{SYS_vmsplice, UNSAFE},
	{SYS_tee, UNSAFE},
	/* It may be lingering. */
	{SYS_close, UNSAFE},
};

static bool has_relative_time_out(const struct system_call *call, struct call_form form)
{
	const uint64_t *arguments = call->arguments;

	if (form.time_out == TIME_OUT_IN_MILLISECONDS)
		return (int)arguments[form.time_out_at] > 0;
	if (form.time_out == TIME_OUT_OF_RING)
		return (arguments[3] & (RING_HAS_ARGUMENT | RING_TIME_IS_ABSOLUTE)) ==
		       RING_HAS_ARGUMENT;
	if (call->number == SYS_clock_nanosleep && (arguments[1] & TIMER_ABSTIME))
		return false;
	if (call->number == SYS_futex && (arguments[1] & (uint32_t)FUTEX_CMD_MASK) != FUTEX_WAIT)
		return false;
	return form.time_out != TIME_OUT_IN_TIMESPEC || arguments[form.time_out_at];
}

/* These return early with some of the events or messages that they wait for. */
static bool waits_for_several(const struct system_call *call)
{
	if (call->number == SYS_recvmmsg)
		return call->arguments[4] ||
		       (call->arguments[2] > 1 && !(call->arguments[3] & MSG_WAITFORONE));
	return (call->number == SYS_io_getevents || call->number == SYS_io_pgetevents) &&
	       call->arguments[1] > 1;
}

struct call_form form_of_call(const struct system_call *call)
{
	struct call_form form = {.effect = call->number < 0 ? STOP_GOES_UNNOTICED
							    : STOP_RESTARTS_CALL};

	for (size_t i = 0; !form.is_known && i < COUNT_OF(known_calls); i++) {
		if (known_calls[i].number != call->number)
			continue;
		form = known_calls[i].form;
		form.is_known = true;
	}
	if (!has_relative_time_out(call, form))
		form.time_out = NO_TIME_OUT;
	if (form.is_known && form.effect == STOP_RESTARTS_CALL && !form.time_out)
		form.effect = STOP_GOES_UNNOTICED;
	if (form.flags_at && (call->arguments[form.flags_at] & MSG_WAITALL))
		form.effect = STOP_IS_UNSAFE;
	if (form.data == DATA_IN_RING && !(call->arguments[3] & IORING_ENTER_GETEVENTS))
		form.data = NO_DATA;
	if (waits_for_several(call))
		form.effect = STOP_IS_UNSAFE;
	return form;
}

bool is_timed_sleep(const struct system_call *call)
{
	struct call_form form = form_of_call(call);

	if (call->number == SYS_futex &&
	    (call->arguments[1] & (uint32_t)FUTEX_CMD_MASK) == FUTEX_WAIT_BITSET)
		return call->arguments[3];
	return form.effect == STOP_GOES_UNNOTICED && form.time_out;
}

bool fails_if_woken(const struct system_call *call)
{
	for (size_t i = 0; i < COUNT_OF(known_calls); i++)
		if (known_calls[i].number == call->number)
			return known_calls[i].form.effect != STOP_GOES_UNNOTICED;
	return call->number >= 0;
}
