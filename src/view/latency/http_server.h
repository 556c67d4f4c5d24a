/* Serves /metrics from the caller's own loop. It never waits for a client. */
#pragma once

#include <stdint.h>
#include <stdio.h>

#include "base/messages.h"

struct http_server;

/* Prints the body of a reply. False if it could not. */
typedef bool metrics_source(void *context, FILE *out);

/* `address` is PORT, HOST:PORT or [IPV6]:PORT. A port alone is on loopback. */
struct http_server *http_server_new(const char *address, struct messages *messages,
				    struct error *err);
void http_server_free(struct http_server *server);

/* Readable when http_server_serve has work. */
int http_server_fd(const struct http_server *server);

/* Returns when to call it next, at the latest. */
int64_t http_server_serve(struct http_server *server, metrics_source *source, void *context);
