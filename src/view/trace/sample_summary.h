/* What `sample` prints at its end. */
#pragma once

#include "session/sample_recorder.h"

void print_sample_summary(FILE *out, const struct sample_recorder *samples,
			  struct sample_counts counts, size_t row_limit);
