#include "trace/tasks.h"

#include <search.h>
#include <sys/param.h>

#include "base/clock.h"
#include "trace/recorder.h"

/* A span that has been open for longer does not hold back those inside it. */
#define HOLD_NS ((uint64_t)NS_PER_SECOND)

/* No thread has an id as high as those of tracks. */
enum { MAX_TASK_DEPTH = 256, MAX_TRACKS = 100000, FIRST_TRACK_ID = 5000001 };

struct task_span {
	/* First, for the index. */
	struct span_identity id;
	uint64_t end_ns;
	/* That of `id`, or one with a late label. */
	uint32_t shown_name;
	/* How it is closed, or EVENT_INSTANT. EVENT_ENTER while it is open. */
	enum event_kind ending;
	uint32_t pid;
	/* The index or the list that has it, its children, and the scopes. */
	uint32_t holders;
	/* Starts less ends: a coarse clock can give two spans one identity. */
	int32_t open_count;
	uint32_t depth;
	uint32_t height;
	/* It has been written, or waits for its parent to be. */
	bool is_settled;
	/* It is a guard that outlasted its poll, so what seemed to be inside it may not be. */
	bool claims_nothing;
	struct task_span *parent;
	/* Until it settles: one of its identity, whose parent may not be known yet. */
	struct task_span *sibling;
	/* Ended children that wait for it. */
	VEC(struct task_span *) inner;
	/* Those of its end, or of an instant event. */
	struct call_values *values;
};

static struct task_span *hold(struct task_span *span)
{
	if (span)
		span->holders++;
	return span;
}

static void release(struct task_span *span)
{
	while (span && --span->holders == 0) {
		struct task_span *parent = span->parent;

		VEC_FREE(span->inner);
		free(span->values);
		free(span);
		span = parent;
	}
}

static struct task_span *span_new(struct span_identity id, uint32_t pid)
{
	struct task_span *span = NEW(struct task_span);

	*span = (struct task_span){id, .shown_name = id.name, .pid = pid, .holders = 1};
	return span;
}

static struct task_span *successor_of(const struct task_span *span)
{
	struct task_span *twin = span_new(span->id, span->pid);

	twin->open_count = span->open_count;
	twin->depth = span->depth;
	twin->parent = hold(span->parent);
	return twin;
}

int compare_span_identities(const void *left, const void *right)
{
	const struct span_identity *a = left;
	const struct span_identity *b = right;

	return COMPARE(a->start_ns, b->start_ns)
		       ?: COMPARE(a->thread_key, b->thread_key) ?: COMPARE(a->name, b->name);
}

bool tasks_have(const struct tasks *tasks, struct span_identity id)
{
	return tfind(&id, &tasks->index, compare_span_identities);
}

/* Threads are read one after another, so any of a span's events may be the first. */
static struct task_span *span_of(struct tasks *tasks, const struct recorded_thread *thread,
				 struct span_identity id)
{
	void **place = checked(tsearch(&id, &tasks->index, compare_span_identities));

	if (*place == &id)
		*place = span_new(id, thread->pid);
	return *place;
}

static struct task_span *true_parent(const struct task_span *span)
{
	struct task_span *parent = span->parent;

	while (parent && parent->claims_nothing)
		parent = parent->parent;
	return parent;
}

static bool is_before(const struct recorded_thread *track, uint32_t pid, uint64_t time_ns)
{
	return track->pid != pid ? track->pid < pid : track->nester.latest_ns <= time_ns;
}

/* The one that became free last before the span began. NULL if there are too many. */
static struct recorded_thread *take_track(struct recorder *recorder, const struct task_span *span)
{
	struct tasks *tasks = &recorder->tasks;
	size_t after = VEC_LOWER_BOUND(track, tasks->tracks,
				       is_before(*track, span->pid, span->id.start_ns));
	struct recorded_thread *track = after ? tasks->tracks.items[after - 1] : NULL;

	if (track && track->pid == span->pid) {
		VEC_REMOVE(tasks->tracks, after - 1);
		return track;
	}
	if (tasks->track_count == MAX_TRACKS)
		return NULL;
	track = recorder_add_thread(recorder, UINT32_MAX - tasks->track_count, span->pid,
				    FIRST_TRACK_ID + tasks->track_count);
	tasks->track_count++;
	recorder_name_thread(track, (char[16]){"task"});
	return track;
}

static void return_track(struct recorder *recorder, struct recorded_thread *used)
{
	struct tasks *tasks = &recorder->tasks;
	size_t at = VEC_LOWER_BOUND(track, tasks->tracks,
				    is_before(*track, used->pid, used->nester.latest_ns));

	*VEC_INSERT(tasks->tracks, at) = used;
	recorder_relieve(recorder, used);
}

static int compare_starts(const void *left, const void *right)
{
	return compare_span_identities(*(struct task_span *const *)left,
				       *(struct task_span *const *)right);
}

