/*
 * To a thread in the kernel, a stop looks like a signal. Most calls are then resumed by the kernel.
 * The others are ours to mend:
 *
 * - One that fails with EINTR, such as epoll_wait, is made again. It gets only the time that is
 *   left, by when the thread fell asleep. A socket's time-out is no argument, so there the thread
 *   first waits out the rest in ppoll.
 * - One that returns a part of its bytes is made again for the rest, and the counts are added up.
 *   That is done only where the kernel would have gone on: a short read of a pipe stays short.
 *
 * In libc's wrappers the arguments are simply changed. Elsewhere, and for another call or a sum,
 * the thread goes through a trampoline. No unwinder gets out of that, so a thread that is seen
 * asleep with part of its bytes moved is not stopped at all.
 */
#include "process/remote/cut_calls.h"

#include <errno.h>
#include <linux/major.h>
#include <poll.h>
#include <string.h>
#include <sys/param.h>
#include <sys/syscall.h>

#include "base/clock.h"
#include "base/files.h"
#include "code/system_calls.h"
#include "process/proc.h"
#include "process/remote/descriptors.h"
#include "process/remote/filters.h"
#include "process/remote/trampolines.h"

enum {
	/* The kernel moves no more in one call. */
	LARGEST_TRANSFER_BYTES = 0x7ffff000,
	PLAIN_FLAGS = MSG_NOSIGNAL | MSG_EOR | MSG_MORE | MSG_WAITALL | MSG_CMSG_CLOEXEC,
};

/* The call that a thread was stopped in. */
struct cut {
	struct remote *remote;
	pid_t tid;
	registers *values;
	struct system_call call;
	struct call_form form;
};

static bool is_allowed(const struct cut *cut, uint64_t address, const struct system_call *call)
{
	struct filters filters CLEANUP_IN_PLACE(filters_free) = {0};

	return !cut->remote->has_foreign_filters ||
	       (filters_read(&filters, cut->tid) &&
		filters_allow(&filters, address, call->number, call->arguments));
}

static bool take(struct cut *cut, struct substitute *substitute, enum trampoline_kind kind,
		 const struct system_call *call)
{
	if (!is_allowed(cut, cut->remote->trampolines + SYSTEM_CALL_BYTES, call) ||
	    !substitute_make(substitute, cut->remote, cut->tid, cut->values, kind, call))
		return false;
	cut->call = *call;
	return true;
}

/* Such as /dev/zero and /dev/urandom. */
static bool is_memory_device(const struct statx *status)
{
	enum { URANDOM_MINOR = 9 };

	return S_ISCHR(status->stx_mode) && status->stx_rdev_major == MEM_MAJOR &&
	       status->stx_rdev_minor <= URANDOM_MINOR;
}

/* Whether nothing but a signal, an error or the end of the data makes this call return less. */
static bool moves_all_data(const struct cut *cut)
{
	uint64_t flags = cut->form.flags_at ? (uint32_t)cut->call.arguments[cut->form.flags_at] : 0;
	int type = 0;

	if (cut->call.number == SYS_getrandom || cut->call.number == SYS_copy_file_range)
		return true;

	struct statx status = descriptor_status(cut->tid, &cut->call);

	if (is_memory_device(&status))
		return true;
	if ((flags & ~(uint64_t)PLAIN_FLAGS) || !descriptor_is_blocking(cut->tid, &cut->call))
		return false;
	if (cut->form.time_out == TIME_OUT_OF_SENDING)
		/* sendfile ends when a pipe is full. */
		return cut->form.data == DATA_IN_FILE ? !S_ISFIFO(status.stx_mode)
						      : !S_ISREG(status.stx_mode);
	return (flags & MSG_WAITALL) &&
	       read_socket_option(cut->remote, &cut->call, SO_TYPE, &type, sizeof(type)) &&
	       type == SOCK_STREAM;
}

/* What is left of a call's data. */
struct rest {
	struct msghdr message;
	struct iovec pieces[UIO_MAXIOV];
	struct iovec *first;
	size_t count;
};

