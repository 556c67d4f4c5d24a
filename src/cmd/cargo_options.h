/* The options that choose what Cargo builds. */
#pragma once

#include "cmd/options.h"
#include "run/cargo.h"

/* For a struct cargo_request. */
extern const struct option_spec cargo_option_specs[];

int cargo_options_check(const struct cargo_request *request, struct error *err);
