#include "session/share_sampler.h"

#define BATCH_PERIOD_NS (50 * NS_PER_MS)

static const char *way_to_count(const struct doubtful_function *function)
{
	return function->is_of_rust
		       ? "use --cargo, which keeps it out of line, or mark it #[inline(never)]"
		       : "mark it __attribute__((noinline))";
}

static void report_uncounted(const struct session *session,
			     const struct doubtful_function *function, const char *instead)
{
	char *id CLEANUP(free) = format_string(FUNCTION_PROVIDER ":%s", function->name);
	bool is_timed = name_table_find(&session->spans->ids, id) != NO_NAME;

	report_gap(session->target->messages, (struct gap_place){.span = id},
		   "%s was %s, and those calls are not counted, since %s; %s; for a count, %s",
		   function->name, is_timed ? "also inlined in places" : "inlined everywhere",
		   function->doubt, instead, way_to_count(function));
}

static void take_new_functions(struct share_sampler *shares)
{
	const struct function_request *request = &shares->session->spans->request->functions;

	inlined_code_update(&shares->inlined, request);
	for (; shares->told_count < request->doubtful.count; shares->told_count++) {
		const struct doubtful_function *function =
			&request->doubtful.items[shares->told_count];
		uint32_t number = inlined_code_number(&shares->inlined, function);

		if (number < shares->latest.list.count)
			continue;
		*VEC_ADD(shares->latest.list) = *VEC_ADD(shares->total.list) =
			(struct cpu_share){name_text(&shares->inlined.ids, number), function->doubt,
					   .remedy = way_to_count(function)};
		*VEC_ADD(shares->last_samples) = 0;
		report_uncounted(shares->session, function, "samples give its share of the time");
	}
}

static void add_counts(struct share_counts *sum, struct share_counts more)
{
	sum->samples += more.samples;
	sum->cut_short += more.cut_short;
}

static void add_sample(struct share_sampler *shares, const packed_frame *frames, size_t count)
{
	struct share_counts one = {1, count == 0 || frames[count - 1] == FRAME_CUT_SHORT};
	uint64_t number = ++shares->sample_count;

	add_counts(&shares->latest.all, one);
	for (size_t i = 0; i < count; i++) {
		inlined_code_find(&shares->inlined, file_id_of_frame(&shares->presence, frames[i]),
				  frame_address(frames[i]));
		VEC_FOR (range, shares->inlined.found)
			if (TAKE_LEAVING(shares->last_samples.items[(*range)->function], number) !=
			    number)
				add_counts(&shares->latest.list.items[(*range)->function].counts,
					   one);
	}
}

static void add_batch(void *context, const struct sample_batch *batch)
{
	take_new_functions(context);
	VEC_FOR (sample, batch->samples)
		if (sample->state == STATE_RUNNING)
			add_sample(context, batch->frames.items + sample->first_frame,
				   sample->frame_count);
}

static void catch_up(struct share_sampler *shares)
{
	struct sample_batch batch CLEANUP_IN_PLACE(sample_batch_free);
	int64_t now_ns = monotonic_ns();

	sampler_take(shares->sampler, &batch);
	add_batch(shares, &batch);
	modules_prune(shares->presence.modules, now_ns);
	shares->due_ns = now_ns + BATCH_PERIOD_NS;
}

static int go_without_samples(struct session *session, const struct error *refusal,
			      struct error *err)
{
	struct function_request *request = &session->spans->request->functions;
	char *instead CLEANUP(free) =
		format_string("nor is it sampled (%s; %s)", refusal->cause, refusal->remedy);
	struct error doubt;

	request->sampled = SAMPLES_NO_FUNCTION;
	if (session->is_only_sampled &&
	    function_request_check(request, target_name(session->target), &doubt) != 0) {
		fail(err, "%s; and for its share of the time, %s", doubt.cause, refusal->cause);
		return remedy(err, "for a count, %s. For the share, %s",
			      way_to_count(request->doubtful.items), refusal->remedy);
	}
	VEC_FOR (function, request->doubtful)
		report_uncounted(session, function, instead);
	return 0;
}

int share_sampler_start(struct share_sampler *shares, struct session *session,
			struct call_explainer *explainer, struct error *err)
{
	const struct sampling_options options = {.hz = USUAL_SAMPLING_HZ};
	struct function_request *request = &session->spans->request->functions;
	struct sampler *sampler = explainer->sampler;
	struct error refusal;

	/* It is too late to sample one that turns up later. */
	if (!function_request_needs_samples(request)) {
		request->sampled = SAMPLES_NO_FUNCTION;
		return 0;
	}
	if (sampler) {
		shares->explainer = explainer;
		explainer->listener = (struct batch_listener){add_batch, shares};
	} else if (!(sampler = shares->sampler =
			     sampler_start(session->target, &options, &refusal))) {
		return go_without_samples(session, &refusal, err);
	}
	shares->session = session;
	shares->presence.modules = &session->target->modules;
	shares->total = (struct cpu_shares){.is_total = true,
					    .has_kernel_time = sampler_sees_kernel(sampler),
					    .period_ns = NS_PER_SECOND / USUAL_SAMPLING_HZ};
	take_new_functions(shares);
	return 0;
}

void share_sampler_serve(struct share_sampler *shares)
{
	if (shares->sampler && monotonic_ns() >= shares->due_ns)
		catch_up(shares);
}

void share_sampler_take(struct share_sampler *shares, const struct snapshot *interval,
			struct cpu_shares *latest)
{
	struct cpu_shares *total = &shares->total;

	if (shares->sampler)
		catch_up(shares);
	else if (shares->explainer)
		call_explainer_catch_up(shares->explainer);
	*latest = (struct cpu_shares){
		interval->end_wall_ns, interval->length_ns,
		.has_kernel_time = total->has_kernel_time, .period_ns = total->period_ns,
		.all = TAKE_LEAVING(shares->latest.all, (struct share_counts){0})};
	total->end_wall_ns = latest->end_wall_ns;
	total->length_ns += latest->length_ns;
	add_counts(&total->all, latest->all);
	for (size_t i = 0; i < total->list.count; i++) {
		struct cpu_share *share = &shares->latest.list.items[i];

		*VEC_ADD(latest->list) = *share;
		add_counts(&total->list.items[i].counts,
			   TAKE_LEAVING(share->counts, (struct share_counts){0}));
	}
}

void share_sampler_list_processes(struct share_sampler *shares, process_ids *pids)
{
	sampler_list_processes(shares->sampler, pids);
}

void share_sampler_finish(struct share_sampler *shares)
{
	struct sample_batch rest CLEANUP_IN_PLACE(sample_batch_free) = {0};

	if (!shares->sampler)
		return;
	sampler_stop(shares->sampler, &rest);
	sampler_warn(shares->sampler);
	sampler_free(TAKE(shares->sampler));
}

void share_sampler_free(struct share_sampler *shares)
{
	if (shares->sampler)
		sampler_free(shares->sampler);
	span_presence_free(&shares->presence);
	inlined_code_free(&shares->inlined);
	VEC_FREE(shares->latest.list);
	VEC_FREE(shares->total.list);
	VEC_FREE(shares->last_samples);
}
