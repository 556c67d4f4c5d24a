#include "agent/calls/calls.h"

/* The hook's own frame: its caller's frame pointer, and then its return address. */
#define OWN_FRAME() ((uintptr_t *)__builtin_frame_address(0))

__thread struct call_filter_state this_filter __attribute__((tls_model("initial-exec")));

static const struct edge *edge_to_record(uintptr_t callee, uintptr_t return_address,
					 bool inherits_scope)
{
	const struct edge *edge = edge_find(callee, return_address, inherits_scope);

	if (!edge && is_in_scope())
		__sync_fetch_and_add(&runtime.shared->losses.to_call_sites, 2);
	return edge && (is_in_scope() || (edge->marks & (MARK_SCOPE | MARK_MUTE))) ? edge : NULL;
}

SHARED bool ends_scope(const struct edge *edge)
{
	return edge->marks & (MARK_SCOPE | MARK_INHERITS_SCOPE);
}

static void enter_marks(const struct edge *edge, uintptr_t position)
{
	if ((edge->marks & (MARK_SCOPE | MARK_INHERITS_SCOPE)) == MARK_SCOPE)
		this_filter.scope_depth++;
	if (edge->marks & MARK_MUTE)
		this_filter.muted_below = position;
}

static void leave_marks(const struct edge *edge, uintptr_t position)
{
	if (ends_scope(edge) && this_filter.scope_depth > 0)
		this_filter.scope_depth--;
	is_muted(position);
}

/* Out of line, so that the quick hooks save only the registers that they use themselves. */
SLOW_PATH static void enter(uintptr_t callee, uintptr_t *slot)
{
	const struct edge *tail_caller = edge_of_stub(*slot);

	/* A return address that the processor has signed cannot be replaced. */
	if (IS_SIGNED(*slot)) {
		runtime.shared->losses.shadow_stacks = 1;
		return;
	}
	if (tail_caller && this_filter.muted_below == POSITION_OF(slot))
		return;
	if (is_muted(POSITION_OF(slot)))
		return;

	const struct edge *edge = tail_caller ? edge_to_record(callee, tail_caller->return_address,
							       ends_scope(tail_caller))
					      : edge_to_record(callee, *slot, false);

	if (!edge ||
	    !put_call(tail_caller ? ITEM_TAIL_CALL : ITEM_CALL, edge->callee_id, POSITION_OF(slot)))
		return;
	enter_marks(edge, POSITION_OF(slot));
	*slot = (uintptr_t)return_stubs[edge - edges];
}

SLOW_PATH static void leave(uintptr_t *slot)
{
	leave_marks(edge_of_stub(*slot), POSITION_OF(slot));
	put_call(ITEM_RETURN, 0, POSITION_OF(slot));
}

SLOW_PATH static void enter_any_frame(uintptr_t *own_frame)
{
	uintptr_t callee = own_frame[1];
	const struct code_range *unusual = unusual_frame_at(callee);
	uintptr_t base = unusual && unusual->frame_base == BASE_STACK_POINTER
				 ? (uintptr_t)(own_frame + 2)
				 : own_frame[0];
	uintptr_t *top = (uintptr_t *)(base + (unusual ? unusual->frame_offset : 16));

	if (unusual && (unusual->marks & MARK_SKIP))
		return;
	if (unusual && unusual->frame_base == BASE_SAVED_IN_FRAME)
		top = (uintptr_t *)*top;
	enter(callee, top - 1);
}

KEEPS_REGISTERS void on_mcount(void)
{
	uintptr_t callee = OWN_FRAME()[1];
	uintptr_t *slot = (uintptr_t *)OWN_FRAME()[0] + 1;

	if (!LIKELY(POSITION_OF(slot) >= this_filter.muted_below))
		return;

	uint32_t number = LOAD_ONCE(edge_index[edge_hash(callee, *slot)]);
	const struct edge *edge = &edges[number];

	if (LIKELY(edge->callee == callee && edge->return_address == *slot &&
		   !(edge->marks | this_filter.muted_below) && is_in_scope() &&
		   ring_has_room(own_thread()))) {
		*slot = (uintptr_t)return_stubs[number];
		ring_put(own_thread(), ITEM_CALL, read_ticks(),
			 call_payload(edge->callee_id, POSITION_OF(slot)));
	} else {
		enter(callee, slot);
	}
}

KEEPS_REGISTERS void on_any_mcount(void)
{
	enter_any_frame(OWN_FRAME());
}

#ifdef __x86_64__
KEEPS_REGISTERS void on_fentry(void)
{
	enter(OWN_FRAME()[1], OWN_FRAME() + 2);
}
#endif

/* The stub's call has put an address in the stub where the return address was. */
KEEPS_REGISTERS void on_return(RETURN_SLOT_PARAMETER)
{
#ifdef __x86_64__
	uintptr_t *slot = OWN_FRAME() + 1;
#endif
	const struct edge *edge = &edges[(*slot - (uintptr_t)return_stubs) / RETURN_STUB_BYTES];

	if (LIKELY(!edge->marks && runtime.clock == CLOCK_BY_TICKS && ring_has_room(own_thread())))
		ring_put(own_thread(), ITEM_RETURN, read_ticks(),
			 call_payload(0, POSITION_OF(slot)));
	else
		leave(slot);
}

KEEPS_REGISTERS void on_caller_check(RETURN_SLOT_PARAMETER)
{
#ifdef __x86_64__
	uintptr_t *slot = OWN_FRAME() + 2;
#endif
	const struct edge *edge = edge_of_stub(*slot);

	if (edge) {
		leave(slot);
		/* The compiler takes a store above its own frame for one that nobody reads. */
		*(volatile uintptr_t *)slot = edge->return_address;
	}
}

/*
 * An inlined call has the stack pointer of the function around it, so these calls have no position
 * of their own to mute below. Only the marked ones matter here; rust_perf filters the rest.
 */
void on_function_enter(void *function, void *caller)
{
	const struct edge *edge = edge_to_record((uintptr_t)function, 0, false);

	if (!edge)
		return;
	enter_marks(edge, 0);
	put_call(ITEM_PAIRED_CALL, edge->callee_id, POSITION_IN_CALLER(OWN_FRAME()));
}

void on_function_exit(void *function, void *caller)
{
	const struct edge *edge = edge_find((uintptr_t)function, 0, false);

	if (!edge || !(is_in_scope() || edge->marks))
		return;
	put_call(ITEM_PAIRED_RETURN, edge->callee_id, 0);
	leave_marks(edge, 0);
}

void on_unwind(uintptr_t position)
{
	is_muted(position - 1);
	if (own_thread()->ring.generation)
		put_call(ITEM_UNWIND, 0, position);
}
