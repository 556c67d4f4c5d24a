/*
 * The rules for futures. A future is a guard, and is counted as one. Its polls wait on their
 * thread, since a `tracing` span may be entered on several at once.
 */
#pragma once

#include "core/rules.h"

/* The includer defines it, to call end_latest_poll that many times. */
SHARED void hit_end_polls(struct hit *hit, struct poll_stack *polls, uint64_t count, uint64_t now);

/* The way that has the guard, which stays there, or KEY_WAYS. */
SHARED uint64_t guard_find(struct hit *hit, const struct span_key *key, struct key_bucket **bucket)
{
	uint64_t way = KEY_WAYS;

	if ((*bucket = hit_key_bucket(hit, key_home_bucket(key))))
		way = key_find(*bucket, key, key_home_tag(key), true);
	if (!LIKELY(way != KEY_WAYS) &&
	    (*bucket = hit_key_bucket(hit, key_hashed_bucket(key_tag(key)))))
		way = key_find(*bucket, key, key_tag(key), true);
	OPAQUE(way);
	return way;
}

SHARED uint64_t *busy_time_of(struct hit *hit, const struct span_key *key)
{
	struct key_bucket *bucket = NULL;
	uint64_t way =
		hit_settings(hit)->timed == TIMED_BUSY ? guard_find(hit, key, &bucket) : KEY_WAYS;

	return bucket && way < KEY_WAYS ? &bucket->busy[way] : NULL;
}

/* The crate passes keys and details in registers. */
SHARED struct span_key future_key(struct hit *hit, const struct site_spec *site)
{
	return (struct span_key){hit_register(hit, site->key.base), hit_process(hit), site->span};
}

/* NO_SPAN or more if it is not timed. */
SHARED uint32_t span_of_future(struct hit *hit, const struct site_spec *site)
{
	return site->sort == SORT_NAMED
		       ? span_of_name(hit_names(hit), hit_register(hit, site->detail.base))
		       : site->span;
}

/* `frame` is as classify has left it. */
SHARED void start_future(struct hit *hit, const struct site_spec *site, const struct frame *frame)
{
	const struct hit_settings *settings = hit_settings(hit);
	struct keyed_frame keyed = {future_key(hit, site), *frame};

	count_in_flight(hit, &keyed.frame);
	if (!keyed_push(hit, true, &keyed)) {
		frame_discard(hit, &keyed.frame, COUNT_DROPPED);
		return;
	}

	uint64_t *busy = busy_time_of(hit, &keyed.key);

	if (busy)
		*busy = 0;
	if (keyed.frame.state != FRAME_TIMED)
		return;
	if (settings->is_recording)
		hit_record(hit, ROLE_FUTURE_START, &keyed.frame, keyed.frame.start_time);
	if (settings->tracks_calls && settings->timed != TIMED_POLLS)
		hit_track_start(hit, site, &keyed.frame);
}

SHARED void on_future_start(struct hit *hit, const struct site_spec *site)
{
	uint32_t span = span_of_future(hit, site);
	struct frame frame = {0};

	if (span >= NO_SPAN)
		return;
	classify(hit, site, span, &frame);
	start_future(hit, site, &frame);
}

SHARED void on_future_end(struct hit *hit, const struct site_spec *site, uint64_t now)
{
	const struct hit_settings *settings = hit_settings(hit);
	struct keyed_frame keyed = {.key = future_key(hit, site)};
	const struct frame *frame = &keyed.frame;
	const uint64_t *busy = busy_time_of(hit, &keyed.key);
	uint64_t elapsed = busy ? LOAD_ONCE(*busy) : 0;

	/* The layer also tells of the spans that other layers have enabled. */
	if (!keyed_pop(hit, true, &keyed) && site->sort != SORT_NAMED)
		hit_count(hit, site->span, COUNT_UNMATCHED, 1);
	if (frame->state != FRAME_TIMED)
		return;
	hit_count(hit, frame->series, COUNT_IN_FLIGHT, -1);
	if (site->sort == SORT_FUTURE && hit_register(hit, site->detail.base))
		hit_count(hit, frame->series, COUNT_CUT_SHORT, 1);
	if (settings->timed == TIMED_POLLS)
		return;
	if (settings->timed == TIMED_WALL)
		elapsed = time_between(frame->start_time, now);
	add_duration(hit, frame->series, false, hit_to_ns(hit, elapsed));
	if (settings->is_recording)
		hit_record(hit, ROLE_FUTURE_END, frame, now);
	if (settings->tracks_calls)
		hit_track_end(hit, span_of_series(hit, frame->series), frame, frame->series,
			      elapsed, ENDS_FUTURE);
}

