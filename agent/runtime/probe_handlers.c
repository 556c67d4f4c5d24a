/* What runs at a probe. */
#include "agent/machine/stub.h"
#include "agent/runtime/hooks.agent.h"
#include "core/rules.h"

SHARED void unwind_all_scopes(struct hit hit, uint32_t span, uint32_t position, bool is_end)
{
	struct scope_unwinding search = {span, position, .is_end = is_end};

	for (uint32_t step = 0; step < MOST_UNWINDING_STEPS && !unwind_scope(&hit, &search); step++)
		continue;
}

SLOW_PATH OUT_OF_LINE void unwind_scopes_on(struct thread_state *thread, uint32_t span,
					    uint32_t position, bool is_end)
{
	unwind_all_scopes((struct hit){.thread = thread}, span, position, is_end);
}

OUT_OF_LINE void unwind_scopes_for_query(struct thread_state *thread, uint32_t span,
					 uint32_t position, bool is_end)
{
	unwind_all_scopes((struct hit){thread, .has_query = true}, span, position, is_end);
}

OUT_OF_LINE static void start_any_probe(const struct hook *hook, const uint64_t *registers,
					struct thread_state *thread)
{
	const struct site_spec *spec = &site_of(hook)->spec;
	struct hit hit = full_hit_on(thread, hook, registers);

	if (!has_slot(thread))
		take_thread_slot(thread);
	note_result_address(&hit, spec);
	if (spec->role == ROLE_START)
		on_start(&hit, spec, spec->pairing);
	else if (spec->role == ROLE_INSTANT)
		on_instant(&hit, spec);
}

OUT_OF_LINE static void end_any_probe(const struct hook *hook, const uint64_t *registers,
				      struct thread_state *thread)
{
	const struct site_spec *spec = &site_of(hook)->spec;
	struct hit hit = full_hit_on(thread, hook, registers);
	uint64_t now = hit_now(&hit);

	if (!has_slot(thread))
		take_thread_slot(thread);
	on_end(&hit, spec, spec->pairing, now);
}

OUT_OF_LINE void handle_any_probe(const struct hook *hook, const uint64_t *registers,
				  struct thread_state *thread)
{
	if (site_of(hook)->spec.role == ROLE_END)
		end_any_probe(hook, registers, thread);
	else
		start_any_probe(hook, registers, thread);
}

SHARED void toggle_callgrind(const struct patched_site *site, const uint64_t *registers)
{
	enum { TOGGLE_COLLECT = ('C' << 24 | 'T' << 16) + 2 };
	const struct site_spec *spec = &site->spec;
	struct thread_state *thread = own_thread();
	bool was_inside = thread->open_spans > 0;

	/* The outermost calls count as instants, while callgrind does not look. */
	if (spec->role == ROLE_START && !was_inside) {
		struct hit hit = full_hit(&site->hook, registers);

		if (!has_slot(thread))
			take_thread_slot(thread);
		on_instant(&hit, spec);
	}
	if (spec->role == (spec->sort == SORT_PLAIN ? ROLE_START : ROLE_POLL))
		thread->open_spans++;
	else if (spec->role == (spec->sort == SORT_PLAIN ? ROLE_END : ROLE_POLLED) &&
		 thread->open_spans > 0)
		thread->open_spans--;
	if (was_inside != (thread->open_spans > 0))
		ask_valgrind(TOGGLE_COLLECT);
}

SHARED bool is_whole_register(const struct arg_spec *arg)
{
	return arg->kind == ARG_REGISTER && arg->size_bytes == sizeof(uint64_t) &&
	       arg->shift == 0 && arg->base <= LAST_SAVED_REGISTER;
}

SHARED void handle_quickly(const struct patched_site *site, const uint64_t *registers,
			   enum site_role role, enum pairing pairing, bool has_label)
{
	if (!is_timing(&site->hook))
		return;

	struct hit hit = {own_thread(), registers, .has_only_declared_label = has_label,
			  .has_ticks = true};
	uint64_t now = role == ROLE_END ? hit_now(&hit) : 0;

	if (!has_slot(hit.thread))
		take_thread_slot(hit.thread);
	if (role == ROLE_END)
		on_end(&hit, &site->spec, pairing, now);
	else
		on_start(&hit, &site->spec, pairing);
}

/*
 * Most hits are of a span that is not nested, or of a guard that stays at home, on a thread that
 * has met it before. Told so, the compiler keeps little of the rules, and saves few registers.
 * These functions return false for other hits, and have then changed nothing.
 */
SHARED bool handle_simple_probe(const struct site_spec *spec, const uint64_t *registers,
				enum site_role role, bool is_nested)
{
	struct hit hit = {own_thread(), registers, .has_ticks = true, .is_simple = true,
			  .is_nested = is_nested};

	hit.block = recent_block(hit.thread, spec->span);
	if (!LIKELY(hit.block && (is_nested || hit.block->span_stack.depth == (role == ROLE_END))))
		return false;
	if (role == ROLE_END)
		on_end(&hit, spec, PAIR_BY_THREAD, read_ticks());
	else
		on_start(&hit, spec, PAIR_BY_THREAD);
	return true;
}

SHARED struct span_key guard_key(struct hit *hit, const struct site_spec *spec)
{
	return (struct span_key){hit->registers[spec->key.base], hit_process(hit), spec->span};
}

