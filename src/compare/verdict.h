/* What a comparison means for a gate. */
#pragma once

#include "compare/comparison.h"

/* Says why, and returns the exit status. `limit_percent` is NAN for none. */
enum exit_status give_verdict(const struct comparison *comparison, double limit_percent,
			      bool is_strict, struct messages *messages);
