/* Shows the sampled shares of functions whose calls cannot be counted. */
#pragma once

#include "stats/cpu_shares.h"
#include "view/latency/view.h"

/* In a form that has no place for them, they go to standard error as text. */
void view_cpu_shares(struct view *view, const struct cpu_shares *shares);
/* Stands in for a view in text, where the run has nothing but shares. */
struct view *sampled_view_new(void);
