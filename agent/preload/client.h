/* The agent's end of protocol.h. A rust_perf that is gone or stuck only leaves the program
 * untraced. */
#pragma once

#include "core/agent_protocol.h"

struct client {
	char address[2 * ID_LENGTH];
	/* -1 between uses. */
	int connection;
	bool has_given_up;
};

/* False if this program was not launched by rust_perf. */
bool client_init(struct client *client);
/* Connects if need be. Returns the file of the reply, or -1. */
int client_ask(struct client *client, struct request *request, int file);
void client_disconnect(struct client *client);
