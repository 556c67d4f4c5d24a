/* A live run: a target, its spans, the engine that times them, and the one loop that serves it. */
#pragma once

#include "session/daemons.h"
#include "session/overhead.h"
#include "session/workers.h"

struct session {
	struct target *target;
	struct span_set *spans;
	struct engine *engine;
	/* Nothing is hooked, and the engine only follows the target's processes. */
	bool is_only_sampled;
	struct overhead_watch overhead;
	struct daemon_watch daemons;
	struct worker_watch workers;
	/* Calls that seem stuck, and are yet to be checked. */
	struct call_reports unchecked;
};

/* What a command adds to the loop. Each function may be NULL, returns 0 or -1, and must not wait.
 */
struct session_client {
	void *context;
	/* Runs first after each wait, for work that must be on time. */
	int (*on_wake)(struct session_client *client, struct error *err);
	int (*on_engine_served)(struct session_client *client, struct error *err);
	/* Stands in for that of an engine which has none. */
	void (*list_descendants)(struct session_client *client, process_ids *pids);
	/* Input on any of these ends a wait. Negative ones are skipped. */
	const int *fds;
	size_t fd_count;
	/* From the start of the counting; 0 for no limit. */
	int64_t duration_ns;
	/* The functions may change these two. 0 for no such time. */
	int64_t wake_ns;
	bool is_done;
	/* It needs no warning of what the timing costs. */
	bool knows_cost;
};

/*
 * Finds the spans of `target`, which it takes, and makes the probes live. It fails if `target` is
 * NULL, so that this can be target_open's result. If all that was asked for is left to samples, it
 * goes on as session_follow does.
 */
int session_start(struct session *session, struct target *target, struct span_request *request,
		  const struct engine_options *options, struct error *err);
/* The same for a run that times no span, and only follows the target's processes. */
int session_follow(struct session *session, struct target *target,
		   const struct engine_options *options, struct error *err);
/*
 * Releases a launched command, and serves until the target and its daemons end, the time is up, a
 * stop is requested or the client is done. The engine is still counting then.
 */
int session_run(struct session *session, struct session_client *client, struct error *err);
/* NEVER for a client with no duration. */
int64_t session_end_ns(const struct session *session, const struct session_client *client);
/* That of a command that ended by itself, and else 0. */
int session_exit_status(const struct session *session);
void session_free(struct session *session);
