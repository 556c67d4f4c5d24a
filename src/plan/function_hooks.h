/* Puts the entries and the exits of functions in the table of hooks. */
#pragma once

#include "code/exits.h"
#include "plan/hook_table.h"

/* It also notes in the group what the point means for that. */
struct hook_action action_of_point(struct hooked_file *file, uint32_t group,
				   const struct function_point *point);
/* Gives each a group with no id of its own, unless it has one. The group may have an obstacle. */
void hook_functions(struct hooked_file *file, enum action action, const address_list *starts);
/*
 * For the groups that are new: hooks the functions of the same file that they reach by tail calls.
 * The exits of those then end their calls.
 */
void hook_tail_callees(struct hooked_file *file);

/* The same for those that have hooks, and that a jump through a pointer may lead to. */
void hook_pointer_callees(struct hooked_file *file);

typedef VEC(uint32_t) group_numbers;

/* Appends the groups that those in the list reach by tail calls in the file, or that reach them. */
enum chain_direction { TO_CALLEES, TO_CALLERS };
void follow_tail_call_chains(const struct hooked_file *file, group_numbers *groups,
			     enum chain_direction direction);

/* Appends the functions that only the unwind table tells of. */
void find_unnamed_functions(struct hooked_file *file, address_list *starts);
/* Whether a call could lead to the address, and the unwind table gives the extent of that code. */
bool may_be_function(struct hooked_file *file, uint64_t start);
/* Whether it has no names for the functions that it does not export. */
bool is_stripped(struct hooked_file *file);
