/*
 * The rules for futures. A future is a guard, and is counted as one. Its polls wait on their
 * thread, since a `tracing` span may be entered on several at once.
 */
#pragma once

#include "core/rules.h"

/* BPF has its own of these three, shaped for its verifier. This one is find_poll. */
SHARED uint64_t hit_find_poll(struct hit *hit, struct poll_stack *polls, uint64_t key,
			      uint32_t span);
/* Brings the poll that has `count` above it to the top, by raise_poll. */
SHARED void hit_raise_poll(struct hit *hit, struct poll_stack *polls, uint64_t count);
/* Calls end_latest_poll that many times. */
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

SHARED uint32_t series_of_way(const struct key_bucket *bucket, uint64_t way)
{
	const struct frame *frame = &bucket->ways[way].frame;

	return LIKELY(!frame->has_jumped) ? frame->series : bucket->late_series[way] % MAX_SERIES;
}

/* MAX_SERIES if it is not open. */
SHARED uint32_t series_of_future(struct hit *hit, const struct site_spec *site)
{
	struct span_key key = future_key(hit, site);
	struct key_bucket *bucket = NULL;
	uint64_t way = guard_find(hit, &key, &bucket);

	return bucket && way < KEY_WAYS ? series_of_way(bucket, way) : MAX_SERIES;
}

/* For a start or a label. NO_SPAN or more if it is not timed. */
SHARED uint32_t span_of_future(struct hit *hit, const struct site_spec *site, enum site_role role)
{
	if (role == ROLE_LABEL) {
		uint32_t series = series_of_future(hit, site);

		return series < MAX_SERIES ? span_of_series(hit, series) : NO_SPAN;
	}
	return site->sort == SORT_NAMED
		       ? span_of_name(hit_names(hit), hit_register(hit, site->detail.base))
		       : site->span;
}

SHARED void announce_future(struct hit *hit, const struct site_spec *site,
			    const struct frame *frame)
{
	const struct hit_settings *settings = hit_settings(hit);

	if (settings->is_recording)
		hit_record(hit, ROLE_FUTURE_START, frame, frame->start_time);
	if (settings->tracks_calls && settings->timed != TIMED_POLLS)
		hit_track_start(hit, site, frame);
}

/* `frame` is as classify has left it. */
SHARED void start_future(struct hit *hit, const struct site_spec *site, const struct frame *frame)
{
	struct keyed_frame keyed = {future_key(hit, site), *frame};

	count_in_flight(hit, &keyed.frame);
	if (!keyed_push(hit, true, &keyed)) {
		frame_discard(hit, &keyed.frame, COUNT_DROPPED);
		return;
	}

	uint64_t *busy = busy_time_of(hit, &keyed.key);

	if (busy)
		*busy = 0;
	if (keyed.frame.state == FRAME_TIMED)
		announce_future(hit, site, &keyed.frame);
}

SHARED void on_future_start(struct hit *hit, const struct site_spec *site)
{
	uint32_t span = span_of_future(hit, site, ROLE_START);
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
	uint32_t series = site->may_be_relabelled ? series_of_future(hit, site) : MAX_SERIES;

	/* The layer also tells of the spans that other layers have enabled. */
	if (!keyed_pop(hit, true, &keyed) && site->sort != SORT_NAMED)
		hit_count(hit, site->span, COUNT_UNMATCHED, 1);
	if (frame->state != FRAME_TIMED) {
		if (frame->state == FRAME_FILTERED && site->awaits_label)
			hit_count(hit, span_of_series(hit, frame->series), COUNT_FILTERED, 1);
		return;
	}
	if (series >= MAX_SERIES)
		series = frame->series;
	hit_count(hit, frame->series, COUNT_IN_FLIGHT, -1);
	if (site->sort == SORT_FUTURE && hit_register(hit, site->detail.base))
		hit_count(hit, frame->series, COUNT_CUT_SHORT, 1);
	if (settings->timed == TIMED_POLLS)
		return;
	if (settings->timed == TIMED_WALL)
		elapsed = time_between(frame->start_time, now);
	add_duration(hit, series, false, hit_to_ns(hit, elapsed));
	if (settings->is_recording)
		hit_record(hit, ROLE_FUTURE_END, frame, now);
	if (settings->tracks_calls)
		hit_track_end(hit, span_of_series(hit, series), frame, series, elapsed,
			      ENDS_FUTURE);
}

