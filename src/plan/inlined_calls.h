/* Finds the inlined copies of the functions of -f, and hooks those that can be counted. */
#pragma once

#include "plan/function_search.h"

/* Call it before the symbols are tried: the body of an `async fn` may be among the copies. */
void find_inlined_functions(struct search *search);
/* Call it once the real instances have their spans. */
void hook_inlined_functions(struct search *search, struct span_set *spans);
void inlined_functions_free(struct search *search);
