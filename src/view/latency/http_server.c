#include "view/latency/http_server.h"

#include <errno.h>
#include <microhttpd.h>
#include <netdb.h>
#include <string.h>
#include <sys/param.h>
#include <unistd.h>

#include "base/clock.h"

/* From the connect to the last byte of the reply, however busy the client keeps it. */
#define CONNECTION_LIFE_NS (15 * NS_PER_SECOND)

enum {
	MAX_CONNECTIONS = 64,
	MAX_REQUEST_BYTES = 16384,
	/* A reply is reused for this many times as long as it took, which bounds what a flood
	   costs. */
	REUSE_FACTOR = 4,
};

struct client {
	int fd;
	int64_t deadline_ns;
};

struct http_server {
	struct MHD_Daemon *daemon;
	/* Oldest first. */
	VEC(struct client) clients;
	struct MHD_Response *latest;
	int64_t fresh_until_ns;
	metrics_source *source;
	void *context;
};

static struct MHD_Response *response_of(char *body, size_t size, enum MHD_ResponseMemoryMode mode)
{
	struct MHD_Response *response = checked(MHD_create_response_from_buffer(size, body, mode));

	MHD_add_response_header(response, MHD_HTTP_HEADER_CONTENT_TYPE,
				"text/plain; version=0.0.4; charset=utf-8");
	MHD_add_response_header(response, MHD_HTTP_HEADER_CONNECTION, "close");
	return response;
}

static bool refresh(struct http_server *server)
{
	int64_t start_ns = monotonic_ns();
	char *body CLEANUP(free) = NULL;
	size_t size = 0;

	if (start_ns < server->fresh_until_ns)
		return true;

	FILE *out = checked(open_memstream(&body, &size));
	bool is_printed = server->source(server->context, out);

	if (fclose(out) != 0 || !is_printed)
		return false;
	if (server->latest)
		MHD_destroy_response(server->latest);
	server->latest = response_of(TAKE(body), size, MHD_RESPMEM_MUST_FREE);
	server->fresh_until_ns = start_ns + (1 + REUSE_FACTOR) * (monotonic_ns() - start_ns);
	return true;
}

static enum MHD_Result refuse(struct MHD_Connection *connection, unsigned status, char *reason)
{
	struct MHD_Response *response = response_of(reason, strlen(reason), MHD_RESPMEM_PERSISTENT);
	enum MHD_Result result = MHD_queue_response(connection, status, response);

	MHD_destroy_response(response);
	return result;
}

/* Answering at the first call means that no request's body is ever read. */
static enum MHD_Result on_request(void *context, struct MHD_Connection *connection,
				  const char *path, const char *method, const char *version,
				  const char *body, size_t *body_size, void **state)
{
	struct http_server *server = context;

	if (strcmp(method, MHD_HTTP_METHOD_GET) != 0 && strcmp(method, MHD_HTTP_METHOD_HEAD) != 0)
		return refuse(connection, MHD_HTTP_METHOD_NOT_ALLOWED, "Use GET.\n");
	if (strcmp(path, "/metrics") != 0)
		return refuse(connection, MHD_HTTP_NOT_FOUND, "This is rust_perf. See /metrics.\n");
	if (!refresh(server))
		return refuse(connection, MHD_HTTP_INTERNAL_SERVER_ERROR,
			      "Cannot read the counts.\n");
	return MHD_queue_response(connection, MHD_HTTP_OK, server->latest);
}

static void on_connection(void *context, struct MHD_Connection *connection, void **state,
			  enum MHD_ConnectionNotificationCode change)
{
	struct http_server *server = context;
	int fd = MHD_get_connection_info(connection, MHD_CONNECTION_INFO_CONNECTION_FD)->connect_fd;

	for (size_t i = server->clients.count; i-- > 0;)
		if (server->clients.items[i].fd == fd)
			VEC_REMOVE(server->clients, i);
	if (change == MHD_CONNECTION_NOTIFY_STARTED)
		*VEC_ADD(server->clients) =
			(struct client){fd, monotonic_ns() + CONNECTION_LIFE_NS};
}

static int listen_at(const struct addrinfo *place)
{
	int fd CLEANUP(close) =
		socket(place->ai_family, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);

	if (setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &(int){1}, sizeof(int)) != 0 ||
	    bind(fd, place->ai_addr, place->ai_addrlen) != 0 || listen(fd, SOMAXCONN) != 0)
		return -1;
	return TAKE_FD(fd);
}

