#include "engine/inproc/agent_server.h"

#include <errno.h>
#include <stdio.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/random.h>
#include <sys/stat.h>
#include <unistd.h>

#include "process/proc.h"

enum { EVENTS_AT_ONCE = 64, MAX_CONNECTIONS = 512 };

static int watch(const struct agent_server *server, int fd)
{
	struct epoll_event readable = {.events = EPOLLIN, .data.fd = fd};

	return epoll_ctl(server->epoll_fd, EPOLL_CTL_ADD, fd, &readable);
}

static int choose_address(struct agent_address *address)
{
	unsigned char random[ID_LENGTH];
	char text[sizeof(*address) + 16];

	if (getrandom(random, sizeof(random), 0) != sizeof(random))
		return -1;
	for (size_t i = 0; i < sizeof(random); i++)
		snprintf(text + 2 * i, 3, "%02x", random[i]);
	/* We live under our own filters, and make the same calls. */
	snprintf(text + 2 * sizeof(random), 16, "%0*u", FILTER_COUNT_DIGITS,
		 proc_count_filters(getpid()));
	memcpy(address, text, sizeof(*address));
	return 0;
}

static int listen_at_name(struct agent_server *server, bool is_path)
{
	struct sockaddr_un address;
	socklen_t length = agent_socket_address(server->address.name, is_path, &address);
	int listener CLEANUP(close) =
		socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
	/* The command may run as another user. The secret keeps others out. */
	mode_t mask = umask(0);
	int result = bind(listener, &address, length);

	umask(mask);
	if (result != 0)
		return -1;
	if (is_path)
		server->path = copy_string(address.sun_path);
	server->listeners[is_path] = TAKE_FD(listener);
	return listen(server->listeners[is_path], SOMAXCONN) == 0
		       ? watch(server, server->listeners[is_path])
		       : -1;
}

struct agent_server *agent_server_new(struct error *err)
{
	struct agent_server *server = NEW(struct agent_server);

	server->listeners[0] = server->listeners[1] = -1;
	server->epoll_fd = epoll_create1(EPOLL_CLOEXEC);
	if (choose_address(&server->address) == 0 && listen_at_name(server, false) == 0) {
		listen_at_name(server, true);
		return server;
	}
	fail_with(err, "raise the limit on open files (ulimit -n), and allow Unix sockets",
		  "cannot listen for the agent: %s", strerror(errno));
	agent_server_free(server);
	return NULL;
}

void agent_server_free(struct agent_server *server)
{
	VEC_FOR (connection, server->connections)
		close(connection->fd);
	VEC_FREE(server->connections);
	if (server->path)
		unlink(server->path);
	free(server->path);
	close_at_scope_end(&server->listeners[0]);
	close_at_scope_end(&server->listeners[1]);
	close_at_scope_end(&server->epoll_fd);
	free(server);
}

static void hang_up(struct agent_server *server, int connection)
{
	for (size_t i = 0; i < server->connections.count; i++) {
		if (server->connections.items[i].fd == connection) {
			VEC_REMOVE(server->connections, i);
			close(connection);
			return;
		}
	}
}

static pid_t peer_of(int connection)
{
	struct ucred peer = {0};

	getsockopt(connection, SOL_SOCKET, SO_PEERCRED, &peer, &(socklen_t){sizeof(peer)});
	return peer.pid;
}

bool agent_server_is_connected(const struct agent_server *server, pid_t pid)
{
	VEC_FOR (connection, server->connections)
		if (connection->pid == pid)
			return true;
	return false;
}

/* An agent is done in a millisecond, so the oldest of many connections is no agent. */
static void accept_connection(struct agent_server *server, int listener)
{
	int connection = accept4(listener, NULL, NULL, SOCK_CLOEXEC | SOCK_NONBLOCK);

	if (server->connections.count >= (connection < 0 && errno == EMFILE ? 1 : MAX_CONNECTIONS))
		hang_up(server, server->connections.items->fd);
	if (connection >= 0) {
		*VEC_ADD(server->connections) =
			(struct connection){connection, peer_of(connection)};
		watch(server, connection);
	}
}

static bool knows_secret(const struct agent_server *server, const struct request *request)
{
	unsigned char difference = 0;

	for (size_t i = 0; i < ID_LENGTH; i++)
		difference |= request->secret[i] ^ server->address.secret[i];
	return difference == 0;
}

static bool send_reply(int connection, struct reply *reply, int file)
{
	struct packet packet;
	struct stat status;

	if (!reply->size_bytes && fstat(file, &status) == 0)
		reply->size_bytes = (uint64_t)status.st_size;
	packet_to_send(&packet, reply, sizeof(*reply), file);
	return sendmsg(connection, &packet.message, MSG_NOSIGNAL | MSG_DONTWAIT) == sizeof(*reply);
}

static void answer(struct agent_server *server, int connection,
		   const struct agent_handlers *handlers)
{
	struct agent_call call = {0};
	struct packet packet;

	packet_to_receive(&packet, &call.request, sizeof(call.request));

	ssize_t size = recvmsg(connection, &packet.message, MSG_CMSG_CLOEXEC | MSG_DONTWAIT);

	if (size < 0 && errno == EAGAIN)
		return;
	call.file = packet_file(&packet);
	if (size == sizeof(call.request) && knows_secret(server, &call.request)) {
		call.pid = peer_of(connection);
		call.reply.pid = (uint32_t)call.pid;

		int reply_file CLEANUP(close) = handlers->answer(handlers->context, &call);

		if (!send_reply(connection, &call.reply, reply_file))
			handlers->missed(handlers->context, &call);
	} else {
		hang_up(server, connection);
	}
	close_at_scope_end(&call.file);
}

bool agent_server_serve(struct agent_server *server, const struct agent_handlers *handlers)
{
	struct epoll_event events[EVENTS_AT_ONCE];
	int count = epoll_wait(server->epoll_fd, events, EVENTS_AT_ONCE, 0);
	int called = -1;

	for (int i = 0; i < count; i++) {
		int fd = events[i].data.fd;

		if (fd == server->listeners[0] || fd == server->listeners[1])
			called = fd;
		else
			answer(server, fd, handlers);
	}
	/* Last, because it may close a connection that is among the events. */
	if (called >= 0)
		accept_connection(server, called);
	return count > 0;
}
