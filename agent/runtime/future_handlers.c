/* What runs at the probes of a future, and at those of the `tracing` layer. */
#include "agent/machine/stub.h"
#include "agent/runtime/hooks.agent.h"
#include "core/poll_rules.h"

SHARED void handle_future(struct hit hit, const struct patched_site *site, enum site_role role)
{
	uint64_t now = role == ROLE_END || role == ROLE_POLLED ? hit_now(&hit) : 0;

	if (!has_slot(hit.thread))
		take_thread_slot(hit.thread);
	if (role == ROLE_POLL)
		on_poll(&hit, &site->spec);
	else if (role == ROLE_POLLED)
		on_polled(&hit, &site->spec, now);
	else if (role == ROLE_START)
		on_future_start(&hit, &site->spec);
	else if (role == ROLE_LABEL)
		on_label(&hit, &site->spec);
	else
		on_future_end(&hit, &site->spec, now);
}

/* One function for each role, so that no frame has another's variables. */
#define DEFINE_FULL_HANDLER(name, role)                                                   \
	OUT_OF_LINE static void name(const struct hook *hook, const uint64_t *registers,  \
				     struct thread_state *thread)                         \
	{                                                                                 \
		handle_future(full_hit_on(thread, hook, registers), site_of(hook), role); \
	}

DEFINE_FULL_HANDLER(start_any_future, ROLE_START)
DEFINE_FULL_HANDLER(end_any_future, ROLE_END)
DEFINE_FULL_HANDLER(start_any_poll, ROLE_POLL)
DEFINE_FULL_HANDLER(end_any_poll, ROLE_POLLED)
DEFINE_FULL_HANDLER(label_any_future, ROLE_LABEL)

OUT_OF_LINE void handle_any_future(const struct hook *hook, const uint64_t *registers,
				   struct thread_state *thread)
{
	enum site_role role = site_of(hook)->spec.role;

	if (role == ROLE_POLL)
		start_any_poll(hook, registers, thread);
	else if (role == ROLE_POLLED)
		end_any_poll(hook, registers, thread);
	else if (role == ROLE_START)
		start_any_future(hook, registers, thread);
	else if (role == ROLE_LABEL)
		label_any_future(hook, registers, thread);
	else
		end_any_future(hook, registers, thread);
}

/*
 * Most polls are of a future that lies at home, and are left in turn. As with simple probes, these
 * return false for the others, and have then changed nothing.
 */
SHARED bool handle_simple_poll(const struct site_spec *spec, const uint64_t *registers)
{
	struct hit hit = {own_thread(), registers, .has_ticks = true, .is_simple = true};
	struct poll_stack *polls =
		LIKELY(nothing_is_new() && has_slot(hit.thread)) ? hit_polls(&hit, false) : NULL;

	if (!LIKELY(polls && polls->depth < MAX_OPEN_POLLS))
		return false;

	struct span_key key = {registers[spec->key.base], hit_process(&hit), spec->span};
	struct key_bucket *bucket = hit_key_bucket(&hit, key_home_bucket(&key));
	uint32_t way = LIKELY(bucket) ? key_find(bucket, &key, key_home_tag(&key), true) : KEY_WAYS;

	if (!LIKELY(way != KEY_WAYS))
		return false;
	push_poll(&hit, polls, &key, &bucket->ways[way].frame, series_of_way(bucket, way));
	return true;
}

SHARED bool handle_simple_polled(const struct site_spec *spec, const uint64_t *registers)
{
	struct hit hit = {own_thread(), registers, .has_ticks = true, .is_simple = true};
	uint64_t now = read_ticks();
	struct poll_stack *polls = LIKELY(has_slot(hit.thread)) ? hit_polls(&hit, false) : NULL;

	if (!LIKELY(polls && polls->depth))
		return false;

	const struct open_poll *poll = open_poll_at(polls, polls->depth - 1);

	if (!LIKELY(poll->key == registers[spec->key.base] && poll->site_span == spec->span &&
		    (hit.block = recent_block(hit.thread, poll->series))))
		return false;
	end_latest_poll(&hit, polls, now);
	return true;
}

SLOW_PATH static void handle_other_poll(const struct hook *hook, const uint64_t *registers)
{
	if (is_timing(hook))
		handle_future((struct hit){own_thread(), registers, .has_ticks = true},
			      site_of(hook),
			      site_of(hook)->spec.role == ROLE_POLL ? ROLE_POLL : ROLE_POLLED);
}

#define DEFINE_POLL_HANDLER(name, attempt)                                               \
	DEFINE_SITE_HANDLER(name, if (!LIKELY(attempt(&site_of(hook)->spec, registers))) \
					  handle_other_poll(hook, registers))

#define DEFINE_PLAIN_HANDLER(name, role)                                                      \
	DEFINE_SITE_HANDLER(name,                                                             \
			    if (is_timing(hook)) handle_future(                               \
				    (struct hit){own_thread(), registers, .has_ticks = true}, \
				    site_of(hook), role))

DEFINE_SITE_HANDLER(on_any_future, HANDLE_FULLY(handle_any_future, hook, registers));
DEFINE_PLAIN_HANDLER(on_plain_future_start, ROLE_START);
DEFINE_PLAIN_HANDLER(on_plain_future_end, ROLE_END);
DEFINE_POLL_HANDLER(on_plain_poll, handle_simple_poll);
DEFINE_POLL_HANDLER(on_plain_polled, handle_simple_polled);

site_handler *future_handler_for(const struct site_spec *spec)
{
	const struct hit_settings *settings = &runtime.settings;

	if (settings->is_recording || settings->tracks_calls || settings->condition_count ||
	    settings->timed != TIMED_WALL || label_of(spec)->form != VALUE_NONE ||
	    runtime.clock != CLOCK_BY_TICKS || spec->key.base > LAST_SAVED_REGISTER)
		return on_any_future;
	if (spec->role == ROLE_POLL || spec->role == ROLE_POLLED)
		return spec->role == ROLE_POLL ? on_plain_poll : on_plain_polled;
	return spec->role == ROLE_START ? on_plain_future_start : on_plain_future_end;
}
