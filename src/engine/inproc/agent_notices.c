#include "engine/inproc/agent_notices.h"

#include "core/agent_protocol.h"
#include "core/instance.h"

static void report_notice(struct messages *messages, enum notice_kind kind, pid_t pid,
			  const char *text)
{
	struct gap_place file = {.pid = pid, .path = text};
	struct gap_place process = {.pid = pid};

	if (kind == NOTICE_FILE_UNSEEN)
		report_gap(
			messages, file,
			"any probes in %s are not timed: a sandbox, a lack of descriptors or memory, or a stopped rust_perf kept the agent from asking for them; try --engine kernel",
			text);
	else if (kind == NOTICE_FILE_UNPATCHED)
		report_gap(
			messages, file,
			"%s could not be patched, and is not timed: the system forbids changing its code, or another tool has changed it; try --engine kernel",
			text);
	else if (kind == NOTICE_EXEC_WITHOUT_AGENT)
		report_gap(
			messages, (struct gap_place){.path = text},
			"%s is not timed, nor what it starts: it was run without LD_PRELOAD or " AGENT_VARIABLE
			"; keep both in its environment, or use --engine kernel",
			text);
	else if (kind == NOTICE_EXEC_IN_SANDBOX)
		report_gap(
			messages, (struct gap_place){.path = text},
			"%s may not be timed, nor what it starts: it was run in a sandbox from which the agent cannot reach rust_perf; use --engine kernel",
			text);
	else if (kind == NOTICE_EXEC_UNSEEN)
		report_gap(
			messages, process,
			"a program that gets no agent ran another while it could not reach rust_perf, so that one's first calls may be missed; use --engine kernel");
	else if (kind == NOTICE_NO_MEMORY)
		report_gap(
			messages, process,
			"the agent can map no more memory, so calls that need it are dropped; raise ulimit -v and -l, or let a sandbox allow mremap");
	else if (kind == NOTICE_NO_THREAD_ID)
		report_gap(
			messages, process,
			"a sandbox, or the lack of guards against one, forbids the agent gettid, so threads have made-up ids");
	else if (kind == NOTICE_NO_THREAD_NAME)
		report_gap(
			messages, process,
			"a sandbox, or the lack of guards against one, forbids the agent prctl, so threads have no names");
	else if (kind == NOTICE_NO_STRINGS)
		report_gap(
			messages, process,
			"a sandbox, or the lack of guards against one, forbids the agent process_vm_readv, so strings cannot be read; use --by label");
	else if (kind == NOTICE_TOO_MANY_THREADS)
		report_gap(
			messages, process,
			"a process has more than %d threads with hits, and the calls of the rest are dropped; launch it (-- ./program), or use --engine kernel",
			MAX_INSTANCE_THREADS);
	else if (kind == NOTICE_PATCHES_DROPPED)
		report_gap(
			messages, process,
			"a process has dropped patched code from its memory with a system call of its own, and later calls there were missed; use --engine kernel");
	else if (kind == NOTICE_CONCURRENT_CHILD)
		report_gap(
			messages, process,
			"a child that runs in its parent's memory, beside it (clone with CLONE_VM), is not timed; use --engine kernel");
	else if (kind == NOTICE_NO_PROCESS_ID)
		report_gap(
			messages, process,
			"a sandbox, or the lack of guards against one, forbids the agent getpid, so calls may be put down to the wrong process");
	else if (kind == NOTICE_THREAD_POINTER_MOVED)
		report_gap(
			messages, process,
			"a thread has changed its thread pointer, so the process's later system calls are not timed; use strace");
	else if (kind == NOTICE_THREAD_WITHOUT_CLOCK)
		report_gap(
			messages, process,
			"a thread has forbidden reading the clock, or may have, so it is not timed; use --engine kernel");
	else
		report_gap(
			messages, process,
			"a process has forbidden reading the clock, so nothing more of it is timed; use --engine kernel");
}

void report_notices(struct agent_memory *memory, struct messages *messages)
{
	struct shared_memory *shared = memory->shared;

	for (struct notice *notice = shared->notices; notice < shared->notices + MAX_NOTICES;
	     notice++) {
		uint32_t kind = __atomic_load_n(&notice->kind, __ATOMIC_ACQUIRE);

		if (kind <= NOTICE_BEING_WRITTEN || kind >= NOTICE_KINDS)
			continue;

		struct notice copy = *notice;

		__atomic_store_n(&notice->kind, NOTICE_NONE, __ATOMIC_RELEASE);
		copy.text[sizeof(copy.text) - 1] = '\0';
		report_notice(messages, kind, copy.pid <= INT32_MAX ? (pid_t)copy.pid : 0,
			      copy.text);
	}
	agent_room_report(memory, messages);
	if (LOAD_ONCE(shared->notices_lost))
		report_gap(messages, (struct gap_place){0},
			   "more files or processes are not timed than the agent could name");
}
