/* The hook of core/function_rules.h, shaped so that the verifier checks its loop's body once. */
#pragma once

#include "bpf/hooks.bpf.h"
#include "core/function_rules.h"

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
