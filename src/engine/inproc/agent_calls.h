/* Tells the agents how to record a file's calls, and names the functions in their events. */
#pragma once

#include "code/name_owners.h"
#include "process/target.h"
#include "trace/recorder.h"

struct agent_calls {
	struct recorder *recorder;
	struct messages *messages;
	/* In the order of their callee ids. */
	VEC(struct call_file) files;
	uint64_t ids_used;
	uint64_t instrumented_bytes;
	/* The command is not instrumented, so the functions of executables are patched. */
	bool patches_functions;
	/* An id's name, plus one. */
	struct int_map names;
	struct name_owners owners;
};

/* `fd` leads to the binary. Returns a new descriptor of its `struct call_plan`, or -1. */
int agent_calls_plan(struct agent_calls *calls, struct binary *binary, int fd);
/* The same for the `struct patch_file` of an executable. */
int agent_calls_patches(struct agent_calls *calls, struct binary *binary, int fd);

/*
 * Reads the launched command and its libraries ahead of time, and clears the recorder's
 * `wants_calls` if there can be none. Fails if that leaves nothing to record.
 */
int agent_calls_prepare(struct agent_calls *calls, const struct target *target, bool has_spans,
			struct error *err);
/* The same check, once all files have been seen. */
int agent_calls_check(const struct agent_calls *calls, const struct target *target, bool has_spans,
		      struct error *err);

uint32_t agent_calls_add_name(struct agent_calls *calls, uint32_t callee_id);

static inline uint32_t agent_calls_name(struct agent_calls *calls, uint32_t callee_id)
{
	uint64_t known = int_map_get(&calls->names, callee_id);

	return known ? (uint32_t)(known - 1) : agent_calls_add_name(calls, callee_id);
}

void agent_calls_free(struct agent_calls *calls);
