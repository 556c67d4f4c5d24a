/* Which of the files that a tracee has loaded are still to be patched, or have lost their patches.
 */
#pragma once

#include "engine/injected/change.h"
#include "engine/injected/tracees.h"

/* A loaded copy of a file. */
struct loaded_file {
	struct hooked_file *file;
	uint64_t bias;
	/* That of its patches, or 0. */
	uint32_t version;
};

typedef VEC(struct loaded_file) loaded_files;

/* Whether it has something to time or to record, as opposed to watching for other files. */
bool has_own_hooks(const struct process *process, const struct hook_table *table);
/* Those whose patches are missing, or older than the table. */
void find_outdated(struct tracee *tracee, const struct process *process,
		   const struct patching *patching, loaded_files *files);
/* It is not found again until the table changes. */
void give_up_file(struct tracee *tracee, struct loaded_file file);

/* For one that was made. */
void note_change(struct tracee *tracee, struct change *change);
void patched_file_free(struct patched_file *file);
/* Returns whether a file has lost its patches since the last call, which is a gap. */
bool check_patch_marks(struct tracee *tracee, struct messages *messages);
