/*
 * All that a run wants done in its target's code, file by file, whichever engine does it.
 *
 * A hook is an address with its actions. Actions come in groups, which an engine takes whole or not
 * at all: a function's entry and exits, or a span's probes in one file. Each change to a group
 * gives it a new version, so an engine that knows which version a process has knows what to change.
 */
#pragma once

#include "base/name_table.h"
#include "code/branch_targets.h"
#include "code/inlined_copies.h"
#include "code/system_call_sites.h"
#include "core/patch_file.h"
#include "elf/binary.h"

#define NO_GROUP UINT32_MAX

enum group_kind {
	GROUP_PROBES,
	GROUP_FUNCTION,
	/* One inlined copy, or one call of an import. `function` is the one around it. */
	GROUP_COPY,
	GROUP_IMPORT,
	/* A function's entry, or its returns, as a probe. */
	GROUP_POINT,
	GROUP_SYSTEM_CALL,
	/* A call whose callee may leave by a jump, and the place that it returns to. */
	GROUP_CALLER,
	/* The calls that -finstrument-functions has put in one function. */
	GROUP_ANNOUNCER,
	GROUP_ALLOCATOR,
	GROUP_GUARD,
};

struct hook_group {
	/* Where its function starts, or 0. */
	uint64_t function;
	/* Why no engine may take it, or NULL. */
	const char *obstacle;
	/* Its span, or NO_SPAN. One that is traced has a callee id, or NO_CALLEE. */
	uint32_t id;
	/* The label of --by symbol. Of a system call: its span if that is certain, or NO_SPAN. */
	uint32_t symbol;
	uint32_t version;
	uint8_t kind;
	uint8_t action;
	bool is_removed : 1;
	/* Its exits end the calls of the functions that have jumped to it. */
	bool is_tail_callee : 1;
	/* It has a tail call through a pointer, or to another file. */
	bool jumps_away : 1;
	/* It, or a function that it jumps to, has a tail call whose callee has no hooks. */
	bool may_leave_unseen : 1;
	/* The kernel cannot probe one of its places. */
	bool is_unprobeable : 1;
	/* Of a guard: the run can do without it. */
	bool is_optional : 1;
};

struct hook_action {
	uint64_t address;
	uint32_t group;
	/*
	 * For a probe, a computed jump or an allocator: an index of the file's list of those. For a
	 * tail call: what callee_of reads. For a guard or a watch: its kind. For a timed system
	 * call: its way. For another that is inside a function: its `frame_bytes`.
	 */
	uint32_t detail;
	/* An index of the file's list, plus one; or 0. */
	uint32_t values;
	/* A probe's `enum site_role`; or, as in `struct function_step`, a jump's condition. */
	uint8_t role;
	uint8_t condition;
	uint8_t exit;
	bool is_entry : 1;
	bool lands_on_entry : 1;
	/* The kernel single-steps this instruction. */
	bool is_stepped : 1;
	/* The callee of this tail call is found by its name, in any file. */
	bool is_by_name : 1;
	/* These are for one that is inside a function, or beside a system call. */
	uint8_t edge : 2;
	bool may_continue : 1;
	bool is_by_frame_pointer : 1;
};

struct allocator_site {
	struct allocator_entry entry;
	/* Other code from which it may call another entry. */
	struct code_part helpers;
};

struct hooked_file {
	struct binary *binary;
	VEC(struct hook_group) groups;
	/* By address, once the change that added them is published. */
	VEC(struct hook_action) actions;
	VEC(struct function_step) jumps;
	VEC(struct allocator_site) allocators;
	/* Each ends behind its last step. The map has their numbers by a hash of their bytes. */
	VEC(struct site_values *) values;
	struct int_map value_numbers;
	/* Those whose values are yet to be planned, by group. */
	VEC(struct hooked_copy {
		uint32_t group;
		Dwarf_Die entry;
	}) new_copies;
	/* By a probe's site: its label for --by site, plus one. */
	struct int_map places;
	/* By twice a function's start, plus one if it is traced: its group, plus one. */
	struct int_map functions;
	/* The same for the places that calls return to. */
	struct int_map callers;
	/* That of the last change that was published. */
	uint32_t version;
	bool has_changed;
	/* Of a traced file: the callee id of its lowest address. Else 0. */
	uint32_t first_id;
	/* So a jump through a pointer leads to a function with hooks, if it stays in the file. */
	bool is_all_timed;
	bool has_guards;
	/* It has been searched for calls that take memory away; and it is the C library, and has
	 * some. */
	bool is_watched;
	bool is_watched_libc;
	/* The sum of some `enum call_sign`, once it has been looked for. */
	bool has_signs;
	unsigned signs;

