#include "agent/runtime/runtime.h"

#include "agent/machine/stub.h"
#include "agent/runtime/hooks.agent.h"
#include "agent/runtime/patcher.h"
#include "core/rules.h"

struct runtime runtime;

SLOW_PATH static void retire(const struct patched_site *site)
{
	remove_patches(site->area);
}

/* False if the hit does not count. It comes before the clock is read, which may be forbidden. */
SHARED bool is_timing(const struct patched_site *site)
{
	if (tracer_is_there())
		return true;
	retire(site);
	return false;
}

SLOW_PATH static void handle_any(struct patched_site *site, const uint64_t *registers)
{
	if (!is_timing(site))
		return;

	struct hit hit = {own_thread(), registers, .has_query = true,
			  .has_ticks = runtime.clock == CLOCK_BY_TICKS};
	uint64_t now = site->spec.role == ROLE_END ? hit_now(&hit) : 0;

	if (!has_slot(hit.thread))
		take_thread_slot(hit.thread);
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

SHARED void toggle_callgrind(const struct patched_site *site, const uint64_t *registers)
{
	enum { TOGGLE_COLLECT = ('C' << 24 | 'T' << 16) + 2 };
	struct thread_state *thread = own_thread();
	bool was_inside = thread->open_spans > 0;

	for (; site; site = site->next) {
		if (site->spec.role == ROLE_START)
			thread->open_spans++;
		else if (site->spec.role == ROLE_END && thread->open_spans > 0)
			thread->open_spans--;
	}
	if (was_inside != (thread->open_spans > 0))
		ask_valgrind(TOGGLE_COLLECT);
}

SHARED bool is_whole_register(const struct arg_spec *arg)
{
	return arg->kind == ARG_REGISTER && arg->size_bytes == sizeof(uint64_t) &&
	       arg->shift == 0 && arg->base != NO_REGISTER;
}

SHARED void handle_quickly(struct patched_site *site, const uint64_t *registers,
			   enum site_role role, enum pairing pairing, bool has_label)
{
	if (!is_timing(site))
		return;

	struct hit hit = {thread_in_tls(), registers, .has_only_declared_label = has_label,
			  .has_ticks = true};
	uint64_t now = role == ROLE_END ? hit_now(&hit) : 0;

	if (!has_slot(hit.thread))
		take_thread_slot(hit.thread);
	/* Tells the compiler what runtime_handler_for has checked. */
	if (pairing == PAIR_BY_GUARD && !is_whole_register(&site->spec.key))
		__builtin_unreachable();
	if (role == ROLE_END)
		on_end(&hit, &site->spec, pairing, now);
	else
		on_start(&hit, &site->spec, pairing);
}

#define DEFINE_QUICK_HANDLER(name, ...) \
	DEFINE_SITE_HANDLER(name, handle_quickly(site, registers, __VA_ARGS__))

DEFINE_SITE_HANDLER(on_any_site, handle_any(site, registers));
DEFINE_SITE_HANDLER(on_callgrind_site, toggle_callgrind(site, registers));
DEFINE_QUICK_HANDLER(on_plain_start, ROLE_START, PAIR_BY_THREAD, false);
DEFINE_QUICK_HANDLER(on_plain_end, ROLE_END, PAIR_BY_THREAD, false);
DEFINE_QUICK_HANDLER(on_guard_start, ROLE_START, PAIR_BY_GUARD, false);
DEFINE_QUICK_HANDLER(on_guard_end, ROLE_END, PAIR_BY_GUARD, false);
DEFINE_QUICK_HANDLER(on_labelled_start, ROLE_START, PAIR_BY_THREAD, true);
DEFINE_QUICK_HANDLER(on_labelled_guard_start, ROLE_START, PAIR_BY_GUARD, true);

/*
 * Most hits are of a span that has no label and is not nested, on a thread that has met it before.
 * Told so, the compiler keeps little of the rules, and saves few registers. False for other hits.
 */
SHARED bool handle_if_simple(struct patched_site *site, const uint64_t *registers,
			     enum site_role role, enum pairing pairing)
{
	struct thread_state *thread = thread_in_tls();
	uint32_t span = site->spec.span;
	struct series_block *block = LOAD_ONCE(thread->recent_blocks[span % CACHED_BLOCKS]);

	if (!LIKELY(tracer_is_there() && block &&
		    thread->generation == runtime.identity->generation && block->series == span))
		return false;
	if (pairing == PAIR_BY_THREAD && !LIKELY(block->span_stack.depth == (role == ROLE_END)))
		return false;
	if (pairing == PAIR_BY_GUARD && !is_whole_register(&site->spec.key))
		__builtin_unreachable();

	struct hit hit = {thread, registers, .has_ticks = true, .is_simple = true, .block = block};

	if (role == ROLE_END)
		on_end(&hit, &site->spec, pairing, read_ticks());
	else
		on_start(&hit, &site->spec, pairing);
	return true;
}

#define DEFINE_SIMPLE_HANDLER(name, role, pairing)                                       \
	KEEPS_REGISTERS __attribute__((noinline)) static void name##_otherwise(          \
		struct patched_site *site, const uint64_t *registers)                    \
	{                                                                                \
		handle_quickly(site, registers, role, pairing, false);                   \
	}                                                                                \
	DEFINE_SITE_HANDLER(name, if (!handle_if_simple(site, registers, role, pairing)) \
					  name##_otherwise(site, registers))

DEFINE_SIMPLE_HANDLER(on_simple_start, ROLE_START, PAIR_BY_THREAD);
DEFINE_SIMPLE_HANDLER(on_simple_end, ROLE_END, PAIR_BY_THREAD);
DEFINE_SIMPLE_HANDLER(on_simple_guard_end, ROLE_END, PAIR_BY_GUARD);

static bool has_quick_label(const struct site_spec *spec)
{
	const struct value_spec *label = &spec->label;

	return spec->role == ROLE_START && runtime.settings.is_labelled && label->is_declared &&
	       is_whole_register(&label->arg) &&
	       (label->form == VALUE_C_STRING ||
		(label->form == VALUE_SIZED_STRING && is_whole_register(&label->length)));
}

site_handler *runtime_handler_for(const struct patched_site *site)
{
	const struct site_spec *spec = &site->spec;
	bool is_guard = spec->pairing == PAIR_BY_GUARD;
	bool has_label = spec->label.form != VALUE_NONE;
	bool has_query = (has_label && !has_quick_label(spec)) || runtime.settings.is_recording ||
			 (spec->role == ROLE_START && runtime.settings.condition_count);

	if (runtime.toggles_callgrind)
		return on_callgrind_site;
	if (has_query || site->next || runtime.clock != CLOCK_BY_TICKS || !runtime.thread_offset ||
	    spec->role == ROLE_INSTANT || spec->pairing == PAIR_BY_KEY ||
	    (is_guard && !is_whole_register(&spec->key)))
		return on_any_site;
	/* A guard's start may evict the frame of any series. */
	if (!runtime.settings.is_labelled && spec->role == ROLE_END)
		return is_guard ? on_simple_guard_end : on_simple_end;
	if (!runtime.settings.is_labelled && !is_guard)
		return on_simple_start;
	if (spec->role == ROLE_END)
		return is_guard ? on_guard_end : on_plain_end;
	if (has_label)
		return is_guard ? on_labelled_guard_start : on_labelled_start;
	return is_guard ? on_guard_start : on_plain_start;
}

void runtime_withdraw(void)
{
	static const uint32_t nobody;

	ring_close(own_thread());
	runtime.tracer = &nobody;
	remove_patches(NULL);
}

void runtime_leave_thread(struct thread_state *thread)
{
	struct hit hit = {.thread = thread};
	struct thread_slot *slot = thread->slot;

	if (!has_slot(thread) || !thread->block)
		return;
	ring_close(thread);
	for (uint32_t page = 0; page < MAX_SPANS / SERIES_IN_A_PAGE; page++) {
		for (uint32_t i = 0; thread->block->pages[page] && i < SERIES_IN_A_PAGE; i++) {
			uint32_t span = page * SERIES_IN_A_PAGE + i;
			struct span_stack *span_stack = hit_span_stack(&hit, span, false);

			if (span_stack && span_stack->depth > 0)
				span_stack_abandon(&hit, span_stack,
						   hit_deep_frames(&hit, span, false));
		}
	}
	/* A signal handler from here on takes another slot. */
	thread->generation = UINT64_MAX;
	COMPILER_BARRIER();
	__atomic_store_n(&slot->process, 0, __ATOMIC_RELEASE);
}
