#include "engine/injected/fork_groups.h"

#include <string.h>
#include <unistd.h>

#include "engine/injected/injection.h"
#include "engine/injected/instances.h"
#include "engine/inproc/agent_notices.h"
#include "engine/inproc/agent_reaper.h"
#include "engine/inproc/memory_keeper.h"
#include "plan/system_call_spans.h"

static void share_room(const struct fork_groups *fork_groups)
{
	VEC(struct agent_memory *) memories = {0};

	VEC_FOR (fork_group, fork_groups->list)
		*VEC_ADD(memories) = (*fork_group)->memory;
	agent_room_share(memories.items, memories.count);
	VEC_FREE(memories);
}

static void measure_room(struct fork_groups *fork_groups)
{
	int64_t start_ns = monotonic_ns();

	VEC_FOR (fork_group, fork_groups->list) {
		struct agent_memory *memory = (*fork_group)->memory;
		process_ids pids = {0};

		/* A child of a fork does not join, and may be in another cgroup by now. */
		if ((*fork_group)->is_preloaded)
			agent_memory_list_processes(memory, &pids);
		VEC_FOR (pid, pids)
			agent_room_note_process(memory, *pid);
		VEC_FREE(pids);
		agent_room_measure(memory);
	}
	share_room(fork_groups);
	fork_groups->room_ns = agent_room_next_ns(start_ns);
}

void fork_group_add_process(struct fork_groups *fork_groups, struct fork_group *fork_group,
			    pid_t pid)
{
	agent_room_add_process(fork_group->memory, pid);
	share_room(fork_groups);
}

struct fork_group *fork_group_new(struct fork_groups *fork_groups, pid_t pid, unsigned instance,
				  struct agent_memory *memory)
{
	struct stat status = {0};

	if (!memory)
		return NULL;
	fstat(memory->fd, &status);
	agent_clock_share(&fork_groups->clock, memory->shared);
	agent_tracking_add(&fork_groups->tracking, memory);
	span_set_publish_names(fork_groups->spans, &memory->shared->names);
	publish_system_calls(fork_groups->spans, &memory->shared->system_calls);
	/* The tracer state is then never 0, which is what a child of a fork begins by knowing. */
	memory->shared->sheddings = pid != 0;
	memory->shared->toggles_callgrind = fork_groups->options->toggles_callgrind;
	memory->shared->page_trust.is_wanted = fork_groups->spans->hooks.watches_memory;
	memory->shared->recording = fork_groups->calls.settings;

	struct fork_group *fork_group = *VEC_ADD(fork_groups->list) = NEW(struct fork_group);

	*fork_group = (struct fork_group){memory, status.st_ino, instance, .is_preloaded = !pid};
	if (pid) {
		fork_groups->founded_instances++;
		memory_keeper_entrust(memory->fd);
		fork_group_add_process(fork_groups, fork_group, pid);
	}
	if (fork_groups->calls.recorder)
		fork_group->rings = agent_rings_new(
			memory, &fork_groups->clock, &fork_groups->calls, fork_groups->spans,
			fork_groups->founded++ * (MAX_AGENT_THREADS + 1));
	return fork_group;
}

static bool has_userfaultfd(pid_t pid)
{
	descriptor_list fds CLEANUP_VEC = {0};

	proc_list_descriptors(pid, &fds);
	VEC_FOR (fd, fds) {
		char *path CLEANUP(free) = format_string("/proc/%d/fd/%d", pid, *fd);
		char link[32] = "";

		if (readlink(path, link, sizeof(link) - 1) > 0 &&
		    strcmp(link, "anon_inode:[userfaultfd]") == 0)
			return true;
	}
	return false;
}

void fork_group_allow_loads(struct fork_group *fork_group, const struct hook_table *table,
			    pid_t pid)
{
	struct page_trust *trust = &fork_group->memory->shared->page_trust;
	mapping_list mappings CLEANUP_IN_PLACE(mapping_list_free) = {0};
	struct int_map programs CLEANUP_IN_PLACE(int_map_free) = {0};

	proc_mappings(pid, &mappings);
	/* If such a file were shortened, the program would not live either. Ours is sealed. */
	*int_map_place(&programs, fork_group->inode) = true;
	VEC_FOR (file, table->files)
		*int_map_place(&programs, (*file)->binary->status.st_ino) = true;
	VEC_FOR (mapping, mappings)
		if (mapping->inode && !int_map_get(&programs, mapping->inode))
			distrust_pages(trust, mapping->start, mapping->end);
	trust->has_userfaults |= has_userfaultfd(pid);
	if (trust->has_userfaults || (mappings.count == 0 && proc_is_alive(pid)))
		fork_group_forbid_loads(fork_group);
	__atomic_store_n(&trust->is_allowed, true, __ATOMIC_RELEASE);
}

void fork_group_forbid_loads(struct fork_group *fork_group)
{
	fork_group->memory->shared->page_trust.is_forbidden = true;
}

