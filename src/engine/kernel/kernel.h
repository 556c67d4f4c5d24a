/* The kernel engine: uprobes that run the BPF programs of bpf/. */
#pragma once

#include "engine/engine.h"

/* As engine_start. */
struct engine *kernel_engine_start(struct target *target, struct span_set *spans,
				   const struct engine_options *options, struct error *err);
