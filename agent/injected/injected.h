/* What the files of the runtime for a running process share. */
#pragma once

#include "agent/runtime/slots.h"
#include "core/instance.h"

extern struct boot_record boot __attribute__((visibility("hidden")));

SHARED struct identity_page *identity_page(void)
{
	return (struct identity_page *)runtime.identity;
}

/* Whether rust_perf is there, and wants this process's hits. */
SHARED bool process_counts(uint64_t tracer_state)
{
	return (tracer_state & FUTEX_TID_MASK) &&
	       (boot.follows_children || runtime.identity->pid == boot.pid);
}

/* That of the thread pointer, also in a child of vfork. */
struct table_entry *entry_of_thread(void);
/* NULL unless the caller is a child that runs in the place of that thread. */
struct table_entry *vfork_child_of(struct table_entry *thread);
void begin_vfork(struct table_entry *thread);
void end_vfork(struct table_entry *thread);

SHARED bool is_exec(int number)
{
	return number == SYS_execve || number == SYS_execveat;
}

/* False for a guard that has nothing to do this time, as most have. */
SHARED bool guard_applies(const struct hook *hook, const uint64_t *registers)
{
	int number = (int)registers[SYSCALL_NUMBER_REGISTER];

	if (hook->guard == GUARD_BEFORE_CALL)
		return number == SYS_prctl || number == SYS_seccomp || is_exec(number);
	return true;
}

SLOW_PATH void run_guard(const struct hook *hook, const uint64_t *registers);
/* Whether each hit must ask guards_let_hit_count. */
bool guards_watch_hits(void);
bool guards_let_hit_count(void);
