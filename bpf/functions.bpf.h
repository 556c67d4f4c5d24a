/* The hooks of core/function_rules.h, and of scoped probes, shaped so that the verifier checks each
 * of them once. */
#pragma once

#include "bpf/hooks.bpf.h"
#include "core/function_rules.h"

VERIFIED_ONCE int park_on_thread(uint32_t span, const struct frame *frame, bool is_handed_over)
{
	struct hit hit = current_hit(NULL);

	return config.has_functions && frame && park_frame(&hit, span, frame, is_handed_over);
}

VERIFIED_ONCE int unpark_on_thread(uint32_t span, uint32_t position, struct frame *frame)
{
	struct hit hit = current_hit(NULL);

	return config.has_functions && frame && unpark_frame(&hit, span, position, frame);
}

VERIFIED_ONCE uint32_t span_of_tail_caller(uint32_t position, uint64_t way)
{
	struct hit hit = current_hit(NULL);
	const struct key_bucket *bucket =
		hit_key_bucket(&hit, key_hashed_bucket(tag_of_tail_callers(&hit, position)));

	OPAQUE(way);
	return bucket ? bucket->ways[way % KEY_WAYS].key.span : 0;
}

/* A function can take five arguments, so the news comes as a multiple of KEY_WAYS. */
VERIFIED_ONCE int tell_on_thread(uint32_t site_index, uint32_t position, uint32_t way_and_news,
				 uint32_t series, uint64_t now)
{
	const struct site_spec *site = bpf_map_lookup_elem(&site_specs, &site_index);
	struct hit hit = current_hit(NULL);

	hit.site = site_index;
	hit.knows_series = true;
	hit.series = series;
	return config.has_functions && site &&
	       tell_tail_caller(&hit, site, position, way_and_news % KEY_WAYS,
				way_and_news / KEY_WAYS, now);
}

SHARED bool hit_park(struct hit *hit, uint32_t span, const struct frame *frame, bool is_handed_over)
{
	return park_on_thread(span, frame, is_handed_over);
}

SHARED bool hit_unpark(struct hit *hit, uint32_t span, uint32_t position, struct frame *frame)
{
	return unpark_on_thread(span, position, frame);
}

SHARED bool hit_tell_tail_caller(struct hit *hit, const struct site_spec *site, uint32_t position,
				 uint32_t way, enum callee_news news, uint64_t now)
{
	/* Linux 6.1 has no room on the stack to read a label from further down. */
	uint32_t series = news >= CALLEE_RETURNS && site_gives_label(hit, site)
				  ? find_series(hit->site, span_of_tail_caller(position, way))
				  : 0;

	return tell_on_thread(hit->site, position, way + KEY_WAYS * news, series, now);
}

VERIFIED_ONCE int unwind_on_thread(uint32_t tid, uint32_t span, uint32_t position)
{
	struct hit hit = {.tid = tid};

	return unwind_one(&hit, span, position);
}

struct unwinding {
	uint32_t tid;
	uint32_t span;
	uint32_t position;
};

static long unwind_next(uint32_t round, const struct unwinding *unwinding)
{
	long is_done = unwind_on_thread(unwinding->tid, unwinding->span, unwinding->position);

	/* The verifier must see a result of 0 or 1, which clang 18 and later take as known. */
	OPAQUE(is_done);
	return is_done & 1;
}

SHARED void hit_unwind(struct hit *hit, uint32_t span, uint32_t position, uint32_t most)
{
	if (most == 1)
		unwind_on_thread(hit->tid, span, position);
	else
		bpf_loop(most, unwind_next, &(struct unwinding){hit->tid, span, position}, 0);
}

struct thread_unwinding {
	uint32_t tid;
	struct scope_unwinding search;
};

VERIFIED_ONCE int unwind_scope_on_thread(struct thread_unwinding *unwinding)
{
	if (!config.has_probes || !unwinding)
		return true;

	struct hit hit = {.tid = unwinding->tid};

	return unwind_scope(&hit, &unwinding->search);
}

static long unwind_next_scope(uint32_t round, struct thread_unwinding *unwinding)
{
	long is_done = unwind_scope_on_thread(unwinding);

	OPAQUE(is_done);
	return is_done & 1;
}

SHARED bool hit_may_be_nested(struct hit *hit)
{
	return true;
}

SHARED void hit_unwind_scopes(struct hit *hit, uint32_t span, uint32_t position, bool is_end)
{
	bpf_loop(MOST_UNWINDING_STEPS, unwind_next_scope,
		 &(struct thread_unwinding){hit->tid, {span, position, .is_end = is_end}}, 0);
}
