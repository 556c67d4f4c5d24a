/*
 * The agent's end of agent_protocol.h. A rust_perf that is gone or stuck only leaves the program
 * untraced.
 */
#pragma once

#include "core/agent_protocol.h"

/* One visit to rust_perf. It lives on the stack, since the child of a vfork makes them too. */
struct client {
	/* -1 until it is needed. */
	int connection;
	bool has_sent;
	bool has_given_up;
};

/* False if this program was not launched by rust_perf, or runs under a filter that we do not know.
 */
bool client_begin(void);
/* The address in an environment, or NULL. */
const struct agent_address *client_address_in(char *const *environment);
/* For NULL, by our own. */
uint32_t harmless_filters(const struct agent_address *given);

/* The seccomp filters of this thread; 0 if /proc does not tell. */
uint32_t count_filters(void);
/* Ends all system calls if a filter was installed behind our back. Returns whether none was. */
bool check_filters_are_known(void);
/* After a new filter: tells later programs, through the environment, if it is harmless to them. */
void vouch_for_filters(void);

/* `file` may be -1. Returns the mapped file of the reply, or NULL. `reply` stays zero if none came.
 */
void *client_ask(struct client *client, struct request *request, int file, struct reply *reply);
void client_disconnect(struct client *client);
