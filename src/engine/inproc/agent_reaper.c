#include "engine/inproc/agent_reaper.h"

#include <sys/param.h>

#include "core/discard.h"
#include "process/proc.h"

struct hit {
	struct agent_memory *memory;
	/* If set, only these are reaped, and their calls are cut short. */
	const struct int_map *spans;
};

SHARED void hit_count(struct hit *hit, uint32_t series, enum counter counter, int64_t change)
{
	if (counter != COUNT_IN_FLIGHT)
		++*int_map_place(&hit->memory->reaped,
				 2 * (series % MAX_SERIES) +
					 (hit->spans || counter == COUNT_CUT_SHORT));
}

static void *find_block(void *memory, block_ref *ref, size_t size, bool create)
{
	return agent_memory_block(memory, ref, size);
}

SHARED void hit_forget(struct hit *hit, const struct frame *frame)
{
	struct call_tracking *tracking = hit->memory->tracking;
	struct call_key key = key_of_frame(frame);
	struct kept_call *kept =
		tracking ? find_kept_call(tracking, &key, false, find_block, hit->memory) : NULL;

	if (kept)
		release_kept_call(kept);
}

static void abandon_series(void *context, uint32_t series, struct series_block *block)
{
	struct hit *hit = context;

	if (hit->spans && !int_map_get(hit->spans, series))
		return;
	for (uint32_t tier = 0; block->span_stack.depth > 1 && tier < DEEP_TIERS; tier++)
		frames_abandon(hit,
			       agent_memory_block(hit->memory, &block->deep_frames[tier],
						  frames_in_tier(tier) * sizeof(struct frame)),
			       frames_in_tier(tier));
	span_stack_abandon(hit, &block->span_stack, NULL);
}

static void abandon_keys(struct hit *hit, const bool *is_gone)
{
	for (uint32_t index = 0; index < KEY_BUCKETS; index++) {
		struct key_bucket *bucket = agent_memory_block(
			hit->memory, &hit->memory->shared->key_buckets[index], sizeof(*bucket));

		for (uint32_t way = 0; bucket && way < KEY_WAYS; way++) {
			if (LOAD_ONCE(bucket->tags[way]) == KEY_FREE)
				continue;

			uint32_t process = LOAD_ONCE(bucket->ways[way].key.process);

			if (hit->spans ? int_map_get(hit->spans,
						     bucket->ways[way].key.span & ~HAS_LEFT_UNSEEN)
				       : process <= MAX_AGENT_PROCESSES && is_gone[process])
				key_abandon(hit, bucket, way, process);
		}
	}
}

/* `is_gone` is indexed by process number. */
static void reap(struct agent_memory *memory, const bool *is_gone, bool has_keys)
{
	struct shared_memory *shared = memory->shared;
	uint32_t thread_count = LOAD_ONCE(shared->threads_used);
	size_t budget = agent_memory_budget(memory);
	struct hit hit = {.memory = memory};

	for (uint32_t i = 0; i < MIN(thread_count, MAX_AGENT_THREADS); i++) {
		struct thread_slot *thread = &shared->threads[i];
		uint32_t process = LOAD_ONCE(thread->process);

		if (process > MAX_AGENT_PROCESSES || !is_gone[process])
			continue;
		agent_memory_each_series(memory, thread, MAX_SPANS, &budget, abandon_series, &hit);
		__atomic_store_n(&thread->process, 0, __ATOMIC_RELEASE);
	}
	if (has_keys)
		abandon_keys(&hit, is_gone);
	for (uint32_t index = 0; index < MAX_AGENT_PROCESSES; index++) {
		if (is_gone[index + 1]) {
			shared->processes[index].uses_keys = false;
			__atomic_store_n(&shared->processes[index].pid, 0, __ATOMIC_RELEASE);
		}
	}
}

void reap_processes(struct agent_memory *memory, process_test *has_ended, void *context)
{
	const struct shared_memory *shared = memory->shared;
	bool *is_gone CLEANUP(free) = allocate(MAX_AGENT_PROCESSES + 1, sizeof(bool));
	uint32_t count = LOAD_ONCE(shared->processes_used);
	bool has_any = false;
	bool has_keys = false;

	for (uint32_t index = 0; index < MIN(count, MAX_AGENT_PROCESSES); index++) {
		pid_t pid = (pid_t)LOAD_ONCE(shared->processes[index].pid);

		if (pid == 0 || !has_ended(context, pid))
			continue;
		is_gone[index + 1] = has_any = true;
		has_keys |= LOAD_ONCE(shared->processes[index].uses_keys) != 0;
	}
	if (has_any)
		reap(memory, is_gone, has_keys);
}

void reap_spans(struct agent_memory *memory, const struct int_map *spans)
{
	uint32_t thread_count = LOAD_ONCE(memory->shared->threads_used);
	size_t budget = agent_memory_budget(memory);
	struct hit hit = {memory, spans};

	for (uint32_t i = 0; i < MIN(thread_count, MAX_AGENT_THREADS); i++)
		agent_memory_each_series(memory, &memory->shared->threads[i], MAX_SPANS, &budget,
					 abandon_series, &hit);
	abandon_keys(&hit, NULL);
}

static bool is_dead(void *unused, pid_t pid)
{
	return pid > 0 && !proc_is_alive(pid);
}

void reap_ended_processes(struct agent_memory *memory)
{
	reap_processes(memory, is_dead, NULL);
}

static bool is_that_one(void *wanted, pid_t pid)
{
	return pid == *(pid_t *)wanted;
}

void reap_earlier_program(struct agent_memory *memory, pid_t pid)
{
	reap_processes(memory, is_that_one, &pid);
}

void reap_threads(struct agent_memory *memory, thread_test *has_ended, void *context)
{
	struct shared_memory *shared = memory->shared;
	uint32_t thread_count = LOAD_ONCE(shared->threads_used);
	size_t budget = agent_memory_budget(memory);

	for (uint32_t i = 0; i < MIN(thread_count, MAX_AGENT_THREADS); i++) {
		struct thread_slot *thread = &shared->threads[i];
		uint32_t tid = __atomic_load_n(&thread->tid, __ATOMIC_ACQUIRE);
		uint32_t process = LOAD_ONCE(thread->process);

		if (!tid || !process || process > MAX_AGENT_PROCESSES ||
		    !has_ended(context, (pid_t)LOAD_ONCE(shared->processes[process - 1].pid),
			       (pid_t)tid) ||
		    !__sync_bool_compare_and_swap(&thread->tid, tid, 0))
			continue;
		agent_memory_each_series(memory, thread, MAX_SPANS, &budget, abandon_series,
					 &(struct hit){.memory = memory});
		__atomic_store_n(&thread->process, 0, __ATOMIC_RELEASE);
	}
}
