/* Follows one thread's open calls: completes its events, and applies -F, -N, -D and -t. */
#pragma once

#include "base/name_table.h"
#include "elf/name_pattern.h"
#include "trace/event.h"

struct filter_rules {
	pattern_list only_under;
	pattern_list not_under;
	/* 0 for no limit. Each call of an `only_under` function starts the count again. */
	uint32_t depth_limit;
	uint64_t shortest_ns;
	/* The call marks of each name so far. */
	VEC(uint8_t) marks;
};

/* As options, or "none". */
char *filter_rules_text(const struct filter_rules *rules);
bool filter_rules_are_empty(const struct filter_rules *rules);
/* MARK_SCOPE and MARK_MUTE, as the patterns give them to this name. */
unsigned filter_rules_marks_of(struct filter_rules *rules, const char *name);
/* Call it when `names` has grown, before events use the new ones. */
void filter_rules_learn(struct filter_rules *rules, const struct name_table *names);
/* Fails on a pattern that has matched nothing. */
int filter_rules_check(const struct filter_rules *rules, const char *place, const char *advice,
		       struct error *err);
void filter_rules_free(struct filter_rules *rules);

/* With only `rules` set, it is at the start of a thread. */
struct call_filter {
	const struct filter_rules *rules;
	VEC(struct filtered_call) calls;
	/* Open calls past MAX_CALL_DEPTH. */
	uint64_t excess_depth;
	/* Open calls from here up have not been passed on: they may turn out too short. */
	size_t announced;
	uint64_t latest_ns;
};

/*
 * Appends what passes, and takes the values of all. Any input gives well-nested events, whose time
 * never goes back.
 */
void call_filter_run(struct call_filter *filter, const struct event *events, size_t count,
		     event_list *passed);
/* Closes the open calls as unfinished. */
void call_filter_finish(struct call_filter *filter, event_list *passed);
void call_filter_free(struct call_filter *filter);
