/* Adds up where some calls' time went, by the line of the program's own code. */
#pragma once

#include "engine/sampler/frame_names.h"
#include "engine/sampler/thread_history.h"
#include "stats/call_report.h"
#include "trace/call_tree.h"

/* All zeros is an empty one. Each pair is of the usual calls, and of the slow ones. */
struct call_profile {
	double calls[2];
	double largest_weight;
	double duration_ns[2];
	/* That of the running state is what the samples stand for. */
	double state_ns[2][STATE_GONE];
	VEC(struct profile_place) places;
	struct int_map indexes;
	/* Under its root, a node for each place, and under that the stacks that were seen there. */
	struct call_tree stacks;
};

/* The call stands for `weight` others. */
void call_profile_add(struct call_profile *profile, struct frame_names *naming,
		      const struct thread_history *history, struct thread_period call, bool is_slow,
		      double weight);
/*
 * Fills an empty list for a mean call, the largest rise first. It takes the lines of at most
 * `group_limit` groups. Nothing can be added after.
 */
void call_profile_shares(struct call_profile *profile, struct frame_names *naming, bool sees_kernel,
			 size_t group_limit, stack_shares *shares);
void call_profile_free(struct call_profile *profile);
