/* One of the target's processes, and what is done to it: it is entered, patched, and left. */
#pragma once

#include "engine/injected/fork_groups.h"
#include "engine/injected/injection.h"
#include "engine/inproc/agent_search.h"
#include "engine/inproc/patch_maker.h"

struct tracee {
	pid_t pid;
	/* As it knows itself. */
	pid_t own_pid;
	int pidfd;
	/* Its descriptor is -1 until there is something to time. */
	struct remote remote;
	/* NULL until it has an instance. */
	struct fork_group *fork_group;
	/* The slot that it has in the fork group's memory bears its pid. */
	bool is_confirmed;
	/* It was given the instance, as opposed to inheriting it. */
	bool was_entered;
	bool is_newly_watched;
	/*
	 * After a bare clone, libc keeps the id of the parent's thread. So a slot with this id, or
	 * with one below the second, is not judged by it.
	 */
	pid_t doubtful_tid;
	pid_t lowest_true_tid;
	bool is_patched;
	/* The most seccomp filters that a thread had before it got an instance. */
	unsigned filters_at_entry;
	/* The process's `mappings_hash` when its files were last examined for guards. */
	uint64_t guarded_mappings;
	/* It is not tried again. */
	bool is_refused;
	/* By an object's bias and inode: the version of its hooks that is not tried again. */
	struct int_map refused_objects;
	VEC(struct patched_file {
		uint64_t area_start;
		uint64_t bias;
		/* One patch of each page, which is lost if that is dropped or loaded anew. */
		VEC(struct patch_mark) patch_marks;
		char *path;
	}) patched_files;
};

struct patching {
	struct target *target;
	struct fork_groups *fork_groups;
	struct patch_maker *maker;
	/* NULL unless the target is launched. */
	const struct agent_search *agents;
	enum { PHASE_IS_SET_UP, PHASE_IS_COUNTING, PHASE_IS_OVER } phase;
	/* Those of the set-up, which become its error if nothing could be patched. */
	VEC(struct refusal {
		pid_t pid;
		/* NULL for the whole process. */
		char *path;
		struct error error;
	}) refusals;
	/* Some site of the run needs a system call at its hits. */
	bool hits_make_calls;
	/* A process was not yet far enough in its start. */
	bool is_waiting;
	/* After the set-up, and since this was cleared. */
	size_t newly_patched_files;
	/* Of the files that any process has had patched. */
	struct int_map patched_inodes;
};

/* Ends the set-up. */
int patching_begin(struct patching *patching, bool has_patches, struct error *err);
void patching_free(struct patching *patching);

struct tracee *tracee_new(pid_t pid);
void tracee_join(struct tracee *tracee, struct fork_group *fork_group);
/* It stays as it is. */
void tracee_free(struct tracee *tracee);

/* Brings what it has loaded up to date with the table. What cannot be is a gap. */
void tracee_update(struct tracee *tracee, const struct process *process, struct patching *patching);
/* For a child that is not timed and has our patches: returns whether it belongs to a fork group. */
bool tracee_find_fork_group(struct tracee *tracee, const struct fork_groups *fork_groups);
/* Its fork group's counting must have stopped. */
void tracee_leave(struct tracee *tracee, struct messages *messages);
