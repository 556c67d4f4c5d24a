/*
 * The links that attach one file's probes, file-wide or for single processes.
 *
 * The kernel knows a process by the memory of its main thread, and forgets it when that thread
 * leaves. A second set of perf events, tied to another thread, is then its deputy.
 */
#pragma once

#include "engine/kernel/file_probes.h"
#include "engine/kernel/leases.h"

enum attachments_phase {
	/* A file that cannot be attached is a failure. Later it is a gap. */
	PHASE_SETUP,
	/* The launched command is held in its start-up, so no call can be missed. */
	PHASE_HELD,
	PHASE_RUNNING,
};

/* What all files of a run share. */
struct attacher {
	struct target *target;
	struct probe_planner planner;
	struct code_copies *copies;
	struct leases *leases;
	struct link_closer closer;
	enum attachments_phase phase;
	/* In this update, a file that a process has mapped was not ready to attach. */
	bool is_waiting;
	bool may_shed;
};

struct attached_file {
	struct binary *binary;
	struct file_probes probes;
	/* Fixed at the first attach, since two kinds at once would count calls twice. */
	enum reach reach;
	bool has_lease;
	/* For copies of its code. */
	bool is_watched;
	/* Since when it has waited for a lease, unattached; or 0. */
	int64_t refused_since_ns;
	/* Sorted by pid. */
	VEC(struct attachment) attachments;
};

int attached_file_plan(struct attacher *attacher, struct attached_file *file, struct error *err);
/* `process` is NULL for a file that nobody is known to run yet. It may retire the file. */
int attached_file_attach(struct attacher *attacher, struct attached_file *file,
			 struct process *process, struct error *err);
/* Whether its probes are attached file-wide, or for that process. */
bool attached_file_reaches(const struct attached_file *file, pid_t pid);
/* Reports the gap of a file that still waits for its lease. */
void attached_file_report_refusal(const struct attacher *attacher,
				  const struct attached_file *file);

/* Closes the links of the spans that are shed. */
void attached_file_shed(struct attacher *attacher, struct attached_file *file);
/* Detaches from the processes that ended, or started over. */
void attached_file_follow(struct attacher *attacher, struct attached_file *file);
/* Closing is slow, so begin it for all files before the first is freed. */
void attached_file_begin_detach(struct attacher *attacher, struct attached_file *file);
void attached_file_free(struct attacher *attacher, struct attached_file *file);
