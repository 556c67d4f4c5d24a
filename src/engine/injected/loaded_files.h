/* Which of the files that a member has loaded are still to be patched. */
#pragma once

#include "engine/injected/members.h"
#include "engine/injected/residence.h"
#include "plan/site_plan.h"

/* A loaded copy of a file with sites, of which some spans are not patched. */
struct loaded_file {
	struct binary *binary;
	uint64_t bias;
	/* MAX_SPANS if it is to get nothing but guards. */
	uint32_t first_span;
	/* NULL unless it is to get guards. */
	struct examined_file *guarded;
};

typedef VEC(struct loaded_file) loaded_files;

/* `messages` may be NULL. */
void plan_file(site_plan *plan, const struct attendance *attendance, struct loaded_file file,
	       struct messages *messages);
bool has_any_sites(const struct process *process, const struct attendance *attendance);
void find_unpatched(struct member *member, const struct process *process,
		    const struct attendance *attendance, loaded_files *files);
/* It is not found again. */
void give_up_file(struct member *member, struct loaded_file file);
bool is_given_up(const struct member *member, struct loaded_file file);

void note_new_patches(struct member *member, uint64_t area_start, struct loaded_file file);
void patched_file_free(struct patched_file *file);
/* Returns whether a file has lost its patches since the last call, which is a gap. */
bool check_witnesses(struct member *member, struct messages *messages);