static int open_listener(const char *address, struct error *err)
{
	const char *colon = strrchr(address, ':');
	const char *port = colon ? colon + 1 : address;
	size_t bracket = *address == '[' && colon && colon[-1] == ']';
	char *host CLEANUP(free) =
		colon && colon > address
			? copy_bytes(address + bracket, (size_t)(colon - address) - 2 * bracket)
			: copy_string("127.0.0.1");
	struct addrinfo *places;

	if (!*port || port[strspn(port, "0123456789")] || strtoul(port, NULL, 10) > UINT16_MAX)
		return fail_usage_with(err,
				       "give a port, as in --listen 9464 or --listen 10.0.0.5:9464",
				       "--listen \"%s\" has no valid port", address);

	int cause = getaddrinfo(
		host, port,
		&(struct addrinfo){.ai_socktype = SOCK_STREAM, .ai_flags = AI_NUMERICSERV},
		&places);

	if (cause != 0)
		return fail_with(err, "give an address of this machine", "cannot listen on %s: %s",
				 address, gai_strerror(cause));

	int fd = listen_at(places);

	if (fd < 0)
		fail_with(err, "choose a free port, on an address of this machine",
			  "cannot listen on %s: %s", address, strerror(errno));
	freeaddrinfo(places);
	return fd;
}

static void tell_address(int fd, struct messages *messages)
{
	struct sockaddr_storage address = {0};
	socklen_t length = sizeof(address);
	char host[NI_MAXHOST] = "";
	char port[NI_MAXSERV] = "";

	getsockname(fd, (struct sockaddr *)&address, &length);
	getnameinfo((struct sockaddr *)&address, length, host, sizeof(host), port, sizeof(port),
		    NI_NUMERICHOST | NI_NUMERICSERV);
	warn_user(messages,
		  address.ss_family == AF_INET6 ? "serving http://[%s]:%s/metrics"
						: "serving http://%s:%s/metrics",
		  host, port);
}

struct http_server *http_server_new(const char *address, struct messages *messages,
				    struct error *err)
{
	int fd = open_listener(address, err);

	if (fd < 0)
		return NULL;

	struct http_server *server = NEW(struct http_server);

	server->daemon = MHD_start_daemon(MHD_USE_EPOLL, 0, NULL, NULL, on_request, server,
					  MHD_OPTION_LISTEN_SOCKET, fd, MHD_OPTION_CONNECTION_LIMIT,
					  2U * MAX_CONNECTIONS, MHD_OPTION_CONNECTION_MEMORY_LIMIT,
					  (size_t)MAX_REQUEST_BYTES, MHD_OPTION_NOTIFY_CONNECTION,
					  on_connection, server, MHD_OPTION_END);
	if (server->daemon) {
		tell_address(fd, messages);
		return server;
	}
	fail_with(err, "raise the limit on open files (ulimit -n)", "cannot serve on %s: %s",
		  address, strerror(errno));
	free(server);
	return NULL;
}

void http_server_free(struct http_server *server)
{
	MHD_stop_daemon(server->daemon);
	if (server->latest)
		MHD_destroy_response(server->latest);
	VEC_FREE(server->clients);
	free(server);
}

int http_server_fd(const struct http_server *server)
{
	return MHD_get_daemon_info(server->daemon, MHD_DAEMON_INFO_EPOLL_FD)->epoll_fd;
}

int64_t http_server_serve(struct http_server *server, metrics_source *source, void *context)
{
	MHD_UNSIGNED_LONG_LONG timeout_ms;

	server->source = source;
	server->context = context;
	MHD_run(server->daemon);

	int64_t now_ns = monotonic_ns();

	/* The oldest make way, so that idle clients cannot keep a scrape out. */
	while (server->clients.count > MAX_CONNECTIONS ||
	       (server->clients.count > 0 && server->clients.items->deadline_ns <= now_ns)) {
		shutdown(server->clients.items->fd, SHUT_RDWR);
		VEC_REMOVE(server->clients, 0);
	}
	if (MHD_get_timeout(server->daemon, &timeout_ms) == MHD_YES)
		return now_ns + (int64_t)MIN(timeout_ms, 1000) * NS_PER_MS;
	return server->clients.count > 0 ? server->clients.items->deadline_ns : NEVER;
}
