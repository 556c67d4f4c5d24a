/* Loads the BPF programs, and reads their maps. */
#pragma once

#include "core/kernel_abi.h"
#include "engine/engine.h"

struct programs {
	struct spans_bpf *skeleton;
	bool uses_multi;
	/* NULL without --by. */
	const struct label_table *labels;
	/* A copy of the map, so that equal specs share an entry. */
	VEC(struct site_spec) site_specs;
};

/* Fails with the remedy if this process or this kernel cannot run the engine. It is quick. */
int programs_check_support(struct error *err);

/* Loads and unloads every program, with every feature on. */
int programs_check_all(struct error *err);

/* Loads the programs, and attaches those that follow processes. */
struct programs *programs_load(const struct target *target, const struct span_set *spans,
			       const struct engine_options *options, struct error *err);
void programs_free(struct programs *programs);

bool programs_have_futures(const struct programs *programs);
struct unknown_callers *programs_unknown_callers(const struct programs *programs);
int programs_site_program_fd(const struct programs *programs);
int programs_events_fd(const struct programs *programs);
int programs_span_events_fd(const struct programs *programs);
uint64_t programs_take_lost_span_events(struct programs *programs);
/* Returns the spec's index, or -1 when the map is full. */
int programs_add_site_spec(struct programs *programs, const struct site_spec *spec);
void programs_set_spans(struct programs *programs, const struct span_set *spans);
void programs_set_live(struct programs *programs, bool is_live);
/* Returns whether it was followed before. */
bool programs_follow(struct programs *programs, pid_t pid, bool is_followed);
/* Returns whether that is another place than before. */
bool programs_set_cgroup(struct programs *programs, const struct cgroup_place *place);
/* Whether process events were lost since the last call. */
bool programs_take_lost_events(struct programs *programs);

int programs_read(const struct programs *programs, const struct span_set *spans,
		  struct snapshot *total, struct error *err);