	/* How far it has been planned: in spans, in groups, and in the table's lists of names. */
	bool is_catalogued;
	bool is_searched_for_calls;
	size_t planned_spans;
	size_t valued_groups;
	size_t followed_groups;
	size_t followed_imports;
	size_t followed_exports;

	/* Read when they are first needed. */
	bool is_read;
	struct code_map map;
	struct branch_targets branch_targets;
	struct references references;
	code_edges edges;
	bool has_system_call_places;
	system_call_places system_call_places;
};

struct hook_table {
	VEC(struct hooked_file *) files;
	uint32_t version;
	/* Callee ids that files have taken. */
	uint64_t ids_used;

	/* An engine is chosen, which the next two suit. */
	bool is_started;
	bool may_hook_imports;
	/* Some hook follows pointers in process. */
	bool watches_memory;
	size_t spare_callers;
	/* A file with no more calls through pointers gets hooks at them all, if any may matter. */
	size_t few_computed_calls;
	/* Functions that hooked ones jump to, and hooked ones that may leave unseen. A name has a
	 * first letter that tells whether that is for timing or for tracing. */
	struct name_table imports;
	struct name_table exports;
	/* By the number of an import: some file has hooks for it. */
	struct int_map hooked_imports;
	/* A call may end where there is no hook yet. */
	bool may_learn;
};

void hook_table_free(struct hook_table *table);

/* NULL if the table has no such file. */
struct hooked_file *hook_table_find(const struct hook_table *table, const struct binary *binary);
/* Takes in the new files of a cache, and lets go of those that have left it. */
void hook_table_follow_cache(struct hook_table *table, const binary_list *cache);
/* Makes the changes so far a new version. Returns whether there were any. */
bool hook_table_publish(struct hook_table *table);

/* Returns its number. */
uint32_t add_group(struct hooked_file *file, struct hook_group group);
/* For one that is about to be changed. */
struct hook_group *change_group(struct hooked_file *file, uint32_t number);
void add_action(struct hooked_file *file, struct hook_action action);

/* NO_GROUP if the function has none. `action` is ACTION_TIME or ACTION_TRACE. */
uint32_t function_group(const struct hooked_file *file, enum action action, uint64_t start);
/* Where a tail call leads, as the file is linked. */
uint64_t callee_of(const struct hooked_file *file, const struct hook_action *action);

/* The two give the group, the `detail` and the `values`. `behind` may be NULL. */
void add_system_call_actions(struct hooked_file *file, const struct system_call_place *place,
			     struct hook_action before, const struct hook_action *behind);

/* These read what they need. */
symbol_table *file_symbols(struct hooked_file *file);
struct code_map *file_map(struct hooked_file *file);
struct references *file_references(struct hooked_file *file);
struct branch_targets *file_branch_targets(struct hooked_file *file, bool wants_edges);
/* The file must be read. It is open until file_forget_names. */
struct debug_info *file_debug_info(struct hooked_file *file, bool has_values);
const system_call_places *file_system_calls(struct hooked_file *file);
/* Frees its debug information, and the names that were made of that. */
void file_forget_names(struct hooked_file *file);
/* Frees what was read, unless the file has hooks. */
void file_rest(struct hooked_file *file);

static inline bool is_wanted(const struct hook_group *group)
{
	return !group->is_removed && !group->obstacle;
}

static inline bool is_inside_function(const struct hook_group *group)
{
	return group->kind == GROUP_COPY || group->kind == GROUP_IMPORT;
}

/* Whether its calls are counted or recorded, and not only watched for the sake of others. */
static inline bool has_own_id(const struct hook_group *group)
{
	return group->id != (group->action == ACTION_TRACE ? NO_CALLEE : NO_SPAN);
}

/* NO_SPAN unless it times one. */
static inline uint32_t span_of_group(const struct hook_group *group)
{
	return is_of_span(group->action) ? group->id : NO_SPAN;
}

/* Whether the file has hooks of a span, or of traced calls. */
bool file_has_own_hooks(const struct hooked_file *file);
