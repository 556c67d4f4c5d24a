/* The kernel engine: uprobes that run the BPF programs of bpf/. */
#pragma once

#include "engine/engine.h"

extern const struct engine_kind kernel_engine_kind;
