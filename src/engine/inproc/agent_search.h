/* Finds the processes that descend from a launched command. A fork tells nothing until its first
 * hit. */
#pragma once

#include "core/agent_protocol.h"
#include "engine/engine.h"

struct agent_search {
	/* Of the shared memory. */
	int memory_fd;
	const struct agent_address *address;
	/* Before the command was forked. */
	int64_t since_ns;
};

/* A new descriptor of the shared memory, for an agent. Whoever maps it can then be noticed. */
int agent_search_lend_memory(const struct agent_search *search);
/* Appends those that have the shared memory, or are about to get it. */
void agent_search_run(const struct agent_search *search, process_ids *pids);
/* Whether that process is one of those, or it cannot be told. */
bool agent_search_may_find(const struct agent_search *search, pid_t pid);
/* For a program that has yet to run: whether its environment would give it an agent. */
bool agent_search_has_variables(const struct agent_search *search, pid_t pid);