static bool find_rest(const struct cut *cut, size_t done, struct rest *rest)
{
	const uint64_t *data = &cut->call.arguments[cut->form.data_at];
	uint64_t array = data[0];

	rest->first = rest->pieces;
	rest->count = cut->form.data == DATA_IN_PIECES ? data[1] : 1;
	if (cut->form.data == DATA_IN_MESSAGE) {
		if (!remote_read(cut->remote, data[0], &rest->message, sizeof(rest->message)))
			return false;
		array = (uint64_t)rest->message.msg_iov;
		rest->count = rest->message.msg_iovlen;
	}
	if (cut->form.data == DATA_IN_BUFFER)
		*rest->first = (struct iovec){(void *)data[0], data[1]};
	else if (cut->form.data == DATA_IN_FILE)
		*rest->first = (struct iovec){NULL, data[0]};
	else if (rest->count > UIO_MAXIOV || !remote_read(cut->remote, array, rest->pieces,
							  rest->count * sizeof(*rest->pieces)))
		return false;
	for (; rest->count > 0 && done >= rest->first->iov_len; rest->count--)
		done -= rest->first++->iov_len;
	if (rest->count > 0)
		*rest->first = (struct iovec){(void *)((uintptr_t)rest->first->iov_base + done),
					      rest->first->iov_len - done};
	return rest->count > 0;
}

/* All zeros if it has none. */
static struct timespec socket_time_out(const struct cut *cut)
{
	struct timeval whole = {0};

	if (S_ISSOCK(descriptor_status(cut->tid, &cut->call).stx_mode))
		read_socket_option(cut->remote, &cut->call,
				   cut->form.time_out == TIME_OUT_OF_SENDING ? SO_SNDTIMEO
									     : SO_RCVTIMEO,
				   &whole, sizeof(whole));
	return (struct timespec){whole.tv_sec, whole.tv_usec * NS_PER_US};
}

/* A time-out of all zeros is none. */
static bool await_descriptor(struct cut *cut, struct substitute *substitute,
			     enum trampoline_kind kind, struct timespec time_out)
{
	bool has_time_out = time_out.tv_sec || time_out.tv_nsec;

	substitute->frame.time_out = time_out;
	substitute->frame.polled = (struct pollfd){
		(int)cut->call.arguments[0],
		.events = cut->form.time_out == TIME_OUT_OF_SENDING ? POLLOUT : POLLIN};
	return take(
		cut, substitute, kind,
		&(struct system_call){SYS_ppoll,
				      {ADDRESS_IN_FRAME(substitute, polled), 1,
				       has_time_out ? ADDRESS_IN_FRAME(substitute, time_out) : 0}});
}

/* The registers are about to make the whole call again. */
static bool move_rest(struct cut *cut, long done, const struct rest *rest)
{
	struct system_call call = cut->call;
	uint64_t *data = &call.arguments[cut->form.data_at];
	struct substitute substitute;

	if (!substitute_begin(&substitute, cut->remote, cut->values, &cut->call, rest->count))
		return false;
	substitute.frame.result += done;
	memcpy(substitute.frame.pieces, rest->first, rest->count * sizeof(*rest->first));
	if (cut->form.data == DATA_IN_BUFFER) {
		data[0] = (uint64_t)rest->first->iov_base;
		data[1] = rest->first->iov_len;
	} else if (cut->form.data == DATA_IN_PIECES) {
		data[0] = ADDRESS_IN_FRAME(&substitute, pieces);
		data[1] = rest->count;
	} else if (cut->form.data == DATA_IN_MESSAGE) {
		/* What is sent with a message goes with its first byte, but may come with any. */
		if (cut->form.time_out == TIME_OUT_OF_RECEIVING && rest->message.msg_control)
			return false;
		substitute.frame.message =
			(struct msghdr){.msg_iov = (void *)ADDRESS_IN_FRAME(&substitute, pieces),
					.msg_iovlen = rest->count};
		data[0] = ADDRESS_IN_FRAME(&substitute, message);
	} else {
		data[0] = rest->first->iov_len;
	}

	struct statx status = descriptor_status(cut->tid, &cut->call);

	if (!cut->form.time_out || S_ISREG(status.stx_mode) || is_memory_device(&status))
		return take(cut, &substitute, TRAMPOLINE_ADDS, &call);
	substitute.frame.next = call;
	substitute.frame.final_events =
		POLLERR | (cut->form.time_out == TIME_OUT_OF_SENDING ? POLLHUP : 0);
	return await_descriptor(cut, &substitute, TRAMPOLINE_AWAITS_AND_ADDS, socket_time_out(cut));
}

