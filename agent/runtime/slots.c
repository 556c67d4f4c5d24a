#include "agent/runtime/slots.h"

#include <sys/syscall.h>

#include "core/machine.h"

__thread struct thread_state this_thread __attribute__((tls_model("initial-exec")));

static bool swap_32(uint32_t *place, uint32_t expected, uint32_t wanted)
{
	return LOAD_ONCE(*place) == expected &&
	       __sync_bool_compare_and_swap(place, expected, wanted);
}

static void mark_used(uint32_t *used, uint32_t index)
{
	for (uint32_t seen; (seen = LOAD_ONCE(*used)) <= index;)
		swap_32(used, seen, index + 1);
}

void *allocate_block(block_ref *ref, size_t size)
{
	struct shared_memory *shared = runtime.shared;
	uint64_t padded = (size + BLOCK_ALIGNMENT - 1) / BLOCK_ALIGNMENT * BLOCK_ALIGNMENT;

	if (LOAD_ONCE(shared->bytes_used) + padded > SHARED_BYTES)
		return NULL;

	uint64_t offset = __sync_fetch_and_add(&shared->bytes_used, padded);

	if (offset + padded > SHARED_BYTES)
		return NULL;
	swap_32(ref, 0, (block_ref)offset);
	return (char *)shared + *ref;
}

/* A child in a new PID namespace has a parent that it cannot see. */
static uint32_t identify_forked_process(void)
{
	uint32_t pid = (uint32_t)raw_syscall(SYS_getpid, 0, 0, 0, 0, 0);

	if (raw_syscall(SYS_getppid, 0, 0, 0, 0, 0) == 0 || pid == 1)
		runtime.is_in_tracers_namespace = false;
	return pid;
}

static bool take_process_slot(void)
{
	struct shared_memory *shared = runtime.shared;
	struct process_identity *identity = runtime.identity;

	if (!LOAD_ONCE(identity->pid))
		identity->pid = identify_forked_process();
	compare_and_swap(&identity->generation, 0, __sync_add_and_fetch(&runtime.generations, 1));

	uint32_t shown_pid = runtime.is_in_tracers_namespace ? identity->pid : UNKNOWN_PID;

	for (uint32_t index = 0; index < MAX_AGENT_PROCESSES; index++) {
		if (!swap_32(&shared->processes[index].pid, 0, shown_pid))
			continue;
		mark_used(&shared->processes_used, index);
		/* Another thread may have been quicker. */
		if (!swap_32(&identity->number, 0, index + 1))
			__atomic_store_n(&shared->processes[index].pid, 0, __ATOMIC_RELEASE);
		return true;
	}
	return false;
}

static struct thread_slot *claim_thread_slot(void)
{
	struct shared_memory *shared = runtime.shared;

	for (uint32_t index = 0; index < MAX_AGENT_THREADS; index++) {
		struct thread_slot *slot = &shared->threads[index];

		if (!swap_32(&slot->process, 0, runtime.identity->number))
			continue;
		mark_used(&shared->threads_used, index);
		if (slot->block || allocate_block(&slot->block, sizeof(struct thread_block)))
			return slot;
		__atomic_store_n(&slot->process, 0, __ATOMIC_RELEASE);
		break;
	}
	return NULL;
}

void take_thread_slot(void)
{
	bool has_process = LOAD_ONCE(runtime.identity->number) || take_process_slot();
	struct thread_slot *slot = has_process ? claim_thread_slot() : NULL;

	/* If a signal handler took a slot meanwhile, that one stays idle until the process ends. */
	this_thread.slot = slot;
	this_thread.block = slot ? (void *)((char *)runtime.shared + slot->block) : NULL;
	this_thread.tid = 0;
	COMPILER_BARRIER();
	this_thread.generation = runtime.identity->generation;
	if (slot && runtime.on_new_thread)
		runtime.on_new_thread();
}
