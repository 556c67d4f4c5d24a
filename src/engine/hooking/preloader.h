/* The way into launched programs that obey LD_PRELOAD: it answers their agents. */
#pragma once

#include "engine/injected/tracees.h"
#include "engine/inproc/agent_search.h"
#include "engine/inproc/agent_server.h"
#include "process/start_tracer.h"

/* Set the first two fields. */
struct preloader {
	struct patching *patching;
	/* It is given the threads that are about to run a program with no agent. */
	struct start_tracer *tracer;

	struct fork_group *fork_group;
	struct agent_server *server;
	struct heartbeat *heartbeat;
	struct agent_search search;
	int directory_fd;
	/* By pid: its program has shown no file with anything to time. */
	struct int_map idle_processes;
	/* That of the table, to which all processes were last brought up to date. */
	uint32_t version;
	bool has_agent;
};

/* Forks the command. */
int preloader_start(struct preloader *preloader, struct error *err);
void preloader_free(struct preloader *preloader);

/* Returns whether there was anything to do. */
bool preloader_serve(struct preloader *preloader);
/* Changes the hooks of its processes from outside. Those that are busy are left for a later call.
 */
void preloader_apply(struct preloader *preloader);
