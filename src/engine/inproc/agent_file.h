/* The agent's libraries, which are built into rust_perf, as files for LD_PRELOAD. */
#pragma once

#include "base/error.h"

enum agent_kind {
	AGENT_PRELOADED,
	/* No agent, but a program for `doctor` to preload one into. */
	AGENT_WORKLOAD,
};

/* False on a machine that the agent is not ported to. */
bool agent_is_built(void);

/* A new string. The file stays: a process that outlives us may still exec with it preloaded. */
char *agent_file_path(enum agent_kind kind, struct error *err);

/* The runtime for a running process, which needs no file. */
const char *injected_runtime_file(size_t *size);
