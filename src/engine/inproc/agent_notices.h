/* Turns what the agents could not do into gaps. */
#pragma once

#include "engine/inproc/agent_memory.h"

void report_notices(struct agent_memory *memory, struct messages *messages);
