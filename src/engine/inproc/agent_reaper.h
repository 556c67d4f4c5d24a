/* Settles the accounts of processes that ended or exec'd, which cannot do it themselves. */
#pragma once

#include <sys/types.h>

#include "engine/inproc/agent_memory.h"

/* Their open spans become abandoned, and their slots free. */
void reap_ended_processes(struct agent_memory *memory);
/* For a process whose new program is waiting for our reply. */
void reap_earlier_program(struct agent_memory *memory, pid_t pid);