/* One that began before the tracer came has its polls counted too, if its span is known. */
SHARED void find_future(struct hit *hit, const struct site_spec *site, const struct span_key *key,
			struct frame *future)
{
	struct key_bucket *bucket = NULL;
	uint64_t way = guard_find(hit, key, &bucket);

	if (LIKELY(bucket && way < KEY_WAYS))
		frame_copy(future, &bucket->ways[way].frame);
	else if (site->sort != SORT_NAMED && hit_settings(hit)->condition_count == 0)
		*future = (struct frame){.series = site->span, .state = FRAME_TIMED};
}

/* A `tracing` span that was entered across `.await` may have been left on another thread. */
SHARED void drop_stale_polls(struct hit *hit, struct poll_stack *polls)
{
	struct span_key key = {polls->at->key, hit_process(hit), (uint32_t)polls->at->site_span};
	struct key_bucket *bucket;

	if (polls->at->future.start_time && guard_find(hit, &key, &bucket) >= KEY_WAYS)
		polls->depth = 0;
}

SHARED void push_poll(struct hit *hit, struct poll_stack *polls, const struct span_key *key,
		      const struct frame *future)
{
	struct open_poll *poll = open_poll_at(polls, polls->depth++);

	poll->key = key->value;
	poll->site_span = key->span;
	frame_copy(&poll->future, future);
	poll->start_time = hit_now(hit);
	if (hit_settings(hit)->is_recording)
		hit_record(hit, ROLE_POLL, &poll->future, poll->start_time);
	if (hit_settings(hit)->tracks_calls)
		hit_track_poll(hit, poll);
}

SHARED void on_poll(struct hit *hit, const struct site_spec *site)
{
	struct span_key key = future_key(hit, site);
	struct frame future = {0};

	find_future(hit, site, &key, &future);
	if (future.state != FRAME_TIMED)
		return;

	struct poll_stack *polls = hit_polls(hit, true);

	if (polls && polls->depth >= MAX_OPEN_POLLS)
		drop_stale_polls(hit, polls);
	if (!polls || polls->depth >= MAX_OPEN_POLLS) {
		hit_count(hit, future.series, COUNT_DROPPED, 1);
		return;
	}
	push_poll(hit, polls, &key, &future);
}

SHARED void end_latest_poll(struct hit *hit, struct poll_stack *polls, uint64_t now)
{
	const struct hit_settings *settings = hit_settings(hit);
	const struct open_poll *poll = open_poll_at(polls, --polls->depth);
	struct span_key key = {poll->key, hit_process(hit), (uint32_t)poll->site_span};
	uint64_t elapsed = time_between(poll->start_time, now);
	uint64_t *busy = busy_time_of(hit, &key);

	if (busy)
		__sync_fetch_and_add(busy, elapsed);
	add_duration(hit, poll->future.series, true, hit_to_ns(hit, elapsed));
	if (settings->timed == TIMED_POLLS)
		add_duration(hit, poll->future.series, false, hit_to_ns(hit, elapsed));
	if (settings->is_recording)
		hit_record(hit, ROLE_POLLED, &poll->future, now);
	if (settings->tracks_calls)
		hit_track_polled(hit, poll, elapsed);
}

/* The polls inside it that were not left in turn end with it. */
SHARED void on_polled(struct hit *hit, const struct site_spec *site, uint64_t now)
{
	uint64_t key = hit_register(hit, site->key.base);
	struct poll_stack *polls = hit_polls(hit, false);

	for (uint64_t i = 1; polls && i <= MAX_OPEN_POLLS && i <= polls->depth; i++) {
		const struct open_poll *poll = open_poll_at(polls, polls->depth - i);

		if (LIKELY(((poll->key ^ key) | (poll->site_span ^ site->span)) == 0)) {
			hit_end_polls(hit, polls, i, now);
			return;
		}
	}
}
