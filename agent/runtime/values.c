/* The readers of core/values.h, out of line. Each has a label on its stack, and so calls little. */
#include "agent/runtime/hooks.agent.h"

enum value_reading read_site_value(struct thread_state *thread, const uint64_t *registers,
				   const struct site_spec *site, uint32_t use, struct label *label)
{
	struct hit hit = reading_hit(thread, registers, site);

	return read_value(&hit, &site->values, &site->values.specs[use], label);
}

enum value_reading test_conditions(struct thread_state *thread, const uint64_t *registers,
				   const struct site_spec *site, bool is_at_end)
{
	struct hit hit = reading_hit(thread, registers, site);
	struct label label;

	if (conditions_hold(&hit, site, site->span, is_at_end, &label))
		return READ_OK;
	return hit.has_failed_to_read ? READ_FAILED : READ_NOTHING;
}

uint32_t find_series(struct thread_state *thread, const uint64_t *registers,
		     const struct site_spec *site, uint32_t span, uint16_t *hint)
{
	struct hit hit = reading_hit(thread, registers, site);
	struct label label;
	uint32_t series = labelled_series(&hit, site, span, &label);

	if (hint && series >= SERIES_LABEL)
		*hint = (uint16_t)(series - SERIES_LABEL + 1);
	return series;
}

/* As take_steps, for the few kinds that lead along a chain of pointers in known pages. */
SHARED bool follow_pointers(struct hit *hit, const struct site_spec *site,
			    struct value_stack *stack)
{
	const struct value_step *step = site->values.steps + label_of(site)->first_step;

	for (const struct value_step *end = step + label_of(site)->step_count; step < end; step++) {
		uint64_t address = stack->items[0] + (uint64_t)(int64_t)step->number;

		if (step->kind == STEP_LOAD && step->detail == sizeof(uint64_t)) {
			if (!load_known_word(address, stack->items))
				return false;
		} else if (step->kind == STEP_REGISTER && step->detail <= LAST_SAVED_REGISTER) {
			value_stack_push(stack, hit->registers[step->detail] +
							(uint64_t)(int64_t)step->number);
		} else if (step->kind == STEP_REGISTER || step->kind == STEP_LOAD ||
			   step->kind == STEP_SKIP_IF_ZERO ||
			   compute_step(stack, *step) != READ_OK) {
			return false;
		}
	}
	return true;
}

struct hinted find_hinted_series(struct thread_state *thread, const uint64_t *registers,
				 const struct site_spec *site, uint32_t span)
{
	struct hit hit = reading_hit(thread, registers, site);
	struct value_stack stack = {0};

	if (!follow_pointers(&hit, site, &stack))
		return (struct hinted){MAX_SERIES, NULL};

	uint64_t address = label_of(site)->form == VALUE_C_STRING ? stack.items[0] : stack.items[1];
	uint16_t *hint = label_hint(address, span);
	uint32_t number = LOAD_ONCE(*hint);
	const struct label *label = label_at(hit_labels(&hit), number - 1);
	uint32_t length = LOAD_ONCE(label->length);
	bool is_c_string = label_of(site)->form == VALUE_C_STRING;
	bool is_it = number && label->span == span && label->kind == LABEL_TEXT &&
		     label->notation == label_of(site)->notation && length <= MAX_LABEL_BYTES &&
		     (is_c_string || length == stack.items[0]);

	/* A label has zeros behind its text, as a C string has one. */
	for (uint32_t at = 0, end = length + is_c_string; is_it && at < end; at += 8) {
		uint64_t word;

		is_it = load_known_word(address + at, &word) &&
			!((word ^ label->words[at / 8])
			  << (end - at < 8 ? 64 - 8 * (end - at) : 0));
	}
	return (struct hinted){is_it ? SERIES_LABEL + number - 1 : MAX_SERIES, hint};
}

bool find_key(struct thread_state *thread, const uint64_t *registers, const struct site_spec *site,
	      uint64_t *key)
{
	struct hit hit = reading_hit(thread, registers, site);
	struct label label;

	return read_key_value(&hit, site, key, &label);
}
