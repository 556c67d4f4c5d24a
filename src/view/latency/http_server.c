#include "view/latency/http_server.h"

#include <errno.h>
#include <event2/buffer.h>
#include <event2/bufferevent.h>
#include <event2/event.h>
#include <event2/http.h>
#include <event2/keyvalq_struct.h>
#include <event2/listener.h>
#include <netdb.h>
#include <string.h>
#include <sys/epoll.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/text.h"

/* From the connect to the last byte of the reply, however busy the client keeps it. */
#define CONNECTION_LIFE_NS (15 * NS_PER_SECOND)

enum {
	MAX_CONNECTIONS = 64,
	MAX_REQUEST_BYTES = 16384,
	/* Up to here a request is read, so that the refusal can name the cause. */
	MAX_READ_BYTES = 4 * MAX_REQUEST_BYTES,
	HTTP_HEADERS_TOO_LARGE = 431,
	/* A reply is reused for this many times its processor time, which bounds what a flood
	   costs. Time spent preempted would only make the reply stale. */
	REUSE_FACTOR = 5,
};

struct client {
	/* We hold a reference, so its descriptor stays open until we let go. */
	struct bufferevent *stream;
	int64_t deadline_ns;
};

struct http_server {
	struct event_base *base;
	struct evhttp *http;
	struct evconnlistener *listener;
	/* Watches the same sockets as `base`, which has no descriptor to wait on. */
	int epoll_fd;
	/* Oldest first. */
	VEC(struct client) clients;
	struct evbuffer *latest;
	int64_t fresh_until_ns;
	metrics_source *source;
	void *context;
};

static bool refresh(struct http_server *server)
{
	int64_t start_ns = monotonic_ns();
	char *body CLEANUP(free) = NULL;
	size_t size = 0;

	if (start_ns < server->fresh_until_ns)
		return true;

	int64_t cpu_before_ns = thread_cpu_ns();
	FILE *out = checked(open_memstream(&body, &size));
	bool is_printed = server->source(server->context, out);

	if (fclose(out) != 0 || !is_printed)
		return false;
	evbuffer_free(TAKE_LEAVING(server->latest, checked(evbuffer_new())));
	evbuffer_add(server->latest, body, size);
	server->fresh_until_ns = start_ns + REUSE_FACTOR * (thread_cpu_ns() - cpu_before_ns);
	return true;
}

static size_t request_bytes(struct evhttp_request *request)
{
	size_t size = strlen(evhttp_request_get_uri(request));

	for (struct evkeyval *header = evhttp_request_get_input_headers(request)->tqh_first; header;
	     header = header->next.tqe_next)
		size += strlen(header->key) + strlen(header->value);
	return size;
}

/* Returns the status. */
static int write_body(struct http_server *server, struct evhttp_request *request,
		      struct evbuffer *body)
{
	const char *path = evhttp_uri_get_path(evhttp_request_get_evhttp_uri(request));
	const char *refusal = "Cannot read the counts.";
	int status = HTTP_INTERNAL;

	if (request_bytes(request) > MAX_REQUEST_BYTES) {
		refusal = "The request is too large.";
		status = HTTP_HEADERS_TOO_LARGE;
	} else if (!(evhttp_request_get_command(request) & (EVHTTP_REQ_GET | EVHTTP_REQ_HEAD))) {
		refusal = "Use GET.";
		status = HTTP_BADMETHOD;
	} else if (text_compare_optional(path, "/metrics") != 0) {
		refusal = "This is rust_perf. See /metrics.";
		status = HTTP_NOTFOUND;
	} else if (refresh(server) && evbuffer_add_buffer_reference(body, server->latest) == 0) {
		return HTTP_OK;
	}
	evbuffer_add_printf(body, "%s\n", refusal);
	return status;
}

static void on_request(struct evhttp_request *request, void *server)
{
	struct evkeyvalq *headers = evhttp_request_get_output_headers(request);
	struct evbuffer *body = evhttp_request_get_output_buffer(request);
	int status = write_body(server, request, body);
	char *length CLEANUP(free) = format_string("%zu", evbuffer_get_length(body));

	evhttp_add_header(headers, "Content-Type", "text/plain; version=0.0.4; charset=utf-8");
	evhttp_add_header(headers, "Content-Length", length);
	evhttp_add_header(headers, "Connection", "close");
	if (evhttp_request_get_command(request) == EVHTTP_REQ_HEAD)
		evbuffer_drain(body, evbuffer_get_length(body));
	evhttp_send_reply(request, status, NULL, NULL);
}

static struct bufferevent *on_connection(struct event_base *base, void *context)
{
	struct http_server *server = context;
	struct bufferevent *stream =
		checked(bufferevent_socket_new(base, -1, BEV_OPT_CLOSE_ON_FREE));