/*
 * Gives the series in which its polls count. One that began before the tracer came has them counted
 * too, if its span is known.
 */
SHARED uint32_t find_future(struct hit *hit, const struct site_spec *site,
			    const struct span_key *key, struct frame *future)
{
	struct key_bucket *bucket = NULL;
	uint64_t way = guard_find(hit, key, &bucket);

	if (LIKELY(bucket && way < KEY_WAYS)) {
		frame_copy(future, &bucket->ways[way].frame);
		return series_of_way(bucket, way);
	}
	if (site->sort != SORT_NAMED && hit_settings(hit)->condition_count == 0)
		*future = (struct frame){.series = site->span, .state = FRAME_TIMED};
	return site->span;
}

/* A `tracing` span that was entered across `.await` may have been left on another thread. */
SHARED void drop_stale_polls(struct hit *hit, struct poll_stack *polls)
{
	struct span_key key = {polls->at->key, hit_process(hit), polls->at->site_span};
	struct key_bucket *bucket;

	if (polls->at->future.start_time && guard_find(hit, &key, &bucket) >= KEY_WAYS)
		polls->depth = 0;
}

SHARED void announce_poll(struct hit *hit, struct open_poll *poll)
{
	if (hit_settings(hit)->is_recording)
		hit_record(hit, ROLE_POLL, &poll->future, poll->start_time);
	if (hit_settings(hit)->tracks_calls)
		hit_track_poll(hit, poll);
}

/* A poll is open but not timed only while its future awaits the label that --where wants. */
SHARED bool is_poll_timed(struct hit *hit, const struct open_poll *poll)
{
	return hit_settings(hit)->condition_count == 0 || poll->future.state == FRAME_TIMED;
}

SHARED void push_poll(struct hit *hit, struct poll_stack *polls, const struct span_key *key,
		      const struct frame *future, uint32_t series)
{
	struct open_poll *poll = open_poll_at(polls, polls->depth++);

	poll->key = key->value;
	poll->site_span = key->span;
	poll->series = series;
	frame_copy(&poll->future, future);
	poll->start_time = hit_now(hit);
	if (is_poll_timed(hit, poll))
		announce_poll(hit, poll);
}

SHARED void on_poll(struct hit *hit, const struct site_spec *site)
{
	struct span_key key = future_key(hit, site);
	struct frame future = {0};
	uint32_t series = find_future(hit, site, &key, &future);

	if (future.state != FRAME_TIMED && (future.state == FRAME_EMPTY || !site->awaits_label))
		return;

	struct poll_stack *polls = hit_polls(hit, true);

	if (polls && polls->depth >= MAX_OPEN_POLLS)
		drop_stale_polls(hit, polls);
	if (!polls || polls->depth >= MAX_OPEN_POLLS) {
		hit_count(hit, series, COUNT_DROPPED, 1);
		return;
	}
	push_poll(hit, polls, &key, &future, series);
}

SHARED void end_latest_poll(struct hit *hit, struct poll_stack *polls, uint64_t now)
{
	const struct hit_settings *settings = hit_settings(hit);
	const struct open_poll *poll = open_poll_at(polls, --polls->depth);
	struct span_key key = {poll->key, hit_process(hit), poll->site_span};
	uint64_t elapsed = time_between(poll->start_time, now);
	uint64_t *busy = busy_time_of(hit, &key);

	if (busy)
		__sync_fetch_and_add(busy, elapsed);
	if (!is_poll_timed(hit, poll))
		return;
	add_duration(hit, poll->series, true, hit_to_ns(hit, elapsed));
	if (settings->timed == TIMED_POLLS)
		add_duration(hit, poll->series, false, hit_to_ns(hit, elapsed));
	if (settings->is_recording)
		hit_record(hit, ROLE_POLLED, &poll->future, now);
	if (settings->tracks_calls)
		hit_track_polled(hit, poll, elapsed);
}

/* How far from the top the future's latest poll lies, from 1 up. 0 if it has none. */
SHARED uint64_t find_poll(struct poll_stack *polls, uint64_t key, uint32_t span)
{
	for (uint64_t i = 1; i <= MAX_OPEN_POLLS && i <= polls->depth; i++) {
		const struct open_poll *poll = open_poll_at(polls, polls->depth - i);

		if (LIKELY(((poll->key ^ key) | (poll->site_span ^ span)) == 0))
			return i;
	}
	return 0;
}

