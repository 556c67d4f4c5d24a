/*
 * Where a start waits for an end with the same key, on any thread.
 *
 * The table is set-associative and takes no lock. A way's tag is free, busy, or the hash of its
 * key; whoever swaps it to busy owns the way. A full bucket evicts its oldest start, so starts that
 * never end cannot keep new ones out.
 *
 * Guards try a home bucket first, which the low byte of their key picks. That byte is the same for
 * all the guards that one thread makes, so short spans stay in that thread's cache. Nothing is
 * evicted from there, and a guard has one end, which so needs no swap.
 */
#pragma once

#include "core/frames.h"

enum {
	KEY_WAYS = 16,
	KEY_HASHED_BUCKETS = 8192,
	KEY_HOME_BUCKETS = 1024,
	KEY_BUCKETS = KEY_HASHED_BUCKETS + KEY_HOME_BUCKETS,
	KEY_FREE = 0,
	KEY_BUSY = 1,
};

/* Added to the span of a call that waits for a hook in its caller. */
#define HAS_LEFT_UNSEEN (1U << 31)

struct span_key {
	uint64_t value;
	uint32_t process;
	uint32_t span;
};

struct key_bucket {
	uint64_t tags[KEY_WAYS];
	struct keyed_frame {
		struct span_key key;
		struct frame frame;
	} ways[KEY_WAYS];
	union {
		/* With TIMED_BUSY: the time in the polls of each way's future. */
		uint64_t busy[KEY_WAYS];
		/* Of a function that has made a tail call: where, as hit_number_site gives it. */
		uint64_t jump_sites[KEY_WAYS];
	};
	/* Of a future that `has_jumped`. Its frame keeps the first series, by which it is known. */
	uint32_t late_series[KEY_WAYS];
};

SHARED uint64_t key_tag(const struct span_key *key)
{
	uint64_t owner = (uint64_t)key->process << 32 | key->span;

	return hash_mix(hash_mix(hash_mix(0, owner), key->value), 0) | 2;
}

SHARED uint64_t key_home_tag(const struct span_key *key)
{
	return key->value << 2 | 2;
}

SHARED uint32_t key_hashed_bucket(uint64_t tag)
{
	return (tag >> 32) % KEY_HASHED_BUCKETS;
}

SHARED uint32_t key_home_bucket(const struct span_key *key)
{
	return KEY_HASHED_BUCKETS + (key->process * 251 + (uint8_t)key->value) % KEY_HOME_BUCKETS;
}

/*
 * The functions that pick a way return KEY_WAYS for none. Were they inlined, the verifier would
 * follow the rest of their caller once for each way.
 */
VERIFIED_ONCE uint32_t key_claim_free(struct key_bucket *bucket, uint32_t first_way)
{
	for (uint32_t way = first_way; bucket && way < KEY_WAYS; way++)
		if (LIKELY(LOAD_ONCE(bucket->tags[way]) == KEY_FREE &&
			   compare_and_swap(&bucket->tags[way], KEY_FREE, KEY_BUSY)))
			return way;
	return KEY_WAYS;
}

/* A key that leaks over and over evicts its own starts before it evicts those of other keys. */
VERIFIED_ONCE uint64_t key_lowest_rank(const struct key_bucket *bucket, uint64_t own_tag)
{
	uint64_t lowest_rank = UINT64_MAX;

	for (uint32_t way = 0; bucket && way < KEY_WAYS; way++) {
		uint64_t is_foreign = LOAD_ONCE(bucket->tags[way]) != own_tag;
		uint64_t age_rank = (bucket->ways[way].frame.start_time >> 5) * KEY_WAYS;
		uint64_t rank = is_foreign << 63 | age_rank | way;

		if (rank < lowest_rank)
			lowest_rank = rank;
	}
	return lowest_rank;
}

SHARED uint32_t key_claim_oldest(struct key_bucket *bucket, uint64_t own_tag)
{
	uint32_t way = key_lowest_rank(bucket, own_tag) % KEY_WAYS;
	uint64_t tag = LOAD_ONCE(bucket->tags[way]);

	if (tag == KEY_FREE || tag == KEY_BUSY)
		return KEY_WAYS;
	return compare_and_swap(&bucket->tags[way], tag, KEY_BUSY) ? way : KEY_WAYS;
}

SHARED bool key_is_at(const struct key_bucket *bucket, uint32_t way, const struct span_key *key,
		      uint64_t tag)
{
	const struct span_key *held = &bucket->ways[way].key;

	return LOAD_ONCE(bucket->tags[way]) == tag &&
	       ((held->value ^ key->value) | (held->process ^ key->process) |
		(held->span ^ key->span)) == 0;
}

/* Starts that share a key nest, so an end belongs to the latest. */
VERIFIED_ONCE uint32_t key_find_latest(const struct key_bucket *bucket, const struct span_key *key,
				       uint64_t tag)
{
	uint32_t found = KEY_WAYS;
	uint64_t latest = 0;

	for (uint32_t way = 0; bucket && key && way < KEY_WAYS; way++) {
		if (key_is_at(bucket, way, key, tag) &&
		    bucket->ways[way].frame.start_time >= latest) {
			latest = bucket->ways[way].frame.start_time;
			found = way;
		}
	}
	return found;
}

/* A guard is sought inline: Linux 6.1 has no room on the stack for its key at the end of a poll. */
SHARED uint32_t key_find(const struct key_bucket *bucket, const struct span_key *key, uint64_t tag,
			 bool is_unique)
{
	if (!is_unique)
		return key_find_latest(bucket, key, tag);
	for (uint32_t way = 0; way < KEY_WAYS; way++)
		if (LIKELY(key_is_at(bucket, way, key, tag)))
			return way;
	return KEY_WAYS;
}

/* Fills a claimed way and releases it. */
SHARED void key_store(struct key_bucket *bucket, uint64_t way, const struct keyed_frame *keyed,
		      uint64_t tag)
{
	OPAQUE(way);
	bucket->ways[way % KEY_WAYS].key = keyed->key;
	frame_copy(&bucket->ways[way % KEY_WAYS].frame, &keyed->frame);
	publish(&bucket->tags[way % KEY_WAYS], tag);
}

/* Moves the frame of a way that nobody else can take to `frame`. */
SHARED void key_release(struct key_bucket *bucket, uint64_t way, struct frame *frame)
{
	OPAQUE(way);
	frame_copy(frame, &bucket->ways[way % KEY_WAYS].frame);
	publish(&bucket->tags[way % KEY_WAYS], KEY_FREE);
}

/* The same for any way. False if another thread took it first. */
SHARED bool key_take(struct key_bucket *bucket, uint64_t way, uint64_t tag, struct frame *frame)
{
	OPAQUE(way);
	if (!compare_and_swap(&bucket->tags[way % KEY_WAYS], tag, KEY_BUSY))
		return false;
	key_release(bucket, way, frame);
	return true;
}
