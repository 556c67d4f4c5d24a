/* The agent's side of --slow, --stuck and --allocations. `hook` and `registers` are the hit's. */
#pragma once

#include "agent/runtime/thread.h"

struct ended_call {
	struct frame frame;
	uint32_t span;
	uint32_t series;
	uint64_t elapsed;
	enum ending ending;
};

OUT_OF_LINE void track_start(const struct hook *hook, const uint64_t *registers,
			     const struct site_spec *site, const struct frame *frame);
OUT_OF_LINE void track_end(const struct hook *hook, const uint64_t *registers,
			   const struct ended_call *ended);
OUT_OF_LINE void track_poll(const struct hook *hook, const uint64_t *registers,
			    struct open_poll *poll);
OUT_OF_LINE void track_polled(const struct hook *hook, const uint64_t *registers,
			      const struct open_poll *poll, uint64_t elapsed);
/* `thread` may be one that has ended. */
OUT_OF_LINE void forget_call(struct thread_state *thread, const struct frame *frame);
