/* Finds a variable's value, also where the debug information does not lead straight to it. */
#pragma once

#include "values/compiler.h"

/* For a parameter that an `async fn` owns, it sets the steps that stop any poll but the first. */
struct value value_of_variable(struct value_scope *scope, struct variable *variable,
			       struct steps *first_poll);
