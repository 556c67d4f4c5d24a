/* Tells the body of an `async fn` from the function of that name, which only makes its future. */
#pragma once

#include "plan/function_search.h"

/* Fills in the search's `async_bodies` and `polled_closures`, and adds to its `async_functions`. */
void find_async_bodies(struct search *search);
/* A function that works, and also has an `async` block, is timed as any other. */
bool does_work(struct search *search, const char *plain);
/* For each that was asked for by name. */
void tell_of_polls(const struct search *search);
