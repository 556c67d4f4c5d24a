/* rust_perf's end of protocol.h. It never waits for an agent. */
#pragma once

#include <sys/types.h>

#include "base/error.h"
#include "core/agent_protocol.h"

struct agent_server {
	/* Readable when agent_server_serve has work. */
	int epoll_fd;
	/* The abstract socket, and the one with a path, which may be -1. */
	int listeners[2];
	/* Of that one, or NULL. */
	char *path;
	struct agent_address address;
	VEC(struct connection {
		int fd;
		pid_t pid;
	}) connections;
};

struct agent_call {
	struct request request;
	pid_t pid;
	/* The file that came with it, or -1. The handler may take it. */
	int file;
	/* For the handler to fill. A size of 0 becomes that of the file. */
	struct reply reply;
};

struct agent_handlers {
	/* Returns a descriptor to send with the reply, which is then closed, or -1. */
	int (*answer)(void *context, struct agent_call *call);
	/* The agent stopped waiting before the reply came. */
	void (*missed)(void *context, const struct agent_call *call);
	void *context;
};

struct agent_server *agent_server_new(struct error *err);
void agent_server_free(struct agent_server *server);
/* Returns whether there was anything to do. */
bool agent_server_serve(struct agent_server *server, const struct agent_handlers *handlers);
/* Whether that process is in the middle of patching itself. */
bool agent_server_is_connected(const struct agent_server *server, pid_t pid);
