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
		*int_map_place(&events->names, series) =
			name_table_add(&events->recorder->names, name) + 1;
	}
	return (uint32_t)int_map_get(&events->names, series) - 1;
}

void span_events_free(struct span_events *events)
{
	int_map_free(&events->names);
}

void span_events_add(struct span_events *events, struct recorded_thread *thread,
		     enum site_role role, const struct frame *start, uint64_t time_ns)
{
	uint32_t name = name_of(events, start->series);

	if (name == NO_NAME)
		recorder_count_loss(events->recorder, thread, LOSS_TO_SPEED, 1);
	else if (role == ROLE_START)
		recorder_start_span(events->recorder, thread, time_ns, name);
	else if (role == ROLE_END)
		recorder_end_span(events->recorder, thread, time_ns,
				  (struct span_identity){start->thread, name, start->start_time});
	else
		nester_add(&thread->nester, EVENT_INSTANT, time_ns, name, 0);
}
