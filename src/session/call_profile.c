#include "session/call_profile.h"

#include <math.h>
#include <string.h>
#include <sys/param.h>

#include "core/portable.h"
#include "elf/demangle.h"
#include "elf/frame_text.h"

#define SAMPLING_SLACK_NS 3e6

/* Past these, new places and stacks are left out. */
enum { MOST_PLACES = 50000, MOST_NODES = 1 << 20 };
enum { OWN_FRAMES_TO_SHOW = 3, MOST_SHARES_OF_A_GROUP = 12 };

/* One line of the program's own, on one path of calls, in one state. */
struct profile_place {
	enum thread_state state;
	uint32_t node;
	size_t own_depth;
	/* As in struct stack_share, and the sum of the rises of that group's lines. */
	uint64_t group;
	double group_rise_ns;
	double ns[2];
};

struct addition {
	struct call_profile *profile;
	struct frame_names *naming;
	bool is_slow;
	double weight;
	name_numbers stack;
};

static struct profile_place *place_of(struct addition *addition, enum thread_state state)
{
	struct call_profile *profile = addition->profile;
	const uint32_t *names = addition->stack.items;
	size_t depth = frame_names_own_depth(addition->naming, &addition->stack);
	uint64_t callers = hash_mix(0, state);

	for (size_t i = 0; i + 1 < depth; i++)
		callers = hash_mix(callers, names[i]);

	uint64_t key = hash_mix(callers, names[depth - 1]);
	uint64_t index = int_map_get(&profile->indexes, key);

	if (!index && profile->places.count < MOST_PLACES &&
	    profile->stacks.nodes.count < MOST_NODES) {
		uint32_t node =
			call_tree_child(&profile->stacks, 0, (uint32_t)profile->places.count);
		uint64_t function = frame_names_facts(addition->naming, names[depth - 1]).function;
		/* A loop has several lines, and a wait has one. */
		uint64_t group = state == STATE_BLOCKED ? key : hash_mix(callers, function);

		*VEC_ADD(profile->places) =
			(struct profile_place){state, node, depth, .group = group};
		index = *int_map_place(&profile->indexes, key) = profile->places.count;
	}
	return index ? &profile->places.items[index - 1] : NULL;
}

static void add_sample(void *context, enum thread_state state, uint64_t ns,
		       const packed_frame *frames, size_t frame_count)
{
	struct addition *addition = context;
	struct call_tree *stacks = &addition->profile->stacks;

	addition->stack.count = 0;
	while (frame_count > 0)
		frame_names_append(addition->naming, frames[--frame_count], &addition->stack);
	addition->profile->state_ns[addition->is_slow][state] += (double)ns * addition->weight;

	struct profile_place *place = place_of(addition, state);

	if (!place)
		return;
	place->ns[addition->is_slow] += (double)ns * addition->weight;
	stacks->nodes.items[place->node].total += ns;
	for (uint32_t i = 0, node = place->node;
	     i < addition->stack.count && stacks->nodes.count < 2 * MOST_NODES; i++) {
		node = call_tree_child(stacks, node, addition->stack.items[i]);
		stacks->nodes.items[node].total += ns;
	}
}

void call_profile_add(struct call_profile *profile, struct frame_names *naming,
		      const struct thread_history *history, struct thread_period call, bool is_slow,
		      double weight)
{
	struct addition addition = {profile, naming, is_slow, weight, {0}};

	if (!profile->stacks.names)
		call_tree_begin(&profile->stacks, naming->names, COST_NS);
	profile->calls[is_slow] += weight;
	profile->largest_weight = fmax(profile->largest_weight, weight);
	profile->duration_ns[is_slow] += (double)(call.end_ns - call.start_ns) * weight;
	thread_history_visit(history, call, add_sample, &addition);
	VEC_FREE(addition.stack);
}

static uint32_t heaviest_child(const struct call_tree *tree, uint32_t node)
{
	uint32_t heaviest = tree->nodes.items[node].first_child;

	CHILDREN_FOR (child, tree, node)
		if (tree->nodes.items[child].total > tree->nodes.items[heaviest].total)
			heaviest = child;
	return heaviest;
}

/* Recursion shows once. */
static void add_own_frame(string_list *frames, char *inner)
{
	if (frames->count > 0 && strcmp(*frames->items, inner) == 0)
		free(inner);
	else
		*VEC_INSERT(*frames, 0) = inner;
}

/* Past the program's own code, it goes as deep as most of the place's time does. */
static void describe(const struct call_profile *profile, const struct frame_names *naming,
		     const struct profile_place *place, struct stack_share *share)
{
	const struct call_tree *tree = &profile->stacks;
	uint64_t least_callee_ns =
		share->is_of_other_lines ? UINT64_MAX : tree->nodes.items[place->node].total / 2;

	for (uint32_t node = heaviest_child(tree, place->node);
	     node && (share->stack.count < place->own_depth ||
		      tree->nodes.items[node].total > least_callee_ns);
	     node = heaviest_child(tree, node)) {
		uint32_t name = tree->nodes.items[node].name;
		const char *text = name_text(naming->names, name);
		char *function CLEANUP(free) = frame_without_line(text);

		if (share->is_of_other_lines && share->stack.count + 1 == place->own_depth)
			text = function;
		if (share->stack.count == place->own_depth)
			share->callee = short_name(function);
		*VEC_INSERT(share->stack, 0) = copy_string(text);
		if (share->stack.count == place->own_depth ||
		    !frame_names_facts(naming, name).is_foreign)
			add_own_frame(&share->own_frames, short_name(text));
	}
	while (share->own_frames.count > OWN_FRAMES_TO_SHOW)
		free(share->own_frames.items[--share->own_frames.count]);
}

