#include "engine/injected/families.h"

#include "engine/injected/residence.h"
#include "engine/inproc/agent_notices.h"
#include "engine/inproc/agent_reaper.h"
#include "engine/inproc/inproc.h"
#include "engine/inproc/memory_keeper.h"

static void share_room(const struct families *families)
{
	VEC(struct agent_memory *) memories = {0};

	VEC_FOR (family, families->list)
		*VEC_ADD(memories) = (*family)->memory;
	agent_room_share(memories.items, memories.count);
	VEC_FREE(memories);
}

static void measure_room(struct families *families)
{
	int64_t start_ns = monotonic_ns();

	VEC_FOR (family, families->list) {
		struct agent_memory *memory = (*family)->memory;
		process_ids pids = {0};

		/* A child of a fork does not join, and may be in another cgroup by now. */
		if ((*family)->is_preloaded)
			agent_memory_list_processes(memory, &pids);
		VEC_FOR (pid, pids)
			agent_room_note_process(memory, *pid);
		VEC_FREE(pids);
		agent_room_measure(memory);
	}
	share_room(families);
	families->room_ns = agent_room_next_ns(start_ns);
}

void family_add_process(struct families *families, struct family *family, pid_t pid)
{
	agent_room_add_process(family->memory, pid);
	share_room(families);
}

struct family *family_new(struct families *families, pid_t pid, unsigned instance,
			  struct agent_memory *memory)
{
	struct stat status = {0};

	if (!memory)
		return NULL;
	fstat(memory->fd, &status);
	agent_clock_share(&families->clock, memory->shared);
	agent_tracking_add(&families->tracking, memory);
	span_set_publish_names(families->spans, &memory->shared->names);
	/* The news is then never 0, which is what a child of a fork begins by knowing. */
	memory->shared->sheddings = pid != 0;
	memory->shared->toggles_callgrind = families->options->toggles_callgrind;
	memory->shared->recording = families->calls.settings;

	struct family *family = *VEC_ADD(families->list) = NEW(struct family);

	*family = (struct family){memory, status.st_ino, instance, .is_preloaded = !pid};
	if (pid) {
		families->founded_instances++;
		memory_keeper_entrust(memory->fd);
		family_add_process(families, family, pid);
	}
	if (families->calls.recorder)
		family->rings =
			agent_rings_new(memory, &families->clock, &families->calls, families->spans,
					families->founded++ * (MAX_AGENT_THREADS + 1));
	return family;
}

struct family *family_of(const struct families *families, const mapping_list *mappings)
{
	VEC_FOR (mapping, *mappings)
		for (size_t i = 0;
		     mapping->is_writable && mapping->inode && i < families->list.count; i++)
			if (families->list.items[i]->inode == mapping->inode &&
			    is_mapping_of(mapping,
					  name_of_counts(families->list.items[i]->instance)))
				return families->list.items[i];
	return NULL;
}

static void family_free(struct family *family)
{
	agent_rings_free(family->rings);
	agent_memory_free(family->memory);
	free(family);
}

void families_update_spans(struct families *families, struct target *target)
{
	struct span_set *spans = families->spans;

	target_update_spans(target, spans);
	agent_calls_update(&families->calls);
	if (TAKE_LEAVING(families->spans_seen, spans->spans.count) == spans->spans.count)
		return;
	VEC_FOR (family, families->list)
		span_set_publish_names(spans, &(*family)->memory->shared->names);
}

void families_forget_returning_spans(struct families *families)
{
	const struct span_set *spans = families->spans;
	struct int_map returning CLEANUP_IN_PLACE(int_map_free) = {0};

	for (size_t i = 0; i < spans->spans.count; i++) {
		bool is_shed = spans->spans.items[i].is_shed;
		bool *was_shed = VEC_REACH(families->was_shed, i);

		if (TAKE_LEAVING(*was_shed, is_shed) && !is_shed)
			*int_map_place(&returning, i) = true;
	}
	for (size_t i = 0; returning.count > 0 && i < families->list.count; i++) {
		reap_spans(families->list.items[i]->memory, &returning);
		agent_memory_shed(families->list.items[i]->memory, spans);
	}
}

static bool is_any(void *unused, pid_t pid)
{
	return true;
}

void families_keep_up(struct families *families)
{
	agent_clock_refine(&families->clock);
	for (size_t i = families->list.count; i-- > 0;) {
		struct family *family = families->list.items[i];

		agent_clock_share(&families->clock, family->memory->shared);
		report_notices(family->memory, families->messages);
		if (family->member_count > 0 || family->is_preloaded)
			continue;
		agent_memory_stop(family->memory);
		reap_processes(family->memory, is_any, NULL);
		if (family->rings)
			agent_rings_drain(family->rings, true);
		agent_memory_read(family->memory, families->spans, &families->departed);
		agent_tracking_remove(&families->tracking, family->memory);
		family_free(family);
		VEC_REMOVE(families->list, i);
	}
	if (monotonic_ns() >= families->room_ns)
		measure_room(families);
}

bool families_drain(struct families *families, bool is_final)
{
	bool is_busy = false;

	VEC_FOR (family, families->list)
		is_busy |= agent_rings_drain((*family)->rings, is_final);
	recorder_end_round(families->calls.recorder);
	return is_busy;
}

void families_read(const struct families *families, struct snapshot *total)
{
	VEC_FOR (tally, families->departed.tallies)
		tally_merge(snapshot_tally(total, *tally, (*tally)->label), *tally);
	VEC_FOR (family, families->list)
		agent_memory_read((*family)->memory, families->spans, total);
	/* Each span has a row, even while there is no process. */
	collector_finish(collector_new(total, families->spans, &inproc_engine_kind.facts, NULL));
}

void families_free(struct families *families)
{
	VEC_FOR (family, families->list)
		family_free(*family);
	VEC_FREE(families->list);
	VEC_FREE(families->was_shed);
	agent_tracking_free(&families->tracking);
	agent_calls_free(&families->calls);
	snapshot_free(&families->departed);
}
