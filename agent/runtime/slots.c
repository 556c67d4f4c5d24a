#include "agent/runtime/slots.h"

#include "agent/runtime/known_pages.h"
#include "agent/runtime/sandbox.h"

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

#ifndef INJECTED
/* A child in a new PID namespace has a parent that it cannot see. */
static uint32_t identify_forked_process(void)
{
	long pid = safe_syscall(SYS_getpid, 0, 0, 0, 0, 0);

	if (safe_syscall(SYS_getppid, 0, 0, 0, 0, 0) == 0 || pid <= 1)
		runtime.is_in_tracers_namespace = false;
	return pid > 0 ? (uint32_t)pid : UNKNOWN_PID;
}

static uint32_t pid_for_slot(void)
{
	return runtime.is_in_tracers_namespace ? runtime.identity->pid : UNKNOWN_PID;
}
#endif

static bool take_process_slot(void)
{
	struct shared_memory *shared = runtime.shared;
	struct process_identity *identity = runtime.identity;

	if (!LOAD_ONCE(identity->pid))
		identity->pid = identify_forked_process();
	compare_and_swap(&identity->generation, 0, __sync_add_and_fetch(&runtime.generations, 1));

	uint32_t shown_pid = pid_for_slot();

	for (uint32_t index = 0; index < MAX_AGENT_PROCESSES; index++) {
		if (!swap_32(&shared->processes[index].pid, 0, shown_pid))
			continue;
		mark_used(&shared->processes_used, index);
		/* Another thread may have been quicker. */
		if (!swap_32(&identity->number, 0, index + 1))
			swap_32(&shared->processes[index].pid, shown_pid, 0);
		return true;
	}
	return false;
}

/* libc gives a stack to another thread only when the last one is gone. */
static uint32_t mark_of_stack(void)
{
	/* No thread id has the top bit. */
	return (uint32_t)(thread_pointer() >> 12) | 1U << 31;
}

static bool claim(struct thread_slot *slot)
{
	uint32_t process = runtime.identity->number;

	if (!swap_32(&slot->process, 0, process))
		return LOAD_ONCE(slot->process) == process &&
		       swap_32(&slot->left_by, mark_of_stack(), 0);
	slot->left_by = 0;
	return true;
}

static struct thread_slot *claim_thread_slot(void)
{
	struct shared_memory *shared = runtime.shared;

	for (uint32_t index = 0; index < MAX_AGENT_THREADS; index++) {
		struct thread_slot *slot = &shared->threads[index];

		if (!claim(slot))
			continue;
		mark_used(&shared->threads_used, index);
		/* The blocks of its earlier owners may lie anywhere. */
		if (slot->block ? view_reaches(LOAD_ONCE(shared->bytes_used))
				: find_or_allocate_block(&slot->block,
							 sizeof(struct thread_block)) != NULL)
			return slot;
		__atomic_store_n(&slot->process, 0, __ATOMIC_RELEASE);
		break;
	}
	return NULL;
}

SLOW_PATH void take_thread_slot(struct thread_state *thread)
{
	if (thread->sharing == SHARED_IN_TURN && runtime.find_owner(thread))
		return;
	thread->sharing = NOT_SHARED;
	thread->child_pid = 0;

	bool has_process = LOAD_ONCE(runtime.identity->number) || take_process_slot();
	struct thread_slot *slot = has_process && !thread->is_shared ? claim_thread_slot() : NULL;
	struct thread_block *block =
		slot ? find_or_allocate_block(&slot->block, sizeof(struct thread_block)) : NULL;

	prepare_known_pages();
	/* If a signal handler took a slot meanwhile, this one stays idle until the process ends. */
	COMPILER_BARRIER();
	if (has_slot(thread))
		return;
	thread->slot = slot;
	thread->block = block;
	thread->owner_id = (uint64_t)(slot ? __sync_add_and_fetch(&slot->owner_count, 1) : 1)
				   << 32 |
			   thread_slot_index(thread);
	thread->tid = 0;
	thread->innermost.start_ns = 0;
	/* libc calls functions such as free after it has told us of a thread's end. */
	if (slot && thread->generation == THREAD_HAS_LEFT)
		slot->left_by = mark_of_stack();
	for (size_t i = 0; i < CACHED_BLOCKS; i++)
		thread->recent_blocks[i] = NULL;
	COMPILER_BARRIER();
	thread->generation = runtime.identity->generation;
	if (slot && runtime.on_new_thread)
		runtime.on_new_thread();
}

SLOW_PATH void adopt_if_ownerless(const struct thread_state *thread, struct owned_bucket *bucket)
{
	uint64_t owner = LOAD_ONCE(bucket->owner);
	const struct thread_slot *slot =
		&runtime.shared->threads[(uint32_t)owner % MAX_AGENT_THREADS];

	if (thread->slot &&
	    (!owner || !LOAD_ONCE(slot->process) || LOAD_ONCE(slot->owner_count) != owner >> 32))
		compare_and_swap(&bucket->owner, owner, thread->owner_id);
}

uint32_t thread_id(struct thread_state *thread)
{
	static bool was_refused;

	if (thread->tid)
		return thread->tid;

	long tid = safe_syscall(SYS_gettid, 0, 0, 0, 0, 0);

	if (tid < 0)
		post_notice_once(&was_refused, NOTICE_NO_THREAD_ID);
	return thread->tid = tid > 0 ? (uint32_t)tid : MADE_UP_TIDS + thread_slot_index(thread);
}

SLOW_PATH void *allocate_on_hit(block_ref *ref, size_t size)
{
	return find_or_allocate_block(ref, size);
}

SHARED void *block_at(block_ref *ref, size_t size, bool create)
{
	return create || LOAD_ONCE(*ref) ? reach_block(ref, size, FOR_HITS) : NULL;
}

SHARED struct series_block *look_up(struct thread_state *thread, uint32_t series, bool create)
{
	struct thread_block *own = thread->block;
	struct series_page *page =
		own ? block_at(&own->pages[series / SERIES_IN_A_PAGE], sizeof(*page), create)
		    : NULL;
	struct series_block *block =
		page ? block_at(&page->series[series % SERIES_IN_A_PAGE], sizeof(*block), create)
		     : NULL;

	if (block) {
		block->series = series;
		COMPILER_BARRIER();
		thread->recent_blocks[series % CACHED_BLOCKS] = block;
	}
	return block;
}

SLOW_PATH struct series_block *look_up_series(struct thread_state *thread, uint32_t series,
					      bool create)
{
	return look_up(thread, series, create);
}

OUT_OF_LINE struct series_block *look_up_series_for_query(struct thread_state *thread,
							  uint32_t series, bool create)
{
	return look_up(thread, series, create);
}
