/* The rules of core/poll_rules.h, shaped so that the verifier checks each of them once. */
#pragma once

#include "bpf/tracking.bpf.h"
#include "core/poll_rules.h"

/* NULL in a run that has no use for these functions, which are then not verified further. */
SHARED const struct site_spec *future_site(struct hit *hit, uint32_t index)
{
	*hit = hit_from_task();
	hit->site = index;
	return config.has_futures ? bpf_map_lookup_elem(&site_specs, &index) : NULL;
}

VERIFIED_ONCE int end_poll_on_thread(uint64_t now)
{
	struct hit hit = current_hit(NULL);
	struct poll_stack *polls = config.has_futures ? hit_polls(&hit, false) : NULL;

	if (polls)
		end_latest_poll(&hit, polls, now);
	return 0;
}

static long end_next_poll(uint32_t round, const uint64_t *now)
{
	end_poll_on_thread(*now);
	return 0;
}

SHARED void hit_end_polls(struct hit *hit, struct poll_stack *polls, uint64_t count, uint64_t now)
{
	OPAQUE(count);
	bpf_loop((uint32_t)count, end_next_poll, &now, 0);
}

VERIFIED_ONCE uint64_t find_poll_on_thread(uint64_t key, uint32_t span)
{
	struct poll_stack *polls = config.has_futures ? hit_polls(NULL, false) : NULL;

	return polls ? find_poll(polls, key, span) : 0;
}

SHARED uint64_t hit_find_poll(struct hit *hit, struct poll_stack *polls, uint64_t key,
			      uint32_t span)
{
	return find_poll_on_thread(key, span);
}

VERIFIED_ONCE int raise_poll_on_thread(uint64_t count_above)
{
	struct hit hit = current_hit(NULL);
	struct poll_stack *polls = config.has_futures ? hit_polls(&hit, false) : NULL;

	if (polls)
		raise_poll(&hit, polls, polls->depth - 1 - count_above);
	return 0;
}

static long raise_further(uint32_t round, const uint64_t *count)
{
	raise_poll_on_thread(*count - round);
	return 0;
}

SHARED void hit_raise_poll(struct hit *hit, struct poll_stack *polls, uint64_t count)
{
	bpf_loop((uint32_t)count, raise_further, &count, 0);
}

VERIFIED_ONCE uint32_t span_at_site(uint32_t index)
{
	struct hit hit;
	const struct site_spec *site = future_site(&hit, index);

	return site ? span_of_future(&hit, site, site->role) : NO_SPAN;
}

VERIFIED_ONCE int start_future_at(uint32_t index, const struct frame *frame)
{
	struct hit hit;
	const struct site_spec *site = future_site(&hit, index);

	if (site && frame)
		start_future(&hit, site, frame);
	return 0;
}

VERIFIED_ONCE int label_future_at(uint32_t index, const struct frame *labelled)
{
	struct hit hit;
	const struct site_spec *site = future_site(&hit, index);

	if (site && labelled)
		label_future(&hit, site, labelled);
	return 0;
}

VERIFIED_ONCE int label_poll_at(uint32_t index, const struct frame *labelled)
{
	struct hit hit;
	const struct site_spec *site = future_site(&hit, index);

	if (site && labelled)
		label_poll(&hit, site, labelled);
	return 0;
}

VERIFIED_ONCE int end_future_at(uint32_t index, uint64_t now)
{
	struct hit hit;
	const struct site_spec *site = future_site(&hit, index);

	if (site)
		on_future_end(&hit, site, now);
	return 0;
}

VERIFIED_ONCE int begin_poll_at(uint32_t index)
{
	struct hit hit;
	const struct site_spec *site = future_site(&hit, index);

	if (site)
		on_poll(&hit, site);
	return 0;
}

VERIFIED_ONCE int end_poll_at(uint32_t index, uint64_t now)
{
	struct hit hit;
	const struct site_spec *site = future_site(&hit, index);

	if (site)
		on_polled(&hit, site, now);
	return 0;
}

SHARED void on_future_site(struct hit *hit, const struct site_spec *site)
{
	struct frame frame = {0};
	uint32_t span;

	if (site->role == ROLE_POLL) {
		begin_poll_at(hit->site);
	} else if (site->role == ROLE_POLLED) {
		end_poll_at(hit->site, hit_now(hit));
	} else if (site->role == ROLE_END) {
		end_future_at(hit->site, hit_now(hit));
	} else if ((span = span_at_site(hit->site)) < NO_SPAN) {
		/* Linux 6.1 has no room on the stack to read a label from further down. */
		classify(hit, site, span, &frame);
		if (site->role == ROLE_START) {
			start_future_at(hit->site, &frame);
		} else {
			label_future_at(hit->site, &frame);
			label_poll_at(hit->site, &frame);
		}
	}
}
