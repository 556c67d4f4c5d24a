/* Settles the accounts of processes that ended or exec'd, which cannot do it themselves. */
#pragma once

#include <sys/types.h>

#include "engine/inproc/agent_memory.h"

/* Their open spans become abandoned, and their slots free. */
void reap_ended_processes(struct agent_memory *memory);
/* For a process whose new program is waiting for our reply. */
void reap_earlier_program(struct agent_memory *memory, pid_t pid);
/* For spans that have had no hooks for a while. Their open calls are cut short. */
void reap_spans(struct agent_memory *memory, const struct int_map *spans);

/* For injected runtimes, whose ids are those of their own PID namespaces. */
typedef bool process_test(void *context, pid_t pid);
typedef bool thread_test(void *context, pid_t pid, pid_t tid);
void reap_processes(struct agent_memory *memory, process_test *has_ended, void *context);
void reap_threads(struct agent_memory *memory, thread_test *has_ended, void *context);
