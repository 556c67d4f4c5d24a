#include "code/system_call_sites.h"

#include <sys/syscall.h>

#include "code/exits.h"
#include "code/system_calls.h"
#include "core/machine.h"

struct place_search {
	struct branch_targets *branch_targets;
	system_call_places *places;
	/* The starts of the functions in which libc cancels threads. */
	address_list cancellable;
};

bool system_call_never_returns(int number)
{
	return number == SYS_exit || number == SYS_exit_group || number == SYS_rt_sigreturn;
}

/* Only a load that lies on the one way there makes it certain. */
static int number_before(const struct listing *listing, const struct instruction *call)
{
	for (const struct instruction *at = call; at > listing->code.items &&
						  !is_jumped_to(listing, at->address) &&
						  falls_through(at - 1);) {
		const unsigned char *bytes = listing_bytes(listing, (--at)->address);
		struct register_effect effect = register_effect_of(NATIVE_MACHINE, bytes, at);

		if (is_system_call(bytes))
			break;
		if (effect.written >> SYSCALL_NUMBER_REGISTER & 1)
			return effect.constant >= 0 && at->length > 2 ? (int)effect.constant
								      : ANY_SYSTEM_CALL;
	}
	return ANY_SYSTEM_CALL;
}

/* musl unmaps a thread's own stack, and then ends the thread without one. */
static bool runs_on_to_exit(const struct listing *listing, const struct instruction *call)
{
	for (const struct instruction *at = call + 1;
	     at <= VEC_LAST(listing->code) && at->flow == FLOW_ONWARD; at++)
		if (is_system_call(listing_bytes(listing, at->address)))
			return number_before(listing, at) == SYS_exit;
	return false;
}

static void add_approaches(const struct listing *listing, const struct instruction *call,
			   struct system_call_place *place)
{
	const struct instruction *before = call > listing->code.items ? call - 1 : NULL;

	if (before && function_around_call(listing, call) != call->address)
		*VEC_ADD(place->approaches) = (struct approach){before->address, false};
	VEC_FOR (jump, listing->code)
		if (jump->flow == FLOW_JUMP && jump->target == call->address)
			*VEC_ADD(place->approaches) = (struct approach){jump->address, true};
	if (place->approaches.count == 0)
		place->obstacle = "its function begins with the call";
}

static void add_place(void *context, const struct listing *listing, const struct instruction *call,
		      bool is_cancellable)
{
	struct place_search *search = context;
	int number = number_before(listing, call);

	/* Unwinders also know rt_sigreturn by its bytes. */
	if (system_call_never_returns(number) ||
	    (call < VEC_LAST(listing->code) && call[1].flow == FLOW_TRAP))
		return;
	if (is_cancellable) {
		*VEC_ADD(search->cancellable) = function_around_call(listing, call);
		return;
	}

	struct system_call_place *place = VEC_ADD(*search->places);

	*place = (struct system_call_place){BY_INSTRUCTION, number,
					    .next = call->address + call->length};
	if (number == SYS_munmap && runs_on_to_exit(listing, call))
		place->next = 0;
	add_approaches(listing, call, place);
}

void find_system_call_places(struct branch_targets *branch_targets, code_edges *edges,
			     system_call_places *places)
{
	struct place_search search = {branch_targets, .places = places};

	visit_system_calls(branch_targets, add_place, &search);
	if (search.cancellable.count > 0)
		branch_targets_find(branch_targets, edges->items ? NULL : edges);
	VEC_FOR (start, search.cancellable) {
		VEC_FOR (edge, *edges) {
			uint64_t from = branch_targets->start + edge->from;

			if (edge->is_computed ||
			    branch_targets->start + (uint64_t)edge->to != *start)
				continue;

			struct system_call_place *place = VEC_ADD(*places);

			*place = (struct system_call_place){
				BY_CANCELLABLE_CALL, ANY_SYSTEM_CALL,
				edge->is_call
					? NULL
					: "libc jumps to the code in which it cancels threads",
				.next = from + edge->length};
			*VEC_ADD(place->approaches) = (struct approach){from, false};
		}
	}
	VEC_FREE(search.cancellable);
}

void system_call_places_free(system_call_places *places)
{
	VEC_FOR (place, *places)
		VEC_FREE(place->approaches);
	VEC_FREE(*places);
}
