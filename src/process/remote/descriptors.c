#include "process/remote/descriptors.h"

#include <fcntl.h>
#include <limits.h>
#include <poll.h>
#include <stdio.h>
#include <string.h>
#include <sys/syscall.h>
#include <termios.h>
#include <unistd.h>

#include "base/files.h"
#include "process/proc.h"

static struct proc_path path_in(pid_t tid, const char *directory, const struct system_call *call)
{
	char name[32];

	snprintf(name, sizeof(name), "%s/%d", directory, (int)call->arguments[0]);
	return proc_path(tid, name);
}

struct statx descriptor_status(pid_t tid, const struct system_call *call)
{
	struct statx status = {0};

	statx(AT_FDCWD, path_in(tid, "fd", call).text, AT_STATX_DONT_SYNC, STATX_TYPE, &status);
	return status;
}

bool descriptor_is_blocking(pid_t tid, const struct system_call *call)
{
	char text[128];

	read_small_file(path_in(tid, "fdinfo", call).text, text, sizeof(text));

	const char *flags = strstr(text, "flags:");

	return flags && !(strtoul(flags + strlen("flags:"), NULL, 8) & O_NONBLOCK);
}

static int borrow_descriptor(const struct remote *remote, const struct system_call *call)
{
	int process CLEANUP(close) = proc_open_pidfd(remote->pid);

	return (int)syscall(__NR_pidfd_getfd, process, call->arguments[0], 0);
}

bool read_socket_option(const struct remote *remote, const struct system_call *call, int option,
			void *value, socklen_t size)
{
	int fd CLEANUP(close) = borrow_descriptor(remote, call);

	return getsockopt(fd, SOL_SOCKET, option, value, &size) == 0;
}

/* A raw terminal may wait for a time, or for a number of bytes. */
static bool is_patient_terminal(const struct remote *remote, const struct system_call *call,
				const struct statx *status)
{
	enum {
		CONSOLES = 4,
		TTY = 5,
		FIRST_PTY = 136,
		LAST_PTY = 143,
		ACM = 166,
		USB = 188,
		AMBA = 204
	};
	unsigned major = status->stx_rdev_major;
	/* Another driver might take the question for something else. */
	bool is_terminal = major == CONSOLES || major == TTY || major == ACM || major == USB ||
			   major == AMBA || (major >= FIRST_PTY && major <= LAST_PTY);
	int fd CLEANUP(close) = is_terminal ? borrow_descriptor(remote, call) : -1;
	struct termios modes;

	return tcgetattr(fd, &modes) == 0 && !(modes.c_lflag & ICANON) &&
	       (modes.c_cc[VTIME] > 0 || modes.c_cc[VMIN] > 1);
}

static enum stop_effect effect_on_socket(const struct remote *remote,
					 const struct system_call *call, bool is_sending)
{
	int fd CLEANUP(close) = borrow_descriptor(remote, call);
	struct pollfd ready = {fd, .events = is_sending ? POLLOUT : POLLIN};
	struct timeval time_out = {0};
	int fewest_bytes = 1;

	if (fd < 0)
		return STOP_RESTARTS_CALL;
	getsockopt(fd, SOL_SOCKET, SO_RCVLOWAT, &fewest_bytes, &(socklen_t){sizeof(fewest_bytes)});
	getsockopt(fd, SOL_SOCKET, is_sending ? SO_SNDTIMEO : SO_RCVTIMEO, &time_out,
		   &(socklen_t){sizeof(time_out)});
	if (!is_sending && fewest_bytes > 1)
		return STOP_IS_UNSAFE;
	if (!time_out.tv_sec && !time_out.tv_usec)
		return STOP_GOES_UNNOTICED;
	/* No unwinder gets out of a trampoline, and ppoll cannot wait for what is ready. */
	bool may_be_cancelled =
		remote->may_cancel_threads && proc_status_number(remote->pid, "Threads") > 1;

	return may_be_cancelled || poll(&ready, 1, 0) != 0 ? STOP_IS_UNSAFE : STOP_RESTARTS_CALL;
}

enum stop_effect effect_by_descriptor(const struct remote *remote, pid_t tid,
				      const struct system_call *call)
{
	struct call_form form = form_of_call(call);
	struct statx status = descriptor_status(tid, call);

	/* Such a write goes whole or not at all. */
	if (S_ISFIFO(status.stx_mode) && call->number == SYS_write &&
	    call->arguments[2] <= PIPE_BUF)
		return STOP_GOES_UNNOTICED;
	if (form.effect == STOP_IS_UNSAFE)
		return form.effect;
	if (S_ISSOCK(status.stx_mode))
		return effect_on_socket(remote, call, form.time_out == TIME_OUT_OF_SENDING);
	/* If another thread has closed it, the call could not be made again. */
	return !status.stx_mask || (S_ISCHR(status.stx_mode) &&
				    is_patient_terminal(remote, call, &status))
		       ? STOP_IS_UNSAFE
		       : STOP_GOES_UNNOTICED;
}
