/* Keeps what libbpf and the verifier say while programs load, to explain a failure. */
#pragma once

#include "base/error.h"

/* Forgets what was said before. With `is_shown`, warnings also go to standard error. */
void load_log_begin(bool is_shown);

/* Fails with the kernel's own reason. `cause` is the errno of the load. */
int load_log_fail(int cause, struct error *err);