/* Swaps a poll with the one above it, which it is then inside. */
SHARED void raise_poll(struct hit *hit, struct poll_stack *polls, uint64_t depth)
{
	struct open_poll *lower = open_poll_at(polls, depth);
	struct open_poll *upper = open_poll_at(polls, depth + 1);
	struct open_poll raised = *lower;

	*lower = *upper;
	*upper = raised;
	lower->outer = raised.outer;
	upper->outer = hit_settings(hit)->timed == TIMED_POLLS
			       ? (struct call_key){lower->start_time, hit_thread(hit),
						   lower->future.series}
			       : (struct call_key){lower->future.start_time, lower->future.thread,
						   lower->future.series};
}

/* A `tracing` span may be left before those inside it. With any other future, they end too. */
SHARED void on_polled(struct hit *hit, const struct site_spec *site, uint64_t now)
{
	struct poll_stack *polls = hit_polls(hit, false);
	uint64_t count =
		polls ? hit_find_poll(hit, polls, hit_register(hit, site->key.base), site->span)
		      : 0;

	if (count > 1 && site->sort == SORT_NAMED) {
		hit_raise_poll(hit, polls, count - 1);
		count = 1;
	}
	if (count > 0)
		hit_end_polls(hit, polls, count, now);
}

/* `labelled` is as classify has left it. Polls that have ended stay where they were counted. */
SHARED void label_future(struct hit *hit, const struct site_spec *site,
			 const struct frame *labelled)
{
	struct span_key key = future_key(hit, site);
	struct key_bucket *bucket = NULL;
	uint64_t way = guard_find(hit, &key, &bucket);

	if (!bucket || way >= KEY_WAYS)
		return;

	struct frame *frame = &bucket->ways[way].frame;

	if (frame->state == FRAME_FILTERED && labelled->state == FRAME_TIMED) {
		frame->state = FRAME_TIMED;
		count_in_flight(hit, frame);
		announce_future(hit, site, frame);
	}
	if (!site_gives_label(hit, site, false))
		return;
	bucket->late_series[way] = labelled->series;
	COMPILER_BARRIER();
	frame->has_jumped = true;
	if (hit_settings(hit)->is_recording && frame->state == FRAME_TIMED) {
		struct frame renamed = *frame;

		renamed.series = labelled->series;
		hit_record(hit, ROLE_BEFORE_LABEL, frame, hit_now(hit));
		hit_record(hit, ROLE_LABEL, &renamed, hit_now(hit));
	}
}

/* Comes after label_future, for the poll that is under way on this thread. */
SHARED void label_poll(struct hit *hit, const struct site_spec *site, const struct frame *labelled)
{
	struct poll_stack *polls = hit_polls(hit, false);
	uint64_t count =
		polls ? hit_find_poll(hit, polls, hit_register(hit, site->key.base), site->span)
		      : 0;

	if (count == 0)
		return;

	struct open_poll *poll = open_poll_at(polls, polls->depth - count);

	if (site_gives_label(hit, site, false))
		poll->series = labelled->series;
	if (poll->future.state == FRAME_FILTERED && labelled->state == FRAME_TIMED) {
		poll->future.state = FRAME_TIMED;
		announce_poll(hit, poll);
	}
}

SHARED void on_label(struct hit *hit, const struct site_spec *site)
{
	uint32_t span = span_of_future(hit, site, ROLE_LABEL);
	struct frame labelled = {0};

	if (span >= NO_SPAN)
		return;
	classify(hit, site, span, &labelled);
	label_future(hit, site, &labelled);
	label_poll(hit, site, &labelled);
}

#ifndef __bpf__

SHARED uint64_t hit_find_poll(struct hit *hit, struct poll_stack *polls, uint64_t key,
			      uint32_t span)
{
	return find_poll(polls, key, span);
}

SHARED void hit_raise_poll(struct hit *hit, struct poll_stack *polls, uint64_t count)
{
	for (; count > 0; count--)
		raise_poll(hit, polls, polls->depth - 1 - count);
}

SHARED void hit_end_polls(struct hit *hit, struct poll_stack *polls, uint64_t count, uint64_t now)
{
	while (count-- > 0)
		end_latest_poll(hit, polls, now);
}

#endif
