#include "session/session.h"

#include <sys/param.h>

#include "base/clock.h"
#include "base/stop.h"
#include "engine/sampler/follower.h"
#include "session/engine_choice.h"
#include "session/stuck_check.h"

/* The `tracing` layer looks for a tracer every 50 ms, and only then enables the spans. */
#define LAYER_AWAKENING_NS (120 * NS_PER_MS)

static int check_timed(const struct session *session, enum timed timed, struct error *err)
{
	const struct span *plain = NULL;
	bool has_futures = false;

	VEC_FOR (span, session->spans->spans) {
		has_futures |= span->is_polled;
		if (!plain && !span->is_polled && !span->is_instant && !span->is_function &&
		    !span->report)
			plain = span;
	}
	if (timed == TIMED_WALL || !plain)
		return 0;
	if (!has_futures)
		return fail_with(
			err,
			"put #[measure] on an async fn, wrap a future in future!, or use the `tracing` layer",
			"cannot use --time: %s is no future's span, so it has no polls", plain->id);
	warn_user(session->target->messages,
		  "spans that are no future's, such as %s, keep their wall time", plain->id);
	return 0;
}

static int follow(struct session *session, const struct engine_options *options, struct error *err)
{
	struct target *target = session->target;

	session->is_only_sampled = true;
	session->overhead = (struct overhead_watch){.options = options, .due_ns = NEVER};
	end_preparation();
	session->engine = target ? follower_engine_kind.start(target, NULL, options, err) : NULL;
	if (session->engine)
		worker_watch_begin(&session->workers, target, NULL);
	return session->engine ? 0 : -1;
}

int session_start(struct session *session, struct target *target, struct span_request *request,
		  const struct engine_options *options, struct error *err)
{
	*session = (struct session){.target = target};
	request->query = &options->query;
	request->wants_late_labels =
		options->query.by.kind == SOURCE_LABEL || query_tests_label(&options->query);
	if (!target)
		return -1;
	if (!(session->spans = target_resolve_spans(target, request, err))) {
		point_at_workers(target, request, err);
		return -1;
	}
	if (session->spans->spans.count == 0 && !target->is_wrapper &&
	    function_request_needs_samples(&request->functions))
		return follow(session, options, err);
	if (check_timed(session, options->query.settings.timed, err) != 0)
		return -1;
	session->overhead = (struct overhead_watch){
		.target = target, .spans = session->spans, .options = options};
	session->engine = start_chosen_engine(target, session->spans, options, err);
	target->is_being_timed = session->engine != NULL;
	if (session->engine)
		worker_watch_begin(&session->workers, target, request);
	if (session->engine && session->spans->layer_span &&
	    session->spans->has_layer_with_thread && !target->launch)
		sleep_ns(LAYER_AWAKENING_NS);
	return session->engine ? 0 : -1;
}

int session_follow(struct session *session, struct target *target,
		   const struct engine_options *options, struct error *err)
{
	*session = (struct session){.target = target};
	return follow(session, options, err);
}

static int serve_engine(struct session *session, struct error *err)
{
	int result = session->engine->ops->serve(session->engine, err);

	check_stuck_calls(session->target, session->spans, &session->unchecked,
			  &session->engine->stuck);
	return result;
}

static void wait_for_work(const struct session *session, const struct session_client *client,
			  int64_t end_ns)
{
	const struct launch *launch = session->target->launch;
	VEC(int) fds = {0};

	*VEC_ADD(fds) = session->engine->fd;
	*VEC_ADD(fds) = launch && !session->daemons.began_ns ? launch->pidfd : session->daemons.fd;
	end_ns = session->unchecked.list.count > 0 ? 0 : MIN(end_ns, session->daemons.due_ns);
	end_ns = MIN(end_ns, session->workers.due_ns);
	for (size_t i = 0; i < client->fd_count; i++)
		*VEC_ADD(fds) = client->fds[i];
	wait_for_input(fds.items, fds.count,
		       MIN(MIN(end_ns, session->engine->wake_ns),
			   MIN(client->wake_ns ?: NEVER, session->overhead.due_ns)));
	VEC_FREE(fds);
}

int64_t session_end_ns(const struct session *session, const struct session_client *client)
{
	return client->duration_ns ? session->engine->live_since_ns + client->duration_ns : NEVER;
}

static bool has_daemons(struct session *session, struct session_client *client)
{
	process_ids pids = {0};

	/* Valgrind has written the command's profile by now. */
	if (!session->target->launch || session->overhead.options->toggles_callgrind)
		return false;
	if (!daemons_are_due(&session->daemons) || daemon_goes_on(&session->daemons))
		return true;
	if (session->engine->ops->list_descendants)
		session->engine->ops->list_descendants(session->engine, &pids);
	else
		client->list_descendants(client, &pids);

	bool goes_on = daemons_look(&session->daemons, &pids);

	VEC_FREE(pids);
	return goes_on;
}

int session_run(struct session *session, struct session_client *client, struct error *err)
{
	int64_t end_ns = session_end_ns(session, client);

	session->daemons = (struct daemon_watch){session->target,
						 session->is_only_sampled ? NULL : session->spans,
						 .fd = -1, .due_ns = NEVER};
	if (client->knows_cost && !session->overhead.options->max_overhead)
		session->overhead.due_ns = NEVER;
	if (session->target->launch && launch_release(session->target->launch, err) != 0)
		return -1;
	do {
		wait_for_work(session, client, end_ns);
		worker_watch_look(&session->workers, session->engine, false);
		if (client->on_wake && client->on_wake(client, err) != 0)
			return -1;
		/* Work that fell due before the end is still done. */
		if (client->is_done ||
		    (monotonic_ns() >= end_ns && (client->wake_ns ?: NEVER) >= end_ns))
			break;
		if (serve_engine(session, err) != 0 ||
		    overhead_look(&session->overhead, session->engine, err) != 0 ||
		    (client->on_engine_served && client->on_engine_served(client, err) != 0))
			return -1;
	} while (!client->is_done && !stop_is_requested() &&
		 (!target_has_ended(session->target) || has_daemons(session, client)));
	worker_watch_look(&session->workers, session->engine, true);
	return 0;
}

int session_exit_status(const struct session *session)
{
	const struct launch *launch = session->target->launch;

	/* Ctrl-C reaches the command too, which then has not ended by itself. */
	return launch && (session->daemons.began_ns || !stop_is_requested()) ? launch->exit_status
									     : 0;
}

void session_free(struct session *session)
{
	if (session->engine)
		engine_free(session->engine);
	call_reports_free(&session->unchecked);
	worker_watch_free(&session->workers);
	daemon_watch_free(&session->daemons);
	overhead_watch_free(&session->overhead);
	if (session->spans)
		span_set_free(session->spans);
	if (session->target)
		target_free(session->target);
	*session = (struct session){0};
}
