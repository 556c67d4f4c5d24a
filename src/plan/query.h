/* What --by, --key and --where ask to be read at each hit. */
#pragma once

#include "base/error.h"
#include "core/site.h"
#include "values/expression.h"

enum source_kind {
	SOURCE_NONE,
	SOURCE_EXPRESSION,
	SOURCE_LABEL,
	SOURCE_PID,
	SOURCE_TID,
	SOURCE_COMM,
	SOURCE_SYMBOL,
	SOURCE_SITE,
};

struct source {
	enum source_kind kind;
	/* Of any other kind, it has only the text. */
	struct expression expression;
	bool is_at_end;
	/* Of a condition: its right side was in quotes. */
	bool is_quoted;
};

struct query {
	struct source by;
	/* It is no mistake if no span has a label. */
	bool labels_are_optional;
	/* At a start, and at an end. */
	struct source keys[2];
	/* The left sides of settings.conditions, whose `wanted` has the right side as a text. */
	struct source tested[MAX_CONDITIONS];
	struct hit_settings settings;
};

/* Each takes the text of one option. The conditions of several --where add up. */
int query_parse_by(struct query *query, const char *text, struct error *err);
int query_parse_key(struct query *query, const char *text, struct error *err);
int query_parse_where(struct query *query, const char *text, struct error *err);

/* As --by label, for the spans that have one. */
void query_use_any_labels(struct query *query);

/* Whether some condition is on the label. */
bool query_tests_label(const struct query *query);
/* Whether it needs names or types from the debug information. */
bool query_has_names(const struct query *query);
bool query_may_read_memory(const struct query *query);
/* Whether the end of a call has something to read, apart from a key. */
bool query_reads_at_end(const struct query *query);