/* io_uring_enter returns how many entries it took, whether or not its wait came to an end. */
static bool wait_on_for_ring(struct cut *cut, long done)
{
	struct system_call call = cut->call;
	struct substitute substitute;

	if (!done)
		return true;
	if (!substitute_begin(&substitute, cut->remote, cut->values, &cut->call, 0))
		return false;
	substitute.frame.result += done;
	call.arguments[1] = 0;
	return take(cut, &substitute, TRAMPOLINE_ADDS, &call);
}

/* Else the filter might kill it for the kernel's restart_syscall. */
static bool may_resume_sleep(const struct cut *cut)
{
	bool is_spared = is_allowed(cut, ADDRESS_OF(*cut->values),
				    &(struct system_call){.number = SYS_restart_syscall});

	cut->remote->may_resume_sleeps |=
		is_spared && cut->remote->has_foreign_filters && proc_count_filters(cut->tid) > 0;
	return is_spared;
}

static bool has_failed_for_stop(const struct cut *cut, long result)
{
	if (result == RESTART_NO_HANDLER)
		return cut->form.time_out;
	if (result == RESTART_BLOCK)
		return !may_resume_sleep(cut);
	/* The descriptor is closed all the same. */
	return result == -EINTR && cut->call.number != SYS_close;
}

/* libc's wrappers return to a caller, which expects nothing of the arguments' registers. */
static bool is_in_libc(const struct cut *cut)
{
	const struct mapping *home = mapping_at(&cut->remote->mappings, ADDRESS_OF(*cut->values));

	return home && is_c_library(home->path);
}

/* On arm64 the result has replaced the first argument, of which some code keeps a copy. */
static enum call_state complete_call(struct cut *cut, const struct call_memo *memo)
{
	enum call_state state = complete_last_call(cut->tid, cut->values, memo, &cut->call);

	if (state == CALL_IS_LOST &&
	    (read_substitutes_argument(cut->remote, cut->values, cut->call.arguments) ||
	     (is_in_libc(cut) &&
	      find_copied_argument(cut->remote, cut->values, cut->call.arguments))))
		return CALL_IS_WHOLE;
	return state;
}

struct repeated_call mend_call(struct remote *remote, pid_t tid, registers *values,
			       const struct call_memo *memo)
{
	registers mended = *values;
	struct cut cut = {remote, tid, .values = &mended};
	long result = (long)RESULT_OF(*values);
	struct rest rest;

	/* On arm64 this is learned from a thread that is not asleep, for those that are. */
	if (remote->has_foreign_filters && !remote->may_resume_sleeps)
		may_resume_sleep(&cut);
	if (!read_last_call(remote, values, &cut.call))
		return (struct repeated_call){0};
	cut.form = form_of_call(&cut.call);

	bool is_ring = cut.form.data == DATA_IN_RING;
	bool has_failed = has_failed_for_stop(&cut, result);
	bool may_be_cut = is_ring ? cut.call.arguments[2] && result == (long)cut.call.arguments[1]
				  : cut.form.data && result > 0 && result < LARGEST_TRANSFER_BYTES;
	enum call_state state =
		has_failed || may_be_cut ? complete_call(&cut, memo) : CALL_WAS_SIGNALLED;

	remote->unmended_calls += has_failed && state == CALL_IS_LOST;
	if (state != CALL_IS_WHOLE)
		return (struct repeated_call){0};

	bool is_noted = is_noted_call(memo, cut.call.number, ADDRESS_OF(*values));

	/* A wait for a ring that we did not see asleep may just have timed out. */
	if (!has_failed &&
	    (is_ring ? !is_noted && cut.form.time_out
		     : !find_rest(&cut, (size_t)result, &rest) || !moves_all_data(&cut)))
		return (struct repeated_call){0};
	repeat_call(&mended, ADDRESS_OF(*values) - SYSTEM_CALL_BYTES, &cut.call);
	if (!has_failed &&
	    !(is_ring ? wait_on_for_ring(&cut, result) : move_rest(&cut, result, &rest))) {
		remote->unmended_calls++;
		return (struct repeated_call){0};
	}
	*values = mended;
	registers_write(tid, values);
	/* Bytes that have moved leave no trace of when their call began. */
	if (!has_failed && !is_ring)
		return (struct repeated_call){0};
	return (struct repeated_call){cut.call,
				      is_noted && memo->began_ns ? memo->began_ns : monotonic_ns()};
}

static struct timespec time_left(struct timespec whole, int64_t elapsed_ns)
{
	struct timespec elapsed = timespec_of(elapsed_ns);
	bool borrows = whole.tv_nsec < elapsed.tv_nsec;
	struct timespec left = {whole.tv_sec - elapsed.tv_sec - borrows,
				whole.tv_nsec - elapsed.tv_nsec + borrows * NS_PER_SECOND};