static bool has_counts_of(const struct fork_group *fork_group, const struct mapping *mapping)
{
	return mapping->is_writable && mapping->inode && fork_group->inode == mapping->inode &&
	       is_mapping_of(mapping, name_of_counts(fork_group->instance));
}

struct fork_group *fork_group_of(const struct fork_groups *fork_groups, pid_t pid)
{
	mapping_list mappings CLEANUP_IN_PLACE(mapping_list_free) = {0};

	proc_mappings(pid, &mappings);
	VEC_FOR (mapping, mappings)
		VEC_FOR (fork_group, fork_groups->list)
			if (has_counts_of(*fork_group, mapping) &&
			    ((*fork_group)->is_preloaded ||
			     !lacks_runtime(pid, (*fork_group)->image)))
				return *fork_group;
	return NULL;
}

static void fork_group_free(struct fork_group *fork_group)
{
	agent_rings_free(fork_group->rings);
	agent_memory_free(fork_group->memory);
	free(fork_group);
}

void fork_groups_publish_spans(const struct fork_groups *fork_groups)
{
	VEC_FOR (fork_group, fork_groups->list) {
		span_set_publish_names(fork_groups->spans, &(*fork_group)->memory->shared->names);
		publish_system_calls(fork_groups->spans,
				     &(*fork_group)->memory->shared->system_calls);
	}
}

void fork_groups_update_spans(struct fork_groups *fork_groups, struct target *target)
{
	struct span_set *spans = fork_groups->spans;

	target_update_spans(target, spans);
	agent_calls_update(&fork_groups->calls);
	if (TAKE_LEAVING(fork_groups->spans_seen, spans->spans.count) == spans->spans.count)
		return;
	fork_groups_publish_spans(fork_groups);
}

void fork_groups_forget_returning_spans(struct fork_groups *fork_groups)
{
	const struct span_set *spans = fork_groups->spans;
	struct int_map returning CLEANUP_IN_PLACE(int_map_free) = {0};

	for (size_t i = 0; i < spans->spans.count; i++) {
		bool is_shed = spans->spans.items[i].is_shed;
		bool *was_shed = VEC_REACH(fork_groups->was_shed, i);

		if (TAKE_LEAVING(*was_shed, is_shed) && !is_shed)
			*int_map_place(&returning, i) = true;
	}
	for (size_t i = 0; returning.count > 0 && i < fork_groups->list.count; i++) {
		reap_spans(fork_groups->list.items[i]->memory, &returning);
		agent_memory_shed(fork_groups->list.items[i]->memory, spans);
	}
}

static bool is_any(void *unused, pid_t pid)
{
	return true;
}

void fork_groups_keep_up(struct fork_groups *fork_groups)
{
	agent_clock_refine(&fork_groups->clock);
	for (size_t i = fork_groups->list.count; i-- > 0;) {
		struct fork_group *fork_group = fork_groups->list.items[i];

		agent_clock_share(&fork_groups->clock, fork_group->memory->shared);
		report_notices(fork_group->memory, fork_groups->messages);
		if (fork_group->tracee_count > 0 || fork_group->is_preloaded || fork_group->is_kept)
			continue;
		agent_memory_stop(fork_group->memory);
		reap_processes(fork_group->memory, is_any, NULL);
		if (fork_group->rings)
			agent_rings_drain(fork_group->rings, true);
		agent_memory_read(fork_group->memory, fork_groups->spans, &fork_groups->departed);
		agent_tracking_remove(&fork_groups->tracking, fork_group->memory);
		fork_group_free(fork_group);
		VEC_REMOVE(fork_groups->list, i);
	}
	if (monotonic_ns() >= fork_groups->room_ns)
		measure_room(fork_groups);
}

void fork_groups_make_room(void *fork_groups)
{
	VEC_FOR (fork_group, ((struct fork_groups *)fork_groups)->list)
		agent_rings_make_room((*fork_group)->rings);
}

bool fork_groups_drain(struct fork_groups *fork_groups, bool is_final)
{
	bool is_busy = false;

	VEC_FOR (fork_group, fork_groups->list)
		is_busy |= agent_rings_drain((*fork_group)->rings, is_final);
	recorder_end_round(fork_groups->calls.recorder);
	return is_busy;
}

void fork_groups_read(const struct fork_groups *fork_groups, struct snapshot *total)
{
	VEC_FOR (tally, fork_groups->departed.tallies)
		tally_merge(snapshot_tally(total, *tally, (*tally)->label), *tally);
	VEC_FOR (fork_group, fork_groups->list)
		agent_memory_read((*fork_group)->memory, fork_groups->spans, total);
	/* Each span has a row, even while there is no process. */
	collector_finish(collector_new(total, fork_groups->spans, &inproc_facts, NULL));
}

void fork_groups_free(struct fork_groups *fork_groups)
{
	VEC_FOR (fork_group, fork_groups->list)
		fork_group_free(*fork_group);
	VEC_FREE(fork_groups->list);
	VEC_FREE(fork_groups->was_shed);
	agent_tracking_free(&fork_groups->tracking);
	agent_calls_free(&fork_groups->calls);
	snapshot_free(&fork_groups->departed);
}
