#include "compare/verdict.h"

#include <math.h>

/* Says why, if the row leaves the question open. */
static bool is_undecided(const struct compared_row *row, double limit_percent, bool is_strict,
			 struct messages *messages)
{
	bool is_gating = is_strict || !isnan(limit_percent);

	if (row_percent(row) > limit_percent)
		warn_user(messages,
			  "%s %s rose by %.1f%%, but the runs are too short or too noisy to tell",
			  row->name, row->metric, row_percent(row));
	else if (row_is_gone(row) && is_gating)
		warn_user(messages, "%s %s is gone, and so is not judged", row->name, row->metric);
	else if (row->is_often_missing && is_gating)
		warn_user(messages, "%s %s is gone from half of the runs or more", row->name,
			  row->metric);
	else if ((row->certainty == TOO_FEW_CALLS || row->certainty == TOO_FEW_INTERVALS) &&
		 is_strict)
		warn_user(messages, "%s %s has too few %s to tell", row->name, row->metric,
			  row->certainty == TOO_FEW_CALLS ? "calls" : "intervals");
	else
		return false;
	return true;
}

enum exit_status give_verdict(const struct comparison *comparison, double limit_percent,
			      bool is_strict, struct messages *messages)
{
	bool has_regressed = false;
	bool has_doubt = false;
	bool has_judged = false;
	bool has_change = false;

	VEC_FOR (row, comparison->rows)
		has_change |= row_difference(row) != 0;
	if (comparison->is_blind_to_drift && (has_change || is_strict || !isnan(limit_percent)))
		warn_user(
			messages,
			"with one run a side, the machine's drift cannot be judged; use --runs, or a directory of runs on each side");
	VEC_FOR (row, comparison->rows) {
		has_judged |= row->is_gate && !isnan(row->values[0]);
		if (row_has_regressed(row, limit_percent)) {
			warn_user(messages, "regression: %s %s rose by %.1f%%, which is above %g%%",
				  row->name, row->metric, row_percent(row), limit_percent);
			has_regressed = true;
		} else if (row->is_gate) {
			has_doubt |= is_undecided(row, limit_percent, is_strict, messages);
		}
	}
	if (!has_judged && (is_strict || !isnan(limit_percent)))
		warn_user(messages,
			  "nothing was judged: the first side has none of the gated figures");
	if (has_regressed)
		return STATUS_REGRESSION;
	if (is_strict && messages->has_partial_input)
		warn_user(messages, "a part of a run is missing, so the gate cannot tell");
	has_doubt |= messages->has_partial_input;
	return is_strict && (has_doubt || !has_judged) ? STATUS_UNDECIDED : STATUS_OK;
}