/*
 * The time on the CPU is known exactly, and the samples only share it out. Without privileges, what
 * they fall far short of was spent in the kernel.
 */
static void settle_side(struct call_profile *profile, struct frame_names *naming, bool sees_kernel,
			bool is_slow)
{
	const double *state_ns = profile->state_ns[is_slow];
	double on_cpu_ns = fmax(profile->duration_ns[is_slow] - state_ns[STATE_WAITING] -
					state_ns[STATE_BLOCKED],
				0);
	struct addition unseen = {profile, naming, is_slow, 1, {0}};

	if (!sees_kernel && on_cpu_ns > 1.25 * state_ns[STATE_RUNNING] +
						SAMPLING_SLACK_NS * profile->largest_weight)
		add_sample(&unseen, STATE_RUNNING,
			   (uint64_t)fmin(on_cpu_ns - state_ns[STATE_RUNNING], 0x1p62),
			   &(packed_frame){FRAME_IN_KERNEL}, 1);
	if (state_ns[STATE_RUNNING] == 0 && on_cpu_ns > 0)
		add_sample(&unseen, STATE_RUNNING, 1, &(packed_frame){FRAME_UNSEEN}, 1);
	VEC_FREE(unseen.stack);
	VEC_FOR (place, profile->places)
		if (place->ns[is_slow] > 0)
			place->ns[is_slow] *=
				(place->state == STATE_RUNNING ? on_cpu_ns / state_ns[STATE_RUNNING]
							       : 1) /
				profile->calls[is_slow];
}

static double rise_of(const struct profile_place *place)
{
	return place->ns[1] - place->ns[0];
}

static int compare_places(const void *left, const void *right)
{
	const struct profile_place *a = left;
	const struct profile_place *b = right;

	return COMPARE(b->group_rise_ns, a->group_rise_ns)
		       ?: COMPARE(a->group, b->group) ?: COMPARE(rise_of(b), rise_of(a));
}

static struct profile_place *end_of_group(const struct call_profile *profile,
					  struct profile_place *first)
{
	struct profile_place *end = first;

	while (end <= VEC_LAST(profile->places) && end->group == first->group)
		end++;
	return end;
}

/* So that a function whose time is spread over many lines is not the first to be left out. */
static void sort_by_groups(struct call_profile *profile)
{
	VEC_SORT_BY(profile->places, group);
	for (size_t at = 0; at < profile->places.count;) {
		struct profile_place *first = &profile->places.items[at];
		const struct profile_place *end = end_of_group(profile, first);
		double rise_ns = 0;

		for (const struct profile_place *place = first; place < end; place++)
			rise_ns += fmax(rise_of(place), 0);
		for (; first < end; first++, at++)
			first->group_rise_ns = rise_ns;
	}
	VEC_SORT(profile->places, compare_places);
}

/* One share for the places up to `end`. */
static void add_share(const struct call_profile *profile, const struct frame_names *naming,
		      const struct profile_place *first, const struct profile_place *end,
		      stack_shares *shares)
{
	struct stack_share *share = VEC_ADD(*shares);
	double ns[2] = {0};

	for (const struct profile_place *place = first; place < end; place++) {
		ns[0] += place->ns[0];
		ns[1] += place->ns[1];
	}
	*share = (struct stack_share){first->state, (uint64_t)fmin(ns[1], 0x1p62),
				      .usual_ns = (uint64_t)fmin(ns[0], 0x1p62),
				      .group = first->group, .is_of_other_lines = end > first + 1};
	describe(profile, naming, first, share);
}

static int compare_shares(const void *left, const void *right)
{
	return COMPARE(share_rise_ns(right), share_rise_ns(left));
}

void call_profile_shares(struct call_profile *profile, struct frame_names *naming, bool sees_kernel,
			 size_t group_limit, stack_shares *shares)
{
	settle_side(profile, naming, sees_kernel, false);
	settle_side(profile, naming, sees_kernel, true);
	sort_by_groups(profile);
	for (size_t at = 0; at < profile->places.count && group_limit-- > 0;) {
		struct profile_place *place = &profile->places.items[at];
		const struct profile_place *end = end_of_group(profile, place);

		at += (size_t)(end - place);
		for (int count = 1; count < MOST_SHARES_OF_A_GROUP && place + 1 < end;
		     count++, place++)
			add_share(profile, naming, place, place + 1, shares);
		add_share(profile, naming, place, end, shares);
	}
	VEC_SORT(*shares, compare_shares);
}

void call_profile_free(struct call_profile *profile)
{
	VEC_FREE(profile->places);
	int_map_free(&profile->indexes);
	call_tree_free(&profile->stacks);
}
