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
		     const struct site_spec *site, uint32_t span)
{
	struct hit hit = reading_hit(thread, registers, site);
	struct label label;

	return labelled_series(&hit, site, span, &label);
}

bool find_key(struct thread_state *thread, const uint64_t *registers, const struct site_spec *site,
	      uint64_t *key)
{
	struct hit hit = reading_hit(thread, registers, site);
	struct label label;

	return read_key_value(&hit, site, key, &label);
}
