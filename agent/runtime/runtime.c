#include "agent/runtime/runtime.h"

#include "agent/runtime/hooks.agent.h"
#include "agent/runtime/patcher.h"
#include "core/rules.h"

struct runtime runtime;

/* False if the hit does not count. It comes before the clock is read, which may be forbidden. */
SHARED bool is_timing(const struct patched_site *site)
{
	if (tracer_is_there())
		return true;
	remove_patches(site->area);
	return false;
}

SHARED void begin_hit(struct hit *hit)
{
	if (!LIKELY(has_own_slot()))
		take_thread_slot();
	hit->thread = this_thread.block;
}

static void handle_any(struct patched_site *site, const uint64_t *registers)
{
	if (!is_timing(site))
		return;

	struct hit hit = {registers, .has_query = true,
			  .has_ticks = runtime.clock == CLOCK_BY_TICKS};
	uint64_t now = site->spec.role == ROLE_END ? hit_now(&hit) : 0;

	begin_hit(&hit);
	for (; site; site = site->next) {
		const struct site_spec *spec = &site->spec;

		if (spec->role == ROLE_END)
			on_end(&hit, spec, spec->pairing, now ? now : hit_now(&hit));
		else if (spec->role == ROLE_START)
			on_start(&hit, spec, spec->pairing);
		else
			on_instant(&hit, spec);
	}
}

static void handle_for_callgrind(struct patched_site *site, const uint64_t *registers)
{
	enum { TOGGLE_COLLECT = ('C' << 24 | 'T' << 16) + 2 };
	bool was_inside = this_thread.open_spans > 0;

	for (; site; site = site->next) {
		if (site->spec.role == ROLE_START)
			this_thread.open_spans++;
		else if (site->spec.role == ROLE_END && this_thread.open_spans > 0)
			this_thread.open_spans--;
	}
	if (was_inside != (this_thread.open_spans > 0))
		ask_valgrind(TOGGLE_COLLECT);
}

SHARED void handle_plain(struct patched_site *site, const uint64_t *registers, enum site_role role,
			 enum pairing pairing)
{
	if (!is_timing(site))
		return;

	struct hit hit = {registers, .has_ticks = true};
	uint64_t now = role == ROLE_END ? hit_now(&hit) : 0;

	begin_hit(&hit);
	if (role == ROLE_END)
		on_end(&hit, &site->spec, pairing, now);
	else
		on_start(&hit, &site->spec, pairing);
}

#define DEFINE_PLAIN_HANDLERS(start_name, end_name, pairing)                         \
	static void start_name(struct patched_site *site, const uint64_t *registers) \
	{                                                                            \
		handle_plain(site, registers, ROLE_START, pairing);                  \
	}                                                                            \
	static void end_name(struct patched_site *site, const uint64_t *registers)   \
	{                                                                            \
		handle_plain(site, registers, ROLE_END, pairing);                    \
	}

DEFINE_PLAIN_HANDLERS(handle_plain_start, handle_plain_end, PAIR_BY_THREAD)
DEFINE_PLAIN_HANDLERS(handle_guard_start, handle_guard_end, PAIR_BY_GUARD)

site_handler *runtime_handler_for(const struct patched_site *site)
{
	const struct site_spec *spec = &site->spec;
	bool has_query = spec->label.form != VALUE_NONE || runtime.settings.is_recording ||
			 (spec->role == ROLE_START && runtime.settings.condition_count);

	if (runtime.toggles_callgrind)
		return handle_for_callgrind;
	if (has_query || site->next || runtime.clock != CLOCK_BY_TICKS ||
	    spec->role == ROLE_INSTANT || spec->pairing == PAIR_BY_KEY)
		return handle_any;
	if (spec->pairing == PAIR_BY_GUARD)
		return spec->role == ROLE_START ? handle_guard_start : handle_guard_end;
	return spec->role == ROLE_START ? handle_plain_start : handle_plain_end;
}

void runtime_withdraw(void)
{
	static const uint32_t nobody;

	ring_close();
	runtime.tracer = &nobody;
	remove_patches(NULL);
}

void runtime_leave_thread(void)
{
	struct hit hit = {.thread = this_thread.block};
	struct thread_slot *slot = this_thread.slot;

	if (!has_own_slot() || !slot)
		return;
	ring_close();
	/* First, so that a signal handler from here on takes another slot. */
	this_thread.generation = 0;
	COMPILER_BARRIER();
	for (uint32_t page = 0; page < MAX_SPANS / SERIES_IN_A_PAGE; page++) {
		for (uint32_t i = 0; hit.thread->pages[page] && i < SERIES_IN_A_PAGE; i++) {
			uint32_t span = page * SERIES_IN_A_PAGE + i;
			struct span_stack *span_stack = hit_span_stack(&hit, span, false);

			if (span_stack && span_stack->depth > 0)
				span_stack_abandon(&hit, span_stack,
						   hit_deep_frames(&hit, span, false));
		}
	}
	__atomic_store_n(&slot->process, 0, __ATOMIC_RELEASE);
}