SHARED bool handle_simple_guard_start(const struct site_spec *spec, const uint64_t *registers,
				      bool has_label)
{
	struct hit hit = {own_thread(), registers, .has_ticks = true, .is_simple = true};
	uint32_t series = has_label ? hinted_series(&hit, spec) : spec->span;
	struct keyed_frame keyed = {guard_key(&hit, spec),
				    {.series = series, .state = FRAME_TIMED}};

	hit.block = recent_block(hit.thread, series);
	if (!hit.block)
		return false;
	hit_uses_keys(&hit);
	if (!LIKELY(guard_push_at_home(&hit, &keyed)))
		return false;
	count_in_flight(&hit, &keyed.frame);
	return true;
}

SHARED bool handle_simple_guard_end(const struct site_spec *spec, const uint64_t *registers)
{
	struct hit hit = {own_thread(), registers, .has_ticks = true};

	if (!nothing_is_new() || !has_slot(hit.thread))
		return false;

	uint64_t now = read_ticks();
	struct keyed_frame keyed = {.key = guard_key(&hit, spec)};

	if (!LIKELY(guard_pop_at_home(&hit, &keyed)))
		return false;
	finish_call(&hit, spec, spec->span, &keyed.frame, now);
	return true;
}

#define DEFINE_QUICK_HANDLER(name, ...) \
	DEFINE_SITE_HANDLER(name, handle_quickly(site_of(hook), registers, __VA_ARGS__))

#define DEFINE_FALLBACK(name, action)                                       \
	KEEPS_REGISTERS __attribute__((noinline)) static void name(         \
		const struct patched_site *site, const uint64_t *registers) \
	{                                                                   \
		action;                                                     \
	}

#define DEFINE_SIMPLE_HANDLER(name, attempt, ...)                                       \
	DEFINE_FALLBACK(name##_otherwise, handle_quickly(site, registers, __VA_ARGS__)) \
	DEFINE_SITE_HANDLER(name, if (!LIKELY(attempt)) name##_otherwise(site_of(hook), registers))

#define DEFINE_NESTING_HANDLER(name, role)                                                      \
	DEFINE_FALLBACK(name##_otherwise,                                                       \
			handle_quickly(site, registers, role, PAIR_BY_THREAD, false))           \
	DEFINE_FALLBACK(name##_nested,                                                          \
			if (!LIKELY(handle_simple_probe(&site->spec, registers, role, true)))   \
				name##_otherwise(site, registers))                              \
	DEFINE_SITE_HANDLER(                                                                    \
		name,                                                                           \
		if (!LIKELY(handle_simple_probe(&site_of(hook)->spec, registers, role, false))) \
			name##_nested(site_of(hook), registers))

DEFINE_SITE_HANDLER(on_any_site, HANDLE_FULLY(handle_any_probe, hook, registers));
DEFINE_SITE_HANDLER(on_callgrind_site, toggle_callgrind(site_of(hook), registers));
DEFINE_QUICK_HANDLER(on_plain_start, ROLE_START, PAIR_BY_THREAD, false);
DEFINE_QUICK_HANDLER(on_plain_end, ROLE_END, PAIR_BY_THREAD, false);
DEFINE_QUICK_HANDLER(on_labelled_start, ROLE_START, PAIR_BY_THREAD, true);
DEFINE_NESTING_HANDLER(on_simple_start, ROLE_START);
DEFINE_NESTING_HANDLER(on_simple_end, ROLE_END);
DEFINE_SIMPLE_HANDLER(on_guard_start,
		      handle_simple_guard_start(&site_of(hook)->spec, registers, false), ROLE_START,
		      PAIR_BY_GUARD, false);
DEFINE_SIMPLE_HANDLER(on_labelled_guard_start,
		      handle_simple_guard_start(&site_of(hook)->spec, registers, true), ROLE_START,
		      PAIR_BY_GUARD, true);
DEFINE_SIMPLE_HANDLER(on_guard_end, handle_simple_guard_end(&site_of(hook)->spec, registers),
		      ROLE_END, PAIR_BY_GUARD, false);

static bool has_quick_label(const struct site_spec *spec)
{
	return spec->role == ROLE_START && runtime.settings.is_labelled &&
	       spec->values.has_label_in_registers;
}

site_handler *probe_handler_for(const struct site_spec *spec)
{
	bool is_guard = spec->pairing == PAIR_BY_GUARD;
	bool has_label = label_of(spec)->form != VALUE_NONE;
	bool has_query = (has_label && !has_quick_label(spec)) || runtime.settings.is_recording ||
			 runtime.settings.tracks_calls || runtime.settings.tests_at_end ||
			 (spec->role == ROLE_START && runtime.settings.condition_count);

	if (runtime.toggles_callgrind)
		return on_callgrind_site;
	if (spec->sort != SORT_PLAIN)
		return future_handler_for(spec);
	if (has_query || runtime.clock != CLOCK_BY_TICKS || spec->role >= ROLE_INSTANT ||
	    spec->pairing == PAIR_BY_KEY || (is_guard && !is_whole_register(&spec->key)))
		return on_any_site;
	if (is_guard && spec->role == ROLE_END)
		return on_guard_end;
	if (is_guard)
		return has_label ? on_labelled_guard_start : on_guard_start;
	if (!runtime.settings.is_labelled)
		return spec->role == ROLE_END ? on_simple_end : on_simple_start;
	if (spec->role == ROLE_END)
		return on_plain_end;
	return has_label ? on_labelled_start : on_plain_start;
}
