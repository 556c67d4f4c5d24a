#include "trace/span_arguments.h"

#include <search.h>

/* Starts that never end must not fill our memory. */
enum { MOST_KEPT_SPANS = 1 << 20 };

struct kept_start {
	/* First, for the index. */
	struct span_identity id;
	/* A coarse clock can give two spans one identity. Neither then has its arguments. */
	uint32_t open_count;
	struct call_values *arguments;
};

struct awaited_start {
	struct span_identity id;
	struct nester *nester;
	/* Of its event, among all of the nester's. */
	uint64_t position;
	bool is_of_last_round;
};

static struct kept_start *find_start(const struct span_arguments *kept, struct span_identity span)
{
	struct kept_start **found =
		kept->index ? tfind(&span, &kept->index, compare_span_identities) : NULL;

	return found ? *found : NULL;
}

static void kept_start_free(void *start)
{
	free(((struct kept_start *)start)->arguments);
	free(start);
}

void span_arguments_keep(struct span_arguments *kept, struct span_identity span,
			 const struct call_values *arguments)
{
	struct kept_start *start = find_start(kept, span);

	if (start) {
		start->open_count++;
		free(TAKE(start->arguments));
	} else if (arguments && kept->count < MOST_KEPT_SPANS) {
		start = NEW(struct kept_start);
		*start = (struct kept_start){span, 1, call_values_copy(arguments)};
		checked(tsearch(start, &kept->index, compare_span_identities));
		kept->count++;
	}
}

struct call_values *span_arguments_take(struct span_arguments *kept, struct span_identity span)
{
	struct kept_start *start = find_start(kept, span);
	struct call_values *arguments = start ? TAKE(start->arguments) : NULL;

	if (start && --start->open_count == 0) {
		tdelete(start, &kept->index, compare_span_identities);
		kept_start_free(start);
		kept->count--;
	}
	return arguments;
}

static void complete(struct span_arguments *kept, const struct awaited_start *start)
{
	struct event *event =
		&start->nester->events.items[start->position - start->nester->events_taken];

	event->values = call_values_join(span_arguments_take(kept, start->id), event->values);
}

static void await(struct span_arguments *kept, struct awaited_start start)
{
	start.nester->held_position = start.nester->held_position ?: start.position + 1;
	*VEC_PUSH(kept->awaited) = start;
}

void span_arguments_supply(struct span_arguments *kept, struct span_identity span,
			   struct nester *nester)
{
	struct awaited_start start = {span, nester,
				      .position = nester->events_taken + nester->events.count - 1};

	if (find_start(kept, span))
		complete(kept, &start);
	else
		await(kept, start);
}

/* With `ending`, only that nester's are due. Else those whose starts have come, or will not. */
static void complete_due(struct span_arguments *kept, const struct nester *ending)
{
	size_t count = TAKE_LEAVING(kept->awaited.count, 0);

	for (size_t i = 0; i < count; i++)
		kept->awaited.items[i].nester->held_position = 0;
	for (size_t i = 0; i < count; i++) {
		struct awaited_start start = kept->awaited.items[i];

		if (ending ? start.nester == ending
			   : TAKE_LEAVING(start.is_of_last_round, true) ||
				     find_start(kept, start.id))
			complete(kept, &start);
		else
			await(kept, start);
	}
}

void span_arguments_end_round(struct span_arguments *kept)
{
	complete_due(kept, NULL);
}

void span_arguments_release(struct span_arguments *kept, const struct nester *nester)
{
	if (nester->held_position)
		complete_due(kept, nester);
}

void span_arguments_free(struct span_arguments *kept)
{
	tdestroy(kept->index, kept_start_free);
	VEC_FREE(kept->awaited);
}
