/* Names the functions in the agents' events. */
#pragma once

#include "code/name_owners.h"
#include "core/agent_memory.h"
#include "plan/span_set.h"
#include "trace/recorder.h"

/* Set the first three fields. */
struct agent_calls {
	struct recorder *recorder;
	const struct span_set *spans;
	struct recording_settings settings;

	/* In the order of their callee ids. They stay when they have left the table. */
	VEC(struct call_file) files;
	/* An id's name, plus one. */
	struct int_map names;
	struct name_owners owners;
};

/* Takes in the traced files that are new in the table. */
void agent_calls_update(struct agent_calls *calls);

uint32_t agent_calls_add_name(struct agent_calls *calls, uint32_t callee_id);

static inline uint32_t agent_calls_name(struct agent_calls *calls, uint32_t callee_id)
{
	uint64_t known = int_map_get(&calls->names, callee_id);

	return known ? (uint32_t)(known - 1) : agent_calls_add_name(calls, callee_id);
}

void agent_calls_free(struct agent_calls *calls);
