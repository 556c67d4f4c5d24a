#include "session/engine_pair.h"

#include <sys/epoll.h>
#include <sys/param.h>

#include "base/files.h"
#include "base/stop.h"

#define PATCHING_PATIENCE_NS (100 * NS_PER_MS)

struct engine_pair {
	struct engine base;
	struct engine *inproc;
	struct engine *kernel;
	const struct span_set *spans;
};

static int serve(struct engine *base, struct error *err)
{
	struct engine_pair *pair = (struct engine_pair *)base;
	struct engine *inproc = pair->inproc;
	int64_t deadline_ns = monotonic_ns() + PATCHING_PATIENCE_NS;
	int result = inproc->ops->serve(inproc, err);

	/* The kernel passes over writable code when it attaches, and does not say so. */
	while (result == 0 && inproc->is_patching && monotonic_ns() < deadline_ns) {
		wait_for_input(&inproc->fd, 1, deadline_ns);
		result = inproc->ops->serve(inproc, err);
	}
	if (result == 0)
		result = pair->kernel->ops->serve(pair->kernel, err);
	base->wake_ns = MIN(inproc->wake_ns, pair->kernel->wake_ns);
	return result;
}

static size_t count_processes(struct engine *base)
{
	struct engine_pair *pair = (struct engine_pair *)base;
	size_t with_agent = pair->inproc->ops->count_processes(pair->inproc);
	size_t attached = pair->kernel->ops->count_processes(pair->kernel);

	return MAX(with_agent, attached);
}

static int stop(struct engine *base, struct error *err)
{
	struct engine_pair *pair = (struct engine_pair *)base;

	return pair->inproc->ops->stop(pair->inproc, err)
		       ?: pair->kernel->ops->stop(pair->kernel, err);
}

static int read_total(struct engine *base, struct snapshot *total, struct error *err)
{
	struct engine_pair *pair = (struct engine_pair *)base;

	/* The kernel engine comes first, and so names a span that both have a part of. */
	return pair->kernel->ops->read(pair->kernel, total, err)
		       ?: pair->inproc->ops->read(pair->inproc, total, err);
}

static struct hit_cost cost_of_hit(struct engine *base, const struct planned_site *site)
{
	struct engine_pair *pair = (struct engine_pair *)base;
	struct engine *own = site->site->is_left_over || !span_is_timed_by(pair->spans, site->span,
									   INPROC_ENGINE)
				     ? pair->kernel
				     : pair->inproc;

	return own->ops->cost_of_hit(own, site);
}

static void shed(struct engine *base, uint32_t span)
{
	struct engine_pair *pair = (struct engine_pair *)base;

	pair->inproc->ops->shed(pair->inproc, span);
	pair->kernel->ops->shed(pair->kernel, span);
}

static void list_processes(struct engine *base, process_ids *pids)
{
	struct engine *kernel = ((struct engine_pair *)base)->kernel;

	kernel->ops->list_processes(kernel, pids);
}

static void list_descendants(struct engine *base, process_ids *pids)
{
	struct engine *kernel = ((struct engine_pair *)base)->kernel;

	kernel->ops->list_descendants(kernel, pids);
}

static void free_pair(struct engine *base)
{
	struct engine_pair *pair = (struct engine_pair *)base;

	engine_free(pair->inproc);
	engine_free(pair->kernel);
	close_at_scope_end(&base->fd);
	free(pair);
}

struct engine *engine_pair_new(struct engine *inproc, struct engine *kernel,
			       const struct span_set *spans)
{
	static const struct engine_ops ops = {
		count_processes, serve, stop,		read_total,	 free_pair, NULL,
		cost_of_hit,	 shed,	list_processes, list_descendants};
	struct engine_pair *pair = NEW(struct engine_pair);
	struct epoll_event readable = {.events = EPOLLIN};

	*pair = (struct engine_pair){{.kind = kernel->kind,
				      .ops = &ops,
				      .fd = epoll_create1(EPOLL_CLOEXEC),
				      .live_since_ns = kernel->live_since_ns},
				     inproc,
				     kernel,
				     spans};
	epoll_ctl(pair->base.fd, EPOLL_CTL_ADD, inproc->fd, &readable);
	epoll_ctl(pair->base.fd, EPOLL_CTL_ADD, kernel->fd, &readable);
	return &pair->base;
}
