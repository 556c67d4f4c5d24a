/* Pairs probes into spans, and picks those that were asked for. It grows as files are found. */
#pragma once

#include "base/messages.h"
#include "core/span_names.h"
#include "core/system_call_table.h"
#include "plan/functions.h"
#include "plan/query.h"
#include "plan/tracing_spans.h"
#include "values/value.h"

#define SYSTEM_CALL_PROVIDER "syscall"

struct span_request {
	/* [PROVIDER:]NAME, perhaps with globs. */
	string_list patterns;
	/* Both or neither. */
	const char *start_probe;
	const char *end_probe;
	struct function_request functions;
	/* NULL if nothing is read. */
	const struct query *query;
	enum { TRACES_NO_CALLS, TRACES_INSTRUMENTED, TRACES_ALL_CALLS } calls;
	/* What is not found is no error. */
	bool may_be_missing;
	/* Those that a `tracing` span is given after its start. */
	bool wants_late_labels;
	/* For --by site. */
	bool wants_places;
	/* The run tells what lies inside a span. */
	bool minds_nesting;
	/* It asks of stacks whether they are inside a span. */
	bool minds_stacks;
};

bool span_request_has_probes(const struct span_request *request);
/* Whether a pattern of -b has that provider, which a file may also have as its own. */
bool span_set_has_misspelt_call(const struct span_set *set);
bool span_request_has_system_calls(const struct span_request *request);
bool span_request_is_set(const struct span_request *request);

struct span_probe {
	char *provider;
	char *name;
	enum site_role role;
	/* In the catalogue: some site of it starts a future. */
	bool starts_future;
};

/* What the `tracing` layer can say of the spans that it sees. */
enum layer_report {
	NO_REPORT,
	REPORT_SEES_ALL,
	REPORT_FILTER_VARIES,
	/* Something of that level has run, and so the level was not compiled out. */
	REPORT_HAS_WARN,
	REPORT_HAS_INFO,
	REPORT_HAS_DEBUG,
	REPORT_HAS_TRACE,
};

struct span {
	/* provider:name, as valid UTF-8. */
	const char *id;
	bool is_instant;
	bool is_function;
	/* Of a function: some of its calls are counted in inlined copies; and some such are not. */
	bool has_copies;
	bool has_uncounted_copies;
	bool is_system_call;
	/* Of a system call: it was named, and so is shown before it has calls. */
	bool is_listed_idle;
	/* It is a future's, or a function that is polled. */
	bool is_polled;
	/* It is a `tracing` span, and so has no probes but those of the layer's span. */
	bool is_named;
	/* It is never shown, and counts a probe of the `tracing` layer as ends with no start. */
	enum layer_report report;
	/* That probe has fired. Whoever reads the counts sets it. */
	bool is_reported;
	/* A guard of it may be held across `.await`. Known only with `minds_nesting`. */
	bool is_held;
	bool was_warned_of_places;
	/* It comes from --start and --end. */
	bool pairs_any_probes;
	/* It was taken out, for --max-overhead. */
	bool is_shed;
	/* See span_code.h. */
	bool may_outlast_function;
	VEC(struct span_code {
		uint64_t file_id;
		uint64_t start;
		uint64_t end;
	}) code;
	/* The start is the last. A function has none. */
	VEC(struct span_probe) probes;
};

/* What the hooks so far have shown of one value of the query. */
struct value_findings {
	bool is_found;
	/* The most telling, of that many spans. */
	enum value_fault fault;
	size_t fault_count;
	uint32_t last_span;
	const struct source *source;
	struct error error;
	const char *need_of_agent;
};

struct span_set {
	struct span_request *request;
	/* Every probe seen so far, sorted, and with no `role`. */
	VEC(struct span_probe) catalogue;
	tracing_spans tracing_catalogue;
	bool has_layer;
	bool has_reporting_layer;
	bool has_level_reports;
	bool has_layer_with_thread;
	/* Some of the probes are in a Rust program. */
	bool has_rust;
	/*
	 * The span that has the probes of the `tracing` layer, plus one. It counts the spans whose
	 * names are not in the catalogue, if the patterns want those, and is else not shown.
	 */
	uint32_t layer_span;
	bool wants_other_names;
	size_t named_count;
	/* The labels of --by site. */
	struct name_table places;
	/* In the order asked for. An index, once given, stays. */
	VEC(struct span) spans;
	/* Their ids, by the same numbers. */
	struct name_table ids;
	/* For each pattern, and then for --start with --end. */
	bool *was_found;
	/* MAX_SPANS, unless it is changed. */
	size_t limit;
	bool has_overflowed;
	struct hook_table hooks;
	struct system_call_table system_calls;
	/* By a hash of their values: the first span of each class, plus one. */
	struct int_map system_call_classes;
	struct notation_table notations;
	/* By `enum value_use`. */
	struct value_findings value_findings[VALUE_OF_KEPT];
	/* Some span pairs by a guard's own key. */
	bool has_guards;
};

/* `request` must outlive the set. */
struct span_set *span_set_new(struct span_request *request);
void span_set_free(struct span_set *set);
DEFINE_CLEANUP(struct span_set, span_set_free)

/* Adds a file's probes. span_set_select then appends the spans that they complete. */
void span_set_catalogue(struct span_set *set, const struct binary *binary);
/* The same without its `tracing` spans. */
void span_set_catalogue_probes(struct span_set *set, const struct site_list *list);
void span_set_select(struct span_set *set);
/* Returns the span, which it may have already, or NO_SPAN if it is full. */
uint32_t span_set_add_function(struct span_set *set, const char *name, bool is_poll);
uint32_t span_set_add_system_call(struct span_set *set, const char *name);
/* That of --start and --end, if one of them is a function. */
uint32_t span_set_add_mixed_pair(struct span_set *set);

/* Removes the groups of the spans that are shed, and puts others back. Returns whether any changed.
 */
bool span_set_follow_shedding(struct span_set *set);

/* Brings an engine's table up to date. */
void span_set_publish_names(const struct span_set *set, struct span_names *names);
/* The span whose probes time this one. */
size_t span_with_probes(const struct span_set *set, size_t index);
/* Whether it is shown before it has calls. */
bool span_is_listed(const struct span_set *set, size_t index);
size_t span_set_listed_count(const struct span_set *set);
bool span_set_has_report(const struct span_set *set, enum layer_report report);
/* Whether the layer has shown that `tracing` was built with that level. */
bool span_set_has_level(const struct span_set *set, enum level level);

/* Fails on the first thing asked for that was not found in `place`, with the likely remedy. */
int span_set_check(const struct span_set *set, const char *place, struct error *err);

/* Whether a glob, with or without a provider, matches. */
bool pattern_matches(const char *pattern, const char *provider, const char *name);

/* Whether two of a file's own probes pair. */
bool binary_has_pairs(const struct binary *binary);
