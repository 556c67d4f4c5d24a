#include "session/call_explainer.h"

#include <sys/param.h>

#define BATCH_PERIOD_NS ((uint64_t)(40 * NS_PER_MS))

enum { MOST_GROUPS_OF_A_CALL = 20, MOST_GROUPS_OF_A_SPAN = 200, MOST_CONTRASTS = 100 };

void call_explainer_catch_up(struct call_explainer *explainer)
{
	struct sample_batch batch CLEANUP_IN_PLACE(sample_batch_free);
	uint64_t now_ns = (uint64_t)monotonic_ns();

	sampler_take(explainer->sampler, &batch);
	if (explainer->listener.take)
		explainer->listener.take(explainer->listener.context, &batch);
	frame_names_prepare(&explainer->naming, &batch);
	thread_history_add(&explainer->history, &batch, now_ns);
	VEC_FOR (call, explainer->picked) {
		struct thread_period period = {call->tid, call->end_ns - call->duration_ns,
					       call->end_ns};

		if (period.start_ns >= explainer->history.since_ns &&
		    period.start_ns <= period.end_ns)
			call_profile_add(VEC_REACH(explainer->profiles, call->span),
					 &explainer->naming, &explainer->history, period,
					 call->is_slow, call->weight);
	}
	explainer->picked.count = 0;
}

static void explain_call(struct call_profiler *profiler, struct call_report *call)
{
	struct call_explainer *explainer = (struct call_explainer *)profiler;
	struct call_profile profile CLEANUP_IN_PLACE(call_profile_free) = {0};
	struct thread_period period = {call->tid, call->end_ns - call->duration_ns, call->end_ns};

	if (call->polls.count)
		period = (struct thread_period){
			call->polls.longest_tid, call->polls.longest_start_ns,
			call->polls.longest_start_ns + call->polls.longest_ns};
	if (!explainer->sampler ||
	    (!call->polls.count && (call->has_changed_threads || call->was_suspended)))
		return;
	if (period.end_ns > explainer->history.until_ns)
		call_explainer_catch_up(explainer);

	bool is_whole = period.start_ns >= explainer->history.since_ns;

	period.start_ns = MAX(period.start_ns, explainer->history.since_ns);
	if (period.start_ns >= period.end_ns)
		return;
	call_profile_add(&profile, &explainer->naming, &explainer->history, period, true, 1);
	if (call->off_cpu_ns == UNKNOWN_NS && is_whole && !call->polls.count) {
		call->waiting_ns = (int64_t)profile.state_ns[1][STATE_WAITING];
		call->off_cpu_ns = call->waiting_ns + (int64_t)profile.state_ns[1][STATE_BLOCKED];
	}
	call_profile_shares(&profile, &explainer->naming, explainer->sees_kernel,
			    MOST_GROUPS_OF_A_CALL, &call->where);
}

static void unwind_call(struct call_profiler *profiler, const struct stack_copy *copy,
			packed_frames *frames)
{
	struct call_explainer *explainer = (struct call_explainer *)profiler;

	if (explainer->sampler)
		sampler_unwind(explainer->sampler, copy, frames);
}

static void take_picked(struct call_profiler *profiler, const struct picked_call *call)
{
	struct call_explainer *explainer = (struct call_explainer *)profiler;

	if (explainer->sampler)
		*VEC_PUSH(explainer->picked) = *call;
}

void call_explainer_begin(struct call_explainer *explainer)
{
	*explainer = (struct call_explainer){
		{explain_call, unwind_call, take_picked},
		.naming = {&explainer->names, .has_lines = true},
	};
}

void call_explainer_start(struct call_explainer *explainer, struct target *target)
{
	const struct sampling_options options = {USUAL_SAMPLING_HZ, .is_wall = true,
						 .look_period_ns = NS_PER_MS};
	struct error err;

	explainer->messages = target->messages;
	explainer->naming.modules = &target->modules;
	explainer->sampler = sampler_start(target, &options, &err);
	explainer->sees_kernel = explainer->sampler && sampler_sees_kernel(explainer->sampler);
	explainer->history.since_ns = (uint64_t)monotonic_ns();
	if (!explainer->sampler)
		warn_user(target->messages, "slow calls will not say where their time went: %s; %s",
			  err.cause, err.remedy);
}

void call_explainer_serve(struct call_explainer *explainer)
{
	if (explainer->sampler &&
	    (uint64_t)monotonic_ns() - explainer->history.until_ns >= BATCH_PERIOD_NS)
		call_explainer_catch_up(explainer);
}

static int compare_slow_time(const void *left, const void *right)
{
	const struct slow_contrast *a = left;
	const struct slow_contrast *b = right;

	return COMPARE((double)b->calls[1] * (double)b->mean_ns[1],
		       (double)a->calls[1] * (double)a->mean_ns[1]);
}

static struct slow_contrast contrast_of(struct call_explainer *explainer,
					struct call_profile *profile, const char *span)
{
	struct slow_contrast contrast = {.span = span};

	for (int is_slow = 0; is_slow < 2; is_slow++) {
		contrast.calls[is_slow] = (uint64_t)profile->calls[is_slow];
		contrast.mean_ns[is_slow] =
			(uint64_t)(profile->duration_ns[is_slow] / MAX(profile->calls[is_slow], 1));
	}
	call_profile_shares(profile, &explainer->naming, explainer->sees_kernel,
			    MOST_GROUPS_OF_A_SPAN, &contrast.shares);
	return contrast;
}

void call_explainer_finish(struct call_explainer *explainer, const struct span_set *spans,
			   struct call_reports *reports)
{
	struct sample_batch rest CLEANUP_IN_PLACE(sample_batch_free) = {0};

	if (!explainer->sampler)
		return;
	call_explainer_catch_up(explainer);
	sampler_stop(explainer->sampler, &rest);
	sampler_warn(explainer->sampler);
	sampler_free(TAKE(explainer->sampler));
	for (size_t i = 0; i < explainer->profiles.count; i++)
		if (explainer->profiles.items[i].calls[1] > 0)
			*VEC_ADD(reports->contrasts) = contrast_of(
				explainer, &explainer->profiles.items[i], spans->spans.items[i].id);
	VEC_SORT(reports->contrasts, compare_slow_time);
	if (reports->contrasts.count > MOST_CONTRASTS)
		warn_user(
			explainer->messages,
			"%zu spans had slow calls; only the %d with the most slow time are set against their usual calls",
			reports->contrasts.count, MOST_CONTRASTS);
	while (reports->contrasts.count > MOST_CONTRASTS)
		stack_shares_free(&reports->contrasts.items[--reports->contrasts.count].shares);
}

void call_explainer_free(struct call_explainer *explainer)
{
	if (explainer->sampler)
		sampler_free(explainer->sampler);
	VEC_FOR (profile, explainer->profiles)
		call_profile_free(profile);
	VEC_FREE(explainer->profiles);
	VEC_FREE(explainer->picked);
	thread_history_free(&explainer->history);
	frame_names_free(&explainer->naming);
	name_table_free(&explainer->names);
}
