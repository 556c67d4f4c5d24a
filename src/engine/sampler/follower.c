#include "engine/sampler/follower.h"

#include "process/follow.h"

#define SCAN_PERIOD_NS (100 * NS_PER_MS)

struct follower {
	struct engine base;
	struct target *target;
};

static int serve(struct engine *base, struct error *err)
{
	struct target *target = ((struct follower *)base)->target;

	if (monotonic_ns() < base->wake_ns)
		return 0;
	follow_scan_for_new_processes(target);
	follow_forget_departed(target);
	binary_cache_prune(&target->cache, NULL);
	base->wake_ns = monotonic_ns() + SCAN_PERIOD_NS;
	return 0;
}

static int stop(struct engine *base, struct error *err)
{
	return 0;
}

static int read_nothing(struct engine *base, struct snapshot *total, struct error *err)
{
	return 0;
}

static void free_engine(struct engine *base)
{
	free(base);
}

static struct engine *start_engine(struct target *target, struct span_set *spans,
				   const struct engine_options *options, struct error *err)
{
	static const struct engine_ops ops = {
		.serve = serve, .stop = stop, .read = read_nothing, .free = free_engine};

	if (target->launch && target_fork_command(target, err) != 0)
		return NULL;

	struct follower *follower = NEW(struct follower);

	follower->target = target;
	/* All that a command starts inherits its sampling. */
	follower->base = (struct engine){&follower_engine_kind, &ops, .fd = -1,
					 .wake_ns = target->launch ? NEVER : 0,
					 .live_since_ns = monotonic_ns()};
	return &follower->base;
}

const struct engine_kind follower_engine_kind = {.facts.name = "sampler", .start = start_engine};