	return left.tv_sec < 0 || (!left.tv_sec && !left.tv_nsec) ? (struct timespec){0, 1} : left;
}

static bool shorten_milliseconds(struct cut *cut, int64_t elapsed_ns)
{
	struct system_call call = cut->call;
	uint64_t *time_out = &call.arguments[cut->form.time_out_at];
	struct substitute substitute;

	/* What was a wait stays one. */
	*time_out = (uint64_t)MAX((int)*time_out - elapsed_ns / NS_PER_MS, 1);
	if (!is_in_libc(cut))
		return substitute_begin(&substitute, cut->remote, cut->values, &cut->call, 0) &&
		       take(cut, &substitute, TRAMPOLINE_ADDS, &call);
	repeat_call(cut->values, address_of_call(cut->values), &call);
	return true;
}

static bool shorten_timespec(struct cut *cut, int64_t elapsed_ns)
{
	struct system_call call = cut->call;
	uint64_t *argument = &call.arguments[cut->form.time_out_at];
	uint64_t address = *argument;
	struct ring_argument ring = {0};
	struct timespec whole;
	struct substitute substitute;

	if (cut->form.time_out == TIME_OUT_OF_RING) {
		if (!remote_read(cut->remote, address, &ring, sizeof(ring)) || !ring.time_out)
			return true;
		address = ring.time_out;
	}
	if (!remote_read(cut->remote, address, &whole, sizeof(whole)))
		return false;
	if (cut->form.time_out == TIME_OUT_IN_TIMESPEC && is_in_libc(cut)) {
		/* A wrapper keeps nothing this far below its stack pointer, and no signal's frame
		 * does. */
		*argument = STACK_POINTER_OF(*cut->values) - RED_ZONE_BYTES;
		whole = time_left(whole, elapsed_ns);
		if (!write_to_stack(cut->tid, *argument, &whole, sizeof(whole)))
			return false;
		repeat_call(cut->values, address_of_call(cut->values), &call);
		return true;
	}
	if (!substitute_begin(&substitute, cut->remote, cut->values, &cut->call, 0))
		return false;
	substitute.frame.time_out = time_left(whole, elapsed_ns);
	*argument = ring.time_out = ADDRESS_IN_FRAME(&substitute, time_out);
	if (cut->form.time_out == TIME_OUT_OF_RING) {
		substitute.frame.ring_argument = ring;
		*argument = ADDRESS_IN_FRAME(&substitute, ring_argument);
	}
	return take(cut, &substitute, TRAMPOLINE_ADDS, &call);
}

static bool await_socket(struct cut *cut, int64_t elapsed_ns)
{
	struct timespec whole = socket_time_out(cut);
	struct substitute substitute;

	/* Only a time-out makes a socket's call fail for a stop, so we could not read it. */
	if (!whole.tv_sec && !whole.tv_nsec)
		return !S_ISSOCK(descriptor_status(cut->tid, &cut->call).stx_mode);
	if (!substitute_begin(&substitute, cut->remote, cut->values, &cut->call, 0))
		return false;
	/* A frame that adds is already in use, and the socket has just taken or given bytes. */
	if (substitute.frame.result)
		return true;
	substitute.frame.result = cut->call.number == SYS_connect ? -EINPROGRESS : -EAGAIN;
	return await_descriptor(cut, &substitute, TRAMPOLINE_AWAITS, time_left(whole, elapsed_ns));
}

void shorten_time_out(struct remote *remote, pid_t tid, registers *values,
		      const struct repeated_call *repeated)
{
	struct cut cut = {remote, tid, values, repeated->call, form_of_call(&repeated->call)};
	int64_t elapsed_ns = monotonic_ns() - repeated->began_ns;
	bool is_shortened;

	if (!repeated->began_ns || !cut.form.time_out || elapsed_ns < NS_PER_MS)
		return;
	if (cut.form.time_out == TIME_OUT_IN_MILLISECONDS)
		is_shortened = shorten_milliseconds(&cut, elapsed_ns);
	else if (cut.form.time_out < TIME_OUT_OF_RECEIVING)
		is_shortened = shorten_timespec(&cut, elapsed_ns);
	else
		is_shortened = await_socket(&cut, elapsed_ns);
	remote->unmended_calls += !is_shortened;
	registers_write(tid, values);
}