static void write_apart(struct recorder *recorder, struct task_span *span);

/* These two release the span. With no track, it is lost, but what is inside it may not be. */
static void write_tree(struct recorder *recorder, struct nester *track, struct task_span *span)
{
	bool is_instant = span->ending == EVENT_INSTANT;
	struct call_values *arguments =
		is_instant ? TAKE(span->values)
			   : span_arguments_take(&recorder->arguments, span->id);

	if (track) {
		nester_add(track, is_instant ? EVENT_INSTANT : EVENT_ENTER, span->id.start_ns,
			   span->shown_name, 0);
		nester_add_values(track, arguments);
	} else {
		recorder_count_loss(recorder, NULL, LOSS_TO_SPEED, 2);
		free(arguments);
	}
	VEC_SORT(span->inner, compare_starts);
	VEC_FOR (child, span->inner) {
		if (track && (*child)->id.start_ns >= track->latest_ns &&
		    (*child)->end_ns <= span->end_ns)
			write_tree(recorder, track, *child);
		else
			write_apart(recorder, *child);
	}
	if (track && !is_instant) {
		nester_add(track, span->ending, span->end_ns, 0, 0);
		nester_add_values(track, TAKE(span->values));
	}
	release(span);
}

static void write_apart(struct recorder *recorder, struct task_span *span)
{
	struct recorded_thread *track = take_track(recorder, span);
	VEC(uint32_t) ancestors CLEANUP_VEC = {0};
	uint64_t end_ns = span->end_ns;

	for (struct task_span *outer = true_parent(span);
	     track && outer && ancestors.count < MAX_TASK_DEPTH; outer = true_parent(outer))
		*VEC_PUSH(ancestors) = outer->shown_name;
	for (size_t i = ancestors.count; i-- > 0;)
		nester_add(&track->nester, EVENT_ENTER, span->id.start_ns, ancestors.items[i], 0);
	write_tree(recorder, track ? &track->nester : NULL, span);
	for (size_t i = ancestors.count; i-- > 0;)
		nester_add(&track->nester, EVENT_WITHDRAWN, end_ns, 0, 0);
	if (track)
		return_track(recorder, track);
}

static void pop_scope(task_scopes *scopes)
{
	release(scopes->items[--scopes->count].span);
}

void task_scopes_free(task_scopes *scopes)
{
	while (scopes->count > 0)
		pop_scope(scopes);
	VEC_FREE(*scopes);
}

static void adopt(struct task_span *span, task_scopes *scopes)
{
	/* Its last poll was left on another thread. */
	while (scopes->count > 0 && VEC_LAST(*scopes)->span->is_settled)
		pop_scope(scopes);

	struct task_span *parent = scopes->count > 0 ? VEC_LAST(*scopes)->span : NULL;

	for (const struct task_span *outer = parent; span->holders > 1 && outer;
	     outer = outer->parent)
		if (outer == span)
			return;
	if (span->parent || !parent || parent->depth == MAX_TASK_DEPTH)
		return;
	span->parent = hold(parent);
	span->depth = parent->depth + 1;
}

void tasks_start(struct recorder *recorder, struct recorded_thread *thread, struct span_identity id,
		 bool is_scope)
{
	struct task_span *span = span_of(&recorder->tasks, thread, id);

	span->open_count++;
	adopt(span, &thread->scopes);
	if (is_scope && thread->scopes.count < MAX_OPEN_SPANS)
		*VEC_PUSH(thread->scopes) = (struct task_scope){hold(span), false};
}

static void close_span(struct tasks *tasks, struct task_span *span, enum event_kind ending,
		       uint64_t time_ns)
{
	span->ending = ending;
	span->end_ns = MAX(time_ns, span->id.start_ns);
	*VEC_PUSH(tasks->ended[0]) = span;
}

void tasks_end(struct recorder *recorder, struct recorded_thread *thread, struct span_identity id,
	       uint64_t time_ns)
{
	struct task_span *span = span_of(&recorder->tasks, thread, id);
	task_scopes *scopes = &thread->scopes;

	for (size_t i = scopes->count; i-- > 0 && !scopes->items[i].is_poll;) {
		if (scopes->items[i].span != span)
			continue;
		span->holders--;
		VEC_REMOVE(*scopes, i);
		break;
	}
	if (--span->open_count > 0 || span->ending != EVENT_ENTER) {
		struct task_span *twin = span_new(id, span->pid);

		twin->sibling = hold(span);
		span = twin;
	}
	span->values = TAKE(thread->values);
	close_span(&recorder->tasks, span, EVENT_EXIT, time_ns);
}

bool tasks_withdraw(struct tasks *tasks, struct span_identity id)
{
	struct task_span **indexed = tfind(&id, &tasks->index, compare_span_identities);
	struct task_span *span = indexed ? *indexed : NULL;

	if (!span || span->ending != EVENT_ENTER)
		return false;
	close_span(tasks, span, EVENT_WITHDRAWN, id.start_ns);
	return true;
}

