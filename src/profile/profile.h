/* What one of valgrind's tools counted, for each function. */
#pragma once

#include "base/name_table.h"
#include "elf/name_pattern.h"
#include "profile/cost_table.h"

enum { MAX_EVENTS = 32, MAX_PROFILE_ROWS = 1 << 24 };

#define TOOL_NAMES "callgrind|cachegrind|massif|dhat"
enum valgrind_tool { TOOL_CALLGRIND, TOOL_CACHEGRIND, TOOL_MASSIF, TOOL_DHAT };

/* In each, the event Bytes is an amount, and Blocks is how often. Only DHAT_HEAP has others. */
enum dhat_mode { DHAT_HEAP, DHAT_COPY, DHAT_AD_HOC };

/* Texts are numbers in the profile's `texts`. */
struct profiled_function {
	uint32_t name;
	uint32_t file;
	uint32_t object;
	/* Of an allocation site; else 0. */
	uint32_t line;
	/* It matches the reader's pattern. */
	bool is_chosen;
	/* It is our agent's, and counts nowhere. */
	bool is_ours;
};

struct profiled_process {
	/* 0 if the file does not tell. */
	uint32_t pid;
	char *command;
	uint64_t totals[MAX_EVENTS];
};

/* A span or function to which the counting was confined. */
struct counted_part {
	uint32_t name;
	/* Those outside any part. */
	uint64_t calls;
};

/* All zeros is an empty one. */
struct profile {
	enum valgrind_tool tool;
	enum dhat_mode dhat_mode;
	string_list events;
	uint64_t totals[MAX_EVENTS];
	VEC(struct profiled_process) processes;
	/* Valid UTF-8. */
	struct name_table texts;
	VEC(struct profiled_function) functions;
	struct int_map function_numbers;
	/* By function and file: code that was inlined has the file that it came from. */
	struct cost_table self;
	/* By function. Calls inside another of the same function count once. */
	struct cost_table inclusive;
	/* By caller and callee, with the number of calls after the costs. */
	struct cost_table calls;
	/* By file and line, for the chosen functions: their own costs, and then those of their
	 * calls. */
	struct cost_table lines;
	/* Only those that were called. No file tells them. */
	VEC(struct counted_part) parts;
	/* If set before reading, chooses functions. */
	pattern_list *patterns;
};

const char *tool_name(enum valgrind_tool tool);
const char *dhat_mode_name(enum dhat_mode mode);

/* Whether the file starts like the output of one of the tools. */
bool is_profile(const char *path);

/* Adds a file to the profile. Files of several processes must be of one tool, with the same events.
 */
int profile_read(struct profile *profile, const char *path, struct error *err);
void profile_free(struct profile *profile);

void profile_add_part(struct profile *profile, const char *name, uint64_t calls);
/* Makes a part of each chosen function. */
void profile_add_chosen_parts(struct profile *profile);
/* NULL if it was not called. */
struct counted_part *profile_find_part(const struct profile *profile, const char *name);

/* In any letter case. -1 if there is none. */
int profile_find_event(const struct profile *profile, const char *name);

static inline const char *profile_text(const struct profile *profile, uint32_t number)
{
	return name_text(&profile->texts, number);
}
