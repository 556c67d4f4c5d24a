#include "engine/span_events.h"

#include "engine/collector.h"

static uint32_t name_of(struct span_events *events, uint32_t series)
{
	if (series >= MAX_SERIES)
		return NO_NAME;
	if (!int_map_get(&events->names, series)) {
		char *name CLEANUP(free) = series_title(series, events->spans, events->labels);

		if (!name)
			return NO_NAME;

		uint32_t number = name_table_add(&events->recorder->names, name);
		char *label CLEANUP(free) = NULL;
		uint32_t span = series_identify(series, events->spans, events->labels, &label);

		*int_map_place(&events->names, series) = number + 1;
		*int_map_place(&events->recorder->name_spans, number) = span + 1;
		if (span < events->spans->spans.count && events->spans->spans.items[span].is_held)
			*int_map_place(&events->recorder->held_names, number) = true;
		if (span < events->spans->spans.count &&
		    events->spans->spans.items[span].is_function)
			*int_map_place(&events->functions, number) = true;
	}
	return (uint32_t)int_map_get(&events->names, series) - 1;
}

void span_events_free(struct span_events *events)
{
	int_map_free(&events->names);
	int_map_free(&events->functions);
}

void span_events_add(struct span_events *events, struct recorded_thread *thread,
		     enum site_role role, const struct frame *start, uint64_t time_ns)
{
	uint32_t name = name_of(events, start->series);
	struct span_identity span = {start->thread, name, start->start_time};

	if (name == NO_NAME)
		recorder_count_loss(events->recorder, thread, LOSS_TO_SPEED, 1);
	else if (role == ROLE_START || role == ROLE_FUTURE_START)
		recorder_start_span(events->recorder, thread, time_ns, name,
				    role == ROLE_FUTURE_START,
				    int_map_get(&events->functions, name) ? start->position : 0);
	else if (role == ROLE_POLL || role == ROLE_POLLED)
		recorder_mark_poll(events->recorder, thread, time_ns, span, role == ROLE_POLLED);
	else if (role == ROLE_BEFORE_LABEL)
		thread->span_to_label = span;
	else if (role == ROLE_LABEL)
		recorder_label_span(events->recorder, thread, span);
	else if (role == ROLE_UNWOUND)
		recorder_unwind_span(events->recorder, thread, time_ns, span);
	else if (role == ROLE_LEFT_UNSEEN)
		nester_span_leaves(&thread->nester, time_ns, name, span.start_ns);
	else if (role == ROLE_CUT_SHORT)
		recorder_cut_span(events->recorder, thread, time_ns, span);
	else if (role == ROLE_INSTANT)
		recorder_add_instant(events->recorder, thread, time_ns, name);
	else
		recorder_end_span(events->recorder, thread, time_ns, span, role == ROLE_FUTURE_END);
}
