/* The agent's library, which is built into rust_perf, as a file for LD_PRELOAD. */
#pragma once

#include "base/error.h"

/* False on a machine that the agent is not ported to. */
bool agent_is_built(void);

/* A new string. The file stays: a process that outlives us may still exec with it preloaded. */
char *agent_file_path(struct error *err);