void tasks_add_instant(struct recorder *recorder, struct recorded_thread *thread, uint32_t name,
		       uint64_t time_ns)
{
	struct task_span *span =
		span_new((struct span_identity){thread->key, name, time_ns}, thread->pid);

	adopt(span, &thread->scopes);
	span->values = TAKE(thread->values);
	close_span(&recorder->tasks, span, EVENT_INSTANT, time_ns);
}

void tasks_begin_poll(struct recorder *recorder, struct recorded_thread *thread,
		      struct span_identity id)
{
	/* The ends of some were lost. */
	if (thread->scopes.count > MAX_OPEN_SPANS)
		task_scopes_free(&thread->scopes);
	*VEC_PUSH(thread->scopes) =
		(struct task_scope){hold(span_of(&recorder->tasks, thread, id)), true};
}

void tasks_rename(struct recorder *recorder, struct recorded_thread *thread,
		  struct span_identity id, uint32_t name)
{
	span_of(&recorder->tasks, thread, id)->shown_name = name;
}

/* False unless it is left while a poll inside it goes on. */
static bool end_poll_out_of_turn(task_scopes *scopes, struct span_identity id)
{
	bool has_inner_poll = false;

	for (size_t i = scopes->count; i-- > 0;) {
		const struct task_scope *scope = &scopes->items[i];

		if (scope->is_poll && compare_span_identities(scope->span, &id) == 0) {
			if (!has_inner_poll)
				return false;
			release(scope->span);
			VEC_REMOVE(*scopes, i);
			return true;
		}
		has_inner_poll |= scope->is_poll;
	}
	return false;
}

void tasks_end_poll(struct recorder *recorder, struct recorded_thread *thread,
		    struct span_identity id)
{
	task_scopes *scopes = &thread->scopes;

	if (end_poll_out_of_turn(scopes, id))
		return;
	for (; scopes->count > 0 && !VEC_LAST(*scopes)->is_poll; pop_scope(scopes)) {
		struct task_span *guard = VEC_LAST(*scopes)->span;

		guard->claims_nothing = true;
		while (!guard->is_settled && guard->inner.count > 0)
			write_apart(recorder, guard->inner.items[--guard->inner.count]);
	}
	if (scopes->count > 0)
		pop_scope(scopes);
}

static void settle(struct recorder *recorder, struct task_span *span)
{
	void **indexed = tfind(span, &recorder->tasks.index, compare_span_identities);

	if (span->sibling) {
		span->parent = hold(span->sibling->parent);
		release(TAKE(span->sibling));
	}

	struct task_span *parent = true_parent(span);

	/* The end was read before the starts of two that share its identity. */
	if (indexed && *indexed == span && span->ending == EVENT_EXIT && span->open_count > 0)
		*indexed = successor_of(span);
	else if (indexed && *indexed == span)
		tdelete(span, &recorder->tasks.index, compare_span_identities);
	span->is_settled = true;
	if (!parent || parent->is_settled || span->height == MAX_TASK_DEPTH ||
	    (parent->open_count <= 0 && parent->ending == EVENT_ENTER) ||
	    span->end_ns > parent->id.start_ns + HOLD_NS) {
		write_apart(recorder, span);
		return;
	}
	parent->height = MAX(parent->height, span->height + 1);
	*VEC_PUSH(parent->inner) = span;
}

/* A child comes before its parent. */
static int compare_ends(const void *left, const void *right)
{
	const struct task_span *a = *(struct task_span *const *)left;
	const struct task_span *b = *(struct task_span *const *)right;

	return COMPARE(a->end_ns, b->end_ns) ?: COMPARE(b->depth, a->depth) ?: compare_span_identities(b, a);
}

void tasks_end_round(struct recorder *recorder)
{
	struct tasks *tasks = &recorder->tasks;

	VEC_SORT(tasks->ended[1], compare_ends);
	VEC_FOR (span, tasks->ended[1])
		settle(recorder, *span);
	tasks->ended[1].count = 0;
	tasks->ended[0] = TAKE_LEAVING(tasks->ended[1], tasks->ended[0]);
}

void tasks_finish(struct recorder *recorder, uint64_t time_ns)
{
	struct tasks *tasks = &recorder->tasks;

	tasks_end_round(recorder);
	tasks_end_round(recorder);
	while (tasks->index) {
		struct task_span *span = *(struct task_span **)tasks->index;

		tdelete(span, &tasks->index, compare_span_identities);
		/* Else it is known only from its polls. */
		if (span->open_count > 0) {
			recorder->spans_shown++;
			close_span(tasks, span, EVENT_UNFINISHED, time_ns);
		} else {
			release(span);
		}
	}
	tasks_end_round(recorder);
	tasks_end_round(recorder);
	VEC_FREE(tasks->ended[0]);
	VEC_FREE(tasks->ended[1]);
	VEC_FREE(tasks->tracks);
}