	bufferevent_incref(stream);
	*VEC_ADD(server->clients) = (struct client){stream, monotonic_ns() + CONNECTION_LIFE_NS};
	/* A flood must not keep the caller waiting, or use up its descriptors. */
	if (server->clients.count >= (size_t)2 * MAX_CONNECTIONS)
		evconnlistener_disable(server->listener);
	return stream;
}

static void on_accept_error(struct evconnlistener *listener, void *http)
{
	evconnlistener_disable(listener);
}

static void drop_client(struct http_server *server, size_t index)
{
	struct bufferevent *stream = server->clients.items[index].stream;

	epoll_ctl(server->epoll_fd, EPOLL_CTL_DEL, bufferevent_getfd(stream), NULL);
	shutdown(bufferevent_getfd(stream), SHUT_RDWR);
	bufferevent_decref(stream);
	VEC_REMOVE(server->clients, index);
}

/* libevent takes its callbacks off a stream that it is done with. */
static bool is_finished(const struct client *client)
{
	bufferevent_event_cb on_event;

	bufferevent_getcb(client->stream, NULL, NULL, &on_event, NULL);
	return !on_event;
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

	int epoll_fd = epoll_create1(EPOLL_CLOEXEC);
	struct event_base *base = epoll_fd < 0 ? NULL : event_base_new();

	if (!base) {
		fail_with(err, "raise the limit on open files (ulimit -n)",
			  "cannot serve on %s: %s", address, strerror(errno));
		close_at_scope_end(&epoll_fd);
		close(fd);
		return NULL;
	}

	struct http_server *server = NEW(struct http_server);

	*server = (struct http_server){
		.base = base,
		.http = checked(evhttp_new(base)),
		.listener = checked(evconnlistener_new(
			base, NULL, NULL, LEV_OPT_CLOSE_ON_FREE | LEV_OPT_CLOSE_ON_EXEC, 0, fd)),
		.epoll_fd = epoll_fd,
		.latest = checked(evbuffer_new()),
	};
	evhttp_set_allowed_methods(server->http, UINT16_MAX);
	evhttp_set_max_headers_size(server->http, MAX_READ_BYTES);
	evhttp_set_max_body_size(server->http, MAX_REQUEST_BYTES);
	evhttp_set_gencb(server->http, on_request, server);
	evhttp_set_bevcb(server->http, on_connection, server);
	checked(evhttp_bind_listener(server->http, server->listener));
	evconnlistener_set_error_cb(server->listener, on_accept_error);
	epoll_ctl(epoll_fd, EPOLL_CTL_ADD, fd, &(struct epoll_event){.events = EPOLLIN});
	tell_address(fd, messages);
	return server;
}

void http_server_free(struct http_server *server)
{
	while (server->clients.count > 0)
		drop_client(server, 0);
	evhttp_free(server->http);
	event_base_free(server->base);
	evbuffer_free(server->latest);
	close(server->epoll_fd);
	VEC_FREE(server->clients);
	free(server);
}

int http_server_fd(const struct http_server *server)
{
	return server->epoll_fd;
}

int64_t http_server_serve(struct http_server *server, metrics_source *source, void *context)
{
	struct epoll_event edges[2 * MAX_CONNECTIONS + 1];
	size_t known = server->clients.count;

	server->source = source;
	server->context = context;
	if (epoll_wait(server->epoll_fd, edges, COUNT_OF(edges), 0) > 0) {
		evconnlistener_enable(server->listener);
		event_base_loop(server->base, EVLOOP_NONBLOCK);
	}

	int64_t now_ns = monotonic_ns();
	size_t kept = 0;
	size_t before = server->clients.count;

	/* The oldest make way, so that idle clients cannot keep a scrape out. */
	for (size_t i = before; i-- > 0;) {
		const struct client *client = &server->clients.items[i];

		if (is_finished(client) || client->deadline_ns <= now_ns ||
		    kept++ >= MAX_CONNECTIONS)
			drop_client(server, i);
		else if (i >= known)
			epoll_ctl(server->epoll_fd, EPOLL_CTL_ADD,
				  bufferevent_getfd(client->stream),
				  &(struct epoll_event){.events = EPOLLIN | EPOLLOUT | EPOLLET});
	}
	/* Only its loop closes the dropped ones. It must take no new ones meanwhile. */
	if (server->clients.count < before) {
		evconnlistener_disable(server->listener);
		event_base_loop(server->base, EVLOOP_NONBLOCK);
	}
	return server->clients.count > 0 ? server->clients.items->deadline_ns : NEVER;
}
