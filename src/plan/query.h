/* What --by, --key and --where ask to be read at each hit. */
#pragma once

#include "base/error.h"
#include "core/site.h"

enum source_kind {
	SOURCE_NONE,
	SOURCE_NUMBER,	     /* argN */
	SOURCE_C_STRING,     /* str:argN */
	SOURCE_SIZED_STRING, /* str:argN:argM */
	SOURCE_LABEL,
	SOURCE_PID,
	SOURCE_TID,
	SOURCE_COMM,
	SOURCE_SYMBOL,
	SOURCE_SITE,
};

struct source {
	enum source_kind kind;
	unsigned argument;
	unsigned length_argument;
};

struct query {
	struct source by;
	bool labels_at_end;
	/* It is no mistake if no span has a label. */
	bool labels_are_optional;
	struct source key;
	/* The left sides of settings.conditions. */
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
