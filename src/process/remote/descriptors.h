/* The descriptor that is the first argument of another process's system call. */
#pragma once

#include <sys/socket.h>
#include <sys/stat.h>

#include "process/remote/call_forms.h"
#include "process/remote/remote.h"

/* All zeros if it is closed. It asks no file system, which a stopped thread might be serving. */
struct statx descriptor_status(pid_t tid, const struct system_call *call);
bool descriptor_is_blocking(pid_t tid, const struct system_call *call);
bool read_socket_option(const struct remote *remote, const struct system_call *call, int option,
			void *value, socklen_t size);

/* What a stop would do to a thread that waits in a call whose time-out may be a socket's. */
enum stop_effect effect_by_descriptor(const struct remote *remote, pid_t tid,
				      const struct system_call *call);
