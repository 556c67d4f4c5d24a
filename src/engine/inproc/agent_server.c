#include "engine/inproc/agent_server.h"

#include <errno.h>
#include <stdio.h>
#include <sys/epoll.h>
#include <sys/random.h>
#include <unistd.h>

enum { EVENTS_AT_ONCE = 64, MAX_CONNECTIONS = 512 };

static int watch(const struct agent_server *server, int fd)
{
	struct epoll_event readable = {.events = EPOLLIN, .data.fd = fd};

	return epoll_ctl(server->epoll_fd, EPOLL_CTL_ADD, fd, &readable);
}

static int listen_at_random_name(struct agent_server *server)
{
	unsigned char random[ID_LENGTH];
	struct sockaddr_un address;

	if (getrandom(random, sizeof(random), 0) != sizeof(random))
		return -1;
	for (size_t i = 0; i < sizeof(random); i++)
		snprintf(server->address + 2 * i, 3, "%02x", random[i]);

	socklen_t length = agent_socket_address(server->address, &address);

	server->epoll_fd = epoll_create1(EPOLL_CLOEXEC);
	server->listener = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
	if (bind(server->listener, &address, length) != 0 ||
	    listen(server->listener, SOMAXCONN) != 0)
		return -1;
	return watch(server, server->listener);
}

struct agent_server *agent_server_new(struct error *err)
{
	struct agent_server *server = NEW(struct agent_server);

	server->epoll_fd = server->listener = -1;
	if (listen_at_random_name(server) == 0)
		return server;
	fail_with(err, "raise the limit on open files (ulimit -n), and allow Unix sockets",
		  "cannot listen for the agent: %s", strerror(errno));
	agent_server_free(server);
	return NULL;
}

void agent_server_free(struct agent_server *server)
{
	VEC_FOR (connection, server->connections)
		close(*connection);
	VEC_FREE(server->connections);
	close_at_scope_end(&server->listener);
	close_at_scope_end(&server->epoll_fd);
	free(server);
}

static void hang_up(struct agent_server *server, int connection)
{
	for (size_t i = 0; i < server->connections.count; i++) {
		if (server->connections.items[i] == connection) {
			VEC_REMOVE(server->connections, i);
			close(connection);
			return;
		}
	}
}

/* An agent is done in a millisecond, so the oldest of many connections is no agent. */
static void accept_connection(struct agent_server *server)
{
	int connection = accept4(server->listener, NULL, NULL, SOCK_CLOEXEC | SOCK_NONBLOCK);

	if (server->connections.count >= (connection < 0 && errno == EMFILE ? 1 : MAX_CONNECTIONS))
		hang_up(server, server->connections.items[0]);
	if (connection >= 0) {
		*VEC_ADD(server->connections) = connection;
		watch(server, connection);
	}
}

static bool knows_secret(const struct agent_server *server, const struct request *request)
{
	unsigned char difference = 0;

	for (size_t i = 0; i < ID_LENGTH; i++)
		difference |= request->secret[i] ^ server->address[ID_LENGTH + i];
	return difference == 0;
}

static void answer(struct agent_server *server, int connection,
		   const struct agent_handlers *handlers)
{
	struct agent_call call = {0};
	ssize_t size =
		receive_with_file(connection, &call.request, sizeof(call.request), &call.file);
	struct ucred peer = {0};
	socklen_t peer_size = sizeof(peer);

	if (size < 0 && errno == EAGAIN)
		return;
	if (size == sizeof(call.request) && knows_secret(server, &call.request)) {
		getsockopt(connection, SOL_SOCKET, SO_PEERCRED, &peer, &peer_size);
		call.pid = peer.pid;

		int reply_file CLEANUP(close) = handlers->answer(handlers->context, &call);

		if (!send_with_file(connection, "", 1, reply_file))
			handlers->missed(handlers->context, &call);
	} else {
		hang_up(server, connection);
	}
	close_at_scope_end(&call.file);
}

void agent_server_serve(struct agent_server *server, const struct agent_handlers *handlers)
{
	struct epoll_event events[EVENTS_AT_ONCE];
	int count = epoll_wait(server->epoll_fd, events, EVENTS_AT_ONCE, 0);
	bool has_caller = false;

	for (int i = 0; i < count; i++) {
		if (events[i].data.fd == server->listener)
			has_caller = true;
		else
			answer(server, events[i].data.fd, handlers);
	}
	/* Last, because it may close a connection that is among the events. */
	if (has_caller)
		accept_connection(server);
}
