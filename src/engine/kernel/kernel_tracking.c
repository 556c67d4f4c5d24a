#include "engine/kernel/kernel_tracking.h"

#include <bpf/bpf.h>
#include <errno.h>
#include <string.h>

#include "base/clock.h"
#include "spans.skel.h"

enum { MAX_EVENTS_AT_ONCE = 4096, CALLS_IN_A_BATCH = 1024 };

_Static_assert((int)MAX_KERNEL_SPANS <= (int)MAX_RULED_SPANS, "each span needs a rule");

struct kernel_tracking {
	struct call_source base;
	struct programs *programs;
	const struct span_set *spans;
	struct ring_buffer *events;
	unsigned events_handled;
};

static struct spans_bpf *skeleton_of(const struct call_source *source)
{
	return ((const struct kernel_tracking *)source)->programs->skeleton;
}

static int on_event(void *context, void *data, size_t size)
{
	struct kernel_tracking *tracking = context;

	if (size == sizeof(struct picked_call)) {
		call_tracker_add_picked(tracking->base.tracker, data);
		return 0;
	}
	call_tracker_add_slow(tracking->base.tracker, data,
			      size >= sizeof(struct slow_event_with_stack) ? data : NULL,
			      tracking->programs->labels);
	return ++tracking->events_handled < MAX_EVENTS_AT_ONCE ? 0 : -EAGAIN;
}

static void take_events(struct call_source *source)
{
	struct kernel_tracking *tracking = (struct kernel_tracking *)source;

	tracking->events_handled = 0;
	ring_buffer__consume(tracking->events);
}

static void list_open_in(struct kernel_tracking *tracking, const struct bpf_map *map)
{
	void *keys CLEANUP(free) = allocate(CALLS_IN_A_BATCH, bpf_map__key_size(map));
	struct tracked_call *calls CLEANUP(free) = allocate(CALLS_IN_A_BATCH, sizeof(*calls));
	struct call_tracker *tracker = tracking->base.tracker;
	int64_t now_ns = monotonic_ns();
	uint64_t position = 0;
	int result = 0;

	for (void *from = NULL; result == 0; from = &position) {
		uint32_t count = CALLS_IN_A_BATCH;

		result = bpf_map_lookup_batch(bpf_map__fd(map), from, &position, keys, calls,
					      &count, NULL);
		for (uint32_t i = 0; i < count && (result == 0 || result == -ENOENT); i++) {
			uint64_t start_ns = calls[i].key.start_ns;

			if (start_ns &&
			    call_tracker_look_at_open(
				    tracker, now_ns - (int64_t)start_ns,
				    hash_mix(start_ns, (uint64_t)calls[i].thread << 32)))
				call_tracker_add_stuck(tracker, &calls[i],
						       tracking->programs->labels);
		}
	}
}

static void list_open(struct call_source *source)
{
	list_open_in((struct kernel_tracking *)source, skeleton_of(source)->maps.call_slots);
	list_open_in((struct kernel_tracking *)source, skeleton_of(source)->maps.spilled_calls);
}

static int read_total(struct call_source *source, struct snapshot *total)
{
	struct kernel_tracking *tracking = (struct kernel_tracking *)source;

	return programs_read(tracking->programs, tracking->spans, total, &(struct error){0});
}

struct call_source *kernel_tracking_new(struct programs *programs, struct target *target,
					const struct span_set *spans,
					const struct tracking_options *options, struct error *err)
{
	struct kernel_tracking *tracking = NEW(struct kernel_tracking);
	struct call_source *source = &tracking->base;

	*tracking =
		(struct kernel_tracking){{take_events, list_open, read_total, .knows_split = true},
					 programs,
					 .spans = spans};
	call_tracker_begin(source, target, spans, options);
	call_tracker_add_control(source->tracker, &programs->skeleton->bss->slow_control);
	tracking->events = ring_buffer__new(kernel_tracking_fd(source), on_event, tracking, NULL);
	if (tracking->events)
		return source;
	fail_with(err, "raise the limits on memory and open files",
		  "cannot read the kernel's slow calls: %s", strerror(errno));
	kernel_tracking_free(source);
	return NULL;
}

void kernel_tracking_free(struct call_source *source)
{
	call_tracker_free(source->tracker);
	ring_buffer__free(((struct kernel_tracking *)source)->events);
	free(source);
}

int kernel_tracking_fd(const struct call_source *source)
{
	return bpf_map__fd(skeleton_of(source)->maps.slow_events);
}
