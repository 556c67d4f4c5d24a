/*
 * Names the functions in the agents' events. One name can take a tenth of a second, to read debug
 * information, and a ring fills in milliseconds. So a thread makes room in the rings meanwhile.
 */
#pragma once

#include <pthread.h>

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

	/* NULL, or what that thread calls. The two after it are under `lock`. */
	void (*make_room)(void *context);
	bool is_naming;
	bool is_over;
	void *context;
	pthread_mutex_t lock;
	pthread_t thread;
	/* Of all rings. */
	uint64_t backlog_items;
};

void agent_calls_start_thread(struct agent_calls *calls, void (*make_room)(void *context),
			      void *context);
/* Takes in the traced files that are new in the table. */
void agent_calls_update(struct agent_calls *calls);

uint32_t agent_calls_add_name(struct agent_calls *calls, uint32_t callee_id);

static inline uint32_t agent_calls_name(struct agent_calls *calls, uint32_t callee_id)
{
	uint64_t known = int_map_get(&calls->names, callee_id);

	return known ? (uint32_t)(known - 1) : agent_calls_add_name(calls, callee_id);
}

void agent_calls_free(struct agent_calls *calls);
