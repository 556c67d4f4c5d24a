/* Pairs probes into spans, and picks those that were asked for. It grows as files are found. */
#pragma once

#include "base/messages.h"
#include "plan/functions.h"

struct span_request {
	/* [PROVIDER:]NAME, perhaps with globs. */
	string_list patterns;
	/* Both or neither. */
	const char *start_probe;
	const char *end_probe;
	struct function_request functions;
};

bool span_request_has_probes(const struct span_request *request);
bool span_request_is_set(const struct span_request *request);

struct span_probe {
	char *provider;
	char *name;
	enum site_role role;
};

struct span {
	/* provider:name, as valid UTF-8. */
	char *id;
	bool is_instant;
	bool is_function;
	/* It comes from --start and --end. */
	bool pairs_any_probes;
	/* Of probes: the name of its engine, if that is not the set's. */
	const char *engine;
	/* Some of its functions are left over for the set's engine. */
	bool has_leftovers;
	/* It was taken out, for --max-overhead. */
	bool is_shed;
	/* Ends come first: attached in this order, no start can miss its end. */
	VEC(struct span_probe) probes;
};

struct span_set {
	const struct span_request *request;
	/* Every probe seen so far, sorted. Only `provider` and `name` are set. */
	VEC(struct span_probe) catalogue;
	/* In the order asked for. An index, once given, stays. */
	VEC(struct span) spans;
	/* Their ids, by the same numbers. */
	struct name_table ids;
	/* For each pattern, and then for --start with --end. */
	bool *was_found;
	/* MAX_SPANS, unless it is changed. */
	size_t limit;
	bool has_overflowed;
	/* The name of the engine that times the spans, from when one is chosen. */
	const char *engine;
	/* That of the functions, if it is another. */
	const char *function_engine;
};

/* `request` must outlive the set. */
struct span_set *span_set_new(const struct span_request *request);
void span_set_free(struct span_set *set);
DEFINE_CLEANUP(struct span_set, span_set_free)

/* Adds a file's probes. span_set_select then appends the spans that they complete. */
void span_set_catalogue(struct span_set *set, const struct site_list *list);
void span_set_select(struct span_set *set);
/* Appends a span for each function that has sites in the list. */
void span_set_add_functions(struct span_set *set, const struct site_list *list);

/* The name of the engine that times a span. */
const char *span_engine(const struct span_set *set, size_t index);
/* Wholly or in part. Any span is, if `engine` is NULL. */
bool span_is_timed_by(const struct span_set *set, size_t index, const char *engine);

/* Fails on the first thing asked for that was not found in `place`, with the likely remedy. */
int span_set_check(const struct span_set *set, const char *place, struct error *err);

/* Whether a glob, with or without a provider, matches. */
bool pattern_matches(const char *pattern, const char *provider, const char *name);

/* Whether two of a file's own probes pair. */
bool site_list_has_pairs(const struct site_list *list);
